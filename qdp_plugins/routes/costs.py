"""Rough times, in nanoseconds, that are only ever compared with each other. The CPU's are from one AMD EPYC core."""

from typing import NamedTuple

LAUNCH = 80_000  # to run one narrow query, whatever its size
GATE = 3  # for each row, to find a gate's numbers
AMPLITUDE = 0.04  # for each row, gate and amplitude
WORD_GATES = 2  # measuring a word takes as long as this many gates
OVERLAP_GATES = 4  # comparing two states takes as long as this many gates on one

JOIN = 25_000  # to contract two tensors, whatever their size
STACKED_JOIN = 3_000  # when like contractions share a call
PRODUCT = 0.2  # of two complex numbers, within a matrix product
ENTRY = 2  # to read or write a tensor's entry
PAIR_ENTRY = 0.4  # the same for each pair of rows, where there are enough of them to vectorise

CUT = 20_000  # for each gate: on states quicker than this, cutting cones would add more than a tenth
SEARCH = 50_000  # for each gate or tensor, to look for an order of contraction
HOPEFUL = 2_000_000  # for each gate: on states slower than this, any search is worth its time
LONGEST = 3.6e12  # an hour for each row: a slower contraction is out of reach

GPU_SPEEDUP = 50  # of arithmetic; calls take as long as on the CPU


class Workload(NamedTuple):
    rows: int
    on_gpu: bool = False
    bits_per_qubit: int = 1

    def arithmetic(self, for_each_row: float) -> float:
        return self.rows * for_each_row / (GPU_SPEEDUP if self.on_gpu else 1)

    def state(self, width: int, gates: float) -> float:
        """To run one state for each row, apart from the launch."""
        return self.arithmetic(gates * (GATE + AMPLITUDE * 2.0 ** min(self.bits_per_qubit * width, 500)))
