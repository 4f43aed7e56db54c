"""What sweeps need of the values: gates, from chains of rotations, and the factors of diagonals that all rows share.

A gate is four numbers, p and q of [[p, -q*], [q, p*]]. The first `common` gates serve all rows, and the others follow
row after row. Each link of `count` chains is a list of half angles in turns (see angles.py), then three arrays for
the axes. One more array comes before the links, and says which chains are real rotations that share their cosines.
Those have -q in the place of q's imaginary part.
"""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.angles import deposit, evaluate, load_real
from qdp_plugins.backends.triton.kernels.numbers import cis, negligible, store_pairs, whole_turns
from qdp_plugins.backends.triton.kernels.parities import phase_factor
from qdp_plugins.backends.triton.kernels.tile import partner

LINK_ARRAYS = tl.constexpr(6)
RUN_TIME = [
    *("chains_at", "count", "common", "depth", "entries", "row_stride", "stride"),
    *("diagonals_at", "diagonals", "clear", "columns", "wanted"),
]


@triton.jit
def _link(link: tl.tensor, count: tl.tensor, live: tl.tensor, values: tl.tuple):
    """The cosine and sine of half the angle, and the axis."""
    turns, poison = whole_turns(evaluate(link, count, live, values))
    c, s = cis(turns)
    axis = link + 3 * count
    return c + poison, s, load_real(axis, live), load_real(axis + count, live), load_real(axis + 2 * count, live)


@triton.jit
def multiply(chains: tl.tensor, count: tl.tensor, depth: tl.tensor, live: tl.tensor, values: tl.tuple):
    """p and q in float64, for pointers to the chains' first links."""
    pi = tl.zeros(chains.shape, tl.float64)
    pr, qr, qi = pi + 1, pi, pi
    for k in range(depth):
        c, s, x, y, z = _link(chains + k * LINK_ARRAYS * count, count, live, values)
        x, y, z = s * x, s * y, s * z
        pr, pi, qr, qi = (
            c * pr + z * pi + x * qi - y * qr,
            c * pi - z * pr - x * qr - y * qi,
            c * qr - z * qi + x * pi + y * pr,
            c * qi + z * qr - x * pr + y * pi,
        )
    return pr, pi, qr, qi


@triton.jit
def _locate(program: tl.tensor, count: tl.tensor, common: tl.tensor, BLOCK: tl.constexpr):
    entry = program.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row = tl.maximum(entry - common, 0) // tl.maximum(count - common, 1)
    return entry, row, entry - row * (count - common)


