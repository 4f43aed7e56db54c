"""A sweep takes every tile through a list of steps, read at run time, so that circuits share their kernels.

A narrow state is one tile, and its whole circuit one sweep. A sweep's record in the int64 table is a header, and then
four words for each step. SIZES is (T, G, K): a tile's qubits, those within a thread, and the parity terms handled at a
time. KINDS has a bit for each kind of step that is compiled in.
"""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels import joint, local, opening
from qdp_plugins.backends.triton.kernels.indices import gathered, place, state_indices
from qdp_plugins.backends.triton.kernels.numbers import load_pairs, store_pairs, times
from qdp_plugins.backends.triton.kernels.parities import measure, phase_factor, pull_terms, spread
from qdp_plugins.backends.triton.kernels.tile import by_thread, cube, flat, positions

# The header: how the sweep starts, where the start's data is, and where its maps for loading and storing are.
START, START_DATA, LOAD_MAP, STORE_MAP, HEADER = (tl.constexpr(k) for k in range(5))
# How a sweep starts. MEASURED is for the way back: it also loads, and its data are the terms of the closing PARITIES.
LOADED, PRODUCT, UNIFORM, MEASURED = (tl.constexpr(k) for k in range(4))

# A step is its kind, two arguments, and the kinds of value that it reads (see angles.py).
GATHER = tl.constexpr(1)  # where its columns are; where its lookup is
ROTATIONS = tl.constexpr(2)  # the first gate's number
TABULATED = tl.constexpr(4)  # where the terms are; where the factors are, above a mask of the tile's number
PARITIES = tl.constexpr(8)  # where the terms are
OPENING = tl.constexpr(16)  # where the gates' numbers are. It is the last step back, for a product state's gradients
PHASE = tl.constexpr(32)  # where the terms are
HADAMARDS = tl.constexpr(64)  # the bits of the scale; how many
GATES = tl.constexpr(128)  # the first gate's number; how many
EXCHANGE = tl.constexpr(256)  # the gate's number; where the condition is
MATRIX = tl.constexpr(512)  # where the operand's number and its entries' places are; where the condition is
WORDS = tl.constexpr(1024)  # where the words are

RUN_TIME = [
    *("at", "steps", "n", "gates_at", "common", "each", "row_stride", "stride"),
    *("store", "store_state", "seeded", "words", "columns", "wanted"),
]
UNALIGNED = ["per_row", "shared", "matrices", "weights"]


@triton.jit
def _real(word: tl.tensor, REAL: tl.constexpr):
    return word.to(tl.float64, bitcast=True).to(REAL)


@triton.jit
def _first_gather(table: tl.tensor, lookups: tl.tensor, sweep: tl.tensor, SIZES: tl.constexpr):
    """A sweep that loads its tile starts with a gather, which is also the load's fence."""
    return gathered(table + tl.load(sweep + HEADER + 1), lookups + tl.load(sweep + HEADER + 2), SIZES)


@triton.jit
def _tabulated(prepared: tl.tensor, where: tl.tensor, tile: tl.tensor, SIZES: tl.constexpr):
    T: tl.constexpr = SIZES[0]
    first = ((where >> 32) + (where.to(tl.int32) & tile)) << (T + 1)
    return load_pairs(prepared + first, positions(SIZES), tl.full([1 << T], 1, tl.int1))


@triton.jit
def _matrix_start(operand: tl.tensor, layout: tl.tensor, row: tl.tensor):
    """`layout` has each operand's offset and row stride, in complex numbers."""
    at = layout + 2 * tl.load(operand)
    return 2 * (tl.load(at) + row * tl.load(at + 1))


