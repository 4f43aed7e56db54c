"""Derivatives of torch functions, as torch functions. So autograd and JAX can differentiate them again.

Cotangents follow those two frameworks, whose complex gradients are the conjugates of torch's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.core.arrays import as_tensor
from qdp_plugins.core.transforms import in_transform
from qdp_plugins.pennylane.interfaces import to_host

Function = Callable[..., Sequence[Tensor]]  # from tensors to a list of tensors


def on_host(function: Function, arrays: Sequence[Any]) -> list[Any]:
    return [to_host(result) for result in function(*(as_tensor(np.asarray(array)) for array in arrays))]


def linearised(function: Function, inputs: Sequence[Tensor], active: Sequence[int]) -> tuple[Any, Function]:
    """The results, and the map from their torch cotangents to the gradients of the active inputs."""

    def partial(*some: Tensor) -> list[Tensor]:
        replaced = dict(zip(active, some))
        return list(function(*(replaced.get(k, tensor) for k, tensor in enumerate(inputs))))

    if in_transform() or isinstance(function, Pullback | Pushforward | Mapped):
        results, vjp = torch.func.vjp(partial, *(inputs[k] for k in active))[:2]
        return results, lambda *cotangents: vjp([c.to(result.dtype) for c, result in zip(cotangents, results)])

    # Plain autograd is quicker, and lets a batch that does not fit run backward in chunks.
    leaves = [inputs[k].detach().requires_grad_() for k in active]
    with torch.enable_grad():
        results = partial(*leaves)

    def pull(*cotangents: Tensor) -> Sequence[Tensor]:
        pairs = [(r, c.to(r.dtype)) for r, c in zip(results, cotangents) if r.requires_grad]
        outputs, seeds = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        return torch.autograd.grad(outputs, leaves, seeds, retain_graph=True, materialize_grads=True)

    return results, pull


def conjugated(pull: Function) -> Function:
    return lambda *cotangents: [gradient.conj() for gradient in pull(*(c.conj() for c in cotangents))]


@dataclass(frozen=True, eq=False)
class Pullback:
    """From the function's inputs and then its results' cotangents, to the gradients of the active inputs."""

    function: Function
    arity: int
    active: tuple[int, ...]

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        return conjugated(linearised(self.function, tensors[: self.arity], self.active)[1])(*tensors[self.arity :])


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