@triton.jit
def _share_cosines(cosine: tl.tensor, sine: tl.tensor, REAL: tl.constexpr, G: tl.constexpr):
    """p and q for a group of real rotations. One has all the cosines, so the others have a p of 1 and a tangent.

    A tangent may be huge at no loss of relative precision. A floor on the cosine keeps three of them within range.
    """
    GROUP: tl.constexpr = 2 if G == 2 else 4
    floor = negligible(REAL).to(tl.float64)
    tangent = (sine / tl.where(tl.abs(cosine) < floor, floor, cosine)).to(REAL).to(tl.float64)
    size = 1 / tl.sqrt(1 + tangent * tangent)  # the cosine's, to match the tangent as it was rounded
    left_out = tl.where(cosine <= -floor, -size, size)
    has_all = tl.arange(0, cosine.numel) % GROUP == G // 2
    scale = tl.reshape(tl.where(has_all, 1.0, left_out), [cosine.numel // GROUP, GROUP // 2, 2])
    scale *= partner(scale, 2)
    if GROUP == 4:
        scale *= partner(scale, 1)
    scale = tl.reshape(scale, cosine.shape)
    return tl.where(has_all, scale * cosine, 1.0), tl.where(has_all, scale * sine, tangent)


@triton.jit(do_not_specialize=RUN_TIME, do_not_specialize_on_alignment=["per_row", "shared"])
def prepare(
    table: tl.tensor,
    chains_at: tl.int64,
    count: tl.int64,
    common: tl.int64,
    depth: tl.int32,
    entries: tl.int64,
    per_row: tl.tensor,
    row_stride: tl.int64,
    stride: tl.int64,
    shared: tl.tensor,
    lookups: tl.tensor,
    diagonals_at: tl.int64,
    diagonals: tl.int32,
    prepared: tl.tensor,
    torques: tl.tensor,
    clear: tl.int32,
    SIZES: tl.constexpr,
):
    """Fills `prepared` with a tile of factors for each of the first programs, and then with [entries, 4] for the gates.

    With `clear`, it also zeroes the gates' torques.
    """
    T: tl.constexpr = SIZES[0]
    REAL: tl.constexpr = prepared.dtype.element_ty
    program = tl.program_id(0)
    if program < diagonals:
        diagonal = table + diagonals_at + 2 * program
        context = (lookups, tl.load(diagonal + 1).to(tl.int32))
        c, s = phase_factor(table + tl.load(diagonal), context, (per_row, stride, shared), REAL, SIZES)
        everywhere = tl.full([1 << T], 1, tl.int1)
        store_pairs(prepared + (program.to(tl.int64) << (T + 1)), tl.arange(0, 1 << T), everywhere, c, s)
    else:
        entry, row, gate = _locate(program - diagonals, count, common, 1 << (T - SIZES[1]))
        live, chains = entry < entries, table + chains_at + gate
        pr, pi, qr, qi = multiply(chains, count, depth, live, (per_row + row * row_stride, stride, shared))
        is_rotation = tl.load(chains - count, live, other=0) != 0
        shared_pr, shared_qr = _share_cosines(pr, qr, REAL, SIZES[1])
        gates = prepared + (diagonals.to(tl.int64) << (T + 1)) + 4 * entry
        tl.store(gates, tl.where(is_rotation, shared_pr, pr), live)
        tl.store(gates + 1, pi, live)
        tl.store(gates + 2, tl.where(is_rotation, shared_qr, qr), live)
        tl.store(gates + 3, tl.where(is_rotation, -shared_qr, qi), live)
        if clear:
            for k in tl.static_range(3):
                tl.store(torques + 4 * entry + k, 0.0, live)


@triton.jit(do_not_specialize=RUN_TIME, do_not_specialize_on_alignment=["per_row", "shared"])
def pull_gates(
    table: tl.tensor,
    chains_at: tl.int64,
    count: tl.int64,
    common: tl.int64,
    depth: tl.int32,
    entries: tl.int64,
    per_row: tl.tensor,
    row_stride: tl.int64,
    stride: tl.int64,
    shared: tl.tensor,
    torques: tl.tensor,
    row_sums: tl.tensor,
    columns: tl.int64,
    shared_sums: tl.tensor,
    wanted: tl.int32,
    BLOCK: tl.constexpr,
):
    """torques [entries, 4] holds Im <cotangent|X, Y, Z|state> after each gate: a vector that turns with the state."""
    entry, row, gate = _locate(tl.program_id(0), count, common, BLOCK)
    live = entry < entries
    values = (per_row + row * row_stride, stride, shared)
    sums = (row_sums + row * columns, shared_sums, wanted)
    u = tl.load(torques + 4 * entry, live, other=0.0)
    v = tl.load(torques + 4 * entry + 1, live, other=0.0)
    w = tl.load(torques + 4 * entry + 2, live, other=0.0)
    for k in range(depth):
        link = table + chains_at + gate + (depth - 1 - k) * LINK_ARRAYS * count
        c, s, x, y, z = _link(link, count, live, values)
        along = u * x + v * y + w * z
        deposit(link, count, live, along * 6.283185307179586, values, sums)
        # Rodrigues' formula, for the rotation backwards.
        cos, sin, kept = c * c - s * s, 2 * c * s, 2 * s * s * along
        u, v, w = (
            cos * u - sin * (y * w - z * v) + kept * x,
            cos * v - sin * (z * u - x * w) + kept * y,
            cos * w - sin * (x * v - y * u) + kept * z,
        )
