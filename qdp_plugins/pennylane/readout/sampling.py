"""Measurements with shots, drawn where the states are. Those that fit one basis share their draws."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch
from pennylane import measurements as mp
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops import Prod, SProd, Sum
from torch import Tensor

from qdp_plugins.pennylane.readout.bases import rotated
from qdp_plugins.pennylane.readout.observables import LETTERS
from qdp_plugins.pennylane.translation.description import Wires, describe
from qdp_plugins.pennylane.translation.expansion import expanded
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.readings import probabilities, sample
from qdp_plugins.runtime.target import Target

SHADOWS = (mp.ClassicalShadowMP, mp.ShadowExpvalMP)
STATISTICS = (mp.ExpectationMP, mp.VarianceMP, mp.ProbabilityMP)
BUILT_IN = (*STATISTICS, mp.SampleMP, mp.CountsMP)


def can_sample(measurement: mp.MeasurementProcess) -> bool:
    return isinstance(measurement, (mp.SampleMeasurement, *SHADOWS))


class _Factor(NamedTuple):
    wires: Wires
    eigenvalues: np.ndarray | None = None  # None where the bits themselves are wanted
    basis: Hashable = "Z"
    gates: Sequence[Operator] = ()


class _Term(NamedTuple):
    draw: int  # which basis's samples it reads
    factors: Sequence[_Factor]


class Sampler:
    def __init__(self, measurements: Sequence[Any], wires: Wires, everything: Wires, rng: np.random.Generator) -> None:
        self.measurements, self.wires, self.everything, self.rng = measurements, wires, everything, rng
        self.qubit = {wire: len(wires) - 1 - k for k, wire in enumerate(wires)}
        self._bases: list[tuple[dict[Hashable, Hashable], list[Operator]]] = []
        self.terms = [[_Term(self._join(factors), factors) for factors in self._summands(m)] for m in measurements]
        self.rotations = [describe(expanded(gates)) for _, gates in self._bases]
        listing = (m for m in measurements if type(m) not in (*SHADOWS, *STATISTICS))
        self.numbers_per_shot = sum(len(self._wires(m)) if m.obs is None else 1 for m in listing)

    def _summands(self, measurement: Any) -> Iterator[Sequence[_Factor]]:
        if not can_sample(measurement):
            raise DeviceError(f"Measurement {measurement} not accepted with finite shots on qdp.gpu.")
        if measurement.obs is not None:
            yield from _products(measurement.obs, split=type(measurement) is mp.ExpectationMP)
        elif not isinstance(measurement, SHADOWS):
            eigenvalues = None if isinstance(measurement.mv, list) else measurement.eigvals()
            yield [_Factor(self._wires(measurement), None if eigenvalues is None else _on_host(eigenvalues))]

    def _wires(self, measurement: Any) -> Wires:
        return measurement.wires.labels or self.everything

    def _join(self, factors: Sequence[_Factor]) -> int:
        """The first basis that agrees with the factors, extended to their wires."""
        wanted = {wire: factor.basis for factor in factors for wire in factor.wires}
        fits = (all(basis.get(wire, own) == own for wire, own in wanted.items()) for basis, _ in self._bases)
        draw = next((k for k, fit in enumerate(fits) if fit), len(self._bases))
        if draw == len(self._bases):
            self._bases.append(({}, []))
        basis, gates = self._bases[draw]
        gates += [gate for factor in factors for gate in factor.gates if factor.wires[0] not in basis]
        basis.update(wanted)
        return draw

    def read(self, states: Tensor, shots: Sequence[int], target: Target) -> list[Tensor]:
        """For each number of shots in turn, a tensor for each measurement."""
        generator = torch.Generator(states.device).manual_seed(int(self.rng.integers(1 << 63)))
        results: list[list[Any]] = [[None if terms else states for terms in self.terms] for _ in shots]
        readers: list[list[tuple[int, _Term]]] = [[] for _ in self.rotations]
        for k, terms in enumerate(self.terms):
            for term in terms:
                readers[term.draw].append((k, term))
        for gates, some in zip(self.rotations, readers):
            weights = probabilities(rotated(states, gates, self.wires, target))
            for row, draws in zip(results, sample(weights, sum(shots), generator).split(list(shots), 1)):
                for k, term in some:
                    result = self._result(self.measurements[k], term, draws, target.dtype.to_real())
                    row[k] = result if row[k] is None else row[k] + result
        return [result for row in results for result in row]

    def _result(self, measurement: Any, term: _Term, draws: Tensor, dtype: torch.dtype) -> Tensor:
        """From [rows, shots] basis indices. `finish` completes counts and measurements of the user's own."""
        kind, wires = type(measurement), self._wires(measurement)
        if kind not in BUILT_IN:
            return self._bits(draws, self.wires)
        if kind is mp.ProbabilityMP:
            tally = draws.new_zeros(len(draws), 1 << len(wires))
            return tally.scatter_add_(1, self._index(draws, wires), torch.ones_like(draws)).to(dtype) / draws.shape[1]
        if term.factors[0].eigenvalues is None:
            values = self._index(draws, wires) if kind is mp.CountsMP else self._bits(draws, wires)
        else:
            tables = ((as_tensor(f.eigenvalues).to(draws.device), f.wires) for f in term.factors)
            values = reduce(torch.mul, (table.take(self._index(draws, some)) for table, some in tables))
        if kind is mp.CountsMP:
            return values
        if kind is mp.SampleMP:
            asked = measurement._dtype
            default = dtype if values.is_floating_point() else values.dtype
            return values.to(default if asked is None else as_tensor(np.empty(0, asked)).dtype)
        mean = values.double().mean(1, keepdim=True)
        return (mean[:, 0] if kind is mp.ExpectationMP else (values - mean).square().mean(1)).to(dtype)

    def _index(self, draws: Tensor, wires: Wires) -> Tensor:
        """The outcomes on these wires, the first of them as the highest bit."""
        if wires == self.wires:
            return draws
        bits = (draws >> self.qubit[wire] & 1 for wire in wires)
        return reduce(lambda index, bit: bit.add_(index, alpha=2), bits) if wires else torch.zeros_like(draws)

    def _bits(self, draws: Tensor, wires: Wires) -> Tensor:
        shifts = torch.tensor([self.qubit[wire] for wire in wires], dtype=torch.int64, device=draws.device)
        return (draws[..., None] >> shifts).bitwise_and_(1)

    def finish(
        self, results: Sequence[Tensor], shots: Sequence[int], batched: bool, export: Callable[[Tensor], Any]
    ) -> Iterator[Any]:
        """PennyLane's results, in the order of `read`."""
        wires = qml.wires.Wires(self.wires)
        for result, (count, k) in zip(results, itertools.product(shots, range(len(self.measurements)))):
            measurement = self.measurements[k]
            if type(measurement) is mp.CountsMP:
                rows = tuple(self._counts(measurement, self.terms[k][0], row) for row in result.cpu().numpy())
                yield list(rows) if batched else rows[0]
            elif isinstance(measurement, SHADOWS):
                kets = result.cpu().numpy().reshape(len(result), *[2] * len(wires))
                drawn = np.stack([measurement.process_state_with_shots(ket, wires, count, self.rng) for ket in kets])
                yield export(as_tensor(drawn if batched else drawn[0]))
            elif type(measurement) not in BUILT_IN:
                yield measurement.process_samples((result if batched else result[0]).cpu().numpy(), wires)
            else:
                yield export(result if batched else result[0])

    def _counts(self, measurement: Any, term: _Term, values: np.ndarray) -> dict[Any, Any]:
        width, tables = len(self._wires(measurement)), [factor.eigenvalues for factor in term.factors]
        counts = {}
        if measurement.all_outcomes:
            possible: Any = np.arange(1 << width) if tables[0] is None else reduce(np.kron, tables)
            counts = dict.fromkeys(possible.tolist(), 0)
        counts.update(zip(*(part.tolist() for part in np.unique(values, return_counts=True))))
        return {f"{index:0{width}b}": count for index, count in counts.items()} if tables[0] is None else counts


