"""The way in. A call is a series of rounds, each in parts that may run at the same time.

The rows go in slabs. Either each part takes a slab of its own through every phase, or, when rows are few and wide, a
round is one phase of one slab, and the parts share its tiles. Neither depends on the number of threads.
"""

from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.common import portion, read
from qdp_plugins.backends.numba.kernels.simd import Kind, Span, Value, vector, where
from qdp_plugins.backends.numba.kernels.unrolled import call, unrolled
from qdp_plugins.backends.numba.kernels.work import COUNTERS, LANE, LIVE, PLAIN, ROW, SOURCE, Flavour, Work

ALIGNMENT = 128  # of the regions in the scratch memory
SCRATCH, TABLE, KERNELS = -1, -2, -3  # what a region lies in, unless it is one of the caller's buffers
ROWS, SHARE, SHARES, PREPARED, BAD = range(len(COUNTERS))


class Header(NamedTuple):
    """The start of the table. A phase is a list of records: its length, then where each is."""

    size: int  # of the table, in words
    rows: int
    slab: int  # rows
    parts: int
    is_split: int  # whether the parts share each slab
    rounds: int  # the first and the last only clear and add up the parts' sums
    phases: int  # where they are listed: the opening one, those of a slab, and the closing one
    phase_count: int  # those of a slab
    regions: int
    region_count: int
    buffer_count: int
    first_worker: int  # where its memory starts in the scratch, in bytes
    worker_bytes: int


class Region(NamedTuple):
    """In bytes. It starts further on for each row before the slab, each part before this, and each worker before."""

    buffer: int
    offset: int
    size: int
    by_row: int = 0  # then it is also as long as the slab
    by_part: int = 0
    by_worker: int = 0


HEADER_WORDS, REGION_WORDS = len(Header._fields), len(Region._fields)


@unrolled
def _words(address: Value, count: Value) -> Span:
    return Span(address, count * 8, Kind("int64"))


@unrolled
def _as_work(address: Value) -> Work:
    return Work(address, Flavour("float32"))  # nothing here depends on the precision


def run(
    table_address: int, kernels: int, scratch: int, worker: int, first_round: int, end_round: int, first: int, end: int
) -> int:
    """Runs parts `first` to `end` of the rounds, and returns whether a row was bad.

    The scratch memory starts with the addresses of the caller's buffers. Calls at the same time need distinct workers.
    """
    head = read(Header, _words(table_address, HEADER_WORDS), 0)
    table, buffers = _words(table_address, head.size), _words(scratch, head.buffer_count)
    scratch = (scratch + 8 * head.buffer_count + ALIGNMENT - 1) & -ALIGNMENT
    work = _as_work(scratch + head.first_worker + worker * head.worker_bytes)
    words = work.words
    words[PREPARED] = words[BAD] = 0
    for number in range(first_round, end_round):
        for part in range(first, end):
            slab, phase, phases, is_split = (number - 1) * head.parts + part, 1, head.phase_count, head.is_split
            if number == 0 or number == head.rounds - 1:
                slab, phase, phases, is_split = 0, (head.phase_count + 1 if number else 0), 1, number
            elif is_split:
                slab, phase, phases = (number - 1) // phases, (number - 1) % phases + 1, 1
            row = slab * head.slab
            rows = min(head.slab, head.rows - row)
            if rows <= 0 or (phases == 1 and table[table[head.phases + phase]] == 0):
                continue
            words[ROWS], words[SHARE], words[SHARES] = rows, (part if is_split else 0), (head.parts if is_split else 1)
            for k in range(head.region_count):
                region = read(Region, table, head.regions + k * REGION_WORDS)
                base = scratch if region.buffer == SCRATCH else table_address if region.buffer == TABLE else kernels
                base = buffers[region.buffer] if region.buffer >= 0 else base
                offset = region.offset + row * region.by_row + part * region.by_part + worker * region.by_worker
                words[BAD + 1 + 2 * k], words[BAD + 2 + 2 * k] = base + offset, region.size + rows * region.by_row
            for k in range(phase, phase + phases):
                records = table[head.phases + k]
                for j in range(table[records]):
                    record = table[records + 1 + j]
                    call(work.kernels[table[record]], work, record + 1)
    return words[BAD]


class SweepLists(NamedTuple):
    num_qubits: int
    outer: int  # qubits outside the tile
    columns: int  # for each bit of a tile's number, what it adds to the plain index and to the source's
    offset: int  # the source's
    once: int  # lists of records: for what rows share, for each group of tiles, and for the shared gradients
    each: int
    after: int


@unrolled
def _number_lanes(work: Work) -> None:
    constant = work.address.emitter.constant
    work.lane_vectors[LANE] = vector([constant(lane, Kind("int64")) for lane in range(work.lanes)])


@unrolled
def _seat(work: Work, step: SweepLists, first: Value, count: Value) -> Value:
    """Gives each lane a tile, and returns the tiles' numbers."""
    lanes = work.lane_vectors
    tiles = lanes[LANE] + first
    lanes[LIVE] = where(tiles < count, tiles | 1, 0)
    tiles = where(tiles < count, tiles, count - 1)
    lanes[ROW] = rows = tiles >> step.outer
    lanes[PLAIN], lanes[SOURCE] = rows << step.num_qubits, rows << step.num_qubits | step.offset
    return tiles


@unrolled
def _add_bit(work: Work, step: SweepLists, tiles: Value, bit: Value) -> None:
    for k, which in enumerate((PLAIN, SOURCE)):
        work.lane_vectors[which] ^= where(tiles >> bit & 1 != 0, work.table[step.columns + 2 * bit + k], 0)


def sweep(work: Work, at: int) -> None:
    table = work.table
    step = read(SweepLists, table, at)
    count = work.rows << step.outer
    first, end = portion(work, (count + work.lanes - 1) // work.lanes)
    if first == end:
        return
    _number_lanes(work)
    for group in range(first - (work.prepared != at), end + 1):
        records = step.once if group < first else step.each if group < end else step.after
        if group < end:
            tiles = _seat(work, step, max(group, first) * work.lanes, count)
            for bit in range(step.outer):
                _add_bit(work, step, tiles, bit)
        for j in range(table[records]):
            record = table[records + 1 + j]
            call(work.kernels[table[record]], work, record + 1)
    work.words[PREPARED] = at
