"""Observables as sums of Pauli words."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from qiskit.exceptions import QiskitError
from qiskit.primitives import ObservablesArray
from qiskit.quantum_info import SparseObservable
from torch import Tensor

from qdp_plugins.core import memory
from qdp_plugins.core.circuit import Outcome
from qdp_plugins.layers import Word, mask_of
from qdp_plugins.qiskit.constants import Constant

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


class Observables:
    """Several observables over one list of distinct words."""

    def __init__(self, observables: Sequence[SparseObservable], measured: Iterable[int]) -> None:
        memory.require_width(observables[0].num_qubits)
        places: dict[Word, int] = {}
        terms = [
            (places.setdefault(_word(letters, qubits), len(places)), owner, coefficient.real)
            for owner, observable in enumerate(observables)
            for letters, qubits, coefficient in in_paulis(observable).to_sparse_list()
        ]
        self.words, self.count = tuple(places), len(observables)
        self._terms = [Constant(np.array(column)) for column in zip(*terms)]  # words, observables, coefficients
        if not np.isfinite(self._terms[2].array).all():
            raise ValueError("The coefficients of an observable must be finite. Fill or drop the others.")
        if (closed := mask_of(measured)) and any(word.x & closed for word in self.words):
            raise QiskitError(
                "A 'measure' in the circuit destroys what an observable's X or Y would read on that qubit. "
                "Call remove_final_measurements() first."
            )

    def measure(self, outcome: Outcome) -> list[Tensor]:
        """[rows, observables] in float64, as `measure_in_chunks` wants it."""
        expectations = outcome.expectations
        assert expectations is not None
        words, owners, coefficients = (column.on(expectations.device) for column in self._terms)
        terms = expectations.index_select(1, words) * coefficients
        return [terms.new_zeros(len(terms), self.count).index_add(1, owners, terms)]


def _word(letters: str, qubits: Sequence[int]) -> Word:
    x = z = 0
    for letter, qubit in zip(letters, qubits):
        x |= (letter != "Z") << qubit
        z |= (letter != "X") << qubit
    return Word(x, z)
