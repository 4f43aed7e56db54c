"""Measurements without shots. Each becomes a hashable request, and a set of requests a cached readout."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from pennylane import measurements as mp
from pennylane.exceptions import DeviceError, WireError
from torch import Tensor

from qdp_plugins.backends.axes import to_last
from qdp_plugins.caches import plan_cache
from qdp_plugins.layers import Word
from qdp_plugins.pennylane.readout import observables
from qdp_plugins.pennylane.readout.bases import rotated
from qdp_plugins.pennylane.readout.observables import Tree
from qdp_plugins.pennylane.translation.binding import stacked
from qdp_plugins.pennylane.translation.description import Description, Wires, describe
from qdp_plugins.pennylane.translation.expansion import expanded
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.circuit import Outcome
from qdp_plugins.runtime.readings import density_matrix, probabilities
from qdp_plugins.runtime.target import Target

Request = tuple[str, Wires, tuple[Any, ...]]  # the name of a Readout method, the measured wires, and its settings
KINDS = {
    mp.ExpectationMP: "expval",
    mp.VarianceMP: "var",
    mp.ProbabilityMP: "probs",
    mp.StateMP: "state",
    mp.DensityMatrixMP: "density_matrix",
    mp.PurityMP: "purity",
    mp.VnEntropyMP: "entropy",
    mp.MutualInfoMP: "mutual_info",
}


def request(measurement: mp.MeasurementProcess, values: list[Any]) -> Request:
    """Appends the measurement's numbers to the values."""
    kind, wires = KINDS.get(type(measurement), "custom"), measurement.wires.labels
    if kind in ("expval", "var"):
        if measurement.obs is not None:
            return kind, wires, (observables.describe_observable(measurement.obs, values),)
        values.append(measurement.eigvals())
        return "statistic", wires, (len(values) - 1, kind == "var")
    if not isinstance(measurement, mp.StateMeasurement):
        raise DeviceError(f"Measurement {measurement} not accepted for analytic simulation on qdp.gpu.")
    if kind in ("probs", "custom"):
        gates = describe(expanded(measurement.diagonalizing_gates()))
        values += gates.values
        return kind, wires, (gates.structure, tuple(gates.roles), len(values) - len(gates.values))
    if kind in ("entropy", "mutual_info"):
        split = (len(measurement.raw_wires[0]),) if kind == "mutual_info" else ()
        return kind, wires, (math.log(measurement.log_base or math.e), *split)
    return kind, wires, ()


class Frame(NamedTuple):
    """What readers read from."""

    states: Any
    expectations: Any
    values: Sequence[Any]
    target: Target


class Reader(NamedTuple):
    read: Callable[[Frame], Tensor]
    shape: tuple[int, ...] = ()  # of one row
    is_complex: bool = False


