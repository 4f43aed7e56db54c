"""Turns features and anything that can serve as an encoding into a circuit."""

import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from qdp_plugins.encodings import Encoding, find_encoding
from qdp_plugins.runtime.circuit import Circuit


def bind(
    features: Tensor, encoding: Any, num_qubits: int | None, bit_order: str | None, options: Mapping[str, Any]
) -> tuple[Circuit, Encoding | None]:
    """For [rows, width] features and a name, a Qiskit circuit or a PennyLane function. A name also gives its entry."""
    if not isinstance(encoding, str):
        # Qiskit may be absent, or half imported by another thread.
        if isinstance(encoding, getattr(sys.modules.get("qiskit"), "QuantumCircuit", ())):
            from qdp_plugins.qiskit.encoder import bind_circuit

            return bind_circuit(encoding, features, num_qubits, bit_order, **options), None
        if callable(encoding):
            from qdp_plugins.pennylane.encoder import bind_function

            return bind_function(encoding, features, num_qubits, bit_order, **options), None
    named = find_encoding(encoding, features.shape[1], num_qubits, bit_order, options)
    return named.bind(features), named
