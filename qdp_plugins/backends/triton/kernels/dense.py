"""A small matrix on any qubits, under any controls, in one pass."""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.numbers import load_pairs, store_pairs

QUBIT_BITS = tl.constexpr(6)


@triton.jit(do_not_specialize=["total", "n", "row_stride", "targets", "count", "controls", "value"])
def dense(
    source: tl.tensor,
    out: tl.tensor,
    total: tl.int64,
    n: tl.int32,
    matrix: tl.tensor,
    row_stride: tl.int64,
    targets: tl.int32,
    count: tl.int32,
    controls: tl.int64,
    value: tl.int64,
    BLOCK: tl.constexpr,
):
    """`targets` packs `count` qubits. The matrix acts where index & controls == value; each output is one sum."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < total
    active = live & ((index & controls) == value)
    line = tl.zeros([BLOCK], tl.int64)
    for k in range(count):
        line |= ((index >> ((targets >> (QUBIT_BITS * k)) & 63)) & 1) << k
    re, im = load_pairs(source, index, live & ~active)
    for difference in range(1 << count):
        flips = tl.zeros([], tl.int64)
        for k in range(count):
            flips |= ((difference >> k) & 1) * (tl.full([], 1, tl.int64) << ((targets >> (QUBIT_BITS * k)) & 63))
        mr, mi = load_pairs(matrix, (index >> n) * row_stride + (line << count) + (line ^ difference), active)
        ar, ai = load_pairs(source, index ^ flips, active)
        re, im = re + mr * ar - mi * ai, im + mr * ai + mi * ar
    store_pairs(out, index, live, re, im)
