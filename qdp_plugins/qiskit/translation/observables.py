"""Observables, checked and written in Pauli words."""

from typing import Any

from qiskit.primitives import ObservablesArray
from qiskit.quantum_info import SparseObservable

MOST_PROJECTORS = 16  # in one term, which then has 2^16 Pauli words


def in_paulis(observable: SparseObservable) -> SparseObservable:
    if not observable.contains_projectors():
        return observable
    most = max(sum(letter not in "XYZ" for letter in term.bit_labels()) for term in observable)
    if most > MOST_PROJECTORS:
        raise ValueError(
            f"A term of an observable takes at most {MOST_PROJECTORS} projectors, got {most}. "
            "Read such values from the probabilities."
        )
    return observable.as_paulis()


def as_observable(observable: Any, num_qubits: int) -> SparseObservable:
    """From anything that a pub takes as one observable."""
    observable = ObservablesArray.coerce_observable(observable)
    if observable.num_qubits != num_qubits:
        raise ValueError(
            f"An observable must have the circuit's {num_qubits} qubits, got {observable.num_qubits}. "
            "After transpiling, use observable.apply_layout(circuit.layout)."
        )
    return observable
