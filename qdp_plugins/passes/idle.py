"""Drops the qubits that nothing acts on or reads, as in a small circuit that was laid out on a wide device."""

from dataclasses import replace

from qdp_plugins.program import Program
from qdp_plugins.program.measurements import State
from qdp_plugins.program.traversal import moved, qubits_in


def without_idle_qubits(program: Program) -> Program:
    """Also numbers the qubits as the first State lists them, which saves transposing it."""
    listed = next((wanted.qubits for wanted in program.measurements if isinstance(wanted, State)), ())
    used = qubits_in((*program.operations, *program.measurements))
    order = [*listed, *sorted(used.difference(listed))] or [0]
    if order == list(range(len(order))):
        return replace(program, num_qubits=len(order))
    place = {qubit: k for k, qubit in enumerate(order)}
    operations = tuple([moved(operation, place) for operation in program.operations])
    return Program(len(order), operations, tuple([moved(each, place) for each in program.measurements]), program.inputs)
