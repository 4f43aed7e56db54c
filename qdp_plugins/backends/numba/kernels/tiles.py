"""Between states in memory, where a row's amplitudes lie side by side, and tiles, where the lanes' do.

The variant is the number of low qubits whose amplitudes move as one piece: none, or as many as fill a vector.
"""

from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.common import corners, read, reals, stride, zero
from qdp_plugins.backends.numba.kernels.simd import Span, Value
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import Work


class Transfer(NamedTuple):
    states: int  # a region
    starts: int  # PLAIN or SOURCE
    start: int  # in the tiles
    directions: int  # of the low qubits, in the tiles
    size: int
    tile_walk: int
    state_walk: int


class Range(NamedTuple):
    start: int
    count: int
    other: int = 0


def _transposed(vectors: list[Value]) -> list[Value]:
    """Each round swaps one bit of the lane's number with that bit of the vector's."""
    lanes, bit = len(vectors), 1
    while bit < lanes:
        picks = [[lane & ~bit | own | lanes * bool(lane & bit) for lane in range(lanes)] for own in (0, bit)]
        vectors = [vectors[k & ~bit].shuffled(picks[bool(k & bit)], vectors[k | bit]) for k in range(lanes)]
        bit *= 2
    return vectors


def _joined(pieces: list[Value]) -> Value:
    if len(pieces) == 1:
        return pieces[0]
    first, second = _joined(pieces[: len(pieces) // 2]), _joined(pieces[len(pieces) // 2 :])
    return first.shuffled(range(2 * first.kind.lanes), second)


@unrolled
def _places(work: Work, step: Transfer) -> tuple[list[Value], list[Value | int]]:
    """Where each lane's tile starts in the states, and where the low qubits' amplitudes lie in the tiles."""
    low = [work.table[step.directions + k] for k in range(work.flavour.variant)]
    return [2 * start for start in work.each_lane(step.starts)], corners(low)


@unrolled
def _read(states: Span, index: Value, tiles: Span, at: Value, places: tuple[tuple[Value, ...], ...]) -> None:
    (starts, offsets), lanes = places, tiles.kind.lanes
    pieces = [states.load(start ^ index, 2 * len(offsets)) for start in starts]
    if len(offsets) > 1:
        parts = _transposed(pieces)
    else:
        first, second = _joined(pieces[: lanes // 2]), _joined(pieces[lanes // 2 :])
        parts = [first.shuffled(range(part, 2 * lanes, 2), second) for part in range(2)]
    for k, part in enumerate(parts):
        tiles[(at ^ offsets[k // 2]) + k % 2] = part


@unrolled
def _write(states: Span, index: Value, tiles: Span, at: Value, places: tuple[tuple[Value, ...], ...]) -> None:
    (starts, offsets), lanes = places, tiles.kind.lanes
    parts = [tiles[(at ^ offset) + part] for offset in offsets for part in range(2)]
    if len(offsets) > 1:
        pieces = _transposed(parts)
    else:
        both = parts[0].shuffled([lane + lanes * part for lane in range(lanes) for part in range(2)], parts[1])
        pieces = [both.shuffled([2 * lane, 2 * lane + 1]) for lane in range(lanes)]
    for start, piece in zip(starts, pieces):
        states.store(start ^ index, piece)


def read_tiles(work: Work, at: int) -> None:
    table, tiles = work.table, work.tiles
    step = read(Transfer, table, at)
    states, places, index, position = reals(work, step.states), _places(work, step), 0, step.start
    for k in range(step.size):
        _read(states, index, tiles, position, places)
        index ^= stride(table, step.state_walk, k)
        position ^= stride(table, step.tile_walk, k)


def write_tiles(work: Work, at: int) -> None:
    table, tiles = work.table, work.tiles
    step = read(Transfer, table, at)
    states, places, index, position = reals(work, step.states), _places(work, step), 0, step.start
    for k in range(step.size):
        _write(states, index, tiles, position, places)
        index ^= stride(table, step.state_walk, k)
        position ^= stride(table, step.tile_walk, k)


def clear_tile(work: Work, at: int) -> None:
    step, tiles = read(Range, work.table, at), work.tiles
    for k in range(step.start, step.start + step.count):
        tiles[k] = zero(work)


def copy_tile(work: Work, at: int) -> None:
    step, tiles = read(Range, work.table, at), work.tiles
    for k in range(step.start, step.start + step.count):
        tiles[k ^ step.other] = tiles[k]
