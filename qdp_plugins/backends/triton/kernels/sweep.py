"""A sweep takes every tile through a list of steps, read at run time, so a new circuit compiles nothing.

A narrow state is one tile, and its whole circuit one sweep. A sweep's record in the int64 table is: how it starts,
where the start's data is, the maps that it loads and stores by, the number of steps, and three words for each step.
SIZES is (T, G, K): a tile's qubits, those within a thread, and the parity terms handled at a time.
"""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.indices import mapped, place, state_indices
from qdp_plugins.backends.triton.kernels.numbers import load_pairs, store_pairs, times
from qdp_plugins.backends.triton.kernels.parities import measure, phase_factor, pull_terms, spread
from qdp_plugins.backends.triton.kernels.tile import cube, fenced, flat, gate, next_group, torque, walsh

LOADED, PRODUCT, UNIFORM = (tl.constexpr(k) for k in range(3))  # how a sweep starts
# The kinds of step, with their two arguments:
GATES = tl.constexpr(0)  # where the gates' numbers are, top bit first, -1 for none; whether to undo them
HADAMARDS = tl.constexpr(1)  # a mask, top bit first; the bits of the scale
PHASE = tl.constexpr(2)  # where the terms are; the kinds of slot that they read
GATHER = tl.constexpr(3)  # where the map is
PARITIES = tl.constexpr(4)  # where the terms are

RUN_TIME = ["at", "n", "common", "own", "row_stride", "stride", "words", "store", "columns", "wanted", "seeded"]


@triton.jit
def _entry(number: tl.tensor, common: tl.tensor, row_offset: tl.tensor):
    """Where a gate's four numbers start, in the table of gates or of torques."""
    return 4 * (number + tl.where(number < common, 0, row_offset))


@triton.jit
def _product(
    index: tl.tensor, numbers: tl.tensor, n: tl.tensor, gates: tl.tensor, common: tl.tensor, offset: tl.tensor
):
    """Amplitudes of the product state that gate numbers[q] on each qubit q makes of |0...0>."""
    im = tl.zeros(index.shape, gates.dtype.element_ty)
    re = im + 1
    for q in range(n):
        u = gates + _entry(tl.load(numbers + q), common, offset)
        one = (index & (tl.full([], 1, index.dtype) << q)) != 0
        fr, fi = tl.where(one, tl.load(u + 2), tl.load(u)), tl.where(one, tl.load(u + 3), tl.load(u + 1))
        re, im = times(re, im, fr, fi)
    return re, im


@triton.jit
def _real(word: tl.tensor, REAL: tl.constexpr):
    return word.to(tl.float64, bitcast=True).to(REAL)


