"""Cuts a block's schedule into legs: runs of sweeps whose gates and factors are prepared in one launch."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qdp_plugins.backends.triton.frames import Shape
from qdp_plugins.backends.triton.kernels.sweep import GATHER
from qdp_plugins.backends.triton.records import Launch, SweepWriter
from qdp_plugins.backends.triton.tables import Tables
from qdp_plugins.layers import Dense
from qdp_plugins.planning.fused import Block
from qdp_plugins.planning.schedule import Sweep, Tiling, schedule

MOST_STEPS = 128  # a leg ends with the sweep that passes this many, which keeps memory flat in depth


class Pass(NamedTuple):
    """A launch, as far as one call needs it."""

    at: int  # where its header is
    steps: int
    stores_state: bool = False
    stores_cotangent: bool = False
    moves: bool = False  # whether amplitudes change tiles, so that it cannot work in place


class Leg:
    """`readings` only measure, after the `sweeps`. `words` is the number of the block's words, if it ends the block."""

    def __init__(
        self, sweeps: Sequence[Sweep], readings: Sequence[Sweep], num_qubits: int, words: int, shape: Shape
    ) -> None:
        self.num_qubits, self.words, self.shape, self.tables = num_qubits, words, shape, Tables(shape)
        self.sweeps: list[Launch] = []
        self.sweeps_back: list[Launch] = []
        for k, sweep in enumerate(sweeps):
            writer = SweepWriter(sweep, num_qubits, self.tables)
            self.sweeps.append(writer.forward(sweep.source))
            # Scattered reads cost less than scattered writes, so the next load undoes a source, if there is one.
            later = sweeps[k + 1].source if k + 1 < len(sweeps) else None
            self.sweeps_back.insert(0, writer.backward(later and later.inverse(), None if k else sweep.source))
        writers = [(SweepWriter(sweep, num_qubits, self.tables), sweep.source) for sweep in readings]
        self.readings = [writer.forward(source) for writer, source in writers]
        self.readings_back = [writer.backward(source, source) for writer, source in writers]
        self.tables.common.align()
        self.tables.own.align()

    def forward_passes(self, keep: bool) -> list[Pass]:
        passes = [Pass(each.at, len(each.steps), stores_state=True, moves=each.moves) for each in self.sweeps]
        unstored = self.readings if keep or self.readings else [self.sweeps[-1]]
        return [
            *(passes if keep or self.readings else passes[:-1]),
            *(Pass(each.at, _through_last([step.kind != GATHER.value for step in each.steps])) for each in unstored),
        ]

    def backward_passes(self, wanted: int, carry: bool, is_weighted: bool) -> list[Pass]:
        """Without `carry`, they end at the earliest step that reads a wanted kind of value."""

        def needed(launch: Launch) -> int:
            return _through_last([bool(step.reads & wanted) for step in launch.steps])

        passes = [Pass(each.at, len(each.steps), stores_cotangent=True) for each in self.readings_back if is_weighted]
        sweeps = [Pass(each.at, len(each.steps), True, True, each.moves) for each in self.sweeps_back]
        if carry:
            return passes + sweeps
        if not (count := _through_last([needed(each) > 0 for each in self.sweeps_back])):
            return []
        last = self.sweeps_back[count - 1]
        return [*passes, *sweeps[: count - 1], Pass(last.at, needed(last))]


def _through_last(flags: Sequence[bool]) -> int:
    return max((k + 1 for k, flag in enumerate(flags) if flag), default=0)


def legs(block: Block, shape: Shape) -> Iterator[Leg | Dense]:
    """With the matrices that stay between sweeps."""
    passes, readings = schedule(block, Tiling(shape.tile, shape.contiguous, matrix_qubits=2))
    sweeps: list[Sweep] = []
    for each in passes:
        if sweeps and (isinstance(each, Dense) or sum(len(sweep.steps) for sweep in sweeps) > MOST_STEPS):
            yield Leg(sweeps, (), block.num_qubits, 0, shape)
            sweeps = []
        if isinstance(each, Dense):
            yield each
        else:
            sweeps.append(each)
    if sweeps or readings:
        yield Leg(sweeps, readings, block.num_qubits, len(block.words), shape)
