"""Between states in memory, where a row's amplitudes lie side by side, and tiles, where the lanes' do."""

from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.common import corners, read, reals, stride, zero
from qdp_plugins.backends.numba.kernels.simd import Span, Value
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import Work


class Manner(NamedTuple):
    """The variant. A block of amplitudes from each tile moves at once."""

    directions: int  # of a block: none, or as many as fill a vector
    is_one_piece: bool  # whether it lies side by side in memory
    writes: bool


class Transfer(NamedTuple):
    states: int  # a region
    starts: int  # PLAIN or SOURCE
    start: int  # in the tiles
    block: int  # where its directions are listed: each in the tiles, and in the states
    size: int
    tile_walk: int
    state_walk: int
    lead: int  # visits by which to fetch cache lines ahead, if at all. No prefetcher foresees these walks.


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


class _Places(NamedTuple):
    starts: tuple[Value, ...]  # of each lane's tile, in the states
    pieces: tuple[Value, ...]  # of a block, from there
    offsets: tuple[Value, ...]  # of a block's amplitudes, in the tiles


@unrolled
def _places(work: Work, step: Transfer) -> _Places:
    count, is_one_piece, _ = work.flavour.variant
    in_tiles, in_states = ([work.table[step.block + 2 * k + side] for k in range(count)] for side in range(2))
    starts = [2 * start for start in work.each_lane(step.starts)]
    return _Places(starts, corners([] if is_one_piece else in_states), corners(in_tiles))


def _read(states: Span, index: Value, tiles: Span, at: Value, places: _Places) -> None:
    (starts, pieces, offsets), lanes = places, tiles.kind.lanes
    width = 2 * len(offsets) // len(pieces)
    blocks = [_joined([states.load(start ^ index ^ piece, width) for piece in pieces]) for start in starts]
    if len(offsets) > 1:
        parts = _transposed(blocks)
    else:
        first, second = _joined(blocks[: lanes // 2]), _joined(blocks[lanes // 2 :])
        parts = [first.shuffled(range(part, 2 * lanes, 2), second) for part in range(2)]
    for k, part in enumerate(parts):
        tiles[(at ^ offsets[k // 2]) + k % 2] = part


def _write(states: Span, index: Value, tiles: Span, at: Value, places: _Places) -> None:
    (starts, pieces, offsets), lanes = places, tiles.kind.lanes
    width, parts = 2 * len(offsets) // len(pieces), [tiles[(at ^ offset) + k] for offset in offsets for k in range(2)]
    if len(offsets) > 1:
        blocks = _transposed(parts)
    else:
        both = parts[0].shuffled([lane + lanes * part for lane in range(lanes) for part in range(2)], parts[1])
        blocks = [both.shuffled([2 * lane, 2 * lane + 1]) for lane in range(lanes)]
    for start, block in zip(starts, blocks):
        for k, piece in enumerate(pieces):
            states.store(start ^ index ^ piece, block.shuffled(range(k * width, (k + 1) * width)))


@unrolled
def _fetch(states: Span, step: Transfer, table: Span, k: Value, places: _Places, index: Value) -> Value:
    for start in places.starts:
        states.prefetch(start ^ index)
    return index ^ stride(table, step.state_walk, k & step.size - 1)


@unrolled
def _move(work: Work, states: Span, index: Value, tiles: Span, at: Value, places: _Places) -> None:
    (_write if work.flavour.variant.writes else _read)(states, index, tiles, at, places)


def transfer(work: Work, at: int) -> None:
    table, tiles = work.table, work.tiles
    step = read(Transfer, table, at)
    states, places, index, position = reals(work, step.states), _places(work, step), 0, step.start
    ahead = 0
    for k in range(step.lead):
        ahead ^= stride(table, step.state_walk, k & step.size - 1)
    for k in range(step.size):
        if step.lead:
            ahead = _fetch(states, step, table, k + step.lead, places, ahead)
        _move(work, states, index, tiles, position, places)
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
