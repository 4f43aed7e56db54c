"""Which wires a program has, and what `qml.state()` or `qml.sample()` means on a device that lists none."""

from collections.abc import Hashable, Iterable

import pennylane as qml
from pennylane.allocation import DynamicWire
from pennylane.devices.default_qubit import stopping_condition
from pennylane.devices.preprocess import decompose
from pennylane.exceptions import WireError
from pennylane.measurements import MeasurementProcess, ProbabilityMP
from pennylane.operation import Channel, Operator
from pennylane.tape import QuantumScript

from qdp_plugins.pennylane.translation.steps import Wires

NO_WIRE = None  # stands in where a circuit has none, since a program needs a qubit


def program_wires(used: Iterable[Hashable], device: Wires | None) -> Wires:
    """Those in use, in the device's order."""
    wires = dict.fromkeys(used)
    if traced := [wire for wire in wires if type(wire) is not int and qml.math.is_abstract(wire)]:
        raise WireError(f"qdp.gpu needs to know its wires, got the traced {traced[0]}. Make that a static argument.")
    if device is None:
        return tuple(sorted(wires) if all(type(wire) is int for wire in wires) else wires) or (NO_WIRE,)  # type: ignore[type-var]
    others = wires.keys() - device
    if extra := {wire for wire in others if not isinstance(wire, DynamicWire)}:
        raise WireError(f"Cannot run circuit(s) on qdp.gpu as they contain wires not found on the device: {extra}")
    return (*(wire for wire in device if wire in wires), *others) or (NO_WIRE,)


def listed_wires(tape: QuantumScript, device: Wires | None, measurement: MeasurementProcess | None = None) -> Wires:
    """What a measurement without wires stands for, as on default.qubit.

    There, wires other than 0 to n-1 go in order of first use, which depends on what that device decomposes.
    """
    if device is not None and not (isinstance(measurement, ProbabilityMP) and measurement.obs is not None):
        return device
    if not _are_ranked(tape):
        (tape,), _ = decompose(tape, _is_kept, name="qdp.gpu")
    if _are_ranked(tape):
        return tuple(range(len(tape.wires)))
    return (*tape.op_wires.labels, *(set(tape.wires.labels) - set(tape.op_wires.labels)))


def _are_ranked(tape: QuantumScript) -> bool:
    return all(set(wires.labels) == set(range(len(wires))) for wires in (tape.op_wires, tape.wires))


def _is_kept(op: Operator) -> bool:
    return isinstance(op, Channel | qml.QubitDensityMatrix) or stopping_condition(op)
