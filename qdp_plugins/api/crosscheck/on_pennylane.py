"""One row on `default.qubit`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.operation import StatePrepBase
from pennylane.tape import QuantumScript, make_qscript

from qdp_plugins.api.crosscheck.recipes import gates_of, plain_tuples
from qdp_plugins.api.crosscheck.references import Job, Reference, widened
from qdp_plugins.core.arrays import as_tensor

GATES = {
    "h": qml.Hadamard,
    "s": qml.S,
    "sdg": qml.adjoint(qml.S),
    "p": qml.PhaseShift,
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "cx": qml.CNOT,
    "cp": qml.ControlledPhaseShift,
    "rzz": qml.IsingZZ,
}

TEMPLATES: dict[str | None, Callable[..., Any]] = {
    "amplitude": lambda x, wires: qml.AmplitudeEmbedding(x, wires, pad_with=0, normalize=True),
    "basis": lambda x, wires: qml.BasisEmbedding(x.astype(int) if len(x) > 1 else int(x[0]), wires),
    "angle": lambda x, wires: qml.AngleEmbedding(2 * x, wires, rotation="Y"),
    "angle-embedding": qml.AngleEmbedding,
    "iqp-embedding": lambda x, wires, pattern=None, **options: qml.IQPEmbedding(
        x, wires, pattern=None if pattern is None else plain_tuples(pattern), **options
    ),
}


def simulate(job: Job, row: np.ndarray) -> Reference:
    wires = list(range(job.num_qubits))
    with qml.QueuingManager.stop_recording():
        if job.name is None:
            operations = _users_operations(job, row)
        elif job.name in TEMPLATES and job.angle_scale == 1:
            operations = [TEMPLATES[job.name](row, wires, **job.options)]
        else:
            operations = [GATES[name](*angles, wires=qubits) for name, qubits, angles in gates_of(job, row)]
        device = qml.device("default.qubit", wires=wires, seed=0)  # unseeded, it draws from NumPy's global generator
        (tape,), _ = device.preprocess_transforms()([QuantumScript(operations, [qml.state()])])
        state = np.asarray(device.execute(tape), np.complex128)
    gates = [operation for operation in tape.operations if not isinstance(operation, StatePrepBase)]
    return Reference(state, sum(float(np.abs(angle).sum()) for gate in gates for angle in gate.data), len(gates))


def _users_operations(job: Job, row: np.ndarray) -> list[Any]:
    """The function is given a single row, which `x[i]` and `x[..., i]` read alike."""
    weights = job.options.get("weights")
    arguments = [row] if weights is None else [row, widened(as_tensor(weights))]
    tape = make_qscript(job.encoding)(*map(torch.from_numpy, arguments))
    return [
        qml.ops.functions.bind_new_parameters(op, [widened(as_tensor(value)) for value in op.data]) if op.data else op
        for op in tape.operations
    ]
