"""The device's one transform. A tape that needs nothing costs only a look at each operation."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pennylane as qml
from pennylane.allocation import Allocate, Deallocate
from pennylane.devices.preprocess import device_resolve_dynamic_wires, validate_device_wires, validate_measurements
from pennylane.measurements import StateMeasurement
from pennylane.operation import Operator
from pennylane.ops import Conditional, MidMeasure
from pennylane.queuing import AnnotatedQueue
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from qdp_plugins.pennylane.readout.exact import KINDS
from qdp_plugins.pennylane.readout.sampling import can_sample
from qdp_plugins.pennylane.trajectories import is_cheaper_by_shot
from qdp_plugins.pennylane.translation.description import is_supported
from qdp_plugins.pennylane.translation.expansion import decomposed, expanded, is_expanded
from qdp_plugins.pennylane.wires import as_default_qubit_runs_it, wire_order

NAME = "qdp.gpu"


@qml.transform
def prepare(
    tape: QuantumScript, wires: Wires | None, fill_shots: bool
) -> tuple[Sequence[QuantumScript], Callable[[Any], Any]]:
    """Checks wires and measurements, defers mid-circuit measurements, and decomposes what has no rule."""
    with AnnotatedQueue():  # keeps the operators that are made here out of any circuit being recorded
        model = as_default_qubit_runs_it(tape) if wires is None else None
        if model is None and _is_ready(tape, wires):
            return (tape,), _first
        tape = decomposed(tape, _is_supported_or_dynamic)
        (tape,), _ = device_resolve_dynamic_wires(tape, wires, allow_resets=bool(tape.shots))
        if model is not None and tape.shots:
            measured = tuple(measurement.wires.labels for measurement in model.measurements)
            wires = Wires(wire_order(model.op_wires.labels, measured, None)[1]) + tape.wires
        (tape,), _ = validate_device_wires(tape, wires, NAME)
        (tape,), _ = validate_measurements(tape, _is_exact, can_sample, NAME)
        if is_cheaper_by_shot(tape, fill_shots):
            mode = "pad-invalid-samples" if fill_shots else None  # none are invalid then, and JAX cannot trace a filter
            by_shot = qml.dynamic_one_shot(postselect_mode=mode)
            tapes, finish = qml.CompilePipeline(qml.transforms.broadcast_expand, by_shot)([tape])
            return tapes, lambda results: finish(results)[0]
        # Deferral comes after the check of the wires, so that those it adds need not be on the device.
        tapes, postprocessing = qml.defer_measurements(_with_plain_integers(tape))
        first_use = [] if model is None else [qml.Identity(model.op_wires)]
        return [tape.copy(operations=[*first_use, *expanded(tape.operations)]) for tape in tapes], postprocessing


def _with_plain_integers(tape: QuantumScript) -> QuantumScript:
    """Deferral numbers its wires after the highest `int`, and would take one that a NumPy integer labels."""
    if not any(isinstance(op, MidMeasure) for op in tape.operations):
        return tape
    first_use = qml.Identity([int(wire) for wire in tape.wires if isinstance(wire, np.integer)])
    return tape.copy(operations=[first_use, *tape.operations])


def _is_ready(tape: QuantumScript, wires: Wires | None) -> bool:
    parts = [*tape.operations, *tape.measurements]
    used = {wire for part in parts for wire in part.wires.labels}
    return (
        (all(type(wire) in (int, str) for wire in used) if wires is None else used.issubset(wires.labels))
        and all(map(can_sample if tape.shots else _is_exact, tape.measurements))
        and is_expanded(tape.operations)
    )


def _is_exact(measurement: Any) -> bool:
    return type(measurement) in KINDS or isinstance(measurement, StateMeasurement)


def _is_supported_or_dynamic(op: Operator) -> bool:
    return isinstance(op, MidMeasure | Conditional | Allocate | Deallocate) or is_supported(op)


def _first(results: Sequence[Any]) -> Any:
    return results[0]
