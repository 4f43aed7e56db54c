"""What the two autograd Functions of a kernel matrix share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.torch_modes import in_transform


def pull_back(function: Callable[..., Tensor], tensors: Sequence[Tensor], seed: Tensor) -> Sequence[Tensor]:
    """The tensors' gradients, given that of the function's value. Only they outlive the call."""
    if in_transform() or torch.is_grad_enabled():  # they will be differentiated in turn
        value, backward = torch.func.vjp(function, *tensors)[:2]
        return backward(seed.to(value))
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    with torch.enable_grad():
        value = function(*leaves).requires_grad_()
    return torch.autograd.grad(value, leaves, seed.to(value), materialize_grads=True)


def map_in_turn(function: Callable[..., Tensor], size: int, dims: Any, *arguments: Any) -> tuple[Tensor, int]:
    """A vmap rule that loops: each mapped entry is a whole matrix of work."""
    calls = ([a if dim is None else a.select(dim, k) for a, dim in zip(arguments, dims)] for k in range(size))
    return torch.stack([function(*call) for call in calls]), 0
