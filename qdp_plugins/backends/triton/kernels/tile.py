"""A tile is 2^T numbers in one program's registers, and each thread holds those that differ in the top G bits.

So gates act on those bits, as the axes of a [2] * G + [threads] cube, and a transpose rotates the next G bits into
their place. This counts on Triton's default layouts, which put threads on the last axis.

Two habits keep Triton's layout pass from trading those for others, a search that takes minutes or fails once it meets
a transpose in a loop. It spreads layouts forward from loads, so those are `fenced`. And it recomputes values backward
through `for` loops, so every loop that carries a tile is a `while`.
"""

import triton
import triton.language as tl


@triton.jit
def fenced(x: tl.tensor):
    """x itself, by way of shared memory: a layout does not spread from a gather's source to its result."""
    return tl.gather(x, tl.arange(0, x.numel), 0)


@triton.jit
def cube(x: tl.tensor, G: tl.constexpr):
    return tl.reshape(x, [2] * G + [x.numel >> G])


@triton.jit
def flat(x: tl.tensor):
    return tl.reshape(x, [x.numel])


@triton.jit
def _rotate(x: tl.tensor, K: tl.constexpr):
    """Moves the top K bits of the position to the bottom."""
    return tl.reshape(tl.trans(tl.reshape(x, [1 << K, x.numel >> K])), x.shape)


@triton.jit
def next_group(x: tl.tensor, done: tl.tensor, T: tl.constexpr, G: tl.constexpr):
    """After the last group, which may be smaller, every bit is back where it began."""
    if T % G == 0:
        return _rotate(x, G)
    return _rotate(x, G) if done + G <= T else _rotate(x, T % G)


@triton.jit
def _partner(x: tl.tensor, AXIS: tl.constexpr):
    """The cube flipped along an axis, as a pair's integer sum minus one's own. LLVM folds that to a register's name."""
    BITS: tl.constexpr = tl.int32 if x.dtype.primitive_bitwidth == 32 else tl.int64
    whole = x.to(BITS, bitcast=True).to(tl.int64)
    return (tl.sum(whole, AXIS, keep_dims=True) - whole).to(BITS).to(x.dtype, bitcast=True)


@triton.jit
def _signs(like: tl.tensor, AXIS: tl.constexpr):
    """+1 and -1 along an axis of a cube."""

    return tl.reshape(1 - 2 * tl.arange(0, 2), [1] * AXIS + [2] + [1] * (len(like.shape) - 1 - AXIS)).to(like.dtype)


@triton.jit
def walsh(x: tl.tensor, mask: tl.tensor, T: tl.constexpr, G: tl.constexpr):
    """Sums and differences of a flat tile, across every bit, or across the k-th from the top if the mask has bit k."""
    x, done = cube(x, G), 0
    while done < T:
        for k in tl.static_range(G):
            if (k < T % G or T % G == 0 or done + k < T) if mask is None else (mask >> (done + k)) & 1:
                x = _partner(x, k) + _signs(x, k) * x
        x = next_group(x, done, T, G)
        done += G
    return flat(x)


@triton.jit
def gate(re: tl.tensor, im: tl.tensor, pr: tl.tensor, pi: tl.tensor, qr: tl.tensor, qi: tl.tensor, AXIS: tl.constexpr):
    """[[p, -q*], [q, p*]] along an axis of a cube."""
    br, bi = _partner(re, AXIS), _partner(im, AXIS)
    pi, qr = pi * _signs(re, AXIS), qr * _signs(re, AXIS)
    return pr * re - pi * im - qr * br - qi * bi, pr * im + pi * re - qr * bi + qi * br


@triton.jit
def _thread_sums(x: tl.tensor):
    THREADS: tl.constexpr = x.shape[len(x.shape) - 1]
    return tl.sum(tl.reshape(x, [x.numel // THREADS, THREADS]), 0, keep_dims=True)


@triton.jit
def torque(re: tl.tensor, im: tl.tensor, lre: tl.tensor, lim: tl.tensor, AXIS: tl.constexpr):
    """[4]: Im <l|X, Y, Z|state> along an axis of the cubes, then a spare. Threads meet in one reduction."""
    br, bi, signs = _partner(re, AXIS), _partner(im, AXIS), _signs(re, AXIS)
    x = _thread_sums(lre * bi - lim * br)
    y = -_thread_sums(signs * (lre * br + lim * bi))
    z = _thread_sums(signs * (lre * im - lim * re))
    which = tl.arange(0, 4)[:, None]
    return tl.sum(tl.where(which == 0, x, tl.where(which == 1, y, z)), 1)
