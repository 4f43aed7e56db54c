"""One row on `default.qubit`."""

from collections.abc import Callable
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.operation import StatePrepBase
from pennylane.tape import QuantumScript, make_qscript

from qdp_plugins.api.crosscheck.recipes import plain_tuples
from qdp_plugins.api.crosscheck.references import Job, Reference, widened
from qdp_plugins.runtime.arrays import as_tensor

GATES = {
    "x": qml.X,
    "y": qml.Y,
    "z": qml.Z,
    "h": qml.Hadamard,
    "s": qml.S,
    "sdg": qml.adjoint(qml.S),
    "p": qml.PhaseShift,
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "cx": qml.CNOT,
    "cz": qml.CZ,
    "swap": qml.SWAP,
    "crx": qml.CRX,
    "cry": qml.CRY,
    "crz": qml.CRZ,
    "rxx": qml.IsingXX,
    "ryy": qml.IsingYY,
    "cp": qml.ControlledPhaseShift,
    "rzz": qml.IsingZZ,
}

# Where PennyLane has a template of its own, that judges in place of the recipe.
TEMPLATES: dict[str | None, Callable[..., Any]] = {
    "angle": lambda x, wires: qml.AngleEmbedding(2 * x, wires, rotation="Y"),
    "angle-embedding": qml.AngleEmbedding,
    "iqp-embedding": lambda x, wires, pattern=None, **options: qml.IQPEmbedding(
        x, wires, pattern=None if pattern is None else plain_tuples(pattern), **options
    ),
}
NOT_MIXING = {"Adjoint(S)", "CNOT", "CZ", "ControlledPhaseShift", "IsingZZ", "MultiRZ", "PhaseShift", "RZ", "S"}
_ARRAYS = np.ndarray | torch.Tensor


def simulate(job: Job, row: np.ndarray) -> Reference:
    wires = list(range(job.num_qubits))
    with qml.QueuingManager.stop_recording():
        if job.name is None:
            operations = _users_operations(job, row)
        elif job.takes == "amplitudes":
            operations = [qml.AmplitudeEmbedding(row, wires, pad_with=0, normalize=True)]
        elif job.takes == "indices":
            operations = [qml.BasisEmbedding(row.astype(int) if len(row) > 1 else int(row[0]), wires)]
        elif job.name in TEMPLATES and job.angle_scale == 1:
            operations = [TEMPLATES[job.name](row, wires, **job.options)]
        else:
            operations = [GATES[name](*angles, wires=qubits) for name, qubits, angles in job.gates(row)]
        device = qml.device("default.qubit", wires=wires, seed=0)  # unseeded, it draws from NumPy's global generator
        (tape,), _ = device.preprocess_transforms()([QuantumScript(operations, [qml.state()])])
        state = np.asarray(device.execute(tape), np.complex128).ravel()
    gates = [operation for operation in tape.operations if not isinstance(operation, StatePrepBase)]
    radians = sum(float(np.abs(angle).sum()) for gate in gates for angle in gate.data)
    return Reference(state, radians, sum(gate.name not in NOT_MIXING for gate in gates))


def _users_operations(job: Job, row: np.ndarray) -> list[Any]:
    """On wires 0 to n - 1, with their numbers on the host in double precision."""
    tape = _recorded(job, row)
    operations = [
        qml.ops.functions.bind_new_parameters(op, list(map(_on_host, op.data))) if op.data else op
        for op in tape.operations
    ]
    labels = qml.wires.Wires.all_wires([op.wires for op in operations])
    if all(isinstance(label, Integral) and label in range(job.num_qubits) for label in labels):
        return operations
    return [op.map_wires({label: k for k, label in enumerate(labels)}) for op in operations]


def _recorded(job: Job, row: np.ndarray) -> QuantumScript:
    """The function gets one row in double precision. If it refuses that, it gets the forms that `encode` also tries."""
    assert job.like is not None
    record = make_qscript(job.encoding.func if isinstance(job.encoding, qml.QNode) else job.encoding)
    weights = [] if job.options.get("weights") is None else [job.options["weights"]]
    x, *wide = (
        torch.from_numpy(widened(as_tensor(value))).to(job.like.device) if isinstance(value, _ARRAYS) else value
        for value in (row, *weights)
    )
    forms = [(x, wide), (x.to(job.like), weights)]
    for features, others in [*forms, *((features[None], others) for features, others in forms)]:
        with suppress(Exception):
            return record(features.clone(), *others)
    return record(row.copy(), *weights)


def _on_host(value: Any) -> Any:
    if not isinstance(value, _ARRAYS | np.generic):
        return value
    tensor = as_tensor(value)
    return widened(tensor) if tensor.is_floating_point() or tensor.is_complex() else tensor.numpy(force=True)
