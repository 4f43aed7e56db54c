"""Says what the measurements need of a run, and reads their results from what it found."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, assert_never

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.axes import to_last
from qdp_plugins.backends.constants import constant
from qdp_plugins.backends.tensors import squares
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
    def expectations(self) -> Tensor:
        """[rows, words]"""

    def marginal(self, qubits: Qubits, basis: Basis) -> Tensor: ...

    def reduced(self, qubits: Qubits) -> Tensor: ...

    def states(self, basis: Basis = ()) -> Tensor:
        """[rows, 2^n]. Only a run of one pure state has them."""


Read = Callable[[Found, Observed], Tensor]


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

        def read(found: Found, observed: Observed) -> Tensor:
            # Near zero, x log x magnifies rounding, so this is done in double precision.
            matrices = reduced(found, observed).to(torch.complex128)
            poison = 0 * matrices.detach().real.sum((1, 2))  # the eigensolver refuses NaN
            spectrum = torch.linalg.eigvalsh(matrices.where(matrices.isfinite(), 0))
            spectrum = torch.where(spectrum > 0, spectrum, 1.0)
            return ((spectrum * spectrum.log()).sum(1) / -unit + poison).to(observed.target.dtype.to_real())

        return read

    def _variance(self, observable: Observable) -> Read:
        is_word = isinstance(observable, PauliSum) and len(observable.words) == 1
        if is_word or not self.whole_state:
            moments = self._expectations([observable, Product((observable, observable))], multiply_out=True)

            def from_moments(found: Found, observed: Observed) -> Tensor:
                mean, square = moments(found, observed).unbind(1)
                return square - mean.square()

            return from_moments
        self._read_states(4)
        self.may_be_complex = True

        def read(found: Found, observed: Observed) -> Tensor:
            kets = applied(observable, found.states(), observed)
            square = squares(kets).sum(1)
            return square - _real((found.states().conj() * kets).sum(1), square.detach().sqrt()).square()

        return read

    def _expectations(self, observables: Sequence[Observable], multiply_out: bool = False) -> Read:
        """Each term is a column: of the Pauli words, which the run measures, or else of its own."""
        listed = [(k, term) for k, each in enumerate(observables) for term in self._terms(each, multiply_out)]
        words = [(k, term) for k, term in listed if isinstance(term.factor, Word)]
        others = [(k, term) for k, term in listed if not isinstance(term.factor, Word)]
        places = [self.words.setdefault(term.factor, len(self.words)) for _, term in words]  # type: ignore[arg-type]
        if not listed:
            self.words.setdefault(Word(0, 0), len(self.words))
            return lambda found, _: 0 * found.expectations[:, :1].expand(-1, len(observables))
        reads = [self._mean(term.factor) for _, term in others]  # type: ignore[arg-type]
        weigh = _Weights([term for _, term in words + others], [k for k, _ in words + others], len(observables))
        self.may_be_complex |= bool(others) or not weigh.is_plain
        pick = _columns(places)

        def read(found: Found, observed: Observed) -> Tensor:
            parts = [pick(found.expectations)] if places else []
            parts += [mean(found, observed)[:, None] for mean in reads]
            return weigh(parts[0] if len(parts) == 1 else torch.cat(parts, 1), observed)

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
            return lambda found, observed: (found.states().conj() * applied(observable, found.states(), observed)).sum(
                1
            )
        qubits = tuple(sorted(qubits_in([observable]))) or (0,)
        reduced, local = self._reduced(qubits), moved(observable, {qubit: k for k, qubit in enumerate(qubits)})

        def trace(found: Found, observed: Observed) -> Tensor:
            matrices = reduced(found, observed)
            products = applied(local, matrices.mT.flatten(0, 1), observed).reshape(matrices.shape)
            return products.diagonal(0, 1, 2).sum(1)

        return trace


class _Weights:
    """From [rows, terms] to [rows, observables]."""

    def __init__(self, listed: Sequence[Term], owners: Sequence[int], count: int) -> None:
        self.count, self.owners = count, None if list(owners) == list(range(count)) else np.array(owners)
        self.signs = np.real_if_close([term.sign for term in listed]) if any(t.sign != 1 for t in listed) else None
        depth = max(len(term.columns) for term in listed)
        # For each factor, the terms that have one, and their columns.
        self.factors = [
            (
                np.array([len(term.columns) > k for term in listed]),
                [(*term.columns, *[0] * depth)[k] for term in listed],
            )
            for k in range(depth)
        ]
        self.factors = [(None if present.all() else present, tuple(columns)) for present, columns in self.factors]
        self.is_plain = self.signs is None and not self.factors

    def __call__(self, means: Tensor, observed: Observed) -> Tensor:
        device, dtype = means.device, observed.target.dtype.to_real()
        if self.signs is not None:
            means = means * constant(self.signs, None, device)
        for present, columns in self.factors:
            weights = observed.coefficients(columns)
            means = means * (weights if present is None else weights.where(constant(present, None, device), 1))
        if not means.is_complex():
            return self._summed(means).to(dtype)
        return _real(self._summed(means), 1 + self._summed(means.detach().abs())).to(dtype)

    def _summed(self, means: Tensor) -> Tensor:
        if self.owners is None:
            return means
        if self.count == 1:
            return means.sum(1, keepdim=True)
        return means.new_zeros(len(means), self.count).index_add(1, constant(self.owners, None, means.device), means)


def _columns(places: Sequence[int]) -> Callable[[Tensor], Tensor]:
    if places and list(places) == list(range(places[0], places[0] + len(places))):
        return lambda table: table if table.shape[1] == len(places) else table[:, places[0] : places[0] + len(places)]
    index = np.array(places)
    return lambda table: table.index_select(1, constant(index, None, table.device))


def _real(values: Tensor, size: Tensor) -> Tensor:
    """NaN where they are not, since a real part alone would be a wrong answer."""
    return values.real.where(values.imag.abs() <= NOT_REAL * size, math.nan)
