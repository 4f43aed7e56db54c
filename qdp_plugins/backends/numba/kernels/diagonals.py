"""The passes over a tile that go with parities.py: phases, their gradients, and the products that Pauli words sum.

A walk takes the qubits that no term involves first. So it stays in a cell for a run, and visits cells in Gray's order.
"""

import math
from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.angles import cis
from qdp_plugins.backends.numba.kernels.common import amplitude, put, read, stride, zero
from qdp_plugins.backends.numba.kernels.simd import Complex, Span, Value, where
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import Work

COMPUTED, TABULATED = range(2)  # the variants of the phase kernels: from each lane's turns, or from a shared table


class Runs(NamedTuple):
    start: int
    other: int  # from a place in the state's tile to that in the cotangent's
    cells: int
    run: int  # its bits
    walk: int
    cosines: int = 0  # where a shared table is in `phases`
    sines: int = 0
    flip: int = 0  # for Pauli words: to the other amplitude of a product, and which part of that counts
    is_imaginary: int = 0


class PhaseTable(NamedTuple):
    vectors: int
    cosines: int
    sines: int


def _from_turns(work: Work, turns: Value) -> Complex:
    """exp(-2 pi i turns)."""
    bits = work.whole.bits
    quarters = turns + (1 << bits - 3) >> bits - 2
    return cis((turns - (quarters << bits - 2)).to(work.real) * (math.tau / 2.0**bits), quarters).conj()


@unrolled
def _tabulate(work: Work, step: PhaseTable, k: Value) -> None:
    for start, part in zip((step.cosines, step.sines), _from_turns(work, work.turns[k])):
        work.phases.store(start + k * work.lanes, part)


def tabulate(work: Work, at: int) -> None:
    """Here the lanes hold neighbouring cells of one table."""
    step = read(PhaseTable, work.table, at)
    for k in range(step.vectors):
        _tabulate(work, step, k)


@unrolled
def _phases(work: Work) -> Span:
    return work.phases if work.flavour.variant == TABULATED else work.turns


@unrolled
def _factor(work: Work, phases: Span, step: Runs, cell: Value) -> Complex:
    if work.flavour.variant == TABULATED:
        return Complex(phases[step.cosines + cell], phases[step.sines + cell]).to(work.real)
    return _from_turns(work, phases[cell])


@unrolled
def _multiply(tiles: Span, at: Value, factor: Complex) -> None:
    put(tiles, at, amplitude(tiles, at) * factor)


def apply_phases(work: Work, at: int) -> None:
    table, tiles, phases = work.table, work.tiles, _phases(work)
    step = read(Runs, table, at)
    position, factor = step.start, _factor(work, phases, step, 0)
    for k in range(step.cells << step.run):
        if k & (1 << step.run) - 1 == 0:
            factor = _factor(work, phases, step, (k ^ k >> 1) >> step.run)
        _multiply(tiles, position, factor)
        position ^= stride(table, step.walk, k)


@unrolled
def _undo(tiles: Span, at: Value, other: Value, factor: Complex, flow: Value) -> Value:
    ket, bra = amplitude(tiles, at), amplitude(tiles, at ^ other)
    put(tiles, at, ket * factor.conj())
    put(tiles, at ^ other, bra * factor.conj())
    return flow + (bra.re * ket.im - bra.im * ket.re)


def undo_phases(work: Work, at: int) -> None:
    """Leaves the gradient of each cell's phase in the cell."""
    table, tiles, cells, phases = work.table, work.tiles, work.cells, _phases(work)
    step = read(Runs, table, at)
    position, factor, flow = step.start, _factor(work, phases, step, 0), zero(work)
    for k in range(step.cells << step.run):
        cell = (k ^ k >> 1) >> step.run
        if k & (1 << step.run) - 1 == 0:
            factor, flow = _factor(work, phases, step, cell), zero(work)
        flow = _undo(tiles, position, step.other, factor, flow)
        cells[cell] = flow
        position ^= stride(table, step.walk, k)


@unrolled
def _add_product(tiles: Span, at: Value, step: Runs, total: Value) -> Value:
    """The real or imaginary part of conj(b) * a, as a product with b's parts in one order or the other."""
    a, partner = amplitude(tiles, at), at ^ step.flip ^ step.is_imaginary
    sign = where(step.is_imaginary != 0, total.emitter.constant(-1, total.kind), 1)
    return total + (a.im * tiles[partner ^ 1] + sign * (a.re * tiles[partner]))


def sum_products(work: Work, at: int) -> None:
    table, tiles, cells = work.table, work.tiles, work.cells
    step = read(Runs, table, at)
    position, total = step.start, zero(work)
    for k in range(step.cells << step.run):
        if k & (1 << step.run) - 1 == 0:
            total = zero(work)
        total = _add_product(tiles, position, step, total)
        cells[(k ^ k >> 1) >> step.run] = total
        position ^= stride(table, step.walk, k)


@unrolled
def _seed(tiles: Span, at: Value, step: Runs, weight: Value) -> None:
    """The gradient of `_add_product`."""
    partner, turned = at ^ step.flip ^ step.is_imaginary, where(step.is_imaginary != 0, -weight, weight)
    for own, others, factor in [(at, partner, turned), (at ^ 1, partner ^ 1, weight)]:
        a, b = tiles[own], tiles[others]
        tiles[own ^ step.other] += factor * b
        tiles[others ^ step.other] += factor * a


def seed_cotangent(work: Work, at: int) -> None:
    table, tiles, cells = work.table, work.tiles, work.cells
    step = read(Runs, table, at)
    position = step.start
    for k in range(step.cells << step.run):
        _seed(tiles, position, step, cells[(k ^ k >> 1) >> step.run])
        position ^= stride(table, step.walk, k)