class Readout:
    """Says what a plan must measure, and reads the requests' results from its outcome."""

    def __init__(self, requests: Sequence[Request], wires: Wires, everything: Wires) -> None:
        self.wires, self.everything = wires, everything
        self.qubit = {wire: len(wires) - 1 - k for k, wire in enumerate(wires)}
        self.words: tuple[Word, ...] = ()
        self.states = False
        self.readers: list[Reader] = [getattr(self, kind)(some, *settings) for kind, some, settings in requests]
        kinds = {kind for kind, _, _ in requests}
        self.states = self.states or bool(kinds - {"expval", "var"}) or not self.words
        self.spare_copies = 0 if kinds == {"state"} else 4 if "var" in kinds else 2
        self.only_words = kinds == {"expval"} and all(self._word(settings[0]) for _, _, settings in requests)
        self.largest = max((math.prod(r.shape) << r.is_complex for r in self.readers), default=0)  # real numbers
        self.unfinished = [k for k, (kind, _, _) in enumerate(requests) if kind == "custom"]

    def read(self, outcome: Outcome, values: Sequence[Any], target: Target) -> list[Tensor]:
        frame = Frame(*outcome, values, target)
        return [reader.read(frame) for reader in self.readers]

    def _qubits(self, wires: Wires) -> tuple[int, ...]:
        return tuple(self.qubit[wire] for wire in reversed(wires or self.everything))

    def _word(self, tree: Tree) -> Word | None:
        return observables.as_word(tree, self.qubit)

    def _columns(self, words: Sequence[Any]) -> slice:
        self.words += tuple(words)
        return slice(len(self.words) - len(words), len(self.words))

    def _applied(self, tree: Tree) -> Callable[[Frame], Tensor]:
        self.states = True
        return lambda frame: observables.apply(tree, frame.states, frame.values, self.qubit)

    def expval(self, wires: Wires, tree: Tree) -> Reader:
        """Pauli words are measured by the plan, and anything else by applying it."""
        terms = sorted(observables.terms(tree), key=lambda term: len(term[0]))
        parts = []
        for _, group in groupby((term for term in terms if self._word(term[1])), key=lambda term: len(term[0])):
            scalars, trees = zip(*group)
            parts.append(_weighted_sum(self._columns([self._word(part) for part in trees]), scalars))
        rest = [_scaled(*term) for term in terms if not self._word(term[1])]
        if rest or not parts:
            applied = self._applied(("sum", *rest))
            parts.append(lambda frame: _overlap(frame.states, applied(frame)))
        return Reader(lambda frame: reduce(torch.add, [part(frame) for part in parts]))

    def var(self, wires: Wires, tree: Tree) -> Reader:
        if word := self._word(tree):
            at = self._columns([word, Word(0, 0)]).start
            return Reader(lambda frame: frame.expectations[:, at + 1] - frame.expectations[:, at].square())
        applied = self._applied(tree)

        def read(frame: Frame) -> Tensor:
            kets = applied(frame)
            return _overlap(kets, kets) - _overlap(frame.states, kets).square()

        return Reader(read)

    def statistic(self, wires: Wires, position: int, is_variance: bool) -> Reader:
        """Of a value given for each basis state, such as a function of mid-circuit measurements."""
        qubits = self._qubits(wires)

        def read(frame: Frame) -> Tensor:
            weights = probabilities(frame.states, qubits)
            eigenvalues = as_tensor(frame.values[position]).to(weights)
            mean = (weights * eigenvalues).sum(1)
            return (weights * eigenvalues.square()).sum(1) - mean.square() if is_variance else mean

        return Reader(read)

    def custom(self, wires: Wires, structure: Any, roles: Any, start: int) -> Reader:
        """The states in the measurement's basis, for its own `process_state` to finish."""

        def read(frame: Frame) -> Tensor:
            gates = Description(structure, roles, frame.values[start : start + len(roles)])
            return rotated(frame.states, gates, self.wires, frame.target)

        return Reader(read, (1 << len(self.wires),), is_complex=True)

    def probs(self, wires: Wires, *gates: Any) -> Reader:
        qubits, states = self._qubits(wires), self.custom(wires, *gates).read
        return Reader(lambda frame: probabilities(states(frame), qubits), (1 << len(qubits),))

    def state(self, wires: Wires) -> Reader:
        qubits = self._qubits(wires)
        if qubits and len(qubits) < len(self.wires):
            raise WireError(f"A state on wires {list(wires or self.everything)} leaves out some of {list(self.wires)}.")
        return Reader(lambda frame: to_last(frame.states, qubits)[:, 0], (1 << len(qubits),), is_complex=True)

    def density_matrix(self, wires: Wires) -> Reader:
        qubits = self._qubits(wires)
        return Reader(lambda frame: density_matrix(frame.states, qubits), (1 << len(qubits),) * 2, is_complex=True)

    def _smaller_side(self, wires: Wires) -> Sequence[int]:
        """A pure state's two parts have the same spectrum."""
        qubits = self._qubits(wires)
        return min(qubits, [qubit for qubit in range(len(self.wires)) if qubit not in qubits], key=len)

    def purity(self, wires: Wires) -> Reader:
        qubits = self._smaller_side(wires)
        return Reader(lambda frame: probabilities(density_matrix(frame.states, qubits).flatten(1)).sum(1))

    def entropy(self, wires: Wires, unit: float) -> Reader:
        qubits = self._smaller_side(wires)

        def read(frame: Frame) -> Tensor:
            # Near zero, x log x magnifies rounding, so this is done in double precision.
            spectrum = torch.linalg.eigvalsh(density_matrix(frame.states.to(torch.complex128), qubits))
            spectrum = torch.where(spectrum > 0, spectrum, 1.0)
            return ((spectrum * spectrum.log()).sum(1) / -unit).to(frame.target.dtype.to_real())

        return Reader(read)

    def mutual_info(self, wires: Wires, unit: float, split: int) -> Reader:
        first, second, both = (self.entropy(some, unit).read for some in (wires[:split], wires[split:], wires))
        return Reader(lambda frame: first(frame) + second(frame) - both(frame))


find_readout = plan_cache(Readout)


def _scaled(scalars: Sequence[int], tree: Tree) -> Tree:
    return reduce(lambda inner, position: ("scaled", position, inner), scalars, tree)


def _overlap(bras: Tensor, kets: Tensor) -> Tensor:
    return (bras.conj() * kets).real.sum(1)


def _weighted_sum(columns: slice, scalars: Sequence[Sequence[int]]) -> Callable[[Frame], Tensor]:
    """Of words whose coefficients are each a product of as many values."""
    factors = list(zip(*scalars))

    def read(frame: Frame) -> Tensor:
        expectations = frame.expectations[:, columns]
        if factors:
            vectors = [_vector([frame.values[k] for k in factor], expectations.device) for factor in factors]
            expectations = expectations * reduce(torch.mul, vectors).real.to(expectations.dtype)
        return expectations.sum(1)

    return read


def _vector(scalars: list[Any], device: torch.device) -> Tensor:
    if any(isinstance(scalar, Tensor) for scalar in scalars):
        return stacked([as_tensor(scalar) for scalar in scalars], 0, device).to(device)
    return as_tensor(np.array(scalars), "Coefficients").to(device)
