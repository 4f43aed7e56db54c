"""Expectation values: of all observables on all rows, or for chosen pairs of a row and an observable."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparseObservable
from torch import Tensor

from qdp_plugins.bridges.torch.execution import measure_in_chunks
from qdp_plugins.layers import Word, mask_of, qubits_of
from qdp_plugins.qiskit.translation.observables import in_paulis
from qdp_plugins.qiskit.translation.program import Program, Values
from qdp_plugins.qiskit.translation.tables import Constant
from qdp_plugins.runtime.circuit import Outcome
from qdp_plugins.runtime.target import Target

MOST_WASTE = 64  # a run measures all its terms on all its rows: at most this many times what the pairs need


class Observables:
    """Several observables over one list of distinct words."""

    def __init__(self, observables: Sequence[SparseObservable], measured: Iterable[int]) -> None:
        places: dict[Word, int] = {}
        terms = [
            (places.setdefault(_word(letters, qubits), len(places)), owner, coefficient.real)
            for owner, observable in enumerate(observables)
            for letters, qubits, coefficient in in_paulis(observable).to_sparse_list()
        ]
        self.words, self.count = tuple(places), len(observables)
        self.qubits = qubits_of(reduce(or_, (word.x | word.z for word in self.words))) or [0]
        self._terms = [Constant(np.array(column)) for column in zip(*terms)]  # words, observables, coefficients
        if (closed := mask_of(measured)) and any(word.x & closed for word in self.words):
            raise QiskitError(
                "A 'measure' in the circuit destroys what an observable's X or Y would read on that qubit. "
                "Call remove_final_measurements() first."
            )

    def expectations(self, program: Program, values: Values, target: Target, wanted: Any = None) -> Tensor:
        """[rows, observables] in float64."""
        circuit = program.bind(*values, self.words, qubits=program.needed(self.qubits), wanted=wanted)
        return measure_in_chunks(circuit, target, self._combined)[0]

    def _combined(self, outcome: Outcome) -> list[Tensor]:
        expectations = outcome.expectations
        assert expectations is not None
        words, owners, coefficients = (column.on(expectations.device) for column in self._terms)
        terms = expectations.index_select(1, words) * coefficients
        return [terms.new_zeros(len(terms), self.count).index_add(1, owners, terms)]


class Pairs(NamedTuple):
    rows: np.ndarray
    observables: np.ndarray


class Run(NamedTuple):
    pairs: Any  # which of them it serves
    rows: np.ndarray
    values: Values
    table: Tensor  # [rows, observables]
    picks: np.ndarray  # each pair's place in the flat table
    results: np.ndarray  # and its value


def runs(
    program: Program,
    values: np.ndarray,
    observables: Sequence[SparseObservable],
    pairs: Pairs,
    target: Target,
    name_row: Callable[[int], Any],
    wanted: Sequence[int] = (),
) -> Iterator[Run]:
    """Simulates each row once. The table is differentiable in the `wanted` parameters' per-row values."""
    sizes = np.array([len(observable) for observable in observables])
    pending = [np.arange(len(pairs.rows))] if len(pairs.rows) else []
    while pending:
        some = pending.pop()
        (rows, row_places), (chosen, places) = (_distinct(indices[some]) for indices in pairs)
        if len(rows) * sizes[chosen].sum() > MOST_WASTE * sizes[pairs.observables[some]].sum():
            early = row_places < len(rows) // 2
            pending += [some[~early], some[early]]
            continue
        measured = Observables([observables[k] for k in chosen], program.measured.values())
        split = program.split(values[rows], target.device, wanted)
        split.per_row.requires_grad_(bool(wanted))
        table = measured.expectations(program, split, target, wanted)
        picks = row_places * len(chosen) + places
        found = table.numpy(force=True).ravel()[picks]
        if np.isnan(found).any():
            row = row_places[np.isnan(found)].min()
            program.explain(*split, row, name_row(rows[row]))
        yield Run(some, rows, split, table, picks, found)


def _distinct(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct indices, and each one's place among them."""
    return (indices, np.zeros(1, int)) if len(indices) == 1 else np.unique(indices, return_inverse=True)


def _word(letters: str, qubits: Sequence[int]) -> Word:
    x = z = 0
    for letter, qubit in zip(letters, qubits):
        x |= (letter != "Z") << qubit
        z |= (letter != "X") << qubit
    return Word(x, z)
