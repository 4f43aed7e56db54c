"""Says what the measurements need of a run, and reads their results from what it found, in torch or in JAX."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, assert_never

import numpy as np
import torch

from qdp_plugins.backends.axes import to_last
from qdp_plugins.backends.tensors import squares
from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.bridges.libraries import Library
from qdp_plugins.layers import Word
from qdp_plugins.program.measurements import (
    Entropy,
    Expectations,
    Measurement,
    MutualInformation,
    Observable,
    PauliSum,
    Probabilities,
    Product,
    Purity,
    ReducedState,
    State,
    Variance,
)
from qdp_plugins.program.operations import Operation, Qubits
from qdp_plugins.program.traversal import moved, qubits_in
from qdp_plugins.simulation.observables import Observed, Term, applied, count_terms, terms

Basis = tuple[Operation, ...]
NOT_REAL = 1e-5  # of an observable's size: an imaginary part beyond this is no rounding


class Found(Protocol):
    """What a run found, for the rows in hand."""

    @property
    def expectations(self) -> Array:
        """[rows, words]"""

    def marginal(self, qubits: Qubits, basis: Basis) -> Array: ...

    def reduced(self, qubits: Qubits) -> Array: ...

    def states(self, basis: Basis = ()) -> Array:
        """[rows, 2^n]. Only a run of one pure state has them."""


Read = Callable[[Found, Observed], Array]


class Reader(NamedTuple):
    read: Read
    shape: tuple[int, ...] = ()  # of one row
    is_complex: bool = False


class Readout:
    """With `whole_state`, the run will hold one pure state. Without, it is asked only for local quantities."""

    def __init__(self, measurements: Sequence[Measurement], num_qubits: int, whole_state: bool) -> None:
        self.num_qubits, self.whole_state = num_qubits, whole_state
        self.words: dict[Word, int] = {}  # the column of each
        self.marginals: dict[Basis, dict[Qubits, None]] = {}
        self.reduced: dict[Qubits, None] = {}
        self.spare_states: int | None = None  # the copies that reading them takes, if the states are read at all
        self.may_be_complex = False  # whether an observable that is not Hermitian could spoil a result
        self.readers = [self._reader(wanted) for wanted in measurements]

    def _reader(self, wanted: Measurement) -> Reader:
        match wanted:
            case Expectations(observables):
                return Reader(self._expectations(observables), (len(observables),))
            case Variance(observable):
                return Reader(self._variance(observable))
            case Probabilities(qubits, _, basis):
                self._read_states(2)
                self.marginals.setdefault(basis, {})[qubits] = None
                return Reader(lambda found, _: found.marginal(qubits, basis), (1 << len(qubits),))
            case State(qubits, basis):
                self._read_states(0 if qubits == tuple(range(self.num_qubits)) and not basis else 2)
                self.marginals.setdefault(basis, {})
                return Reader(lambda found, _: to_last(found.states(basis), qubits)[:, 0], (1 << len(qubits),), True)
            case ReducedState(qubits):
                return Reader(self._reduced(qubits), (1 << len(qubits),) * 2, is_complex=True)
            case Purity(qubits):
                reduced = self._reduced(self._smaller_side(qubits))
                return Reader(lambda *run: squares(reduced(*run)).sum((1, 2)))
            case Entropy(qubits, unit):
                return Reader(self._entropy(qubits, unit))
            case MutualInformation(qubits, split, unit):
                first, second, both = (self._entropy(some, unit) for some in (qubits[:split], qubits[split:], qubits))
                return Reader(lambda *run: first(*run) + second(*run) - both(*run))
            case _:
                assert_never(wanted)

    def _read_states(self, spare: int) -> None:
        self.spare_states = max(spare, self.spare_states or 0)

    def _reduced(self, qubits: Qubits) -> Read:
        self._read_states(2)
        self.reduced[qubits] = None
        return lambda found, _: found.reduced(qubits)

    def _smaller_side(self, qubits: Qubits) -> Qubits:
        """A pure state's two parts have the same spectrum."""
        others = tuple(qubit for qubit in range(self.num_qubits) if qubit not in qubits)
        return min(qubits, others, key=len) if self.whole_state else qubits

    def _entropy(self, qubits: Qubits, unit: float) -> Read:
        reduced = self._reduced(self._smaller_side(qubits))

        def read(found: Found, observed: Observed) -> Array:
            # Near zero, x log x magnifies rounding, so this is done in double precision.
            library, xp = observed.library, observed.library.xp
            matrices = library.cast(reduced(found, observed), torch.complex128)
            poison = 0 * library.detached(matrices).real.sum((1, 2))  # the eigensolver refuses NaN
            spectrum = xp.linalg.eigvalsh(xp.where(xp.isfinite(matrices), matrices, 0))
            spectrum = xp.where(spectrum > 0, spectrum, 1.0)
            return library.cast((spectrum * xp.log(spectrum)).sum(1) / -unit + poison, observed.target.dtype.to_real())

        return read

    def _variance(self, observable: Observable) -> Read:
        is_word = isinstance(observable, PauliSum) and len(observable.words) == 1
        if is_word or not self.whole_state:
            moments = self._expectations([observable, Product((observable, observable))], multiply_out=True)

            def from_moments(found: Found, observed: Observed) -> Array:
                mean, square = moments(found, observed).mT
                return square - mean**2

            return from_moments
        self._read_states(4)
        self.may_be_complex = True

        def read(found: Found, observed: Observed) -> Array:
            kets = applied(observable, found.states(), observed)
            square = squares(kets).sum(1)
            size = observed.library.detached(square) ** 0.5
            return square - _real((found.states().conj() * kets).sum(1), size, observed.library) ** 2

        return read

    def _expectations(self, observables: Sequence[Observable], multiply_out: bool = False) -> Read:
        """Each term is a column: of the Pauli words, which the run measures, or else of its own."""
        listed = [(k, term) for k, each in enumerate(observables) for term in self._terms(each, multiply_out)]
        words = [(k, term) for k, term in listed if isinstance(term.factor, Word)]
        others = [(k, term) for k, term in listed if not isinstance(term.factor, Word)]
        places = [self.words.setdefault(term.factor, len(self.words)) for _, term in words]  # type: ignore[arg-type]
        if not listed:
            self.words.setdefault(Word(0, 0), len(self.words))
            first = np.zeros(len(observables), np.int64)
            return lambda found, observed: 0 * observed.library.take(found.expectations, first)
        reads = [self._mean(term.factor) for _, term in others]  # type: ignore[arg-type]
        weigh = _Weights([term for _, term in words + others], [k for k, _ in words + others], len(observables))
        self.may_be_complex |= bool(others) or not weigh.is_plain
        pick = _columns(places)

        def read(found: Found, observed: Observed) -> Array:
            parts = [pick(found.expectations, observed.library)] if places else []
            parts += [mean(found, observed)[:, None] for mean in reads]
            return weigh(parts[0] if len(parts) == 1 else observed.library.xp.concatenate(parts, 1), observed)

        return read

    def _terms(self, observable: Observable, multiply_out: bool) -> list[Term]:
        if multiply_out or not self.whole_state:
            few = count_terms(observable) <= 4 ** len(qubits_in([observable]))  # else its reduced state is smaller
            return list(terms(observable, multiply_out=few))
        found = list(terms(observable, multiply_out=False))
        # Each term that is applied keeps states for the backward pass, so many of them are applied as one.
        return found if sum(not isinstance(term.factor, Word) for term in found) <= 1 else [Term(observable)]

    def _mean(self, observable: Observable) -> Read:
        """[rows], complex."""
        if self.whole_state:
            self._read_states(4)

            def overlap(found: Found, observed: Observed) -> Array:
                return (found.states().conj() * applied(observable, found.states(), observed)).sum(1)

            return overlap
        qubits = tuple(sorted(qubits_in([observable]))) or (0,)
        reduced, local = self._reduced(qubits), moved(observable, {qubit: k for k, qubit in enumerate(qubits)})

        def trace(found: Found, observed: Observed) -> Array:
            matrices = reduced(found, observed)
            rows, size, _ = matrices.shape
            products = applied(local, matrices.mT.reshape(rows * size, size), observed).reshape(rows, size, size)
            return products.diagonal(0, 1, 2).sum(1)

        return trace


