"""Decomposes the operations that have no rule."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import pennylane as qml
from pennylane.operation import Operator
from pennylane.ops import Adjoint, Conditional, Controlled
from pennylane.tape import QuantumScript

from qdp_plugins.pennylane.translation.decompositions import parts_of
from qdp_plugins.pennylane.translation.description import IGNORED, PLAIN, is_load, is_supported, unwrapped
from qdp_plugins.pennylane.translation.matrices import matrix_of


def is_expanded(operations: Sequence[Operator]) -> bool:
    others = [k for k, op in enumerate(operations) if type(op) not in PLAIN]
    if not all(is_supported(operations[k]) for k in others):
        return False
    return not any(k and is_load(operations[k]) for k in others) or not any(_late_loads(operations))


def expanded(operations: Sequence[Operator]) -> Sequence[Operator]:
    """Operations that `describe` takes. Amplitudes on wires in use go through PennyLane's preparation circuit."""
    if is_expanded(operations):
        return operations
    operations = decomposed(QuantumScript(operations), is_supported).operations
    result: list[Operator] = []
    for op, late in zip(operations, _late_loads(operations)):
        result += as_gates([op]) if late else [op]
    return result


def as_gates(operations: Sequence[Operator]) -> Sequence[Operator]:
    """The same for any wires: nothing is loaded."""
    return decomposed(QuantumScript(operations), _is_gate).operations


def decomposed(tape: QuantumScript, accepts: Callable[[Operator], bool]) -> QuantumScript:
    return tape.copy(operations=[part for op in tape.operations for part in _parts(op, accepts)])


def _parts(op: Operator, accepts: Callable[[Operator], bool]) -> Iterator[Operator]:
    """Controls and adjoints go onto the parts of their base."""
    if isinstance(op, Conditional):
        yield from (Conditional(op.meas_val, part) for part in _parts(op.base, accepts))
        return
    if accepts(op):
        yield op
        return
    base, controls, adjoint = unwrapped(op)
    if type(base) is qml.GlobalPhase:
        yield from (part for phase in op.decomposition() for part in _parts(phase, accepts))
        return
    found = parts_of(base)
    parts = [qml.QubitUnitary(matrix_of(base), base.wires)] if found is None else list(found)
    if not set(base.wires) <= {wire for part in parts for wire in part.wires}:
        yield qml.Identity(op.wires)
    for part in map(Adjoint, reversed(parts)) if adjoint else parts:
        yield from _parts(Controlled(part, *map(list, zip(*controls))) if controls else part, accepts)


def _is_gate(op: Operator) -> bool:
    return is_supported(op) and not is_load(op)


def _late_loads(operations: Sequence[Operator]) -> Iterator[bool]:
    """For each operation, whether it is a load whose wires are not fresh. None are, after a postselection."""
    touched: set[Hashable] = set()
    postselected = False
    for op in operations:
        yield is_load(op) and (postselected or not touched.isdisjoint(op.wires.labels))
        postselected = postselected or isinstance(op, qml.Projector)
        if type(op) not in IGNORED and type(op) is not qml.Identity:
            touched.update(op.wires.labels)
