"""Decomposes the operations that have no rule, with PennyLane's own decompositions."""

from collections.abc import Callable, Hashable, Iterator, Sequence

import pennylane as qml
from pennylane.devices.preprocess import decompose
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from qdp_plugins.pennylane.translation.description import IGNORED, PLAIN, RULES, is_load, is_supported

# What PennyLane's graph-based decomposition may aim for, where the user has turned it on.
TARGET_GATES = {kind.__name__ for kind in RULES} | {"CRX", "CRY", "CRZ", "Toffoli", "MultiControlledX", "QubitUnitary"}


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
    (result,), _ = decompose(tape, accepts, skip_initial_state_prep=False, target_gates=TARGET_GATES, name="qdp.gpu")
    return result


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
