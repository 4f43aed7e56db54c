"""A tile is 2^T amplitudes in one program's registers. Each thread holds those that differ in the top G bits.

So gates act on the top G bits, and a transpose rotates the next ones into their place.
"""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.numbers import times


@triton.jit
def halves(x: tl.tensor, K: tl.constexpr):
    """The entries whose K-th bit from the top is 0, and those where it is 1."""
    return tl.split(tl.permute(tl.reshape(x, [1 << K, 2, x.shape[0] >> (K + 1)]), (0, 2, 1)))


@triton.jit
def whole(a: tl.tensor, b: tl.tensor):
    return tl.reshape(tl.permute(tl.join(a, b), (0, 2, 1)), [2 * a.shape[0] * a.shape[1]])


@triton.jit
def rotate(x: tl.tensor, K: tl.constexpr):
    """Moves the top K index bits to the bottom."""
    return tl.reshape(tl.trans(tl.reshape(x, [1 << K, x.shape[0] >> K])), [x.shape[0]])


@triton.jit
def next_group(x: tl.tensor, group: tl.tensor, T: tl.constexpr, G: tl.constexpr):
    """After the last group, which may be smaller, every bit is back where it began."""
    if T % G == 0:
        x = rotate(x, G)
    else:
        x = rotate(x, G) if group < T // G else rotate(x, T % G)
    return x


@triton.jit
def butterfly(x: tl.tensor, K: tl.constexpr):
    a, b = halves(x, K)
    return whole(a + b, a - b)


@triton.jit
def walsh(x: tl.tensor, T: tl.constexpr, G: tl.constexpr):
    """result[i] = the sum of x[m] (-1)^parity(i & m)."""
    for done in tl.static_range(0, T, G):
        for k in tl.static_range(G if done + G <= T else T - done):
            x = butterfly(x, k)
        x = rotate(x, G if done + G <= T else T - done)
    return x


@triton.jit
def hadamards(re: tl.tensor, im: tl.tensor, mask: tl.tensor, scale: tl.tensor, T: tl.constexpr, G: tl.constexpr):
    """Bit k of the mask picks the k-th bit from the top. One `scale` at the end rounds less than one per gate."""
    for group in range((T + G - 1) // G):
        for k in tl.static_range(G):
            if (mask >> (group * G + k)) & 1:
                re, im = butterfly(re, k), butterfly(im, k)
        re, im = next_group(re, group, T, G), next_group(im, group, T, G)
    return re * scale, im * scale


@triton.jit
def gate(re: tl.tensor, im: tl.tensor, pr: tl.tensor, pi: tl.tensor, qr: tl.tensor, qi: tl.tensor, K: tl.constexpr):
    """[[p, -q*], [q, p*]] on the K-th bit from the top."""
    ar, br = halves(re, K)
    ai, bi = halves(im, K)
    re = whole(pr * ar - pi * ai - qr * br - qi * bi, qr * ar - qi * ai + pr * br + pi * bi)
    im = whole(pr * ai + pi * ar - qr * bi + qi * br, qr * ai + qi * ar + pr * bi - pi * br)
    return re, im


@triton.jit
def torque(re: tl.tensor, im: tl.tensor, lre: tl.tensor, lim: tl.tensor, K: tl.constexpr, G: tl.constexpr):
    """[4]: Im <l|X, Y, Z|state> on the K-th bit from the top, then a spare. Threads meet in one reduction."""
    ar, br = halves(re, K)
    ai, bi = halves(im, K)
    cr, dr = halves(lre, K)
    ci, di = halves(lim, K)
    SHAPE: tl.constexpr = (1 << (G - 1), re.shape[0] >> G)
    x = tl.sum(tl.reshape(cr * bi - ci * br + dr * ai - di * ar, SHAPE), 0)
    y = tl.sum(tl.reshape(dr * ar + di * ai - cr * br - ci * bi, SHAPE), 0)
    z = tl.sum(tl.reshape(cr * ai - ci * ar - dr * bi + di * br, SHAPE), 0)
    return tl.reshape(tl.sum(tl.join(tl.join(x, z), tl.join(y, z)), 0), [4])


@triton.jit
def tile_origin(columns: tl.tensor, tile: tl.tensor, n: tl.tensor, T: tl.constexpr):
    """An affine map is its offset, T columns for a tile's own bits, then columns for the bits of its number."""
    origin = tl.load(columns)
    for k in range(n - T):
        origin ^= tl.load(columns + 1 + T + k) * ((tile >> k) & 1)
    return origin


@triton.jit
def mapped(columns: tl.tensor, origin: tl.tensor, T: tl.constexpr):
    """[2^T]: where the map sends each position, in the integer type of `origin`."""
    position = tl.arange(0, 1 << T)
    index = tl.zeros([1 << T], origin.dtype) + origin
    for k in tl.static_range(T):
        index ^= tl.where((position >> k) & 1 == 1, tl.load(columns + 1 + k).to(origin.dtype), 0)
    return index


@triton.jit
def entry_of(gate: tl.tensor, common: tl.tensor, row_offset: tl.tensor):
    """Where a gate's four numbers start, in the table of gates or of torques."""
    return 4 * (gate + tl.where(gate < common, 0, row_offset))


@triton.jit
def product_at(
    index: tl.tensor, codes: tl.tensor, n: tl.tensor, gates: tl.tensor, common: tl.tensor, offset: tl.tensor
):
    """Amplitudes of the product state that gate codes[q] on each qubit q makes of |0...0>."""
    im = tl.zeros(index.shape, gates.dtype.element_ty)
    re = im + 1
    for q in range(n):
        at = gates + entry_of(tl.load(codes + q), common, offset)
        one = (index & (tl.full([], 1, index.dtype) << q)) != 0
        re, im = times(
            re, im, tl.where(one, tl.load(at + 2), tl.load(at)), tl.where(one, tl.load(at + 3), tl.load(at + 1))
        )
    return re, im
