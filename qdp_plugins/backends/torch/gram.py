"""Overlaps between two sets of states, as matrix products."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from qdp_plugins.backends.tensors import squares

STRIPS = 8  # of a symmetric matrix, whose strips start at the diagonal: 56% of the work
FEWEST_ROWS = 64  # thinner products wait for memory
# A float32 sum of like terms drifts in proportion to its length. So it takes RUN amplitudes at a time, and moves into
# float64 after SPAN. That costs 10% and cuts the worst error at 16 qubits from 1.4e-5 to 2e-6 (MKL, AMD EPYC).
RUN, SPAN = 32, 1024


def state_gram(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    dtype = x.dtype.to_real() if squared else x.dtype
    return by_strips(_overlaps, *_real_if_possible(x, y), dtype)


def product_gram(x: Tensor, y: Tensor | None, squared: bool) -> Tensor:
    dtype = x.dtype.to_real() if squared else x.dtype
    return by_strips(_product_overlaps, *_real_if_possible(x, y), dtype)


def by_strips(overlaps: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor | None, dtype: torch.dtype) -> Tensor:
    """The overlaps of all pairs of rows, or for a real dtype their squared magnitudes."""
    others = x if y is None else y
    result = torch.empty(len(x), len(others), dtype=dtype, device=x.device)
    step = max(FEWEST_ROWS, -(-len(x) // STRIPS))
    for start in range(0, len(x), step):
        first = start if y is None else 0
        strip = overlaps(x[start : start + step], others[first:])
        result[start : start + step, first:] = strip if dtype.is_complex else squares(strip)
    return settled(result, y is None)


def settled(matrix: Tensor, symmetric: bool) -> Tensor:
    """Removes what rounding has done to the bounds and the diagonal, and mirrors the upper triangle. NaN stays."""
    if not matrix.is_complex():
        matrix.clamp_(max=1)
    if symmetric:
        ones = matrix.diagonal().real * 0 + 1
        matrix = matrix.triu_(1) + matrix.mH
        matrix.diagonal().copy_(ones)
    return matrix


def _overlaps(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.to_real() is torch.float64 or (x.is_cpu and x.is_complex() and x.shape[1] <= RUN):
        return x.conj() @ y.T
    wide = torch.promote_types(x.dtype, torch.float64)
    total = torch.zeros(len(x), len(y), dtype=wide, device=x.device)
    for bras, kets in zip(x.split(SPAN, 1), y.split(SPAN, 1)):
        if x.is_cpu and x.is_complex():
            bras, kets = bras.conj_physical().unflatten(1, (-1, RUN)), kets.unflatten(1, (-1, RUN))
            total += torch.addbmm(x.new_zeros(()), bras.transpose(0, 1), kets.permute(1, 2, 0), beta=0)
        else:  # single precision would obey the TF32 and bfloat16 settings
            total.addmm_(bras.to(wide).conj(), kets.to(wide).T)
    return total


def _product_overlaps(x: Tensor, y: Tensor) -> Tensor:
    return reduce(Tensor.mul_, map(torch.mm, x.conj_physical().unbind(1), y.permute(1, 2, 0).unbind()))


def _real_if_possible(x: Tensor, y: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Real amplitudes take a quarter of the arithmetic. On a GPU, finding out would cost a read-back."""
    sides = [x] if y is None else [x, y]
    if not x.is_cpu or any(part.imag.any() for side in sides for part in (side[-1], side)):
        return x, y
    return x.real.contiguous(), None if y is None else y.real.contiguous()
