"""Complex numbers, parities, and phases held as whole numbers of turns / 2^32 or / 2^64.

Integer sums wrap exactly at one turn, so large angles cost no accuracy.
"""

import triton
import triton.language as tl


@triton.jit
def times(ar: tl.tensor, ai: tl.tensor, br: tl.tensor, bi: tl.tensor):
    return ar * br - ai * bi, ar * bi + ai * br


@triton.jit
def negligible(REAL: tl.constexpr):
    """A stand-in for 0 among numbers near 1: far below their rounding, yet its cube is a normal number."""
    return tl.full([], 2.0**-34 if tl.float32 == REAL else 2.0**-70, REAL)


@triton.jit
def load_pairs(base: tl.tensor, index: tl.tensor, live: tl.tensor):
    """The complex entries at a 1-D index, or zeros where it is not live."""
    return tl.split(tl.load(base + 2 * index[:, None] + tl.arange(0, 2)[None, :], live[:, None], other=0.0))


@triton.jit
def store_pairs(base: tl.tensor, index: tl.tensor, live: tl.tensor, re: tl.tensor, im: tl.tensor):
    tl.store(base + 2 * index[:, None] + tl.arange(0, 2)[None, :], tl.join(re, im), live[:, None])


@triton.jit
def store_rows(
    out: tl.tensor, row: tl.tensor, rows: tl.tensor, n: tl.tensor, first: tl.tensor, re: tl.tensor, im: tl.tensor
):
    """Writes [R, W] amplitudes to the [R, 1] rows of [rows, 2^n] states, from column `first` on."""
    R: tl.constexpr = re.shape[0]
    W: tl.constexpr = re.shape[1]
    start = 4 * (((row << n) + first) >> 1)  # written so that Triton sees the alignment
    pairs = tl.reshape(tl.join(re, im), [R, 2 * W]).to(out.dtype.element_ty)
    tl.store(out + start + tl.arange(0, 2 * W)[None, :], pairs, row < rows)


@triton.jit
def is_odd(bits: tl.tensor, WIDTH: tl.constexpr):
    """Whether an odd number of bits are set, for values below 2^WIDTH."""
    for k in tl.static_range(5, -1, -1):
        if (1 << k) < WIDTH:
            bits ^= bits >> (1 << k)
    return (bits & 1) == 1


@triton.jit
def whole_turns(turns: tl.tensor):
    """From float64 to int64, and a float that is NaN where the input was not finite and 0 elsewhere."""
    fraction = turns - tl.floor(turns)
    finite = fraction == fraction
    return (tl.where(finite, fraction, 0.0) * 4611686018427387904.0).to(tl.int64) << 2, fraction - fraction


@triton.jit
def cis(turns: tl.tensor):
    """cos and sin, in float32 from int32 and in float64 from int64: Taylor series within an eighth of a turn."""
    BITS: tl.constexpr = turns.dtype.primitive_bitwidth
    quarter = (turns + (1 << (BITS - 3))) >> (BITS - 2)
    rest = (turns - (quarter << (BITS - 2))).to(tl.float32 if BITS == 32 else tl.float64)
    t = rest * (6.283185307179586 / 2.0**BITS)
    u = t * t
    if BITS == 32:
        c = u * (1 / 40320)
        s = u * (1 / 362880)
    else:
        c = u * (1 / 479001600 + u * (-1 / 87178291200 + u * (1 / 20922789888000)))
        c = u * (1 / 40320 + u * (-1 / 3628800 + c))
        s = u * (1 / 362880 + u * (-1 / 39916800 + u * (1 / 6227020800 + u * (-1 / 1307674368000))))
    c = 1 + u * (-0.5 + u * (1 / 24 + u * (-1 / 720 + c)))
    s = t + t * u * (-1 / 6 + u * (1 / 120 + u * (-1 / 5040 + s)))
    c, s = tl.where((quarter & 1) == 1, -s, c), tl.where((quarter & 1) == 1, c, s)
    return tl.where((quarter & 2) == 2, -c, c), tl.where((quarter & 2) == 2, -s, s)
