"""Product states, from the values to the amplitudes in one launch and one write."""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.numbers import store_rows, times
from qdp_plugins.backends.triton.kernels.prepare import multiply


@triton.jit
def _amplitudes(fr: tl.tensor, fi: tl.tensor, index: tl.tensor, first: tl.tensor, last: tl.tensor):
    """At an [R, W] index, the product of some qubits' factors. Qubit q's two are columns 2q and 2q + 1."""
    im = tl.zeros(index.shape, fr.dtype)
    re = im + 1
    for q in range(first, last):
        column = 2 * q + ((index >> q) & 1).to(tl.int32)
        re, im = times(re, im, tl.gather(fr, column, 1), tl.gather(fi, column, 1))
    return re, im


@triton.jit(
    do_not_specialize=["n", "depth", "rows", "row_stride", "stride"],
    do_not_specialize_on_alignment=["per_row", "shared"],
)
def product(
    chains: tl.tensor,
    n: tl.int32,
    depth: tl.int32,
    rows: tl.int64,
    per_row: tl.tensor,
    row_stride: tl.int64,
    stride: tl.int64,
    shared: tl.tensor,
    out: tl.tensor,
    R: tl.constexpr,
    Q: tl.constexpr,
    LOW: tl.constexpr,
    HIGH: tl.constexpr,
):
    """A program builds the low qubits' state for R rows, and writes 2^HIGH multiples of it. Q is at least n."""
    program = tl.program_id(0).to(tl.int64)
    row = (program >> (n - LOW - HIGH)) * R + tl.arange(0, R)[:, None]
    first = (program << (LOW + HIGH)) - ((program >> (n - LOW - HIGH)) << n)
    qubit = tl.broadcast_to(tl.arange(0, Q)[None, :], [R, Q])
    values = (per_row + row * row_stride, stride, shared)
    pr, pi, qr, qi = multiply(chains + qubit, n, depth, (qubit < n) & (row < rows), values)
    fr = tl.reshape(tl.join(pr, qr), [R, 2 * Q]).to(out.dtype.element_ty)
    fi = tl.reshape(tl.join(pi, qi), [R, 2 * Q]).to(out.dtype.element_ty)

    re, im = _amplitudes(fr, fi, tl.broadcast_to(tl.arange(0, 1 << LOW)[None, :], [R, 1 << LOW]), 0, LOW)
    if HIGH == 0:
        store_rows(out, row, rows, n, first, re, im)
    else:
        lane = tl.broadcast_to(tl.arange(0, 1 << HIGH)[None, :], [R, 1 << HIGH])
        hr, hi = _amplitudes(fr, fi, first + (lane << LOW), LOW, n)
        for k in range(1 << HIGH):
            sr = tl.sum(tl.where(lane == k, hr, 0.0), 1, keep_dims=True)
            si = tl.sum(tl.where(lane == k, hi, 0.0), 1, keep_dims=True)
            ar, ai = times(re, im, sr, si)
            store_rows(out, row, rows, n, first + (k << LOW), ar, ai)