@triton.jit(do_not_specialize=RUN_TIME, do_not_specialize_on_alignment=UNALIGNED)
def forward_sweep(
    table: tl.tensor,
    lookups: tl.tensor,
    at: tl.int64,
    steps: tl.int32,
    n: tl.int32,
    prepared: tl.tensor,
    gates_at: tl.int64,
    common: tl.int64,
    each: tl.int64,
    per_row: tl.tensor,
    row_stride: tl.int64,
    stride: tl.int64,
    shared: tl.tensor,
    matrices: tl.tensor,
    layout: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    store: tl.int32,
    results: tl.tensor,
    words: tl.int64,
    SIZES: tl.constexpr,
    WIDE: tl.constexpr,
    KINDS: tl.constexpr,
):
    T: tl.constexpr = SIZES[0]
    G: tl.constexpr = SIZES[1]
    REAL: tl.constexpr = target.dtype.element_ty
    row, tile = place(n, T, WIDE)
    values, sweep = (per_row + row * row_stride, stride, shared), table + at
    gates, own = prepared + gates_at, common + row * each

    start, data = tl.load(sweep + START), table + tl.load(sweep + START_DATA)
    step, sides = 0, tl.zeros_like(by_thread(G, 1 << (T - G)))
    if start == PRODUCT:
        re, im = opening.product_state(data, tile, n if WIDE else T, (gates, own), SIZES, False)
        re, im = flat(re), flat(im)
    else:
        index, live = state_indices(table + tl.load(sweep + LOAD_MAP), tile, n, SIZES, WIDE)
        if start == LOADED:
            re, im = load_pairs(source + 2 * (row << n), index, live)
            origins, sides = _first_gather(table, lookups, sweep, SIZES)
            re, im, step = tl.gather(re, origins, 0), tl.gather(im, origins, 0), 1
        else:
            re = tl.where((index & tl.load(data).to(index.dtype)) == 0, _real(tl.load(data + 1), REAL), 0.0)
            im = tl.zeros_like(re)

    while step < steps:
        record = sweep + HEADER + 4 * step
        step += 1
        kind, first, second = tl.load(record).to(tl.int32) & KINDS, tl.load(record + 1), tl.load(record + 2)
        if kind == GATHER:
            origins, sides = gathered(table + first, lookups + second, SIZES)
            re, im = tl.gather(re, origins, 0), tl.gather(im, origins, 0)
        elif kind == ROTATIONS:
            u = gates + local.entry(first, own)
            re, im = flat(local.rotate(cube(re, G), u, sides, 1)), flat(local.rotate(cube(im, G), u, sides, 1))
        elif kind == TABULATED:
            c, s = _tabulated(prepared, second, tile, SIZES)
            re, im = times(re, im, c, s)
        elif kind == PARITIES:
            measure(table + first, tile, re * re + im * im, results + row * words, SIZES, WIDE)
        elif (PHASE & KINDS) != 0 and kind == PHASE:
            c, s = phase_factor(table + first, (lookups, tile), values, REAL, SIZES)
            re, im = times(re, im, c, s)
        elif HADAMARDS <= KINDS:
            re, im = cube(re, G), cube(im, G)
            if (HADAMARDS & KINDS) != 0 and kind == HADAMARDS:
                re, im = local.hadamards(re, im, _real(first, REAL), sides, second)
            elif (GATES & KINDS) != 0 and kind == GATES:
                re, im = local.general(re, im, gates + local.entry(first, own), sides, second, 1)
            elif (EXCHANGE & KINDS) != 0 and kind == EXCHANGE:
                role = joint.roles(joint.holds(table + second, tile, n, SIZES, WIDE), REAL)
                re, im = joint.exchange(re, im, role, gates + local.entry(first, own), 1)
            elif (MATRIX & KINDS) != 0 and kind == MATRIX:
                active = joint.holds(table + second, tile, n, SIZES, WIDE)
                matrix = matrices + _matrix_start(table + first, layout, row)
                re, im = joint.upright(re, sides), joint.upright(im, sides)
                re, im = joint.transform(re, im, active, matrix, table + first + 1, False)
                re, im = joint.upright(re, sides), joint.upright(im, sides)
            elif (WORDS & KINDS) != 0 and kind == WORDS:
                joint.measure_words((re, im), table + first, tile, results + row * words, SIZES, WIDE)
            re, im = flat(re), flat(im)

    if store:
        tl.debug_barrier()  # in place, no thread may write before all have read
        index, live = state_indices(table + tl.load(sweep + STORE_MAP), tile, n, SIZES, WIDE)
        store_pairs(target + 2 * (row << n), index, live, re, im)