@triton.jit
def _hadamards(x: tl.tensor, mask: tl.tensor, scale: tl.tensor, T: tl.constexpr, G: tl.constexpr):
    """One scale at the end rounds less than one per gate."""
    return walsh(x, mask.to(tl.int32), T, G) * _real(scale, x.dtype)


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
    row, tile = place(n, T, WIDE)
    values, sweep = (per_row + row * row_stride, stride, shared), table + at

    start, data = tl.load(sweep), table + tl.load(sweep + 1)
    index, live = state_indices(table + tl.load(sweep + 2), tile, n, T, WIDE)
    if start == LOADED:
        re, im = load_pairs(source + 2 * (row << n), index, live)
        re, im = fenced(re), fenced(im)
    elif start == PRODUCT:
        re, im = _product(index, data, n, gates, common, row * own)
        re, im = tl.where(live, re, 0.0), tl.where(live, im, 0.0)
    else:
        re = tl.where((index & tl.load(data).to(index.dtype)) == 0, _real(tl.load(data + 1), REAL), 0.0)
        im = tl.zeros_like(re)

    step, steps = 0, tl.load(sweep + 4).to(tl.int32)
    while step < steps:
        record = sweep + 5 + 3 * step
        step += 1
        kind, first, second = tl.load(record), tl.load(record + 1), tl.load(record + 2)
        if kind == GATES:
            re, im = cube(re, G), cube(im, G)
            done = 0
            while done < T:
                for k in tl.static_range(G):
                    number = tl.load(table + first + done + k)
                    if number >= 0:
                        u = gates + _entry(number, common, row * own)
                        re, im = gate(re, im, tl.load(u), tl.load(u + 1), tl.load(u + 2), tl.load(u + 3), k)
                re, im = next_group(re, done, T, G), next_group(im, done, T, G)
                done += G
            re, im = flat(re), flat(im)
        elif kind == HADAMARDS:
            re, im = _hadamards(re, first, second, T, G), _hadamards(im, first, second, T, G)
        elif kind == PHASE:
            c, s = phase_factor(table + first, (lookups, tile), values, REAL, SIZES)
            re, im = times(re, im, c, s)
        elif kind == GATHER:
            origins = mapped(table + first, tile, n, tl.int32, T)
            re, im = tl.gather(re, origins, 0), tl.gather(im, origins, 0)
        else:
            measure(table + first, tile, re * re + im * im, parities + row * words, SIZES)

    if store:
        tl.debug_barrier()  # in place, no thread may write before all have read
        index, live = state_indices(table + tl.load(sweep + 3), tile, n, T, WIDE)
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
    row, tile = place(n, T, WIDE)
    values, sweep = (per_row + row * row_stride, stride, shared), table + at

    index, live = state_indices(table + tl.load(sweep + 2), tile, n, T, WIDE)
    re, im = load_pairs(state + 2 * (row << n), index, live)
    lre, lim = load_pairs(cotangent + 2 * (row << n), index, live.to(tl.int32) * seeded != 0)
    re, im, lre, lim = fenced(re), fenced(im), fenced(lre), fenced(lim)

    step, steps = 0, tl.load(sweep + 4).to(tl.int32)
    while step < steps:
        record = sweep + 5 + 3 * step
        step += 1
        kind, first, second = tl.load(record), tl.load(record + 1), tl.load(record + 2)
        if kind == GATES:
            re, im, lre, lim = cube(re, G), cube(im, G), cube(lre, G), cube(lim, G)
            done = 0
            while done < T:
                for k in tl.static_range(G):
                    number = tl.load(table + first + done + k)
                    if number >= 0:
                        entry = _entry(number, common, row * own)
                        sums = torque(re, im, lre, lim, k).to(tl.float64)
                        tl.atomic_add(torques + entry + tl.arange(0, 4), sums, tl.arange(0, 4) < 3, sem="relaxed")
                        if second != 0:
                            u = gates + entry
                            pr, pi, qr, qi = tl.load(u), -tl.load(u + 1), -tl.load(u + 2), -tl.load(u + 3)
                            re, im = gate(re, im, pr, pi, qr, qi, k)
                            lre, lim = gate(lre, lim, pr, pi, qr, qi, k)
                re, im = next_group(re, done, T, G), next_group(im, done, T, G)
                lre, lim = next_group(lre, done, T, G), next_group(lim, done, T, G)
                done += G
            re, im, lre, lim = flat(re), flat(im), flat(lre), flat(lim)
        elif kind == HADAMARDS:
            done = 0
            while done < 4:  # one copy of the code compiles sooner than four
                re, im, lre, lim = im, lre, lim, _hadamards(re, first, second, T, G)
                done += 1
        elif kind == PHASE:
            if (second & wanted) != 0:
                totals = (row_sums + row * columns, shared_sums, wanted)
                pull_terms(table + first, tile, lim * re - lre * im, values, totals, SIZES)
            c, s = phase_factor(table + first, (lookups, tile), values, REAL, SIZES)
            re, im = times(re, im, c, -s)
            lre, lim = times(lre, lim, c, -s)
        elif kind == GATHER:
            origins = mapped(table + first, tile, n, tl.int32, T)
            re, im = tl.gather(re, origins, 0), tl.gather(im, origins, 0)
            lre, lim = tl.gather(lre, origins, 0), tl.gather(lim, origins, 0)
        elif words > 0:
            slope = 2 * spread(table + first, (lookups, tile), weights + row * words, REAL, SIZES)
            lre, lim = lre + slope * re, lim + slope * im

    if store:
        tl.debug_barrier()
        index, live = state_indices(table + tl.load(sweep + 3), tile, n, T, WIDE)
        store_pairs(state_out + 2 * (row << n), index, live, re, im)
        store_pairs(cotangent_out + 2 * (row << n), index, live, lre, lim)
