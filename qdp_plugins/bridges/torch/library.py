"""torch as a `libraries.Library`."""

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends import constants
from qdp_plugins.bridges.torch.execution import compute_states, measure_in_chunks
from qdp_plugins.bridges.torch.paulis import apply_words

__all__ = ["apply_words", "compute_states", "measure_in_chunks"]

xp = torch
detached = Tensor.detach
is_complex = Tensor.is_complex


def constant(entries: np.ndarray, device: torch.device) -> Tensor:
    return constants.constant(entries, None, device)


def arange(size: int, device: torch.device) -> Tensor:
    return torch.arange(size, device=device)


def zeros(shape: tuple[int, ...], like: Tensor) -> Tensor:
    return like.new_zeros(shape)


def cast(array: Tensor, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Tensor:
    return array.to(device, dtype)


def take(array: Tensor, index: Tensor | np.ndarray) -> Tensor:
    return array.index_select(-1, _beside(array, index))


def add_at(array: Tensor, index: Tensor | np.ndarray, values: Tensor) -> Tensor:
    return array.index_add(-1, _beside(array, index), values)


def _beside(array: Tensor, index: Tensor | np.ndarray) -> Tensor:
    return index if isinstance(index, Tensor) else constant(index, array.device)
