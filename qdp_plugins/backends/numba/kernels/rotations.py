"""RY on a few qubits at once, as many as the variant says. Real and imaginary parts are just one more bit of the walk.

All but one drop their cosine, which leaves one multiply-add for each number: a - t b and b + t a, with the tangent t.
The one in the middle puts the cosines back. A large tangent costs no accuracy, since all is scaled down again.
So it is enough to keep it from overflowing, by holding the cosine a little away from zero.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.common import COS, RUN, SIN, SLOPE, corners, live, read, stride, zero
from qdp_plugins.backends.numba.kernels.simd import Span, Value, product, where
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import Work

LEAST_COSINE = {"float32": 2.0**-30, "float64": 2.0**-100}


class Rotate(NamedTuple):
    start: int
    other: int  # from a place in the state's tile to that in the cotangent's
    qubits: int  # where each one's direction and angle are listed
    size: int
    walk: int


class _Turning(NamedTuple):
    offsets: tuple[Value, ...]
    sines: tuple[Value, ...]  # tangents, but for the middle one
    cosine: Value


def _prepared(work: Work, step: Rotate, sign: int) -> _Turning:
    count, least = work.flavour.variant, LEAST_COSINE[work.flavour.real]
    places = [work.table[step.qubits + 2 * k + 1] for k in range(count)]
    cosines, sines = ([work.angles[place + part] for place in places] for part in (COS, SIN))
    cosines = [
        cos if k == count // 2 else where(abs(cos) < least, cos * 0 + least, cos) for k, cos in enumerate(cosines)
    ]
    dropped = [cos for k, cos in enumerate(cosines) if k != count // 2]
    sines = [product([sin, *dropped]) if k == count // 2 else sin / cosines[k] for k, sin in enumerate(sines)]
    offsets = corners([work.table[step.qubits + 2 * k] for k in range(count)])
    return _Turning(offsets, [(sin * sign).to(work.real) for sin in sines], product(cosines).to(work.real))


@unrolled
def _forward(work: Work, step: Rotate) -> _Turning:
    return _prepared(work, step, 1)


@unrolled
def _backward(work: Work, step: Rotate) -> _Turning:
    return _prepared(work, step, -1)


def _pairs(size: int, qubit: int) -> Iterator[tuple[int, int]]:
    return ((k, k | 1 << qubit) for k in range(size) if not k >> qubit & 1)


def _turn(tiles: Span, at: Value, block: list[Value], turning: _Turning) -> None:
    for qubit, sine in enumerate(turning.sines):
        for j, k in _pairs(len(block), qubit):
            a, b = block[j], block[k]
            if qubit == len(turning.sines) // 2:
                block[j], block[k] = turning.cosine * a - sine * b, turning.cosine * b + sine * a
            else:
                block[j], block[k] = a - sine * b, b + sine * a
    for offset, value in zip(turning.offsets, block):
        tiles[at ^ offset] = value


@unrolled
def _apply(tiles: Span, at: Value, turning: _Turning) -> None:
    _turn(tiles, at, [tiles[at ^ offset] for offset in turning.offsets], turning)


def rotate(work: Work, at: int) -> None:
    table, tiles = work.table, work.tiles
    step = read(Rotate, table, at)
    turning, position = _forward(work, step), step.start
    for k in range(step.size):
        _apply(tiles, position, turning)
        position ^= stride(table, step.walk, k)


@unrolled
def _no_slopes(work: Work) -> list[Value]:
    return [zero(work)] * work.flavour.variant


@unrolled
def _undo(tiles: Span, at: Value, other: Value, turning: _Turning, before: Sequence[Value]) -> list[Value]:
    """The rotations commute with each other's generators, so all slopes are read before any is undone."""
    kets, bras = ([tiles[start ^ offset] for offset in turning.offsets] for start in (at, at ^ other))
    slopes = []
    for qubit, total in enumerate(before):
        (j, k), *pairs = _pairs(len(kets), qubit)
        own = bras[k] * kets[j] - bras[j] * kets[k]
        for j, k in pairs:
            own = own + bras[k] * kets[j] - bras[j] * kets[k]
        slopes.append(total + own)  # a short chain from one iteration to the next
    _turn(tiles, at, kets, turning)
    _turn(tiles, at ^ other, bras, turning)
    return slopes


@unrolled
def _add_slopes(work: Work, step: Rotate, slopes: Sequence[Value]) -> None:
    for k, slope in enumerate(slopes):
        work.angles[work.table[step.qubits + 2 * k + 1] + SLOPE] += live(work, slope)


def unrotate(work: Work, at: int) -> None:
    table, tiles = work.table, work.tiles
    step = read(Rotate, table, at)
    turning, position, slopes = _backward(work, step), step.start, _no_slopes(work)
    for k in range(step.size):
        slopes = _undo(tiles, position, step.other, turning, slopes)
        position ^= stride(table, step.walk, k)
        if (k + 1) % RUN == 0 or k + 1 == step.size:
            _add_slopes(work, step, slopes)
            slopes = _no_slopes(work)
