"""Expectations and gradients add up in float64, each part in a copy of its own, so the threads' order never shows."""

from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.common import data, doubles, portion, read
from qdp_plugins.backends.numba.kernels.simd import Span, Value
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import Work


class Total(NamedTuple):
    sums: int  # the region of this part's copy
    copies: int  # the region of all copies
    result: int
    width: int
    by_row: int  # whether each row of the slab has its own


@unrolled
def _length(sums: Span) -> Value:
    return sums.size >> 3


def clear_sums(work: Work, at: int) -> None:
    step = read(Total, work.table, at)
    sums = doubles(work, step.sums)
    for k in range(step.width * (work.rows if step.by_row else 1)):
        sums[k] = 0.0


def write_sums(work: Work, at: int) -> None:
    """The variant is the result's dtype."""
    step = read(Total, work.table, at)
    copies, result = doubles(work, step.copies), data(work, step.result)
    first, end = portion(work, step.width * (work.rows if step.by_row else 1))
    for copy in range(1, work.shares):
        offset = copy * (_length(copies) // work.shares)
        for k in range(first, end):
            copies[k] += copies[offset + k]
    for k in range(first, end):
        result[k] = copies[k]
