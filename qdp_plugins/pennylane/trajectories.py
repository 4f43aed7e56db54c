"""Mid-circuit measurements with one row for each shot, where deferring them would cost more."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.operation import Operator
from pennylane.ops import Conditional, MidMeasure
from pennylane.tape import QuantumScript
from torch import Tensor

from qdp_plugins.pennylane.readout.sampling import BUILT_IN
from qdp_plugins.pennylane.translation.binding import batch_size
from qdp_plugins.pennylane.translation.description import Description, Wires, describe
from qdp_plugins.pennylane.translation.expansion import as_gates, expanded
from qdp_plugins.runtime.readings import probabilities, sample


def is_cheaper_by_shot(tape: QuantumScript, fill_shots: bool) -> bool:
    """Deferral doubles the state for each measured wire that is reset or used again."""
    later: set[Any] = set()
    added = 0
    for op in reversed(tape.operations):
        if isinstance(op, MidMeasure):
            added += op.reset or op.wires[0] in later
        if isinstance(op, qml.Snapshot | qml.Projector) or (fill_shots and getattr(op, "postselect", None) is not None):
            return False
        later.update(op.wires.labels)
    return bool(tape.shots) and 1 << added > tape.shots.total_shots and {*map(type, tape.measurements)} <= {*BUILT_IN}


class Trajectories:
    """The operations, cut at each measurement and at each gate that depends on one."""

    def __init__(self, operations: Sequence[Operator]) -> None:
        self.steps = list(_steps(operations))
        if any(batch_size(gates) is not None for _, gates in self.steps):
            raise ValueError("So many mid-circuit measurements cannot take a batch of weights. Pass one set at a time.")
        self.wires: Wires = tuple(dict.fromkeys(wire for op in operations for wire in op.wires.labels))

    def run(
        self, evolve: Callable[[Description], Tensor], wires: Wires, rows: int, rng: np.random.Generator
    ) -> tuple[Tensor, dict[Operator, np.ndarray]]:
        """Each row's final state, and its outcome of each measurement."""
        (_, first), *steps = self.steps
        states = evolve(first).repeat(rows, 1)
        generator = torch.Generator(states.device).manual_seed(int(rng.integers(1 << 63)))
        outcomes: dict[Operator, np.ndarray] = {}
        for op, gates in steps:
            if op is None:
                states = evolve(gates.starting_from(states, wires))
            elif isinstance(op, MidMeasure):
                states, outcomes[op] = _collapsed(states, wires[::-1].index(op.wires[0]), op.reset, generator)
            elif len(chosen := torch.from_numpy(np.flatnonzero(op.meas_val.concretize(outcomes))).to(states.device)):
                states[chosen] = evolve(gates.starting_from(states[chosen], wires))
        return states, outcomes


def _steps(operations: Sequence[Operator]) -> Iterator[tuple[Any, Description]]:
    """A measurement, a condition or None, each with its gates. Only the first step finds its wires fresh."""
    first = next(k for k, op in enumerate(operations) if isinstance(op, MidMeasure))
    yield None, describe(expanded(operations[:first]))
    for is_dynamic, group in groupby(operations[first:], lambda op: isinstance(op, MidMeasure | Conditional)):
        if is_dynamic:
            yield from ((op, describe(as_gates([op.base]) if isinstance(op, Conditional) else [])) for op in group)
        else:
            yield None, describe(as_gates(list(group)))


def _collapsed(states: Tensor, qubit: int, reset: bool, generator: torch.Generator) -> tuple[Tensor, np.ndarray]:
    chances = probabilities(states, [qubit])
    bits, rows = sample(chances, 1, generator)[:, 0], torch.arange(len(states), device=states.device)
    halves = states.reshape(len(states), -1, 2, 1 << qubit)
    result = torch.zeros_like(halves)
    result[rows, :, bits * (not reset)] = halves[rows, :, bits] * chances[rows, bits, None, None].rsqrt()
    return result.flatten(1), bits.cpu().numpy()
