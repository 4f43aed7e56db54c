"""Sums of parity terms are Walsh transforms, so their cost hardly depends on how many terms there are.

The transform works on cells, one for each pattern of the tile's qubits that the terms involve. Terms go into cells or
come out of them here, with the sign that their qubits outside the tile give each lane.
"""

from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.common import (
    SLOPE,
    TURNS,
    add_to_rows,
    doubles,
    from_rows,
    live,
    read,
    reals,
    signed,
)
from qdp_plugins.backends.numba.kernels.simd import Span, Value
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import PLAIN, Work


class Cells(NamedTuple):
    bits: int


class TermList(NamedTuple):
    entries: int
    count: int
    cells: int
    indices: int = PLAIN  # the vector of the lanes that the outer masks apply to
    array: int = 0  # for Pauli words: the region of their sums or their weights, and its width
    width: int = 0


class TermEntry(NamedTuple):
    place: int  # an angle's, or a word's column
    cell: int
    outer: int
    factor: float = 1.0


TERM_WORDS = len(TermEntry._fields)


@unrolled
def _transformed(work: Work) -> Span:
    return getattr(work, work.flavour.variant)


def _butterflies(cells: Span, at: Value, gap: Value, bits: int) -> None:
    block = [cells[at + k * gap] for k in range(1 << bits)]
    for bit in (1 << k for k in range(bits)):
        block = [block[k ^ bit] - each if k & bit else each + block[k ^ bit] for k, each in enumerate(block)]
    for k, each in enumerate(block):
        cells[at + k * gap] = each


@unrolled
def _across_one(cells: Span, at: Value, gap: Value) -> None:
    _butterflies(cells, at, gap, 1)


@unrolled
def _across_three(cells: Span, at: Value, gap: Value) -> None:
    _butterflies(cells, at, gap, 3)


def walsh(work: Work, at: int) -> None:
    """result[i] = the sum of cell[m] (-1)^parity(i & m). The variant names the cells: "cells", or "turns"."""
    bits, cells = read(Cells, work.table, at).bits, _transformed(work)
    for bit in range(bits % 3):
        for k in range(1 << bits - 1):
            _across_one(cells, k + (k & -(1 << bit)), 1 << bit)
    for bit in range(bits % 3, bits, 3):
        for k in range(1 << bits - 3):
            _across_three(cells, k + 7 * (k & -(1 << bit)), 1 << bit)


@unrolled
def _add_turns(work: Work, step: TermList, term: TermEntry) -> None:
    """As whole numbers of turns / 2^32 or / 2^64, whose sums wrap exactly. So large angles cost no accuracy."""
    whole = (work.angles[term.place + TURNS] * 2.0 ** (work.whole.bits - 1)).intrinsic("rint").to(work.whole) << 1
    work.turns[term.cell] += signed(whole, work.lane_vectors[step.indices], term.outer)


def spread_turns(work: Work, at: int) -> None:
    table, turns = work.table, work.turns
    step = read(TermList, table, at)
    for k in range(step.cells):
        turns[k] = 0
    for k in range(step.count):
        _add_turns(work, step, read(TermEntry, table, step.entries + k * TERM_WORDS))


def _picked(work: Work, term: TermEntry) -> Value:
    return live(work, signed(work.cells[term.cell], work.lane_vectors[PLAIN], term.outer))


@unrolled
def _add_slope(work: Work, term: TermEntry) -> None:
    work.angles[term.place + SLOPE] += _picked(work, term)


def collect_slopes(work: Work, at: int) -> None:
    table = work.table
    step = read(TermList, table, at)
    for k in range(step.count):
        _add_slope(work, read(TermEntry, table, step.entries + k * TERM_WORDS))


@unrolled
def _add_weight(work: Work, step: TermList, term: TermEntry) -> None:
    weight = from_rows(work, reals(work, step.array), step.width, term.place) * term.factor.to(work.real)
    work.cells[term.cell] += signed(weight, work.lane_vectors[PLAIN], term.outer)


def spread_weights(work: Work, at: int) -> None:
    table, cells = work.table, work.cells
    step = read(TermList, table, at)
    for k in range(step.cells):
        cells[k] = 0.0
    for k in range(step.count):
        _add_weight(work, step, read(TermEntry, table, step.entries + k * TERM_WORDS))


@unrolled
def _add_expectation(work: Work, step: TermList, term: TermEntry) -> None:
    add_to_rows(work, doubles(work, step.array), step.width, term.place, _picked(work, term) * term.factor)


def collect_expectations(work: Work, at: int) -> None:
    table = work.table
    step = read(TermList, table, at)
    for k in range(step.count):
        _add_expectation(work, step, read(TermEntry, table, step.entries + k * TERM_WORDS))
