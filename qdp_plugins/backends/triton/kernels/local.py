"""One-qubit gates on the axes of a cube. `gates` points to four numbers for each axis (see prepare.py), and `torques`
to four sums for each: Im <cotangent|X, Y, Z|state>, and a spare."""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.tile import bit, oriented, partner, signs, thread_sums


@triton.jit
def rotate(x: tl.tensor, gates: tl.tensor, sides: tl.tensor, DIRECTION: tl.constexpr):
    """A real rotation along every axis. All but one leave out their cosine, and that one puts them all back."""
    G: tl.constexpr = len(x.shape) - 1
    for k in tl.static_range(G):
        plus, minus = tl.load(gates + 4 * k + 2), tl.load(gates + 4 * k + 3)
        is_one = (((sides >> k) & 1) ^ bit(G, k)) != 0
        slope = tl.where(is_one, plus, minus) if DIRECTION > 0 else tl.where(is_one, minus, plus)
        x = (tl.load(gates + 4 * k) * x if k == G // 2 else x) + slope * partner(x, k)
    return x


@triton.jit
def general(
    re: tl.tensor, im: tl.tensor, gates: tl.tensor, sides: tl.tensor, count: tl.tensor, DIRECTION: tl.constexpr
):
    """[[p, -q*], [q, p*]] along each of the first `count` axes."""
    for k in tl.static_range(len(re.shape) - 1):
        if k < count:
            u = gates + 4 * k
            pr, qi = tl.load(u), DIRECTION * tl.load(u + 3)
            pi = oriented(DIRECTION * tl.load(u + 1), sides, k) * signs(re, k)
            qr = oriented(DIRECTION * tl.load(u + 2), sides, k) * signs(re, k)
            br, bi = partner(re, k), partner(im, k)
            re, im = pr * re - pi * im - qr * br - qi * bi, pr * im + pi * re - qr * bi + qi * br
    return re, im


@triton.jit
def hadamards(re: tl.tensor, im: tl.tensor, scale: tl.tensor, sides: tl.tensor, count: tl.tensor):
    """Along the first `count` axes. One scale at the end rounds less than one for each gate."""
    for k in tl.static_range(len(re.shape) - 1):
        if k < count:
            sign = oriented(tl.full([], 1, re.dtype), sides, k) * signs(re, k)
            re, im = partner(re, k) + sign * re, partner(im, k) + sign * im
    return scale * re, scale * im


@triton.jit
def add_torques(state: tl.tuple, cotangent: tl.tuple, sides: tl.tensor, torques: tl.tensor, PAULI: tl.constexpr):
    """For X, Y or Z (0, 1 or 2) along every axis. The threads meet in one reduction."""
    re, im = state
    lre, lim = cotangent
    G: tl.constexpr = len(re.shape) - 1
    axis = tl.arange(0, 2 if G == 2 else 4)
    shares = tl.zeros([axis.numel, re.shape[G]], re.dtype)
    for k in tl.static_range(G):
        br, bi = partner(re, k), partner(im, k)
        if PAULI == 0:
            share = thread_sums(lre * bi - lim * br)
        elif PAULI == 1:
            share = -thread_sums(signs(re, k) * (lre * br + lim * bi))
        else:
            share = thread_sums(signs(re, k) * (lre * im - lim * re))
        if PAULI != 0:
            share = oriented(share, tl.reshape(sides, share.shape), k)
        shares = tl.where(axis[:, None] == k, share, shares)
    tl.atomic_add(torques + 4 * axis + PAULI, tl.sum(shares, 1).to(tl.float64), axis < G, sem="relaxed")


@triton.jit
def entry(number: tl.tensor, own: tl.tensor):
    """Where a gate's four numbers start. This row's own gates start at `own`, and their numbers are inverted."""
    return 4 * tl.where(number < 0, own - 1 - number, number)
