"""A plan as a series of this backend's programs, each for a run of plain stages."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qdp_plugins.backends import Needs, Numbers, Outcome, Program, Sums, Trail, Values
from qdp_plugins.backends.loading import Writers
from qdp_plugins.backends.series import Matrix, Measuring, Series, series_for
from qdp_plugins.backends.triton import program as launcher
from qdp_plugins.backends.triton.dense import dense
from qdp_plugins.backends.triton.load import normalise, one_hot
from qdp_plugins.backends.triton.paulis import Paulis
from qdp_plugins.layers import Dense
from qdp_plugins.planning.fused import Block, Stage
from qdp_plugins.planning.planner import Plan, without_joint_gates

MOST_STAGES = 32  # a run's gate tables exist all at once, so this keeps memory flat in depth


class _Run(NamedTuple):
    num_qubits: int
    stages: tuple[Stage, ...]
    fresh: bool
    parities: tuple[int, ...] = ()

    @property
    def is_product(self) -> bool:
        return Block(self.num_qubits, self.stages, self.fresh).is_product and not self.parities


def program_for(plan: Plan, dtype: torch.dtype, device: torch.device, tile_qubits: int) -> Series:
    n, row_bytes = plan.num_qubits, dtype.itemsize << plan.num_qubits

    def for_block(block: Block) -> Iterator[Program]:
        parts: list[Any] = []
        for part in without_joint_gates(block):
            if isinstance(part, Dense):
                parts.append(part)
            else:
                starts = range(0, len(part.stages), MOST_STAGES)
                parts += [_Run(n, part.stages[k : k + MOST_STAGES], part.fresh and k == 0) for k in starts]
        is_diagonal = bool(block.words and parts and isinstance(parts[-1], _Run)) and not any(x for x, _ in block.words)
        if is_diagonal:
            parts[-1] = parts[-1]._replace(parities=tuple(word.z for word in block.words))
        for part in parts:
            if isinstance(part, Dense):
                yield Matrix(part, row_bytes, dense)
            else:
                yield _Sweeps(launcher.Program(part, dtype, device, tile_qubits), row_bytes)
        if block.words and not is_diagonal:
            yield Measuring(Paulis(block.words, n, device), row_bytes)

    return series_for(plan, dtype, Writers(normalise, one_hot, temporaries=0), for_block)


@dataclass
class _Sweeps(Program):
    program: launcher.Program
    row_bytes: int
    is_warm: bool = False

    def warm_up(self, numbers: Numbers) -> None:
        if not self.is_warm:
            self.program.warm_up(Values(*numbers[:3]))
            self.is_warm = True

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        return Outcome(*self.program.forward(Values(*numbers[:3]), state, keep)[:2])

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        weights, trail.weights = trail.weights, None
        self.program.backward(Values(*numbers[:3]), None, trail, weights, sums.values, carry)

    def needs(self, rows: int, backward: bool) -> Needs:
        moves = any(stage.permutation for stage in self.program.block.stages)
        states = (2 + 2 * moves if backward else moves) * bool(self.program.outer)
        return {"states between sweeps": states * rows * self.row_bytes}
