"""What our autograd Functions share in serving torch.autograd and torch.func."""

from typing import NoReturn

import torch
from torch import Tensor

from qdp_plugins.torch_modes import in_transform


def is_traced(*tensors: Tensor | None) -> bool:
    """Whether a call must go through its Function, which costs about as much as a kernel launch."""
    return in_transform() or (torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors))


def no_forward_mode(*_: object) -> NoReturn:
    """The `jvp` of a Function that has none."""
    raise NotImplementedError(
        "Kernel matrices and parameter shifts have no forward mode. Use torch.func.jacrev, twice for a Hessian."
    )


def mapped_first(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """[size, ...], whether or not vmap maps this tensor."""
    return tensor.expand(size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def folded(tensor: Tensor, dim: int | None, size: int) -> Tensor:
    """[size * rows, ...]: vmap's axis becomes more rows."""
    return mapped_first(tensor, dim, size).flatten(0, 1)
