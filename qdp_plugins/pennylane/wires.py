"""Which wires are simulated, and what `qml.state()` or `qml.sample()` means on a device that lists none."""

from collections.abc import Hashable, Sequence

import pennylane as qml
from pennylane.ops import MidMeasure
from pennylane.tape import QuantumScript

from qdp_plugins.caches import plan_cache
from qdp_plugins.pennylane.translation.description import Wires


@plan_cache
def wire_order(used: Wires, measured: tuple[Wires, ...], device: Wires | None) -> tuple[Wires, Wires]:
    """The wires to simulate, and those that a measurement without wires stands for. Idle wires cost nothing."""
    read = dict.fromkeys(wire for wires in measured for wire in wires)
    wires: Sequence[Hashable] = list(dict.fromkeys(used) | read)
    if device is None:  # PennyLane's standard order
        device = tuple(range(len(wires))) if _are_ranked(used, wires) else (*used, *(set(read) - set(used)))
    needed = {*wires, *(() if all(measured) else device)}
    # Deferred measurements may add wires of their own, and a circuit on no wires still needs one.
    return tuple(wire for wire in dict.fromkeys([*device, *wires]) if wire in needed) or (None,), device


def as_default_qubit_runs_it(tape: QuantumScript) -> QuantumScript | None:
    """The tape after that device's preprocessing, where this can change what a measurement of all wires lists.

    Wires other than 0 to n-1 go in order of first use, which depends on what is decomposed. And with shots, that
    device defers no measurement, so it adds no wires.
    """
    snapshots = [op.hyperparameters["measurement"] for op in tape.operations if type(op) is qml.Snapshot]
    if all(measurement.obs is not None or measurement.wires for measurement in [*tape.measurements, *snapshots]):
        return None
    collapses = bool(tape.shots) and any(type(op) is MidMeasure for op in tape.operations)
    if not collapses and _are_ranked(tape.op_wires.labels, tape.wires.labels):
        return None
    device = qml.devices.DefaultQubit(seed=0)
    return device.preprocess_transforms(device.setup_execution_config(circuit=tape))([tape])[0][0]


def _are_ranked(used: Sequence[Hashable], wires: Sequence[Hashable]) -> bool:
    return set(used) == set(range(len(used))) and set(wires) == set(range(len(wires)))
