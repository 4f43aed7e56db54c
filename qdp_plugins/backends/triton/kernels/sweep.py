"""A sweep takes every tile through a list of steps, read at run time, so a new circuit compiles nothing.

A narrow state is one tile, and its whole circuit one sweep. A sweep's record in the int64 table is: how it starts,
where the start's data is, the maps that it loads and stores by, the number of steps, and three words for each step.
SIZES is (T, G, K): a tile's qubits, those within a thread, and the parity terms handled at a time.
"""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.numbers import load_pairs, store_pairs, times
from qdp_plugins.backends.triton.kernels.parities import measure, phase_factor, pull_terms, spread
from qdp_plugins.backends.triton.kernels.tile import (
    entry_of,
    gate,
    hadamards,
    mapped,
    next_group,
    product_at,
    tile_origin,
    torque,
)

LOADED, PRODUCT, UNIFORM = (tl.constexpr(k) for k in range(3))  # how a sweep starts
# The kinds of step, with their two arguments:
GATES = tl.constexpr(0)  # where the gates' numbers are, top bit first, -1 for none; whether to undo them
HADAMARDS = tl.constexpr(1)  # a mask, top bit first; the bits of the scale
PHASE = tl.constexpr(2)  # where the terms are; the kinds of slot that they read
GATHER = tl.constexpr(3)  # where the map is
PARITIES = tl.constexpr(4)  # where the terms are

RUN_TIME = ["at", "n", "common", "own", "row_stride", "stride", "words", "store", "columns", "wanted", "seeded"]


@triton.jit
def _place(n: tl.tensor, T: tl.constexpr, WIDE: tl.constexpr):
    """This program's row, and its tile's number within the row."""
    program = tl.program_id(0)
    outer = n - T if WIDE else 0
    return (program >> outer).to(tl.int64), program & ((1 << outer) - 1)


@triton.jit
def _index(columns: tl.tensor, tile: tl.tensor, n: tl.tensor, T: tl.constexpr, WIDE: tl.constexpr):
    """The tile's indices, and which exist: the narrowest states are padded with idle qubits."""
    if WIDE:
        index = mapped(columns, tile_origin(columns, tile, n, T), T)
        live = tl.full([1 << T], 1, tl.int1)
    else:
        index = mapped(columns, tl.load(columns).to(tl.int32), T)
        live = (index >> n) == 0
    return index, live


@triton.jit
def _real(word: tl.tensor, REAL: tl.constexpr):
    return word.to(tl.float64, bitcast=True).to(REAL)


