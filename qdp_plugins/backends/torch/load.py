"""States written straight from data."""

import math

import torch
from torch import Tensor

from qdp_plugins.backends.tensors import empty
from qdp_plugins.backends.torch.chunks import row_slices


def normalise(data: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    count, width = data.shape
    states = empty(count, size, dtype, data.device)
    if width < size:
        states[:, width:] = 0
    working = torch.promote_types(data.dtype.to_real(), dtype.to_real())
    for rows in row_slices(count, size.bit_length() - 1, data.device):
        if data.is_complex():
            unit = _unit_rows(torch.view_as_real(data[rows].contiguous()).flatten(1).to(working))
            states[rows, :width] = torch.view_as_complex(unit.view(-1, width, 2))
        else:
            states[rows, :width] = _unit_rows(data[rows].to(working))
    return states


def _unit_rows(reals: Tensor) -> Tensor:
    if reals.is_cpu:  # where a look at the sums is free, rows of ordinary size skip three passes
        sums = reals.square().sum(1, keepdim=True)
        least, most = sums.aminmax()
        if 1e-20 < least.item() <= most.item() < 1e20:
            return reals * sums.rsqrt_()
    # Dividing by the largest entry keeps the squares in range. A zero row becomes 0 / 0.
    reals = reals / torch.maximum(reals.amax(1, keepdim=True), -reals.amin(1, keepdim=True))
    return reals.mul_(reals.square().sum(1, keepdim=True).rsqrt_())


def one_hot(indices: Tensor, size: int, dtype: torch.dtype) -> Tensor:
    whole = indices.long()
    valid = (whole == indices) & (whole >= 0) & (whole < size)
    states = empty(len(indices), size, dtype, indices.device).zero_()
    return states.scatter_(1, (whole * valid)[:, None], valid.to(dtype).masked_fill_(~valid, math.nan)[:, None])
