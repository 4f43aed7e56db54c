"""Any matrix on qubits of the tile. Only its entries that are not zero cost time, and most channels have few."""

from collections.abc import Sequence
from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.common import (
    add_to_rows,
    amplitude,
    corners,
    doubles,
    from_rows,
    live,
    matches,
    put,
    read,
    reals,
    stride,
    zero,
)
from qdp_plugins.backends.numba.kernels.simd import Complex, Span, Value, where
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import Work

BATCH_BITS = 2  # four columns of the state go through at once, so that eight sums hide a multiply-add's latency
LARGEST = 16  # rows of a matrix
# `matrix` holds a batch's amplitudes, then the entries. `entries` holds where each row's end, then their columns.
FIRST_ENTRY = 2 * LARGEST << BATCH_BITS
MATRIX_VECTORS, ENTRY_WORDS = FIRST_ENTRY + 2 * LARGEST**2, LARGEST + LARGEST**2


class Operand(NamedTuple):
    region: int  # of the matrix, or of its gradient's sums
    width: int  # in reals, or 0 if the rows share it
    size: int
    is_adjoint: int
    mask: int  # the controls outside the tile
    pattern: int


class Columns(NamedTuple):
    start: int
    other: int  # to the tile that gets the result, or that holds the cotangent
    size: int  # of the matrix
    offsets: int  # of each of its rows
    batch: int  # its directions, which are 0 if the tile has too few
    batches: int
    walk: int


def _place(step: Operand, row: Value, column: Value) -> Value:
    return 2 * where(step.is_adjoint != 0, column * step.size + row, row * step.size + column)


@unrolled
def _entry(work: Work, step: Operand, row: Value, column: Value, is_on: Value) -> Complex:
    re, im = (from_rows(work, reals(work, step.region), step.width, _place(step, row, column) + k) for k in range(2))
    identity = where(row == column, zero(work) + 1, 0)
    return Complex(where(is_on, re, identity), where(is_on, where(step.is_adjoint != 0, -im, im), 0))


@unrolled
def _is_zero(work: Work, step: Operand, row: Value, column: Value) -> Value:
    """For a shared matrix."""
    return (reals(work, step.region).load(_place(step, row, column), 2) != 0).any() ^ 1


@unrolled
def _counts(entry: Complex) -> Value:
    return ((entry.re != 0) | (entry.im != 0)).any()


def gather_matrix(work: Work, at: int) -> None:
    """The diagonal always counts, so that NaN in the state stays."""
    matrix, entries = work.matrix, work.entries
    step, count = read(Operand, work.table, at), 0
    is_on = matches(work, step.mask, step.pattern)
    for row in range(step.size):
        for column in range(step.size):
            if row == column or step.width or not _is_zero(work, step, row, column):
                entry = _entry(work, step, row, column, is_on)
                put(matrix, FIRST_ENTRY + 2 * count, entry)
                entries[LARGEST + count] = column
                count += (row == column) | _counts(entry)
        entries[row] = count


@unrolled
def _batch_offsets(table: Span, step: Columns) -> list[Value | int]:
    return corners([table[step.batch + k] for k in range(BATCH_BITS)])


@unrolled
def _batch(tiles: Span, at: Value, offsets: Sequence[Value]) -> list[Complex]:
    return [amplitude(tiles, at ^ offset) for offset in offsets]


@unrolled
def _put_batch(tiles: Span, at: Value, offsets: Sequence[Value], batch: Sequence[Complex]) -> None:
    for offset, value in zip(offsets, batch):
        put(tiles, at ^ offset, value)


@unrolled
def _set_aside(matrix: Span, column: Value, batch: Sequence[Complex]) -> None:
    for k, value in enumerate(batch):
        put(matrix, 2 * (column * len(batch) + k), value)


@unrolled
def _nothing(work: Work) -> list[Complex]:
    return [Complex(zero(work), zero(work))] * (1 << BATCH_BITS)


@unrolled
def _add_entry(matrix: Span, k: Value, column: Value, sums: Sequence[Complex]) -> list[Complex]:
    entry = amplitude(matrix, FIRST_ENTRY + 2 * k)
    return [total.plus(entry, amplitude(matrix, 2 * (column * len(sums) + j))) for j, total in enumerate(sums)]


def apply_matrix(work: Work, at: int) -> None:
    table, tiles, matrix, entries = work.table, work.tiles, work.matrix, work.entries
    step = read(Columns, table, at)
    position, offsets = step.start, _batch_offsets(table, step)
    for k in range(step.batches):
        for column in range(step.size):
            _set_aside(matrix, column, _batch(tiles, position ^ table[step.offsets + column], offsets))
        entry = 0
        for row in range(step.size):
            sums, end = _nothing(work), entries[row]
            while entry < end:
                sums = _add_entry(matrix, entry, entries[LARGEST + entry], sums)
                entry += 1
            _put_batch(tiles, position ^ step.other ^ table[step.offsets + row], offsets, sums)
        position ^= stride(table, step.walk, k)


@unrolled
def _add_outer(matrix: Span, k: Value, bras: Sequence[Complex], kets: Sequence[Complex]) -> None:
    total = amplitude(matrix, 2 * k)
    for bra, ket in zip(bras, kets):
        total = total.plus(bra, ket.conj())
    put(matrix, 2 * k, total)


def sum_outer_products(work: Work, at: int) -> None:
    """Leaves the matrix's gradient in `matrix`, from the state before it and the cotangent after it."""
    table, tiles, matrix = work.table, work.tiles, work.matrix
    step = read(Columns, table, at)
    position, offsets = step.start, _batch_offsets(table, step)
    for k in range(2 * step.size * step.size):
        matrix[k] = 0.0
    for k in range(step.batches):
        for row in range(step.size):
            bras = _batch(tiles, position ^ step.other ^ table[step.offsets + row], offsets)
            for column in range(step.size):
                kets = _batch(tiles, position ^ table[step.offsets + column], offsets)
                _add_outer(matrix, row * step.size + column, bras, kets)
        position ^= stride(table, step.walk, k)


class Gradient(NamedTuple):
    operand: int  # where its record is
    weight: float  # less than 1 if a batch repeats columns


@unrolled
def _add_part(work: Work, step: Operand, weight: Value, row: Value, column: Value, part: Value) -> None:
    value = live(
        work, where(matches(work, step.mask, step.pattern), work.matrix[2 * (row * step.size + column) + part], 0)
    )
    value *= where(step.is_adjoint & part != 0, -weight, weight)
    add_to_rows(work, doubles(work, step.region), step.width, _place(step, row, column) + part, value)


def deposit_matrix(work: Work, at: int) -> None:
    gradient = read(Gradient, work.table, at)
    step = read(Operand, work.table, gradient.operand)
    for row in range(step.size):
        for k in range(2 * step.size):
            _add_part(work, step, gradient.weight, row, k >> 1, k & 1)
