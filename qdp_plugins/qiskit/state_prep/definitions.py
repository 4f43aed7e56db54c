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
from qdp_plugins.layers import Local, Phase, qubits_of
from qdp_plugins.runtime.target import resolve_target

QPY_MOST_PARAMS = 0xFFFF  # QPY writes an instruction with more, and then cannot read it


def rotation_circuit(encoding: Encoding, features: Sequence[Any]) -> QuantumCircuit:
    """For the encodings whose features are angles. They may be numbers or expressions."""
    circuit, row, phase = QuantumCircuit(encoding.num_qubits), encoding.row_values(features), 0.0
    for layer in encoding.layers:
        assert isinstance(layer, Local | Phase)
        if isinstance(layer, Local):
            for name, qubit, angle in layer.gates:
                if name == "H":
                    circuit.h(qubit)
                else:
                    getattr(circuit, f"r{name.lower()}")(angle.evaluate(row), qubit)
        else:
            for mask, angle in layer.terms:
                if mask:
                    _parity_rotation(circuit, qubits_of(mask), angle.evaluate(row))
                else:
                    phase = phase + (angle * -0.5).evaluate(row)
    circuit.global_phase = phase
    return circuit


def _parity_rotation(circuit: QuantumCircuit, qubits: list[int], angle: Any) -> None:
    ladder = list(pairwise(qubits))
    for pair in ladder:
        circuit.cx(*pair)
    circuit.rz(angle, qubits[-1])
    for pair in reversed(ladder):
        circuit.cx(*pair)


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
