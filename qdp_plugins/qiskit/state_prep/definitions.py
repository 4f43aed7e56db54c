"""An encoding of one row as Qiskit's own gates, exact to the global phase."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from qiskit.circuit import QuantumCircuit
from qiskit.circuit.library import StatePreparation

from qdp_plugins.bridges.torch.execution import compute_states
from qdp_plugins.encodings import Encoding
from qdp_plugins.program.emitter import emit
from qdp_plugins.runtime.target import resolve_target

QPY_MOST_PARAMS = 0xFFFF  # QPY writes an instruction with more, and then cannot read it


def define(encoding: Encoding, features: Sequence[Any]) -> QuantumCircuit:
    if encoding.loads_data:
        return (amplitude_circuit if encoding.takes_amplitudes else basis_circuit)(encoding, features)
    return rotation_circuit(encoding, features)


def rotation_circuit(encoding: Encoding, features: Sequence[Any]) -> QuantumCircuit:
    """For the encodings whose features are angles. They may be numbers or expressions."""
    circuit = QuantumCircuit(encoding.num_qubits)
    for name, qubits, angle in emit(encoding.layers, encoding.row_values(features)):
        if name == "global_phase":
            circuit.global_phase = angle
        elif name == "multi_rz":
            ladder = list(pairwise(qubits))
            for pair in ladder:
                circuit.cx(*pair)
            circuit.rz(angle, qubits[-1])
            for pair in reversed(ladder):
                circuit.cx(*pair)
        else:
            getattr(circuit, name)(*[angle] * (angle is not None), *qubits)
    return circuit


def basis_circuit(encoding: Encoding, features: Sequence[Any]) -> QuantumCircuit:
    """For an index, or for bits, which may be expressions."""
    n = encoding.num_qubits
    circuit = QuantumCircuit(n)
    for qubit, bit in enumerate(features if len(features) == n else [int(features[0]) >> k & 1 for k in range(n)]):
        if not isinstance(bit, int | float):
            circuit.u(np.pi * bit, 0, np.pi * bit, qubit)  # exactly I or X, once bound
        elif bit:
            circuit.x(qubit)
    return circuit


def amplitude_circuit(encoding: Encoding, features: Sequence[Any]) -> QuantumCircuit:
    row = torch.from_numpy(np.array(features))[None]
    state = compute_states(encoding.bind(row), resolve_target(device="cpu", backend="torch"))[0].numpy()
    circuit = QuantumCircuit(encoding.num_qubits)
    circuit.append(StatePreparation(state), circuit.qubits)
    while any(len(instruction.params) > QPY_MOST_PARAMS for instruction in circuit.data):
        circuit = circuit.decompose()
    return circuit
