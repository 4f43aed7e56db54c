"""Steps on several qubits at once, whose partners the frame has put on a cube's first axes.

A condition is a mask and a value for the amplitudes' indices, and then the map that gives those (see indices.py).
"""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.indices import mapped
from qdp_plugins.backends.triton.kernels.numbers import is_odd
from qdp_plugins.backends.triton.kernels.parities import ALWAYS, report
from qdp_plugins.backends.triton.kernels.tile import bit, by_thread, partner, thread_sums


@triton.jit
def holds(condition: tl.tensor, tile: tl.tensor, n: tl.tensor, SIZES: tl.constexpr, WIDE: tl.constexpr):
    """A cube: where the condition holds."""
    index = mapped(condition + 2, tile, n, SIZES, WIDE)
    return (index & tl.load(condition).to(index.dtype)) == tl.load(condition + 1).to(index.dtype)


@triton.jit
def roles(zeros: tl.tensor, REAL: tl.constexpr):
    """For an exchange along axis 0: +1 for the amplitudes that play |0>, -1 for their partners, 0 for the rest."""
    ones = zeros.to(REAL)
    return ones - partner(ones, 0)


@triton.jit
def exchange(re: tl.tensor, im: tl.tensor, role: tl.tensor, u: tl.tensor, DIRECTION: tl.constexpr):
    """A rotation about X or Y. A cosine of NaN spoils the whole tile."""
    cosine, active = tl.load(u), role != 0
    pr = tl.where(active, cosine, 1 + 0 * cosine)
    qr, qi = role * (DIRECTION * tl.load(u + 2)), tl.where(active, DIRECTION * tl.load(u + 3), 0.0)
    br, bi = partner(re, 0), partner(im, 0)
    return pr * re - qr * br - qi * bi, pr * im - qr * bi + qi * br


@triton.jit
def add_exchange_torques(state: tl.tuple, cotangent: tl.tuple, role: tl.tensor, torques: tl.tensor):
    br, bi = partner(state[0], 0), partner(state[1], 0)
    lre, lim = cotangent
    x = thread_sums(tl.abs(role) * (lre * bi - lim * br))
    y = -thread_sums(role * (lre * br + lim * bi))
    which = tl.arange(0, 2)
    tl.atomic_add(torques + which, tl.sum(tl.where(which[:, None] == 0, x, y), 1).to(tl.float64), sem="relaxed")


@triton.jit
def upright(x: tl.tensor, sides: tl.tensor):
    """Turns the first two axes over in the threads that hold them upside down, or back again."""
    for k in tl.static_range(2):
        x = tl.where((sides & (1 << k)) != 0, partner(x, k), x)
    return x


@triton.jit
def _across(x: tl.tensor, FLIPS: tl.constexpr):
    if FLIPS & 1:
        x = partner(x, 0)
    if FLIPS & 2:
        x = partner(x, 1)
    return x


@triton.jit
def _line(G: tl.constexpr):
    return bit(G, 0) + 2 * bit(G, 1)


@triton.jit
def transform(
    re: tl.tensor, im: tl.tensor, active: tl.tensor, matrix: tl.tensor, places: tl.tensor, UNDO: tl.constexpr
):
    """A 4 x 4 matrix, or its adjoint, on the first two axes of upright cubes.

    places[4 * line + column] is where an entry is in `matrix`, or -1 for a zero. places[16] is -1 to conjugate, else 1.
    """
    G: tl.constexpr = len(re.shape) - 1
    sign = tl.load(places + 16).to(re.dtype) * (-1 if UNDO else 1)
    for flips in tl.static_range(4):
        mr, mi = tl.zeros(_line(G).shape, re.dtype), tl.zeros(_line(G).shape, re.dtype)
        for line in tl.static_range(4):
            place = tl.load(places + (4 * (line ^ flips) + line if UNDO else 4 * line + (line ^ flips)))
            mr = tl.where(_line(G) == line, tl.load(matrix + 2 * place, place >= 0, other=0.0), mr)
            mi = tl.where(_line(G) == line, sign * tl.load(matrix + 2 * place + 1, place >= 0, other=0.0), mi)
        br, bi = _across(re, flips), _across(im, flips)
        if flips == 0:
            new_re, new_im = mr * br - mi * bi, mr * bi + mi * br
        else:
            new_re, new_im = new_re + mr * br - mi * bi, new_im + mr * bi + mi * br
    return tl.where(active, new_re, re), tl.where(active, new_im, im)


