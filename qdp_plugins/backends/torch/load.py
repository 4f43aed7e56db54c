"""States written straight from data."""

import math

import torch
from torch import Tensor

from qdp_plugins.backends.tensors import empty
from qdp_plugins.backends.torch.chunks import row_slices


def normalise(data: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    width = data.shape[1]
    states = empty(len(data), size, dtype, data.device)
    states[:, width:] = 0
    working = torch.promote_types(data.dtype.to_real(), dtype.to_real())
    for rows in row_slices(len(data), size.bit_length() - 1, data.device):
        parts = (torch.view_as_real(data[rows]).flatten(1) if data.is_complex() else data[rows]).to(working)
        # Dividing by the largest entry first keeps the squares in range. A zero row becomes 0 / 0.
        parts = parts / torch.maximum(parts.amax(1, keepdim=True), -parts.amin(1, keepdim=True))
        parts = parts.mul_(parts.square().sum(1, keepdim=True).rsqrt_())
        states[rows, :width] = (
            torch.view_as_complex(parts.contiguous().view(-1, width, 2)) if data.is_complex() else parts
        )
    return states


def one_hot(indices: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    whole = indices.long()
    valid = (whole == indices) & (whole >= 0) & (whole < size)
    states = empty(len(indices), size, dtype, indices.device).zero_()
    return states.scatter_(1, (whole * valid)[:, None], valid.to(dtype).masked_fill_(~valid, math.nan)[:, None])
