"""Expectation values: of all observables on all rows, or for chosen pairs of a row and an observable."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparseObservable
from torch import Tensor

from qdp_plugins.layers import Word, mask_of
from qdp_plugins.program.measurements import Expectations, PauliSum
from qdp_plugins.qiskit.translation.circuit import Scanned, Values
from qdp_plugins.qiskit.translation.observables import in_paulis
from qdp_plugins.simulation import Settings, simulate

MOST_WASTE = 64  # a run measures all its terms on all its rows: at most this many times what the pairs need


class PauliSums:
    """Observables as the core's measurement, with their coefficients set aside."""

    def __init__(self, observables: Sequence[SparseObservable], circuit: Scanned) -> None:
        sums, coefficients = [], list[float]()
        for observable in observables:
            terms, first = in_paulis(observable).to_sparse_list(), len(coefficients)
            coefficients += [coefficient.real for _, _, coefficient in terms]
            sums.append(PauliSum(tuple([_word(*term[:2]) for term in terms]), tuple(range(first, len(coefficients)))))
        closed = mask_of(circuit.scan.finally_measured())
        if closed and any(word.x & closed for each in sums for word in each.words):
            raise QiskitError(
                "A 'measure' in the circuit destroys what an observable's X or Y would read on that qubit. "
                "Call remove_final_measurements() first."
            )
        is_plain = all(coefficient == 1 for coefficient in coefficients)
        self.sums = [PauliSum(each.words) for each in sums] if is_plain else sums
        self.coefficients = None if is_plain else np.array(coefficients)
        self.circuit, self.measurement = circuit, Expectations(tuple(self.sums))

    def expectations(self, values: Values, settings: Settings) -> Tensor:
        """[rows, observables]."""
        return simulate(*self.circuit.call(self.measurement, values, self.coefficients), settings)[0]


class Pairs(NamedTuple):
    rows: np.ndarray
    observables: np.ndarray


class Run(NamedTuple):
    pairs: np.ndarray  # which of them it serves
    rows: np.ndarray
    values: Values
    table: Tensor  # [rows, observables]
    picks: np.ndarray  # each pair's place in the flat table


def runs(
    circuit: Scanned,
    table: np.ndarray,
    observables: Sequence[SparseObservable],
    pairs: Pairs,
    settings: Settings,
    differentiated: Sequence[int] = (),
) -> Iterator[Run]:
    """Simulates each row of the [rows, parameters] table once."""
    sizes = np.array([len(observable) for observable in observables])
    pending = [np.arange(len(pairs.rows))] if len(pairs.rows) else []
    while pending:
        some = pending.pop()
        (rows, row_places), (chosen, places) = (_distinct(indices[some]) for indices in pairs)
        if len(rows) * sizes[chosen].sum() > MOST_WASTE * sizes[pairs.observables[some]].sum():
            early = row_places < len(rows) // 2
            pending += [some[~early], some[early]]
            continue
        values = circuit.split(table[rows], differentiated)
        found = PauliSums([observables[k] for k in chosen], circuit).expectations(values, for_rows(settings, rows))
        yield Run(some, rows, values, found, row_places * len(chosen) + places)


def for_rows(settings: Settings, rows: np.ndarray | Sequence[int]) -> Settings:
    """So that messages name a selection of the rows as the caller knows them."""
    return settings._replace(name_row=lambda row: settings.name_row(int(rows[row])))


def _distinct(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indices, and each one's place among them."""
    return (indices, np.zeros(1, int)) if len(indices) == 1 else np.unique(indices, return_inverse=True)


def _word(letters: str, qubits: Sequence[int]) -> Word:
    x = z = 0
    for letter, qubit in zip(letters, qubits):
        x |= (letter != "Z") << qubit
        z |= (letter != "X") << qubit
    return Word(x, z)