@triton.jit(do_not_specialize=RUN_TIME, do_not_specialize_on_alignment=["per_row", "shared"])
def forward_sweep(
    table: tl.tensor,
    lookups: tl.tensor,
    at: tl.int64,
    n: tl.int32,
    gates: tl.tensor,
    common: tl.int64,
    own: tl.int64,
    per_row: tl.tensor,
    row_stride: tl.int64,
    stride: tl.int64,
    shared: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    store: tl.int32,
    parities: tl.tensor,
    words: tl.int64,
    SIZES: tl.constexpr,
    WIDE: tl.constexpr,
):
    T: tl.constexpr = SIZES[0]
    G: tl.constexpr = SIZES[1]
    REAL: tl.constexpr = target.dtype.element_ty
    row, tile = _place(n, T, WIDE)
    values, sweep = (per_row + row * row_stride, stride, shared), table + at

    start, data = tl.load(sweep), table + tl.load(sweep + 1)
    index, live = _index(table + tl.load(sweep + 2), tile, n, T, WIDE)
    if start == LOADED:
        re, im = load_pairs(source + 2 * (row << n), index, live)
    elif start == PRODUCT:
        re, im = product_at(index, data, n, gates, common, row * own)
        re, im = tl.where(live, re, 0.0), tl.where(live, im, 0.0)
    else:
        re = tl.where((index & tl.load(data).to(index.dtype)) == 0, _real(tl.load(data + 1), REAL), 0.0)
        im = tl.zeros_like(re)

    for step in range(tl.load(sweep + 4).to(tl.int32)):
        record = sweep + 5 + 3 * step
        kind, first, second = tl.load(record), tl.load(record + 1), tl.load(record + 2)
        if kind == GATES:
            for group in range((T + G - 1) // G):
                for k in tl.static_range(G):
                    number = tl.load(table + first + group * G + k)
                    if number >= 0:
                        u = gates + entry_of(number, common, row * own)
                        re, im = gate(re, im, tl.load(u), tl.load(u + 1), tl.load(u + 2), tl.load(u + 3), k)
                re, im = next_group(re, group, T, G), next_group(im, group, T, G)
        elif kind == HADAMARDS:
            re, im = hadamards(re, im, first.to(tl.int32), _real(second, REAL), T, G)
        elif kind == PHASE:
            c, s = phase_factor(table + first, (lookups, tile), values, REAL, SIZES)
            re, im = times(re, im, c, s)
        elif kind == GATHER:
            origins = mapped(table + first, tile_origin(table + first, tile, n, T).to(tl.int32), T)
            re, im = tl.gather(re, origins, 0), tl.gather(im, origins, 0)
        else:
            measure(table + first, tile, re * re + im * im, parities + row * words, SIZES)

    if store:
        tl.debug_barrier()  # in place, no thread may write before all have read
        index, live = _index(table + tl.load(sweep + 3), tile, n, T, WIDE)
        store_pairs(target + 2 * (row << n), index, live, re, im)


@triton.jit(do_not_specialize=RUN_TIME, do_not_specialize_on_alignment=["per_row", "shared", "weights"])
def backward_sweep(
    table: tl.tensor,
    lookups: tl.tensor,
    at: tl.int64,
    n: tl.int32,
    gates: tl.tensor,
    common: tl.int64,
    own: tl.int64,
    per_row: tl.tensor,
    row_stride: tl.int64,
    stride: tl.int64,
    shared: tl.tensor,
    state: tl.tensor,
    cotangent: tl.tensor,
    seeded: tl.int32,
    state_out: tl.tensor,
    cotangent_out: tl.tensor,
    store: tl.int32,
    weights: tl.tensor,
    words: tl.int64,
    torques: tl.tensor,
    row_sums: tl.tensor,
    columns: tl.int64,
    shared_sums: tl.tensor,
    wanted: tl.int32,
    SIZES: tl.constexpr,
    WIDE: tl.constexpr,
):
    """Undoes the steps on a state and on its cotangent (zero unless `seeded`), collecting gradients on the way."""
    T: tl.constexpr = SIZES[0]
    G: tl.constexpr = SIZES[1]
    REAL: tl.constexpr = state.dtype.element_ty
    row, tile = _place(n, T, WIDE)
    values, sweep = (per_row + row * row_stride, stride, shared), table + at

    index, live = _index(table + tl.load(sweep + 2), tile, n, T, WIDE)
    re, im = load_pairs(state + 2 * (row << n), index, live)
    lre, lim = load_pairs(cotangent + 2 * (row << n), index, live.to(tl.int32) * seeded != 0)

    for step in range(tl.load(sweep + 4).to(tl.int32)):
        record = sweep + 5 + 3 * step
        kind, first, second = tl.load(record), tl.load(record + 1), tl.load(record + 2)
        if kind == GATES:
            for group in range((T + G - 1) // G):
                for k in tl.static_range(G):
                    number = tl.load(table + first + group * G + k)
                    if number >= 0:
                        entry = entry_of(number, common, row * own)
                        sums = torque(re, im, lre, lim, k, G).to(tl.float64)
                        tl.atomic_add(torques + entry + tl.arange(0, 4), sums, tl.arange(0, 4) < 3, sem="relaxed")
                        if second != 0:
                            u = gates + entry
                            pr, pi, qr, qi = tl.load(u), -tl.load(u + 1), -tl.load(u + 2), -tl.load(u + 3)
                            re, im = gate(re, im, pr, pi, qr, qi, k)
                            lre, lim = gate(lre, lim, pr, pi, qr, qi, k)
                re, im = next_group(re, group, T, G), next_group(im, group, T, G)
                lre, lim = next_group(lre, group, T, G), next_group(lim, group, T, G)
        elif kind == HADAMARDS:
            re, im = hadamards(re, im, first.to(tl.int32), _real(second, REAL), T, G)
            lre, lim = hadamards(lre, lim, first.to(tl.int32), _real(second, REAL), T, G)
        elif kind == PHASE:
            if (second & wanted) != 0:
                totals = (row_sums + row * columns, shared_sums, wanted)
                pull_terms(table + first, tile, lim * re - lre * im, values, totals, SIZES)
            c, s = phase_factor(table + first, (lookups, tile), values, REAL, SIZES)
            re, im = times(re, im, c, -s)
            lre, lim = times(lre, lim, c, -s)
        elif kind == GATHER:
            origins = mapped(table + first, tile_origin(table + first, tile, n, T).to(tl.int32), T)
            re, im = tl.gather(re, origins, 0), tl.gather(im, origins, 0)
            lre, lim = tl.gather(lre, origins, 0), tl.gather(lim, origins, 0)
        elif words > 0:
            slope = 2 * spread(table + first, (lookups, tile), (weights + row * words, 1, weights), REAL, SIZES)
            lre, lim = lre + slope * re, lim + slope * im

    if store:
        tl.debug_barrier()
        index, live = _index(table + tl.load(sweep + 3), tile, n, T, WIDE)
        store_pairs(state_out + 2 * (row << n), index, live, re, im)
        store_pairs(cotangent_out + 2 * (row << n), index, live, lre, lim)
