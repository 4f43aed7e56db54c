"""A plan as a series of programs with whole states between them, and the programs that every backend shares."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from qdp_plugins.backends import FIRST_OPERAND, Needs, Numbers, Outcome, Paulis, Program, Sums, Trail
from qdp_plugins.backends.axes import fourier
from qdp_plugins.backends.loading import Loading, Writers
from qdp_plugins.backends.matrices import dense, dense_gradient
from qdp_plugins.layers import Dense, Fourier
from qdp_plugins.planning.checkpoints import Visit, most_held, retrace
from qdp_plugins.planning.fused import Block
from qdp_plugins.planning.planner import Plan


class Series(Program):
    """Programs that run one after another, from the start of a plan. It takes care of those that are lossy."""

    def __init__(self, parts: Iterable[Program], row_bytes: int) -> None:
        self.parts, self.row_bytes = list(parts), row_bytes

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        for part in self.parts[:-1]:
            state = part.forward(numbers, state, True).states
        return self.parts[-1].forward(numbers, state, keep)

    def warm_up(self, numbers: Numbers) -> None:
        for part in self.parts:
            part.warm_up(numbers)

    @cached_property
    def _visits(self) -> dict[bool, list[Visit]]:
        lossy = [part.lossy for part in self.parts]
        return {has_final: retrace(lossy, len(lossy) * has_final) for has_final in (False, True)}

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        held, visits = {0: None, len(self.parts): trail.state}, self._visits[trail.state is not None]
        for visit in visits:
            part = self.parts[visit.step]
            trail.state = held.pop(visit.reads) if visit.frees else held[visit.reads]
            if visit.backward:
                part.backward(numbers, trail, sums, carry=visit.step > 0)
            else:
                trail.state = part.forward(numbers, trail.state, True).states
            if visit.makes is not None:
                held[visit.makes] = trail.state

    def needs(self, rows: int, backward: bool) -> Needs:
        needs = max((part.needs(rows, backward) for part in self.parts), key=lambda each: sum(each.values()))
        if len(self.parts) == 1:
            return needs
        states = rows * self.row_bytes
        if not backward:
            return {**needs, "the state between two steps": states}
        checkpoints = most_held(self._visits[False]) * states
        return {**needs, "a state and its gradient, before and after a step": 3 * states, "checkpoints": checkpoints}


def series_for(
    plan: Plan, dtype: torch.dtype, writers: Writers, for_block: Callable[[Block], Iterable[Program]]
) -> Series:
    """A backend brings its own programs for the blocks."""
    row_bytes = dtype.itemsize << plan.num_qubits
    parts: list[Program] = [Loading(plan.loads, plan.num_qubits, dtype, writers)] if plan.loads else []
    for step in plan.steps:
        if isinstance(step, Block):
            parts += for_block(step)
        else:
            parts.append(Transform(step, row_bytes) if isinstance(step, Fourier) else Matrix(step, row_bytes))
    return Series(parts, row_bytes)


def present(tensor: Tensor | None) -> Tensor:
    """Only a program that opens a plan goes without a state, and only one that ends it without a cotangent."""
    assert tensor is not None
    return tensor


@dataclass
class Transform(Program):
    layer: Fourier
    row_bytes: int

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        return Outcome(fourier(present(state), self.layer.qubits, self.layer.inverse), None)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        trail.state = fourier(present(trail.state), self.layer.qubits, not self.layer.inverse)
        trail.cotangent = fourier(present(trail.cotangent), self.layer.qubits, not self.layer.inverse)

    def needs(self, rows: int, backward: bool) -> Needs:
        return {"the FFT's rearranged input and output": 2 * rows * self.row_bytes}


class Matrix(Program):
    """A Dense layer in a pass of its own. `apply` takes the state, the matrix as it is to act, and the layer."""

    def __init__(self, layer: Dense, row_bytes: int, apply: Callable[[Tensor, Tensor, Dense], Tensor] = dense) -> None:
        self.layer, self.row_bytes, self.apply, self.lossy = layer, row_bytes, apply, not layer.unitary

    def _matrix(self, numbers: Numbers) -> Tensor:
        matrix = numbers.operands[self.layer.operand]
        return matrix.mH if self.layer.adjoint else matrix

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        return Outcome(self.apply(present(state), self._matrix(numbers), self.layer), None)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        layer, undo = self.layer, self._matrix(numbers).mH
        if not self.lossy:
            trail.state = self.apply(present(trail.state), undo, layer)
        if sums.wanted[FIRST_OPERAND + layer.operand]:
            gradient = dense_gradient(present(trail.state), present(trail.cotangent), layer, per_row=len(undo) > 1)
            sums.add(FIRST_OPERAND + layer.operand, gradient.mH.resolve_conj() if layer.adjoint else gradient)
        trail.cotangent = self.apply(present(trail.cotangent), undo, layer)

    def needs(self, rows: int, backward: bool) -> Needs:
        return {"a matrix product's rearranged input and output": 2 * rows * self.row_bytes}


@dataclass
class Measuring(Program):
    """Pauli words on the stored state. `temporaries` counts the states that a pass over it takes."""

    paulis: Paulis
    row_bytes: int
    temporaries: int = 0

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        return Outcome(state if keep else None, self.paulis.overlaps(present(state), present(state)))

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        if trail.weights is not None:
            seed = self.paulis.weighted(2 * trail.weights.contiguous(), present(trail.state))
            trail.cotangent, trail.weights = seed if trail.cotangent is None else seed.add_(trail.cotangent), None

    def needs(self, rows: int, backward: bool) -> Needs:
        return {"products of amplitudes": self.temporaries * rows * self.row_bytes}
