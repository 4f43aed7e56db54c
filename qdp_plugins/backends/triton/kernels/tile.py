"""A tile is 2^T numbers in one program's registers, and each thread holds those that differ in the top G bits.

So gates act on those bits, as the axes of a [2] * G + [threads] cube. This counts on Triton's default layouts, which
put threads on the last axis. A gather brings other qubits into those bits (see frames.py). After it, some threads hold
an axis upside down, and `sides` says which: it is [1] * G + [threads], with bit k set where axis k is reversed.

Two habits keep Triton's layout pass from trading those for others, a search that takes minutes or fails once it meets
a transpose in a loop. It spreads layouts forward from loads, but not through a gather, so one follows each load of
states. And it recomputes values backward through `for` loops, so every loop that carries a tile is a `while`.
"""

import triton
import triton.language as tl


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
def by_thread(G: tl.constexpr, THREADS: tl.constexpr):
    """Each thread's number, in a shape that broadcasts over a cube."""
    return tl.reshape(tl.arange(0, THREADS), [1] * G + [THREADS])


@triton.jit
def bit(G: tl.constexpr, AXIS: tl.constexpr):
    """0 and 1 along an axis of a cube."""
    return tl.reshape(tl.arange(0, 2), [1] * AXIS + [2] + [1] * (G - AXIS))


@triton.jit
def positions(SIZES: tl.constexpr):
    """0 to 2^T - 1, written so that each register's address is the thread's plus a constant."""
    T: tl.constexpr = SIZES[0]
    G: tl.constexpr = SIZES[1]
    registers = tl.reshape(tl.arange(0, 1 << G), [2] * G + [1]).to(tl.int64) << (T - G)
    return flat(by_thread(G, 1 << (T - G)).to(tl.int64) + registers)


@triton.jit
def signs(like: tl.tensor, AXIS: tl.constexpr):
    """+1 and -1 along an axis of a cube."""
    return (1 - 2 * bit(len(like.shape) - 1, AXIS)).to(like.dtype)


@triton.jit
def oriented(x: tl.tensor, sides: tl.tensor, AXIS: tl.constexpr):
    """-x in the threads that hold the axis upside down."""
    return tl.where((sides & (1 << AXIS)) != 0, -x, x)


@triton.jit
def partner(x: tl.tensor, AXIS: tl.constexpr):
    """The cube flipped along an axis, as a pair's integer sum minus one's own. LLVM folds that to a register's name."""
    BITS: tl.constexpr = tl.int32 if x.dtype.primitive_bitwidth == 32 else tl.int64
    whole = x.to(BITS, bitcast=True).to(tl.int64)
    return (tl.sum(whole, AXIS, keep_dims=True) - whole).to(BITS).to(x.dtype, bitcast=True)


@triton.jit
def thread_sums(x: tl.tensor):
    """[1, threads]: each thread's sum over its part of a cube."""
    THREADS: tl.constexpr = x.shape[len(x.shape) - 1]
    return tl.sum(tl.reshape(x, [x.numel // THREADS, THREADS]), 0, keep_dims=True)


@triton.jit
def walsh(x: tl.tensor, SIZES: tl.constexpr):
    """result[i] = the sum of x[m] (-1)^parity(i & m), for a flat tile. Transposes rotate each G bits to the top."""
    T: tl.constexpr = SIZES[0]
    G: tl.constexpr = SIZES[1]
    x, done = cube(x, G), 0
    while done < T:
        for k in tl.static_range(G):
            if k < T % G or T % G == 0 or done + k < T:
                x = partner(x, k) + signs(x, k) * x
        if T % G == 0:  # noqa: SIM108
            x = _rotate(x, G)
        else:  # the last group is smaller, and leaves every bit where it began
            x = _rotate(x, G) if done + G <= T else _rotate(x, T % G)
        done += G
    return flat(x)
