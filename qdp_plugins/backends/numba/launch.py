"""Fits a table to a number of rows: slabs, parts, and where each region lies in the scratch memory."""

import os
import struct
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from qdp_plugins.backends.numba import threads
from qdp_plugins.backends.numba.code import Code, Home
from qdp_plugins.backends.numba.compiler import ADDRESSES, entry
from qdp_plugins.backends.numba.kernels.driver import ALIGNMENT, KERNELS, SCRATCH, TABLE, Header, Region
from qdp_plugins.backends.numba.kernels.work import COUNTERS, LANE_VECTORS, REGIONS

CYCLE = 0.3e-9  # seconds
MOST_PARTS = 64
SHORTEST_PART = 20e-6
SLAB_QUBITS = 16  # a slab of narrow rows has at most so many qubits' worth of amplitudes, to stay in the cache
SPLIT_QUBITS = 19  # a slab that parts share has this many, unless one row is more
ENOUGH_ROWS, CORES = 8, os.cpu_count() or 1
POOLED_BYTES = 1 << 22  # scratch memory up to this size is kept for later calls

_KERNELS = ADDRESSES.ctypes.data


class Scratch(NamedTuple):
    memory: memoryview
    address: int


_pool: list[Scratch] = []


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Launch:
    """All that `driver.run` needs but the buffers. Rounds 0 to `rounds`, with parts 0 to `parts`, make a whole call."""

    def __init__(self, code: Code, num_qubits: int, outer: int, rows: int, buffer_count: int) -> None:
        self.entry, self.pack = next(iter(entry().overloads.values())).entry_point, struct.Struct(f"{buffer_count}q")
        groups, together = -(-(rows << outer) // code.lanes), max(1, code.lanes >> outer)
        self.seconds = CYCLE * (groups * code.cycles_by_group + rows * code.cycles_by_row)
        worthwhile = max(1, min(MOST_PARTS, int(self.seconds / SHORTEST_PART)))
        # Threads that take rows of their own never wait for each other. The machine decides, not the threads in use.
        has_few_rows = rows < ENOUGH_ROWS and rows % CORES > 0 and num_qubits >= SLAB_QUBITS
        is_split = outer > code.lane_bits and (num_qubits > SPLIT_QUBITS or has_few_rows)
        if is_split:
            slab = min(rows, 1 << max(0, SPLIT_QUBITS - num_qubits))
            self.parts = min(worthwhile, (slab << outer) // code.lanes)
            self.rounds = 2 + -(-rows // slab) * len(code.phases)
        else:
            cached = 1 << max(0, SLAB_QUBITS - num_qubits)
            together = together if code.cycles_by_group else min(code.lanes, -(-rows // 2))  # for a product's halves
            slab = min(-(-rows // worthwhile), cached)
            slab = -(-slab // together) * together
            self.parts = min(MOST_PARTS, -(-rows // slab))
            self.rounds = 2 + -(-rows // (slab * self.parts))

        regions = self._regions(code, min(slab, rows), is_split)
        words = list(code.words)
        phases = []
        for records in [code.opening, *code.phases, code.closing]:
            phases.append(len(words))
            words += [len(records), *records]
        size = len(words) + len(phases) + len(regions) * len(Region._fields)
        regions[REGIONS.index("table")] = Region(TABLE, 0, 8 * size)
        regions[REGIONS.index("kernels")] = Region(KERNELS, 0, ADDRESSES.nbytes)
        lists = len(words), len(code.phases), len(words) + len(phases), len(regions)
        memory = buffer_count, self.common_bytes, self.worker_bytes
        words[: len(Header._fields)] = Header(size, rows, slab, self.parts, is_split, self.rounds, *lists, *memory)
        self.table = np.array([*words, *phases, *(word for region in regions for word in region)], np.int64)
        self.address, self.fixed_bytes = self.table.ctypes.data, 8 * buffer_count + ALIGNMENT + self.common_bytes

    def _regions(self, code: Code, slab: int, is_split: bool) -> list[Region]:
        """What the workers share comes first in the scratch memory, and then each worker's own."""
        code.reserve("lanes", LANE_VECTORS * code.lanes * 8)
        self.common_bytes, self.worker_bytes = 0, _aligned(8 * (len(COUNTERS) + 2 * len(code.regions)))
        regions: list[Region] = []
        own = []
        for k, (home, size, by_row, source) in enumerate(code.regions):
            if home is Home.CALLER:
                regions.append(Region(source, 0, 0, by_row=size) if by_row else Region(source, 0, size))
            elif home is Home.ALL_PARTS:
                regions.append(regions[source]._replace(by_part=0))
                if regions[source].by_part:
                    regions[k] = regions[k]._replace(size=self.parts * regions[source].by_part)
                own += [k] * (source in own)
            elif home is Home.WORKER or (by_row and not is_split):
                regions.append(Region(SCRATCH, self.worker_bytes, size * (slab if by_row else 1)))
                self.worker_bytes += _aligned(regions[k].size)
                own.append(k)
            else:
                size *= slab if by_row else 1
                regions.append(Region(SCRATCH, self.common_bytes, size, by_part=_aligned(size) * (home is Home.PART)))
                self.common_bytes += _aligned(size) * (self.parts if home is Home.PART else 1)
        for k in own:
            regions[k] = regions[k]._replace(offset=self.common_bytes + regions[k].offset, by_worker=self.worker_bytes)
        return regions

    def scratch_bytes(self, workers: int = 1) -> int:
        return self.fixed_bytes + workers * self.worker_bytes

    def workers(self) -> int:
        return min(self.parts, threads.count()) if self.seconds > threads.WORTHWHILE * (self.rounds - 2) else 1

    def __call__(self, buffers: Sequence[int]) -> bool:
        """Takes the buffers' addresses, and returns whether a row was bad."""
        workers = 1 if self.seconds < threads.WORTHWHILE else self.workers()
        size = self.fixed_bytes + workers * self.worker_bytes
        scratch = _borrow(size)
        self.pack.pack_into(scratch.memory, 0, *buffers)
        if workers == 1 and self.seconds < threads.LONGEST_CALL:
            is_bad = self.entry(self.address, _KERNELS, scratch.address, 0, 0, self.rounds, 0, self.parts)
        else:
            is_bad = threads.share_out(partial(self._run, scratch), self.rounds, self.parts, self.seconds, workers)
        if size <= POOLED_BYTES:
            _pool.append(scratch)
        return is_bad != 0

    def _run(self, scratch: Scratch, worker: int, number: int, first: int, end: int) -> int:
        return self.entry(self.address, _KERNELS, scratch.address, worker, number, number + 1, first, end)


def _borrow(size: int) -> Scratch:
    if size <= POOLED_BYTES:
        try:
            return _pool.pop()
        except IndexError:
            size = POOLED_BYTES
    memory = np.empty(size, np.uint8)
    return Scratch(memory.data, memory.ctypes.data)
