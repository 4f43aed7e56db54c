"""The product state that opens a block, in the plain frame.

`numbers` has the number of the gate that acts on |0> for each bit of the position, and then of the tile's number.
"""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.local import entry
from qdp_plugins.backends.triton.kernels.numbers import negligible, times
from qdp_plugins.backends.triton.kernels.tile import bit, by_thread, thread_sums


@triton.jit
def _outside_thread(k: tl.tensor, tile: tl.tensor, SIZES: tl.constexpr):
    """The k-th bit that is no axis: its place in `numbers`, and whether it is set."""
    LOW: tl.constexpr = SIZES[0] - SIZES[1]
    bits = tl.where(k < LOW, by_thread(SIZES[1], 1 << LOW), tile) >> tl.where(k < LOW, k, k - LOW)
    return tl.where(k < LOW, k, k + SIZES[1]), (bits & 1) != 0


@triton.jit
def _factor(u: tl.tensor, is_one: tl.tensor, NONZERO: tl.constexpr):
    re, im = tl.where(is_one, tl.load(u + 2), tl.load(u)), tl.where(is_one, tl.load(u + 3), tl.load(u + 1))
    if NONZERO:
        re = tl.where(tl.abs(re) < negligible(re.dtype), negligible(re.dtype), re)
    return re, im


@triton.jit
def product_state(
    numbers: tl.tensor, tile: tl.tensor, width: tl.tensor, gates: tl.tuple, SIZES: tl.constexpr, NONZERO: tl.constexpr
):
    """A cube. `gates` is where they are, and where this row's own start."""
    G: tl.constexpr = SIZES[1]
    im = tl.zeros(by_thread(G, 1 << (SIZES[0] - G)).shape, gates[0].dtype.element_ty)
    re, k = im + 1, 0
    while k < width - G:
        place, is_one = _outside_thread(k, tile, SIZES)
        fr, fi = _factor(gates[0] + entry(tl.load(numbers + place), gates[1]), is_one, NONZERO)
        re, im = times(re, im, fr, fi)
        k += 1
    for axis in tl.static_range(G):
        u = gates[0] + entry(tl.load(numbers + SIZES[0] - 1 - axis), gates[1])
        fr, fi = _factor(u, bit(G, axis) != 0, NONZERO)
        re, im = times(re, im, fr, fi)
    return re, im


@triton.jit
def _add_torques(wr: tl.tensor, wi: tl.tensor, is_one: tl.tensor, u: tl.tensor, torques: tl.tensor):
    """From sums of conj(cotangent) * state. An amplitude's partner is itself, with one factor replaced by the other."""
    own_re, own_im = _factor(u, is_one, True)
    other_re, other_im = _factor(u, ~is_one, True)
    scale = 1 / (own_re * own_re + own_im * own_im)
    ratio_re, ratio_im = times(other_re, other_im, own_re * scale, -own_im * scale)
    re, im = times(wr, wi, ratio_re, ratio_im)
    x, y, z = thread_sums(im), thread_sums(tl.where(is_one, re, -re)), thread_sums(tl.where(is_one, -wi, wi))
    which = tl.arange(0, 4)
    sums = tl.sum(tl.where(which[:, None] == 0, x, tl.where(which[:, None] == 1, y, z)), 1)
    tl.atomic_add(torques + which, sums.to(tl.float64), which < 3, sem="relaxed")


@triton.jit
def _along(x: tl.tensor, AXIS: tl.constexpr):
    """Sums a cube over all its other axes."""
    for k in tl.static_range(len(x.shape) - 1):
        if k != AXIS:
            x = tl.sum(x, k, keep_dims=True)
    return x


@triton.jit
def add_product_torques(
    cotangent: tl.tuple,
    numbers: tl.tensor,
    tile: tl.tensor,
    width: tl.tensor,
    gates: tl.tuple,
    torques: tl.tensor,
    SIZES: tl.constexpr,
):
    """For every qubit, in the tile or not. The state is made afresh with no factor of 0, to divide by them."""
    G: tl.constexpr = SIZES[1]
    re, im = product_state(numbers, tile, width, gates, SIZES, True)
    wr, wi = cotangent[0] * re + cotangent[1] * im, cotangent[0] * im - cotangent[1] * re
    for axis in tl.static_range(G):
        at = entry(tl.load(numbers + SIZES[0] - 1 - axis), gates[1])
        _add_torques(_along(wr, axis), _along(wi, axis), bit(G, axis) != 0, gates[0] + at, torques + at)
    wr, wi, k = _along(wr, -1), _along(wi, -1), 0
    while k < width - G:
        place, is_one = _outside_thread(k, tile, SIZES)
        at = entry(tl.load(numbers + place), gates[1])
        _add_torques(wr, wi, is_one, gates[0] + at, torques + at)
        k += 1
