"""A torch function as an autograd primitive, differentiable to any order. The first order takes one backward pass."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval, isbox

from qdp_plugins.bridges.derivatives import Function, Pullback, Unstacking, linearised, on_host
from qdp_plugins.bridges.frameworks import Array, to_host
from qdp_plugins.runtime.arrays import as_tensor

Pull = Callable[[Sequence[Array]], dict[int, Array]]  # from the cotangents to the gradient of each traced array


def call(function: Function, arrays: Sequence[Array]) -> list[Array]:
    if not any(map(isbox, arrays)):
        return on_host(function, arrays)
    plain = [np.asarray(getval(array)) for array in arrays]
    unstacking = Unstacking.of(function, plain)
    stacks = unstacking.stacks(plain, lambda group: np.array(group).T)
    traced = [k for k, group in enumerate(unstacking.groups) if any(isbox(arrays[place]) for place in group)]
    results, pull_stacks = linearised(unstacking, list(map(as_tensor, stacks)), traced)

    def pull(cotangents: Sequence[Array]) -> dict[int, Array]:
        gradients: dict[int, Array] = {}
        for k, stack in zip(traced, on_host(pull_stacks, cotangents)):
            group = unstacking.groups[k]
            gradients.update(zip(group, stack.T if group[1:] else [stack]))
        return gradients

    joined = _attach(function, pull, [to_host(result) for result in results], *arrays)
    return [joined[k] for k in range(len(results))]


@primitive
def _attach(function: Function, pull: Pull, results: list[Array], *arrays: Array) -> tuple[Array, ...]:
    """Puts results that are already computed into the trace."""
    return tuple(results)


def _vjp(argnums: Sequence[int], results: Any, arguments: Sequence[Any], options: Any) -> Callable[[Any], Any]:
    function, pull, _, *arrays = arguments
    active = tuple(argnum - 3 for argnum in argnums)

    def gradients(cotangents: Any) -> list[Array]:
        everything = [*arrays, *cotangents]
        if any(map(isbox, everything)):  # an outer derivative is following this one
            return call(Pullback(function, len(arrays), active), everything)
        return list(map(pull(cotangents).__getitem__, active))

    return gradients


defvjp_argnums(_attach, _vjp)
