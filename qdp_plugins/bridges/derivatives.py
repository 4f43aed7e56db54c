"""Derivatives of torch functions, as torch functions. So autograd and JAX can differentiate them again.

Cotangents follow those two frameworks, whose complex gradients are the conjugates of torch's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.bridges.frameworks import to_host
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.transforms import is_traced

Function = Callable[..., Sequence[Tensor]]  # from tensors to a list of tensors


def on_host(function: Function, arrays: Sequence[Any]) -> list[Any]:
    return [to_host(result) for result in function(*(as_tensor(np.asarray(array)) for array in arrays))]


def linearised(function: Function, inputs: Sequence[Tensor], active: Sequence[int]) -> tuple[Any, Function]:
    """The results, and the map from their cotangents to the gradients of the active inputs."""
    inputs = [tensor.detach().requires_grad_(k in active) for k, tensor in enumerate(inputs)]
    with torch.enable_grad():
        results = function(*inputs)

    def pull(*cotangents: Tensor) -> Sequence[Tensor]:
        pairs = [(result, c.conj().to(result.dtype)) for result, c in zip(results, cotangents) if result.requires_grad]
        outputs, seeds, leaves = [pair[0] for pair in pairs], [pair[1] for pair in pairs], [inputs[k] for k in active]
        return [
            g.conj() for g in torch.autograd.grad(outputs, leaves, seeds, retain_graph=True, materialize_grads=True)
        ]

    return results, pull


@dataclass(frozen=True, eq=False)
class Pullback:
    """From the function's inputs and then its results' cotangents, to the gradients of the active inputs."""

    function: Function
    arity: int
    active: tuple[int, ...]

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        inputs, cotangents = tensors[: self.arity], tensors[self.arity :]
        if not is_traced(*tensors):  # plain autograd is quicker, and runs a large batch backward in chunks
            return linearised(self.function, inputs, self.active)[1](*cotangents)

        def paired(*own: Tensor) -> Any:
            return sum((result * cotangent).real.sum() for result, cotangent in zip(self.function(*own), cotangents))

        return [gradient.conj() for gradient in torch.func.grad(paired, self.active)(*inputs)]


@dataclass(frozen=True, eq=False)
class Pushforward:
    """From the function's inputs and then the active ones' tangents, to its results' tangents."""

    function: Function
    arity: int
    active: tuple[int, ...]

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        # The core has reverse mode only. A pullback is linear, so its own pullback is the map that is wanted.
        inputs = tensors[: self.arity]
        seeds = [torch.zeros_like(result) for result in self.function(*inputs)]
        pullback = Pullback(self.function, self.arity, self.active)
        wanted = tuple(range(self.arity, self.arity + len(seeds)))
        return Pullback(pullback, self.arity + len(seeds), wanted)(*inputs, *seeds, *tensors[self.arity :])


@dataclass(frozen=True, eq=False)
class Mapped:
    """The function for each entry along the given axes of its inputs."""

    function: Function
    axes: tuple[int | None, ...]

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        return torch.vmap(self.function, self.axes)(*tensors)


@dataclass(frozen=True, eq=False)
class Unstacking:
    """The function, of its numbers and vectors stacked by shape and dtype. Written gate by gate, there are hundreds."""

    function: Function
    groups: list[list[int]]  # which of its inputs each stack holds, along its last axis. A lone one stays as it is.

    @staticmethod
    def of(function: Function, arrays: Sequence[Any]) -> "Unstacking":
        groups: dict[object, list[int]] = {}
        for k, array in enumerate(arrays):
            groups.setdefault((array.shape, array.dtype) if array.ndim < 2 else k, []).append(k)
        return Unstacking(function, list(groups.values()))

    def stacks(self, arrays: Sequence[Any], stack: Callable[[list[Any]], Any]) -> list[Any]:
        return [stack([arrays[k] for k in group]) if group[1:] else arrays[group[0]] for group in self.groups]

    def __call__(self, *stacks: Tensor) -> Sequence[Tensor]:
        tensors: dict[int, Tensor] = {}
        for group, stack in zip(self.groups, stacks):
            tensors.update(zip(group, stack.unbind(-1) if group[1:] else [stack]))
        return self.function(*map(tensors.__getitem__, range(len(tensors))))
