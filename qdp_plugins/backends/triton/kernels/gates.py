"""Chains of rotations: into SU(2) gates [[p, -q*], [q, p*]], and from the gates' gradients back to the values.

Each link of `count` chains is a list of half angles in turns (see angles.py), then three arrays for the axes.
The first `common` gates serve all rows. Entries for the others follow, row after row.
"""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.angles import deposit, evaluate, load_real
from qdp_plugins.backends.triton.kernels.numbers import cis, whole_turns

LINK_ARRAYS = tl.constexpr(6)
RUN_TIME = ["count", "common", "depth", "entries", "row_stride", "stride", "columns", "wanted"]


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
def _locate(count: tl.tensor, common: tl.tensor, BLOCK: tl.constexpr):
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row = tl.maximum(entry - common, 0) // tl.maximum(count - common, 1)
    return entry, row, entry - row * (count - common)


@triton.jit(do_not_specialize=RUN_TIME, do_not_specialize_on_alignment=["per_row", "shared"])
def build_gates(
    chains: tl.tensor,
    count: tl.int64,
    common: tl.int64,
    depth: tl.int32,
    entries: tl.int64,
    per_row: tl.tensor,
    row_stride: tl.int64,
    stride: tl.int64,
    shared: tl.tensor,
    gates: tl.tensor,
    BLOCK: tl.constexpr,
):
    """Fills gates [entries, 4] with p and q."""
    entry, row, gate = _locate(count, common, BLOCK)
    live = entry < entries
    pr, pi, qr, qi = multiply(chains + gate, count, depth, live, (per_row + row * row_stride, stride, shared))
    tl.store(gates + 4 * entry, pr, live)
    tl.store(gates + 4 * entry + 1, pi, live)
    tl.store(gates + 4 * entry + 2, qr, live)
    tl.store(gates + 4 * entry + 3, qi, live)


@triton.jit(do_not_specialize=RUN_TIME, do_not_specialize_on_alignment=["per_row", "shared"])
def pull_gates(
    chains: tl.tensor,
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
    entry, row, gate = _locate(count, common, BLOCK)
    live = entry < entries
    values = (per_row + row * row_stride, stride, shared)
    sums = (row_sums + row * columns, shared_sums, wanted)
    u = tl.load(torques + 4 * entry, live, other=0.0)
    v = tl.load(torques + 4 * entry + 1, live, other=0.0)
    w = tl.load(torques + 4 * entry + 2, live, other=0.0)
    for k in range(depth):
        link = chains + gate + (depth - 1 - k) * LINK_ARRAYS * count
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
