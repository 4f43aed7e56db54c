"""Follows shots through noise and mid-circuit measurements, with one state for all the shots that agree so far.

Such a group is a branch, and branches are the rows of a batch. A measurement, a reset and a channel are each a set of
Kraus operators, among which a branch's shots are divided at random.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.bridges.torch.execution import compute_states
from qdp_plugins.caches import plan_cache
from qdp_plugins.layers import Dense, Load
from qdp_plugins.passes.idle import without_idle_qubits
from qdp_plugins.passes.lowering import Lowering
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.program.measurements import Probabilities
from qdp_plugins.program.operations import (
    MEASURING,
    RESETTING,
    Channel,
    Condition,
    Dynamic,
    If,
    Measure,
    Misread,
    Operation,
    Postselect,
    Reset,
    Unitary,
    Unlisted,
    While,
)
from qdp_plugins.program.traversal import walk
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Circuit, Numbers
from qdp_plugins.runtime.readings import density_matrix, probabilities
from qdp_plugins.runtime.target import CPU, Target
from qdp_plugins.simulation.channels import kraus_operators, with_extras
from qdp_plugins.simulation.outcomes import operand_of
from qdp_plugins.simulation.packing import Layout
from qdp_plugins.simulation.pure import Continuation

MOST_ITERATIONS = 1000  # of a while loop, for any one shot
AMPLITUDES_AT_ONCE = 1 << 23


class Branches(NamedTuple):
    states: Tensor  # [branches, 2^n]
    rows: np.ndarray  # the row of values that each belongs to
    shots: np.ndarray
    bits: np.ndarray  # [branches, classical bits + 1] uint8; the last is 1 once a postselection has failed

    def take(self, chosen: np.ndarray) -> "Branches":
        index = torch.from_numpy(chosen).to(self.states.device)
        return Branches(self.states.index_select(0, index), self.rows[chosen], self.shots[chosen], self.bits[chosen])

    def split(self, condition: Condition) -> tuple["Branches", "Branches"]:
        """Those where the condition holds, and the others."""
        bits, values = self.bits[:, list(condition.bits)], condition.values
        if isinstance(values, Unlisted):
            among = np.broadcast_to(values.test(bits.T.astype(np.int64)), len(bits)) != 0
        else:
            spelled = bits @ np.array([1 << k for k in range(len(condition.bits))], object)
            among = np.array([value in values for value in spelled], bool)
        holds = among != condition.negated
        return self.take(np.flatnonzero(holds)), self.take(np.flatnonzero(~holds))


def _joined(parts: Sequence[Branches]) -> Branches:
    states, *others = zip(*parts)
    return Branches(torch.cat(states), *map(np.concatenate, others))


class Run(NamedTuple):
    numbers: Numbers
    target: Target
    rng: np.random.Generator

    def numbers_for(self, branches: Branches) -> Numbers:
        _, per_row, shared, operands = self.numbers
        rows = torch.from_numpy(branches.rows)
        operands = tuple(operand[rows] if len(operand) > 1 else operand for operand in operands)
        return Numbers(len(rows), None if per_row is None else per_row[rows], shared, operands)


class Drawn(NamedTuple):
    outcomes: list[Tensor]  # for each measurement, [rows, shots]
    bits: Tensor  # [rows, shots, classical bits]
    kept: Tensor | None  # [rows, shots]


Step = Callable[[Branches, Run], Branches]


class Trajectories:
    def __init__(self, layout: Layout) -> None:
        program = without_idle_qubits(layout.program)
        self.num_qubits = n = program.num_qubits
        memory.require_width(n)
        self.measurements = [wanted for wanted in program.measurements if isinstance(wanted, Probabilities)]
        everything = list(walk(program.operations))
        self.postselects = any(isinstance(op, Measure) and op.postselect is not None for op in everything)
        self.num_bits = 1 + max(
            (bit for part in (*everything, *self.measurements) for bit in _bits_of(part)), default=0
        )
        measures_only = not any(isinstance(op, Channel | Misread | While) for op in everything)
        self.most_branches = (
            2 ** sum(isinstance(op, Measure | Reset) for op in everything) if measures_only else math.inf
        )

        self.lowering = Lowering(layout.slots, len(layout.operands))
        unitary = [op for op in everything if isinstance(op, Unitary | Load | Postselect)]
        self.lowering.layers([*unitary, *(op for wanted in self.measurements for op in wanted.basis)])
        self.num_operands = len(layout.operands) + len(self.lowering.extras)  # now that every constant has its number

        # A Load meets untouched qubits, so it may as well come first.
        operations = sorted(program.operations, key=lambda op: not isinstance(op, Load))
        first = next((k for k, op in enumerate(operations) if isinstance(op, Dynamic | Channel)), len(operations))
        self.start = make_plan(n, self.lowering.layers(operations[:first]))
        self.body = self._sequence(operations[first:])
        self.bases = [self._unitary(wanted.basis) for wanted in self.measurements]

    def run(self, numbers: Numbers, shots: int, target: Target, rng: np.random.Generator) -> Drawn:
        run = Run(with_extras(numbers, self.lowering.extras, target.device), target, rng)
        outcomes = np.empty((len(self.measurements), numbers.rows, shots), np.int64)
        bits = np.empty((numbers.rows, shots, self.num_bits + 1), np.uint8)
        for rows, some in self._chunks(numbers.rows, shots):
            states = compute_states(Circuit(self.start, *run.numbers.take(rows)), target)
            count, each = len(states), len(range(shots)[some])
            fresh = np.zeros((count, self.num_bits + 1), np.uint8)
            branches = self.body(Branches(states, np.arange(count) + rows.start, np.full(count, each), fresh), run)
            # The branch of each shot, row by row, and in no order within a row.
            order = np.argsort(branches.rows, kind="stable")
            owners = rng.permuted(np.repeat(order, branches.shots[order]).reshape(count, each), axis=1)
            bits[rows, some] = branches.bits[owners]
            for drawn, wanted, basis in zip(outcomes, self.measurements, self.bases):
                drawn[rows, some] = _drawn(probabilities(basis(branches, run).states, wanted.qubits), owners, rng)
        on_device = torch.from_numpy(bits).to(target.device)
        kept = on_device[..., -1] == 0 if self.postselects else None
        return Drawn(list(torch.from_numpy(outcomes).to(target.device)), on_device[..., :-1], kept)

    def _chunks(self, rows: int, shots: int) -> Iterator[tuple[slice, slice]]:
        """Rows and shots whose branches fit at once."""
        room = max(1, AMPLITUDES_AT_ONCE >> self.num_qubits)
        per_row = int(max(1, min(shots, self.most_branches)))
        row_step, shot_step = (room // per_row, max(1, shots)) if per_row <= room else (1, room)
        for row in range(0, rows, row_step):
            for shot in range(0, shots, shot_step):
                yield slice(row, row + row_step), slice(shot, shot + shot_step)

    def _sequence(self, operations: Sequence[Operation]) -> Step:
        steps: list[Step] = []
        for is_random, group in groupby(operations, lambda op: isinstance(op, Dynamic | Channel)):
            members = list(group)
            steps += map(self._step, members) if is_random else [self._unitary(members)]

        def run_all(branches: Branches, run: Run) -> Branches:
            for step in steps if len(branches.rows) else ():
                branches = step(branches, run)
            return branches

        return run_all

    def _unitary(self, operations: Sequence[Operation]) -> Step:
        evolve = Continuation(self.num_qubits, self.lowering.layers(operations), self.num_operands)
        return lambda branches, run: branches._replace(
            states=evolve(branches.states, run.numbers_for(branches), run.target)
        )

    def _step(self, operation: Operation) -> Step:
        match operation:
            case If(condition, body, otherwise):
                arms = self._sequence(body), self._sequence(otherwise)
                return lambda branches, run: _joined(
                    [arm(part, run) for arm, part in zip(arms, branches.split(condition))]
                )
            case While(condition, body):
                return _loop(condition, self._sequence(body))
            case Misread():
                return lambda branches, run: _misread(operation, branches, run)
            case Measure(qubit):
                return _Jump(self.num_qubits, Channel((qubit,), MEASURING), operation)
            case Reset(qubit):
                return _Jump(self.num_qubits, Channel((qubit,), RESETTING))
        assert isinstance(operation, Channel)
        return _Jump(self.num_qubits, operation)


find_trajectories = plan_cache(Trajectories)


class _Jump:
    """Applies one of a channel's Kraus operators to each shot. For a measurement, its number is the outcome."""

    def __init__(self, num_qubits: int, channel: Channel, measure: Measure | None = None) -> None:
        self.channel, self.measure = channel, measure
        self.apply = Continuation(num_qubits, [Dense(channel.qubits, 0, unitary=False)], 1)

    def __call__(self, branches: Branches, run: Run) -> Branches:
        channel, device = self.channel, run.target.device
        kraus = kraus_operators(channel.form, operand_of(channel.operand, run.numbers.operands, CPU)).numpy(force=True)
        owners = branches.rows if len(kraus) > 1 else np.zeros_like(branches.rows)
        chances = _chances(kraus.conj().mT @ kraus, owners, branches.states, channel.qubits)
        parents, picks, shots = _divided(branches.shots, chances, run.rng)
        if len(parents) > len(branches.rows):
            branches = branches.take(parents)._replace(shots=shots)
        matrices = kraus[owners[parents], picks] / np.sqrt(chances[parents, picks])[:, None, None]
        if self.measure is not None:
            branches.bits[:, self.measure.bit] = picks
            if self.measure.postselect is not None:
                branches.bits[:, -1] |= picks != self.measure.postselect

        # Most of a weak channel's branches meet the identity.
        changed = np.flatnonzero(~(np.abs(matrices - np.eye(kraus.shape[-1])).max((1, 2)) < 1e-15))
        numbers = Numbers(len(changed), operands=(torch.from_numpy(matrices[changed]).to(device),))
        if len(changed) == len(parents):
            return branches._replace(states=self.apply(branches.states, numbers, run.target))
        if len(changed):
            index = torch.from_numpy(changed).to(device)
            branches.states[index] = self.apply(branches.states[index], numbers, run.target)
        return branches