def _products(obs: Operator, split: bool, scale: Any = 1.0) -> Iterator[Sequence[_Factor]]:
    """The observable as products of factors on different wires: one product, unless sums may be split."""
    if isinstance(obs, SProd):
        yield from _products(obs.base, split, scale * _on_host(obs.scalar))
    elif isinstance(obs, Sum) and not obs.operands:
        yield [_Factor((), np.zeros(1))]
    elif isinstance(obs, Sum) and split:
        for operand in obs.operands:
            yield from _products(operand, split, scale)
    else:
        first, *rest = map(_factor, obs.operands if isinstance(obs, Prod) and not obs.has_overlapping_wires else [obs])
        if rest and any(np.asarray(f.eigenvalues).imag.any() for f in (first, *rest)):  # only their product is real
            first, rest = _factor(obs), []
        yield [first._replace(eigenvalues=np.real(scale * first.eigenvalues)), *rest]


def _factor(obs: Operator) -> _Factor:
    if isinstance(obs, qml.Identity):
        return _Factor(obs.wires.labels, np.ones(1 << len(obs.wires)))
    if any(isinstance(value, Tensor) for value in obs.data):  # PennyLane cannot diagonalise all sums in torch
        obs = qml.ops.functions.bind_new_parameters(obs, [_on_host(value) for value in obs.data])
    if not obs.has_diagonalizing_gates or (eigenvalues := _on_host(obs.eigvals())).shape != (1 << len(obs.wires),):
        raise DeviceError(f"Observable {obs.name} is not supported with finite shots on qdp.gpu.")
    gates = obs.diagonalizing_gates()
    basis = LETTERS.get(type(obs), object() if gates else "Z")
    return _Factor(obs.wires.labels, eigenvalues * 1.0, basis, gates)


def _on_host(value: Any) -> np.ndarray:
    array = as_tensor(qml.math.unwrap([value])[0]).numpy()
    return array.astype(np.int64 if array.dtype.kind in "biu" else np.result_type(array, np.float64))