class _Weights:
    """From [rows, terms] to [rows, observables]."""

    def __init__(self, listed: Sequence[Term], owners: Sequence[int], count: int) -> None:
        self.count, self.owners = count, None if list(owners) == list(range(count)) else np.array(owners)
        self.signs = np.real_if_close([term.sign for term in listed]) if any(t.sign != 1 for t in listed) else None
        depth = max(len(term.columns) for term in listed)
        # For each factor, the terms that have one, and their columns.
        factors = [
            (
                np.array([len(term.columns) > k for term in listed]),
                [(*term.columns, *[0] * depth)[k] for term in listed],
            )
            for k in range(depth)
        ]
        self.factors = [(None if present.all() else present, tuple(columns)) for present, columns in factors]
        self.is_plain = self.signs is None and not self.factors

    def __call__(self, means: Array, observed: Observed) -> Array:
        library, device, dtype = observed.library, observed.target.device, observed.target.dtype.to_real()
        if self.signs is not None:
            means = means * library.constant(self.signs, device)
        for present, columns in self.factors:
            weights = observed.coefficients(columns)
            if present is not None:
                weights = library.xp.where(library.constant(present, device), weights, 1)
            means = means * weights
        sums = self._summed(means, library)
        if library.is_complex(sums):
            sums = _real(sums, 1 + self._summed(abs(library.detached(means)), library), library)
        return library.cast(sums, dtype)

    def _summed(self, means: Array, library: Library) -> Array:
        if self.owners is None:
            return means
        if self.count == 1:
            return means.sum(1)[:, None]
        return library.add_at(library.zeros((len(means), self.count), means), self.owners, means)


def _columns(places: Sequence[int]) -> Callable[[Array, Library], Array]:
    if places and list(places) == list(range(places[0], places[0] + len(places))):
        run = slice(places[0], places[0] + len(places))
        return lambda table, _: table if table.shape[1] == len(places) else table[:, run]
    index = np.array(places)
    return lambda table, library: library.take(table, index)


def _real(values: Array, size: Array, library: Library) -> Array:
    """NaN where they are not, since a real part alone would be a wrong answer."""
    return library.xp.where(abs(values.imag) <= NOT_REAL * size, values.real, math.nan)