@triton.jit(do_not_specialize=RUN_TIME, do_not_specialize_on_alignment=UNALIGNED)
def backward_sweep(
    table: tl.tensor,
    lookups: tl.tensor,
    at: tl.int64,
    steps: tl.int32,
    n: tl.int32,
    prepared: tl.tensor,
    gates_at: tl.int64,
    common: tl.int64,
    each: tl.int64,
    per_row: tl.tensor,
    row_stride: tl.int64,
    stride: tl.int64,
    shared: tl.tensor,
    matrices: tl.tensor,
    layout: tl.tensor,
    state: tl.tensor,
    cotangent: tl.tensor,
    seeded: tl.int32,
    state_out: tl.tensor,
    cotangent_out: tl.tensor,
    store_state: tl.int32,
    store: tl.int32,
    weights: tl.tensor,
    words: tl.int64,
    matrix_sums: tl.tensor,
    torques: tl.tensor,
    row_sums: tl.tensor,
    columns: tl.int64,
    shared_sums: tl.tensor,
    wanted: tl.int32,
    SIZES: tl.constexpr,
    WIDE: tl.constexpr,
    KINDS: tl.constexpr,
):
    """Undoes the steps on a state and on its cotangent (zero unless `seeded`), collecting gradients on the way."""
    T: tl.constexpr = SIZES[0]
    G: tl.constexpr = SIZES[1]
    REAL: tl.constexpr = state.dtype.element_ty
    row, tile = place(n, T, WIDE)
    values, sweep = (per_row + row * row_stride, stride, shared), table + at
    gates, own = prepared + gates_at, common + row * each

    slope = tl.zeros([1 << T], REAL)
    if (tl.load(sweep + START) == MEASURED) & (words > 0):  # here, while the registers are still free
        slope = 2 * spread(table + tl.load(sweep + START_DATA), (lookups, tile), weights + row * words, REAL, SIZES)
    index, live = state_indices(table + tl.load(sweep + LOAD_MAP), tile, n, SIZES, WIDE)
    re, im = load_pairs(state + 2 * (row << n), index, live)
    lre, lim = load_pairs(cotangent + 2 * (row << n), index, live.to(tl.int32) * seeded != 0)
    origins, sides = _first_gather(table, lookups, sweep, SIZES)
    re, im = tl.gather(re, origins, 0), tl.gather(im, origins, 0)
    lre, lim = tl.gather(lre, origins, 0) + slope * re, tl.gather(lim, origins, 0) + slope * im

    step = 1
    while step < steps:
        record = sweep + HEADER + 4 * step
        step += 1
        kind, first, second = tl.load(record).to(tl.int32) & KINDS, tl.load(record + 1), tl.load(record + 2)
        is_wanted = (tl.load(record + 3).to(tl.int32) & wanted) != 0
        if kind == GATHER:
            origins, sides = gathered(table + first, lookups + second, SIZES)
            re, im = tl.gather(re, origins, 0), tl.gather(im, origins, 0)
            lre, lim = tl.gather(lre, origins, 0), tl.gather(lim, origins, 0)
        elif (kind & (TABULATED | PHASE)) != 0:
            if is_wanted:
                totals = (row_sums + row * columns, shared_sums, wanted)
                pull_terms(table + first, tile, lim * re - lre * im, values, totals, SIZES)
            if (PHASE & KINDS) != 0 and kind == PHASE:
                c, s = phase_factor(table + first, (lookups, tile), values, REAL, SIZES)
            else:
                c, s = _tabulated(prepared, second, tile, SIZES)
            re, im = times(re, im, c, -s)
            lre, lim = times(lre, lim, c, -s)
        else:
            re, im, lre, lim = cube(re, G), cube(im, G), cube(lre, G), cube(lim, G)
            entry = local.entry(first, own)
            if is_wanted & ((kind & (ROTATIONS | GATES)) != 0):
                local.add_torques((re, im), (lre, lim), sides, torques + entry, 1)
                if (GATES & KINDS) != 0 and kind == GATES:
                    local.add_torques((re, im), (lre, lim), sides, torques + entry, 0)
                    local.add_torques((re, im), (lre, lim), sides, torques + entry, 2)
            if kind == ROTATIONS:
                re, im = local.rotate(re, gates + entry, sides, -1), local.rotate(im, gates + entry, sides, -1)
                lre, lim = local.rotate(lre, gates + entry, sides, -1), local.rotate(lim, gates + entry, sides, -1)
            elif (HADAMARDS & KINDS) != 0 and kind == HADAMARDS:
                re, im = local.hadamards(re, im, _real(first, REAL), sides, second)
                lre, lim = local.hadamards(lre, lim, _real(first, REAL), sides, second)
            elif (GATES & KINDS) != 0 and kind == GATES:
                re, im = local.general(re, im, gates + entry, sides, second, -1)
                lre, lim = local.general(lre, lim, gates + entry, sides, second, -1)
            elif (EXCHANGE & KINDS) != 0 and kind == EXCHANGE:
                role = joint.roles(joint.holds(table + second, tile, n, SIZES, WIDE), REAL)
                if is_wanted:
                    joint.add_exchange_torques((re, im), (lre, lim), role, torques + entry)
                re, im = joint.exchange(re, im, role, gates + entry, -1)
                lre, lim = joint.exchange(lre, lim, role, gates + entry, -1)
            elif (MATRIX & KINDS) != 0 and kind == MATRIX:
                active, places = joint.holds(table + second, tile, n, SIZES, WIDE), table + first + 1
                start = _matrix_start(table + first, layout, row)
                done = 0
                while done < 2:  # the state, then the cotangent: one copy of the code compiles sooner than two
                    re, im = joint.upright(re, sides), joint.upright(im, sides)
                    if is_wanted & (done == 1):
                        before = (joint.upright(lre, sides), joint.upright(lim, sides))
                        joint.add_matrix_gradient(before, (re, im), active, matrix_sums + start, places)
                    re, im = joint.transform(re, im, active, matrices + start, places, True)
                    re, im, lre, lim = lre, lim, joint.upright(re, sides), joint.upright(im, sides)
                    done += 1
            elif (WORDS & KINDS) != 0 and (kind == WORDS) & (words > 0):
                more_re, more_im = joint.seed_words((re, im), table + first, tile, weights + row * words, SIZES)
                lre, lim = lre + more_re, lim + more_im
            re, im, lre, lim = flat(re), flat(im), flat(lre), flat(lim)

    record = sweep + HEADER + 4 * (steps - 1)
    if tl.load(record) == OPENING:
        seeds, numbers = (cube(lre, G), cube(lim, G)), table + tl.load(record + 1)
        opening.add_product_torques(seeds, numbers, tile, n if WIDE else T, (gates, own), torques, SIZES)
    elif store:
        tl.debug_barrier()
        index, live = state_indices(table + tl.load(sweep + STORE_MAP), tile, n, SIZES, WIDE)
        if store_state:
            store_pairs(state_out + 2 * (row << n), index, live, re, im)
        store_pairs(cotangent_out + 2 * (row << n), index, live, lre, lim)
