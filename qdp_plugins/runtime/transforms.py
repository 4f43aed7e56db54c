"""What our autograd Functions share in serving torch.autograd and torch.func."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def in_transform() -> bool:
    """Whether torch.func or forward-mode differentiation is watching."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_traced(*tensors: Tensor | None) -> bool:
    """Whether a call must go through its Function, which costs about as much as a kernel launch."""
    return in_transform() or (torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors))


def is_vectorised(tensor: Tensor | None) -> bool:
    """Whether it comes from `jacobian(vectorize=True)`, whose batching no custom Function can join."""
    return tensor is not None and torch._C._functorch.is_legacy_batchedtensor(tensor)


def alive(tensor: Any) -> Any:
    """A saved tensor without the wrappers of torch.func transforms that have returned since."""
    while tensor is not None and (inner := torch._C._functorch.unwrap_if_dead(tensor)) is not tensor:
        tensor = inner
    return tensor


def mapped_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """[size, ...], whether or not vmap maps this tensor."""
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def folded(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """[size * rows, ...]: vmap's axis becomes more rows."""
    return mapped_first(tensor, dim, size).flatten(0, 1)
