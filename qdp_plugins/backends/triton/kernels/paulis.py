"""Pauli words on stored states. `words` is [count, 3]: the masks x and z, and the number of Ys."""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.numbers import is_odd, load_pairs


@triton.jit
def _applied(word: tl.tensor, ket: tl.tensor, first: tl.tensor, live: tl.tensor, B: tl.constexpr):
    """(P ket)[i] = (-i)^Ys (-1)^parity(i & z) ket[i ^ x], for 2^B indices from `first` on. Rows lie end to end."""
    x, z, ys = tl.load(word), tl.load(word + 1), tl.load(word + 2)
    position = tl.arange(0, 1 << B)
    re, im = load_pairs(ket + 2 * (((first ^ x) >> B) << B), position ^ (x & ((1 << B) - 1)).to(tl.int32), live)
    re, im = tl.where((ys & 1) == 1, im, re), tl.where((ys & 1) == 1, -re, im)
    negative = is_odd(position & z.to(tl.int32), B) ^ is_odd(first & z, 63) ^ ((ys & 2) == 2)
    return tl.where(negative, -re, re), tl.where(negative, -im, im)


@triton.jit(do_not_specialize=["count", "n"])
def overlaps(
    words: tl.tensor, count: tl.int32, n: tl.int32, bra: tl.tensor, ket: tl.tensor, out: tl.tensor, B: tl.constexpr
):
    """Adds to out [rows, count], in float64."""
    first, live = tl.program_id(0).to(tl.int64) << B, tl.full([1 << B], 1, tl.int1)
    br, bi = load_pairs(bra + 2 * first, tl.arange(0, 1 << B), live)
    for k in range(count):
        re, im = _applied(words + 3 * k, ket, first, live, B)
        tl.atomic_add(out + (first >> n) * count + k, tl.sum(br * re + bi * im).to(tl.float64), sem="relaxed")
