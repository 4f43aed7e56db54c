"""Splits operations into their structure, which keys the plan, and their numbers. This runs on every call."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Controlled
from torch import Tensor

from qdp_plugins.caches import plan_cache
from qdp_plugins.pennylane.embedding import QdpAmplitudes, QdpEmbedding
from qdp_plugins.pennylane.translation.gates import GATES
from qdp_plugins.pennylane.translation.rules import Role, Rule
from qdp_plugins.pennylane.translation.templates import (
    DENSE,
    ENCODED,
    FOURIER,
    LOAD,
    NORMALISED_LOAD,
    POSTSELECT,
    TEMPLATES,
)

Wires = tuple[Hashable, ...]
Controls = tuple[tuple[Hashable, bool], ...]  # each wire, and the value it must have
Instruction = tuple[Rule, Wires, tuple[Any, ...], Controls, bool]  # rule, wires, settings, controls, adjoint

RULES = GATES | TEMPLATES | {QdpEmbedding: ENCODED, QdpAmplitudes: ENCODED}
LOADS = (LOAD, NORMALISED_LOAD)
PLAIN = {kind: rule for kind, rule in RULES.items() if rule.accepts is None and rule not in (*LOADS, ENCODED)}
IGNORED = {qml.Barrier, qml.WireCut, qml.Snapshot}
MOST_FUSED_CONTROLS = 4  # each one doubles a gate's parity terms
MOST_DENSE_WIRES = 6  # for a gate that could also be decomposed
ALWAYS_UNITARY = (qml.SpecialUnitary, qml.PCPhase, *GATES)


class Structure:
    """Instructions that are hashed once per call. Later caches are keyed by this object's identity."""

    def __init__(self, instructions: tuple[Instruction, ...]) -> None:
        self.instructions = instructions
        used = (wire for _, wires, _, controls, _ in instructions for wire in (*dict(controls), *wires))
        self.wires: Wires = tuple(dict.fromkeys(used))  # in order of first use
        self.postselects = any(instruction[0] is POSTSELECT for instruction in instructions)


_structure = plan_cache(Structure)


class Description(NamedTuple):
    structure: Structure
    roles: Sequence[Role]
    values: Sequence[Any]  # one for each role, as the user gave it

    def starting_from(self, states: Tensor, wires: Wires) -> "Description":
        """The same operations, applied to these [rows, 2^n] states."""
        structure = _structure(((LOAD, wires, (), (), False), *self.structure.instructions))
        return Description(structure, [*LOAD.roles, *self.roles], [states, *self.values])

    def for_any_matrices(self) -> "Description":
        """The same operations, without what the structure says of whether these particular matrices are unitary."""
        instructions = tuple(
            (rule, wires, (False,) if rule is DENSE else settings, controls, adjoint)
            for rule, wires, settings, controls, adjoint in self.structure.instructions
        )
        return self._replace(structure=_structure(instructions))

    def segments(self) -> Iterator["Description"]:
        """Cut after each postselection."""
        instructions, first, start, end = self.structure.instructions, 0, 0, 0
        for k, (rule, *_) in enumerate(instructions, start=1):
            end += len(rule.roles)
            if rule is POSTSELECT:
                yield Description(_structure(instructions[first:k]), self.roles[start:end], self.values[start:end])
                first, start = k, end
        yield Description(_structure(instructions[first:]), self.roles[start:end], self.values[start:end])


def describe(operations: Iterable[Operator]) -> Description:
    instructions: list[Instruction] = []
    roles: list[Role] = []
    values: list[Any] = []
    for op in operations:
        controls: Controls = ()
        rule, adjoint = PLAIN.get(type(op)), False
        if rule is None:
            if type(op) in IGNORED:
                continue
            op, controls, adjoint = unwrapped(op)
            if (rule := _rule(op, controls, adjoint)) is None:
                raise DeviceError(f"Operator {op.name} is not supported with qdp.gpu. Run `preprocess` on the tape.")
        data = rule.data(op) if rule.data else op.data
        settings = rule.settings(op) if rule.settings else ()
        roles += rule.roles
        if rule is DENSE or rule is POSTSELECT:
            settings = (type(op) in ALWAYS_UNITARY or _is_unitary(data[0]),)
        elif rule is ENCODED:
            roles[-1] = Role(op.ndim_params[0], op.encoding.loads_data, op.encoding)
        instructions.append((rule, op.wires.labels, settings, controls, adjoint))
        values += data
    return Description(_structure(tuple(instructions)), roles, values)


def is_supported(op: Operator) -> bool:
    return type(op) in PLAIN or type(op) in IGNORED or _rule(*unwrapped(op)) is not None


def is_load(op: Operator) -> bool:
    """Whether the operation writes amplitudes, which it can do only on wires that nothing has touched."""
    op = unwrapped(op)[0]
    rule = RULES.get(type(op))
    return op.encoding.loads_data if rule is ENCODED else rule in LOADS


def unwrapped(op: Operator) -> tuple[Operator, Controls, bool]:
    """The operation inside all controls and adjoints, which commute. A user's subclass need not be one."""
    controls: Controls = ()
    adjoint = False
    while type(op) not in RULES and isinstance(op, Adjoint | Controlled) and op.__module__.startswith("pennylane."):
        if isinstance(op, Adjoint):
            adjoint = not adjoint
        else:
            controls += tuple(zip(op.control_wires.labels, map(bool, op.control_values)))
        op = op.base
    return op, controls, adjoint


def _rule(op: Operator, controls: Controls, adjoint: bool) -> Rule | None:
    """None for an operation that has to be decomposed."""
    rule = RULES.get(type(op))
    if is_load(op):
        return None if controls or adjoint else rule
    most_controls = 0 if rule is FOURIER else MOST_FUSED_CONTROLS
    if rule is not None and len(controls) <= most_controls and (rule.accepts is None or rule.accepts(op)):
        return rule
    if isinstance(op, qml.Projector) and not (controls or adjoint):
        return POSTSELECT
    return DENSE if type(op) is qml.QubitUnitary else None


def _is_unitary(matrix: Any) -> bool:
    """Whether the backward pass may undo it. Other frameworks' values cannot be looked at for free."""
    if type(matrix) is not np.ndarray or matrix.shape[-1] > 1 << MOST_DENSE_WIRES:
        return False
    return bool(np.abs(matrix @ matrix.conj().mT - np.eye(matrix.shape[-1])).max(initial=0) < 1e-14)
