"""Angles, read from the values that their slots name.

A list of `count` angles is three int64 arrays in a row: two packed slots, then the bits of the scale and the shift.
`values` is (this row's first value, its stride, the shared values), and `sums` is (row, shared, which are wanted).
"""

import triton
import triton.language as tl

from qdp_plugins.planning import tables

SHARED, PER_ROW = tl.constexpr(tables.SHARED), tl.constexpr(tables.PER_ROW)
OPERANDS = tl.constexpr(4)  # the third kind of value whose gradients can be wanted


@triton.jit
def load_real(pointer: tl.tensor, live: tl.tensor):
    return tl.load(pointer, live, other=0).to(tl.float64, bitcast=True)


@triton.jit
def _factor(slot: tl.tensor, shift: tl.tensor, values: tl.tuple):
    row, stride, shared = values
    own = tl.load(row + (slot >> 2) * stride, (slot & PER_ROW) != 0, other=0.0).to(tl.float64)
    common = tl.load(shared + (slot >> 2), (slot & SHARED) != 0, other=0.0).to(tl.float64)
    return tl.where(slot != 0, own + common + shift, 1.0)


@triton.jit
def _parts(angles: tl.tensor, count: tl.tensor, live: tl.tensor, values: tl.tuple):
    slots = tl.load(angles, live, other=0)
    first, second = slots & 0xFFFFFFFF, slots >> 32
    shift = load_real(angles + 2 * count, live)
    return load_real(angles + count, live), first, _factor(first, shift, values), second, _factor(second, shift, values)


@triton.jit
def evaluate(angles: tl.tensor, count: tl.tensor, live: tl.tensor, values: tl.tuple):
    """In float64, and 0 where not live."""
    scale, _, a, _, b = _parts(angles, count, live, values)
    return scale * a * b


@triton.jit
def _add(slot: tl.tensor, amount: tl.tensor, sums: tl.tuple):
    row, shared, wanted = sums
    tl.atomic_add(row + (slot >> 2), amount, (slot & wanted & PER_ROW) != 0, sem="relaxed")
    tl.atomic_add(shared + (slot >> 2), amount, (slot & wanted & SHARED) != 0, sem="relaxed")


@triton.jit
def deposit(angles: tl.tensor, count: tl.tensor, live: tl.tensor, grad: tl.tensor, values: tl.tuple, sums: tl.tuple):
    """Passes the angles' float64 gradients on to the sums. In float64, the order of the additions does not show."""
    scale, first, a, second, b = _parts(angles, count, live, values)
    _add(first, grad * scale * b, sums)
    _add(second, grad * scale * a, sums)
