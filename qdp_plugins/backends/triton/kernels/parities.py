"""Sums of parity terms over a tile. They are the Walsh transform of the terms' coefficients, so their cost hardly
depends on how many terms there are, or on how many qubits each has.

A list of terms is its length, where its lookup starts, a list of angles (see angles.py), and one more array. That
packs each term's mask within the tile (bits 0 to 15), the place of the first term to share it (16 to 31), and its
mask outside the tile, where the bit ALWAYS stands for a minus sign. Terms come sorted by the inner mask, and go K - 1
at a time. For each such chunk, the lookup holds 2^T int16: the place of the last term with that mask, or else K - 1,
where there is a 0. A measured term's angle is just its column's slot.
"""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.angles import deposit, evaluate
from qdp_plugins.backends.triton.kernels.numbers import cis, is_odd, whole_turns
from qdp_plugins.backends.triton.kernels.tile import positions, walsh

ALWAYS = tl.constexpr(1 << 30)  # above the bits of any tile's number


@triton.jit
def _chunk(terms: tl.tensor, count: tl.tensor, start: tl.tensor, tile: tl.tensor, K: tl.constexpr):
    """Pointers to a chunk's angles, which of them exist, which change sign in this tile, and their inner masks."""
    term = start + tl.arange(0, K)
    angles, live = terms + 2 + term, term < tl.minimum(count, start + K - 1)
    masks = tl.load(angles + 3 * count, live, other=0)
    return angles, live, is_odd((masks >> 32).to(tl.int32) & (tile | ALWAYS), 31), masks.to(tl.int32)


@triton.jit
def _scatter(coefficients: tl.tensor, inner: tl.tensor, lookup: tl.tensor, TYPE: tl.constexpr, SIZES: tl.constexpr):
    """[2^T]: the coefficients added up by mask, as differences of one running sum."""
    running = tl.cumsum(coefficients, 0)
    sums = running - tl.gather(running - coefficients, inner >> 16, 0)
    if tl.int32 == TYPE:
        sums = (sums + (1 << 31)) >> 32
    sums = tl.where(tl.arange(0, SIZES[2]) < SIZES[2] - 1, sums.to(TYPE), 0)
    return tl.gather(sums, tl.load(lookup + positions(SIZES)).to(tl.int32), 0)


@triton.jit
def phase_factor(terms: tl.tensor, context: tl.tuple, values: tl.tuple, REAL: tl.constexpr, SIZES: tl.constexpr):
    """exp(2 pi i sum of +-angle), or NaN throughout if an angle is not finite."""
    T: tl.constexpr = SIZES[0]
    K: tl.constexpr = SIZES[2]
    TURNS: tl.constexpr = tl.int32 if tl.float32 == REAL else tl.int64
    lookups, tile = context
    count, lookup = tl.load(terms).to(tl.int32), lookups + tl.load(terms + 1)
    turns, poison = tl.zeros([1 << T], TURNS), tl.zeros([K], REAL)
    for start in range(0, count, K - 1):
        angles, live, negative, inner = _chunk(terms, count, start, tile, K)
        whole, bad = whole_turns(evaluate(angles, count, live, values))
        turns += _scatter(tl.where(negative, -whole, whole), inner, lookup + ((start // (K - 1)) << T), TURNS, SIZES)
        poison += bad.to(REAL)
    c, s = cis(walsh(turns, SIZES))
    return c + tl.sum(poison), s


@triton.jit
def spread(terms: tl.tensor, context: tl.tuple, weights: tl.tensor, REAL: tl.constexpr, SIZES: tl.constexpr):
    """[2^T]: the sum of +-weight over measured terms. It is the transpose of `measure`."""
    T: tl.constexpr = SIZES[0]
    K: tl.constexpr = SIZES[2]
    lookups, tile = context
    count, lookup = tl.load(terms).to(tl.int32), lookups + tl.load(terms + 1)
    total = tl.zeros([1 << T], REAL)
    for start in range(0, count, K - 1):
        angles, live, negative, inner = _chunk(terms, count, start, tile, K)
        size = tl.load(weights + (tl.load(angles, live, other=0) >> 2), live, other=0.0).to(tl.float64)
        total += _scatter(tl.where(negative, -size, size), inner, lookup + ((start // (K - 1)) << T), REAL, SIZES)
    return walsh(total, SIZES)


@triton.jit
def _picked(spectrum: tl.tensor, negative: tl.tensor, inner: tl.tensor):
    sums = tl.gather(spectrum, inner & 0xFFFF, 0)
    return tl.where(negative, -sums, sums)


@triton.jit
def report(places: tl.tensor, sums: tl.tensor, live: tl.tensor, WIDE: tl.constexpr):
    """The tiles of a wide row add up their shares of a result."""
    if WIDE:
        tl.atomic_add(places, sums.to(tl.float64), live, sem="relaxed")
    else:
        tl.store(places, sums, live)


@triton.jit
def measure(
    terms: tl.tensor, tile: tl.tensor, weights: tl.tensor, out: tl.tensor, SIZES: tl.constexpr, WIDE: tl.constexpr
):
    """Reports each term's signed sum of the weights in the entry of `out` that its slot names."""
    spectrum, count = walsh(weights, SIZES), tl.load(terms).to(tl.int32)
    for start in range(0, count, SIZES[2] - 1):
        angles, live, negative, inner = _chunk(terms, count, start, tile, SIZES[2])
        report(out + (tl.load(angles, live, other=0) >> 2), _picked(spectrum, negative, inner), live, WIDE)


@triton.jit
def pull_terms(
    terms: tl.tensor, tile: tl.tensor, flow: tl.tensor, values: tl.tuple, sums: tl.tuple, SIZES: tl.constexpr
):
    """`flow` is the gradient of each amplitude's phase, in radians."""
    spectrum, count = walsh(flow, SIZES), tl.load(terms).to(tl.int32)
    for start in range(0, count, SIZES[2] - 1):
        angles, live, negative, inner = _chunk(terms, count, start, tile, SIZES[2])
        deposit(
            angles, count, live, _picked(spectrum, negative, inner).to(tl.float64) * 6.283185307179586, values, sums
        )
