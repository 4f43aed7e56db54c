"""What a QdpModule gives for each row: expectation values or probabilities, exact or as shots estimate them."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from qiskit.quantum_info import SparseObservable
from torch import Tensor

from qdp_plugins.backends.constants import constant
from qdp_plugins.program.measurements import Expectations, PauliSum, Probabilities
from qdp_plugins.qiskit.readout.expectations import PauliSums
from qdp_plugins.qiskit.translation.circuit import Scanned, Values
from qdp_plugins.simulation import Settings, simulate


class MeanValues:
    def __init__(self, circuit: Scanned, observables: Sequence[SparseObservable]) -> None:
        self.sums, self.shape = PauliSums(observables, circuit), (len(observables),)
        terms = [(owner, word) for owner, each in enumerate(self.sums.sums) for word in each.words]
        self._owners = np.array([owner for owner, _ in terms])
        self._each_term = Expectations(tuple(PauliSum((word,)) for _, word in terms))

    def __call__(self, values: Values, settings: Settings, shots: int | None) -> Tensor:
        """Every Pauli word has shots of its own."""
        if shots is None:
            return self.sums.expectations(values, settings)
        (means,) = simulate(*self.sums.circuit.call(self._each_term, values), settings)
        chances = ((1 + means.detach()) / 2).nan_to_num().clamp(0, 1).double()
        means = _estimated(means, torch.binomial(torch.full_like(chances, shots), chances) * (2 / shots) - 1)
        if self.sums.coefficients is not None:
            means = means * constant(self.sums.coefficients, None, means.device)
        return _summed(means, self._owners, self.shape)


class Frequencies:
    """With `classes`, which has the flat index into the shape for each outcome, those of one class are added up."""

    def __init__(
        self, circuit: Scanned, measurement: Probabilities, classes: np.ndarray | None, shape: tuple[int, ...] | None
    ) -> None:
        self.circuit, self.measurement, self.classes = circuit, measurement, classes
        self.shape = shape or (1 << len(measurement.qubits + measurement.bits),)

    def __call__(self, values: Values, settings: Settings, shots: int | None) -> Tensor:
        (chances,) = simulate(*self.circuit.call(self.measurement, values), settings)
        if self.classes is not None:
            chances = _summed(chances, self.classes, self.shape)
        if shots is None:
            return chances
        totals = chances.detach().nan_to_num(1).clamp(min=0).double().cumsum(1)
        points = torch.rand(chances.shape[0], shots, dtype=totals.dtype, device=totals.device) * totals[:, -1:]
        drawn = torch.searchsorted(totals, points, right=True).clamp(max=chances.shape[1] - 1)
        counts = torch.zeros_like(chances, dtype=torch.int64).scatter_add(1, drawn, torch.ones_like(drawn))
        return _estimated(chances, counts.double() / shots)


def _summed(parts: Tensor, owners: np.ndarray, shape: tuple[int, ...]) -> Tensor:
    return parts.new_zeros(parts.shape[0], math.prod(shape)).index_add(1, constant(owners, None, parts.device), parts)


def _estimated(exact: Tensor, estimate: Tensor) -> Tensor:
    """The estimate's value with the exact gradient, which is the mean of what parameter shifts would give."""
    return estimate.to(exact.dtype) + (exact - exact.detach())
