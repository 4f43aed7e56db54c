"""Observables, checked and written in Pauli words."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from qiskit.primitives import ObservablesArray
from qiskit.quantum_info import Pauli, SparseObservable, SparsePauliOp

MOST_PROJECTORS = 16  # in one term, which then has 2^16 Pauli words


class WholeObservables(ObservablesArray):
    """Keeps every term, where the base class drops those under 1e-8."""

    @classmethod
    def coerce_observable(cls, observable: Any) -> SparseObservable:
        if isinstance(observable, Mapping) and observable:
            terms = [cls._converted(key) * coefficient for key, coefficient in observable.items()]
            observable = terms[0].copy()
            for term in terms[1:]:
                observable += term
        observable = cls._converted(observable)
        sizes = np.abs(observable.coeffs[:])
        if not math.isfinite(largest := sizes.max(initial=0)):
            raise ValueError("The coefficients of an observable must be finite. Fill or drop the others.")
        observable = observable.simplify(tol=0) if len(sizes) > 1 else observable
        coefficients = observable.coeffs[:]
        if not coefficients.any():
            raise ValueError("Empty observable: it has no terms, or they all cancel.")
        if coefficients.imag.any() and np.abs(coefficients.imag).max() > 1e-13 * largest:
            raise ValueError("Non-Hermitian observable: its coefficients must be real once equal terms are added up.")
        return observable

    @staticmethod
    def _converted(observable: Any) -> SparseObservable:
        if not isinstance(observable, str | Pauli | SparsePauliOp | SparseObservable):
            raise TypeError(f"An observable is a label, a Pauli, a sum or a mapping, got {type(observable).__name__}.")
        return SparseObservable(observable)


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
    observable = WholeObservables.coerce_observable(observable)
    require_width(observable.num_qubits, num_qubits)
    return observable


def require_width(found: int, num_qubits: int) -> None:
    if found != num_qubits:
        raise ValueError(
            f"An observable must have the circuit's {num_qubits} qubits, got {found}. "
            "After transpiling, use observable.apply_layout(circuit.layout)."
        )
