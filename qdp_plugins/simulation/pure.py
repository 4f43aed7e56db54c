"""Runs layers as one state vector, and reads every measurement from it."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from qdp_plugins.bridges.libraries import library_of
from qdp_plugins.layers import Layer, Load
from qdp_plugins.passes.lowering import Projection
from qdp_plugins.planning.planner import Plan, make_plan
from qdp_plugins.program.operations import Qubits
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Circuit, Numbers, Outcome
from qdp_plugins.runtime.readings import density_matrix, probabilities
from qdp_plugins.runtime.target import Target
from qdp_plugins.simulation.readout import Basis, Found, Readout

IMPOSSIBLE = {8: 1e-12, 16: 1e-16}  # by an amplitude's bytes: a postselected probability that is only rounding


class Measured(NamedTuple):
    results: Sequence[Tensor]
    kept: Tensor | None = None  # [rows, 1]: the probability of passing every postselection


class Continuation:
    """Layers that are applied to given states. Those become one more operand, after the `num_operands` others."""

    def __init__(self, num_qubits: int, layers: Sequence[Layer], num_operands: int) -> None:
        self.num_qubits, self.is_empty = num_qubits, not layers
        self.layers = [Load(tuple(range(num_qubits)), num_operands, "as-is"), *layers]

    @cached_property
    def _plan(self) -> Plan:
        return make_plan(self.num_qubits, self.layers)

    def __call__(self, states: Tensor, numbers: Numbers, target: Target) -> Tensor:
        if self.is_empty:
            return states
        circuit = Circuit(self._plan, len(states), numbers.per_row, numbers.shared, (*numbers.operands, states))
        return library_of(states).compute_states(circuit, target)


class PureRun:
    """The state is normalised after each postselection, so those cut the layers into segments."""

    def __init__(
        self, layers: Sequence[Layer], bases: Mapping[Basis, Sequence[Layer]], readout: Readout, num_operands: int
    ) -> None:
        n, self.readout = readout.num_qubits, readout
        memory.require_width(n)
        first, *later = _segments(layers)
        self.first = make_plan(n, first) if later else None
        self.middle = [Continuation(n, segment, num_operands) for segment in later[:-1]]
        last = Continuation(n, later[-1], num_operands).layers if later else first
        self.plan = make_plan(n, last, tuple(readout.words), readout.spare_states is not None or not readout.words)
        self.bases = {basis: Continuation(n, gates, num_operands) for basis, gates in bases.items()}

    def run(
        self, numbers: Numbers, target: Target, read: Callable[[Found], Sequence[Tensor]], spare_states: int = 0
    ) -> Measured:
        operands, kept, library = numbers.operands, None, library_of(numbers.shared)
        if self.first is not None:
            states, kept = _normalised(library.compute_states(Circuit(self.first, *numbers), target))
            for segment in self.middle:
                states, chance = _normalised(segment(states, numbers, target))
                kept = kept * chance
            operands = (*operands, states)
        circuit = Circuit(self.plan, numbers.rows, numbers.per_row, numbers.shared, operands)

        def measure(outcome: Outcome) -> Sequence[Tensor]:
            return read(PureFound(outcome, self.bases, numbers, target))

        spare_states += self.readout.spare_states or 0
        return Measured(library.measure_in_chunks(circuit, target, measure, spare_states), kept)


class PureFound:
    def __init__(self, outcome: Outcome, bases: Mapping[Basis, Continuation], numbers: Numbers, target: Target) -> None:
        self._states, self.expectations = outcome
        self._bases, self._numbers, self._target = bases, numbers, target

    def states(self, basis: Basis = ()) -> Tensor:
        assert self._states is not None
        if not basis:
            return self._states
        # The rows in hand may be a chunk, and a basis reads only what all rows share.
        shared = Numbers(1, None, self._numbers.shared, tuple(operand[:1] for operand in self._numbers.operands))
        return self._bases[basis](self._states, shared, self._target)

    def marginal(self, qubits: Qubits, basis: Basis) -> Tensor:
        return probabilities(self.states(basis), qubits)

    def reduced(self, qubits: Qubits) -> Tensor:
        return density_matrix(self.states(), qubits)


def _segments(layers: Sequence[Layer]) -> list[list[Layer]]:
    """Cut after each projector. A Load meets untouched qubits, so it may as well be in the first segment."""
    segments: list[list[Layer]] = [[]]
    for layer in layers:
        segments[0 if isinstance(layer, Load) else -1].append(layer)
        if isinstance(layer, Projection):
            segments.append([])
    return segments


def _normalised(states: Tensor) -> tuple[Tensor, Tensor]:
    """The states and their squared norms. An impossible outcome gives NaN."""
    chance = probabilities(states).sum(1)[:, None]
    chance = library_of(states).xp.where(chance > IMPOSSIBLE[states.dtype.itemsize], chance, math.nan)
    return states * chance**-0.5, chance
