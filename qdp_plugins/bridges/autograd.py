"""A torch function as an autograd primitive, differentiable to any order."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from autograd.extend import defvjp_argnums, primitive
from autograd.tracer import getval, isbox

from qdp_plugins.bridges.derivatives import Function, Pullback, linearised, on_host
from qdp_plugins.bridges.frameworks import to_host
from qdp_plugins.runtime.arrays import as_tensor


def call(function: Function, arrays: Sequence[Any]) -> list[Any]:
    traced = [k for k, array in enumerate(arrays) if isbox(array)]
    if not traced:
        return on_host(function, arrays)
    results, pull = linearised(function, [as_tensor(np.asarray(getval(array))) for array in arrays], traced)
    joined = _attach(function, pull, [to_host(result) for result in results], *arrays)
    return [joined[k] for k in range(len(results))]


@primitive
def _attach(function: Function, pull: Function, results: list[Any], *arrays: Any) -> tuple[Any, ...]:
    """Puts results that are already computed into the trace."""
    return tuple(results)


def _vjp(argnums: Sequence[int], results: Any, arguments: Sequence[Any], options: Any) -> Callable[[Any], Any]:
    function, pull, _, *arrays = arguments
    active = tuple(argnum - 3 for argnum in argnums)

    def gradients(cotangents: Any) -> Any:
        everything = [*arrays, *cotangents]
        if any(map(isbox, everything)):  # an outer derivative is following this one
            return call(Pullback(function, len(arrays), active), everything)
        return on_host(pull, cotangents)

    return gradients


defvjp_argnums(_attach, _vjp)
