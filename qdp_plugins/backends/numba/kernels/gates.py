"""A chain's gate [[p, -q*], [q, p*]] on pairs of amplitudes, and the product state that such gates make of |0...0>."""

from collections.abc import Sequence
from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.angles import column
from qdp_plugins.backends.numba.kernels.common import RUN, TORQUE, amplitude, live, matches, put, read, stride, zero
from qdp_plugins.backends.numba.kernels.simd import Complex, Span, Value, where
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import Work

Column = tuple[Complex, Complex]


class Pairs(NamedTuple):
    """The walk visits the first of each pair. So it also serves controlled gates and excitations."""

    start: int
    other: int  # from a place in the state's tile to that in the cotangent's
    flip: int  # from the first of a pair to the second
    size: int
    walk: int
    chain: int
    mask: int  # the controls outside the tile
    pattern: int


class Factors(NamedTuple):
    start: int
    other: int
    inner: int  # qubits
    walk: int  # their directions
    outer: int
    chains: int  # where they are listed, the inner qubits' first
    masks: int  # of each outer qubit


@unrolled
def _gate(work: Work, step: Pairs) -> Column:
    (p, q), is_on = column(work.angles, step.chain), matches(work, step.mask, step.pattern)
    return p.to(work.real).only(is_on, 1), q.to(work.real).only(is_on, 0)


def _put_turned(tiles: Span, at: Value, flip: Value, gate: Column, pair: Column) -> None:
    (p, q), (a, b) = gate, pair
    put(tiles, at, (p * a).plus(-q.conj(), b))
    put(tiles, at ^ flip, (q * a).plus(p.conj(), b))


@unrolled
def _apply(tiles: Span, at: Value, flip: Value, gate: Column) -> None:
    _put_turned(tiles, at, flip, gate, (amplitude(tiles, at), amplitude(tiles, at ^ flip)))


def apply_gate(work: Work, at: int) -> None:
    table, tiles = work.table, work.tiles
    step = read(Pairs, table, at)
    gate, position = _gate(work, step), step.start
    for k in range(step.size):
        _apply(tiles, position, step.flip, gate)
        position ^= stride(table, step.walk, k)


def _torque(ket: Column, bra: Column) -> list[Value]:
    (a, b), (e, f) = ket, bra
    x = f.re * a.im - f.im * a.re + e.re * b.im - e.im * b.re
    y = f.re * a.re + f.im * a.im - e.re * b.re - e.im * b.im
    z = e.re * a.im - e.im * a.re - f.re * b.im + f.im * b.re
    return [x, y, z]


@unrolled
def _no_torque(work: Work) -> list[Value]:
    return [zero(work)] * 3


@unrolled
def _undo(tiles: Span, at: Value, step: Pairs, gate: Column, before: Sequence[Value]) -> list[Value]:
    ket, bra = ((amplitude(tiles, start), amplitude(tiles, start ^ step.flip)) for start in (at, at ^ step.other))
    inverse = gate[0].conj(), -gate[1]
    _put_turned(tiles, at, step.flip, inverse, ket)
    _put_turned(tiles, at ^ step.other, step.flip, inverse, bra)
    return [total + own for total, own in zip(before, _torque(ket, bra))]


@unrolled
def _add_torque(work: Work, chain: Value, is_on: Value, torque: Sequence[Value]) -> None:
    for k, part in enumerate(torque):
        work.angles[chain + TORQUE + k] += live(work, where(is_on, part, 0))


def undo_gate(work: Work, at: int) -> None:
    table, tiles = work.table, work.tiles
    step = read(Pairs, table, at)
    gate, position, torque = _gate(work, step), step.start, _no_torque(work)
    for k in range(step.size):
        torque = _undo(tiles, position, step, gate, torque)
        position ^= stride(table, step.walk, k)
        if (k + 1) % RUN == 0 or k + 1 == step.size:
            _add_torque(work, step.chain, matches(work, step.mask, step.pattern), torque)
            torque = _no_torque(work)


@unrolled
def _one(work: Work) -> Complex:
    return Complex(zero(work) + 1, zero(work)).to(work.wide)


def _outer_qubit(work: Work, step: Factors, k: Value) -> tuple[Value, Value]:
    """Its chain, and the lanes where it is 0."""
    mask = work.table[step.masks + k]
    return work.table[step.chains + step.inner + k], matches(work, mask, mask ^ mask)


@unrolled
def _times_outer(work: Work, step: Factors, k: Value, factor: Complex) -> Complex:
    chain, is_zero = _outer_qubit(work, step, k)
    p, q = column(work.angles, chain)
    return factor * Complex(where(is_zero, p.re, q.re), where(is_zero, p.im, q.im))


@unrolled
def _narrow_column(work: Work, chain: Value) -> list[Complex]:
    return [part.to(work.real) for part in column(work.angles, chain)]


@unrolled
def _double(tiles: Span, at: Value, flip: Value, gate: Column) -> None:
    before = amplitude(tiles, at)
    put(tiles, at, gate[0] * before)
    put(tiles, at ^ flip, gate[1] * before)


def write_product(work: Work, at: int) -> None:
    """Each qubit of the tile doubles what is there, so the whole costs as much as one general gate."""
    table, tiles = work.table, work.tiles
    step, factor = read(Factors, table, at), _one(work)
    for k in range(step.outer):
        factor = _times_outer(work, step, k, factor)
    put(tiles, step.start, factor)
    for qubit in range(step.inner):
        gate, flip, position = _narrow_column(work, table[step.chains + qubit]), table[step.walk + qubit], step.start
        for k in range(1 << qubit):
            _double(tiles, position, flip, gate)
            position ^= stride(table, step.walk, k)


@unrolled
def _add_outer_torque(work: Work, step: Factors, k: Value, others: Complex) -> None:
    chain, is_zero = _outer_qubit(work, step, k)
    gradient = amplitude(work.tiles, step.start ^ step.other) * others.conj()
    bra = gradient.only(is_zero, 0), gradient.only(is_zero ^ 1, 0)
    _add_torque(work, chain, is_zero | 1, _torque(column(work.angles, chain), bra))


def undo_outer_factors(work: Work, at: int) -> None:
    """Once the tile's own gates are undone, one amplitude is left: the product of the outer qubits' factors."""
    step = read(Factors, work.table, at)
    for k in range(step.outer):
        others = _one(work)
        for j in range(step.outer):
            if j != k:
                others = _times_outer(work, step, j, others)
        _add_outer_torque(work, step, k, others)