@triton.jit
def add_matrix_gradient(state: tl.tuple, cotangent: tl.tuple, active: tl.tensor, sums: tl.tensor, places: tl.tensor):
    """Adds cotangent[line] conj(state[column]), for the state before the matrix and the cotangent after it."""
    re, im = state
    lre, lim = cotangent
    THREADS: tl.constexpr = re.shape[len(re.shape) - 1]
    part = tl.arange(0, 8)
    line = ((part >> 1) & 1) + 2 * (part & 1)  # axis 0 is the slower
    sign = tl.where(part < 4, 1, tl.load(places + 16)).to(tl.float64)
    flips = 0
    while flips < 4:
        br, bi = upright(re, flips), upright(im, flips)
        real = tl.sum(tl.reshape(tl.where(active, lre * br + lim * bi, 0.0), [4, re.numel // THREADS // 4, THREADS]), 1)
        imag = tl.sum(tl.reshape(tl.where(active, lim * br - lre * bi, 0.0), [4, re.numel // THREADS // 4, THREADS]), 1)
        both = tl.where(tl.arange(0, 2)[:, None, None] == 0, real[None, :, :], imag[None, :, :])
        place = tl.load(places + 4 * line + (line ^ flips))
        total = tl.sum(tl.reshape(both, [8, THREADS]), 1).to(tl.float64)
        tl.atomic_add(sums + 2 * place + (part >> 2), sign * total, place >= 0, sem="relaxed")
        flips += 1


@triton.jit
def _word_signs(word: tl.tensor, tile: tl.tensor, size: tl.tensor, SIZES: tl.constexpr):
    """A cube of +-size. A word is its column, its mask of the position, and its mask of the tile's number."""
    T: tl.constexpr = SIZES[0]
    G: tl.constexpr = SIZES[1]
    inner, outer = tl.load(word + 1).to(tl.int32), tl.load(word + 2).to(tl.int32)
    result = tl.where(is_odd((by_thread(G, 1 << (T - G)) & inner) ^ (outer & (tile | ALWAYS)), 31), -size, size)
    for k in tl.static_range(G):
        result = tl.where((bit(G, k) & (inner >> (T - 1 - k))) != 0, -result, result)
    return result


@triton.jit
def _mates(re: tl.tensor, im: tl.tensor, imaginary: tl.tensor):
    """The partners along axis 0, times i for an imaginary part."""
    br, bi = partner(re, 0), partner(im, 0)
    return tl.where(imaginary != 0, -bi, br), tl.where(imaginary != 0, br, bi)


@triton.jit
def measure_words(
    state: tl.tuple, words: tl.tensor, tile: tl.tensor, out: tl.tensor, SIZES: tl.constexpr, WIDE: tl.constexpr
):
    """Pauli words that flip axis 0. `words` is their number, whether they take the imaginary part, and then each."""
    re, im = state
    br, bi = _mates(re, im, tl.load(words + 1))
    products, k = br * re + bi * im, 0
    while k < tl.load(words):
        word = words + 2 + 3 * k
        shares = thread_sums(products * _word_signs(word, tile, tl.full([], 1, re.dtype), SIZES))
        report(out + tl.load(word), tl.sum(shares), None, WIDE)
        k += 1


@triton.jit
def seed_words(state: tl.tuple, words: tl.tensor, tile: tl.tensor, weights: tl.tensor, SIZES: tl.constexpr):
    """What `measure_words` adds to the cotangent."""
    re, im = state
    slope, k = tl.zeros_like(re), 0
    while k < tl.load(words):
        word = words + 2 + 3 * k
        slope += _word_signs(word, tile, 2 * tl.load(weights + tl.load(word)), SIZES)
        k += 1
    br, bi = _mates(re, im, tl.load(words + 1))
    return slope * br, slope * bi