def _chances(effects: np.ndarray, owners: np.ndarray, states: Tensor, qubits: tuple[int, ...]) -> np.ndarray:
    """[branches, operators], from each operator's K†K. They say how much of the state has to be read."""
    diagonals = effects.diagonal(0, 2, 3).real
    if np.abs(effects - diagonals[..., None] * np.eye(effects.shape[-1])).max() > 1e-15:
        reduced = density_matrix(states, qubits).numpy(force=True)
        return np.einsum("bkij,bji->bk", effects[owners], reduced).real
    if np.ptp(diagonals, axis=2).max() < 1e-15:
        return diagonals[owners, :, 0]
    return np.einsum("bki,bi->bk", diagonals[owners], probabilities(states, qubits).numpy(force=True))


def _divided(shots: np.ndarray, chances: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """For each new branch: the one that it comes from, its choice, and its shots. A bad state takes any choice."""
    chances = np.nan_to_num(chances.astype(float), nan=1.0, posinf=1.0).clip(min=0)
    # The last choice takes what rounding leaves, so the likeliest goes last.
    order = np.argsort(chances, 1)
    counts = rng.multinomial(shots, np.take_along_axis(chances, order, 1) / chances.sum(1, keepdims=True))
    parents, places = np.nonzero(counts)
    return parents, order[parents, places], counts[parents, places]


def _misread(misread: Misread, branches: Branches, run: Run) -> Branches:
    transitions = operand_of(misread.operand, run.numbers.operands, CPU).numpy(force=True)
    places, bits = np.arange(len(misread.bits)), list(misread.bits)
    old = branches.bits[:, bits] @ (1 << places)
    parents, new, shots = _divided(branches.shots, transitions[branches.rows % len(transitions), :, old], run.rng)
    branches = branches.take(parents)._replace(shots=shots)
    branches.bits[:, bits] = new[:, None] >> places & 1
    return branches


def _loop(condition: Condition, body: Step) -> Step:
    def run_loop(branches: Branches, run: Run) -> Branches:
        finished = []
        for _ in range(MOST_ITERATIONS + 1):
            branches, done = branches.split(condition)
            finished.append(done)
            if not len(branches.rows):
                return _joined(finished)
            branches = body(branches, run)
        raise ValueError(
            f"A while loop may run {MOST_ITERATIONS:,} times for a shot, and this one has not ended by then. "
            "Check that its body can change the bits of its condition."
        )

    return run_loop


def _drawn(weights: Tensor, owners: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An outcome for each shot, from its branch's row of weights. Those of a bad branch are negative."""
    edges = weights.cumsum(1, dtype=torch.float64)
    is_bad = edges[:, -1].isnan().numpy(force=True)
    offsets = torch.arange(len(edges), device=edges.device)[:, None]
    edges = ((edges / edges[:, -1:]).nan_to_num(1.0) + offsets).flatten()  # branch b spans from b to b + 1
    points = torch.from_numpy(owners + rng.random(owners.shape) * (1 - 1e-9)).to(edges.device)
    outcomes = torch.searchsorted(edges, points, right=True).numpy(force=True) % weights.shape[1]
    return np.where(is_bad[owners], -1, outcomes)


def _bits_of(part: object) -> Sequence[int]:
    match part:
        case Measure(bit=bit):
            return [bit]
        case Misread(bits=bits) | Probabilities(bits=bits) | If(Condition(bits)) | While(Condition(bits)):
            return bits
    return []
