"""PennyLane's results from drawn outcomes. Tensors have the shots on one axis, after the rows if there is a batch."""

import math
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from pennylane.measurements import CountsMP, ExpectationMP, MeasurementProcess, SampleMP
from pennylane.typing import Result
from torch import Tensor

from qdp_plugins.backends.constants import constant
from qdp_plugins.pennylane.translation.factors import Factor
from qdp_plugins.pennylane.translation.steps import Wires
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.target import CPU


class Shots(NamedTuple):
    wires: Wires
    outcomes: Tensor  # the first of the wires is the highest bit
    bits: dict[int, Tensor]  # of mid-circuit measurements

    def on(self, wires: Wires) -> Tensor:
        """The outcomes on some of the wires."""
        if wires == self.wires:
            return self.outcomes
        bits = (self.outcomes >> len(self.wires) - 1 - self.wires.index(wire) & 1 for wire in wires)
        return reduce(lambda index, bit: bit.add_(index, alpha=2), bits) if wires else torch.zeros_like(self.outcomes)

    def table(self, wires: Wires) -> Tensor:
        """The same, with a last axis of their bits."""
        shifts = np.array([len(self.wires) - 1 - self.wires.index(wire) for wire in wires], np.int64)
        return (self.outcomes[..., None] >> constant(shifts, None, self.outcomes.device)).bitwise_and_(1)

    def eigenvalues(self, factors: Sequence[Factor]) -> Tensor:
        tables = (constant(np.asarray(factor.eigenvalues), None, self.outcomes.device) for factor in factors)
        return reduce(torch.mul, [table.take(self.on(factor.wires)) for table, factor in zip(tables, factors)])


def frequencies(outcomes: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    rows = outcomes.shape[:-1]
    memory.require(16 * math.prod(rows) << width, outcomes.device, f"A table of {width} bits", "Use qml.counts.")
    tally = outcomes.new_zeros(*rows, 1 << width).scatter_add_(-1, outcomes, torch.ones_like(outcomes))
    return tally.to(dtype) / outcomes.shape[-1]


def from_bits(measurement: MeasurementProcess, bits: Tensor, dtype: torch.dtype) -> Result:
    """Samples, counts or probabilities, from a last axis of bits."""
    width = bits.shape[-1]
    if isinstance(measurement, SampleMP):
        return _typed(bits, measurement, dtype)
    if not isinstance(measurement, CountsMP):
        return frequencies((bits << constant(np.arange(width - 1, -1, -1), None, bits.device)).sum(-1), width, dtype)
    listed = measurement.all_outcomes << width
    memory.require(200 * listed, CPU, f"Listing all outcomes of {width} bits", "Drop all_outcomes.")
    words = (bits.to(torch.int32) + ord("0")).contiguous().cpu().numpy().view(f"U{width}")[..., 0]
    return _counts(words, [f"{index:0{width}b}" for index in range(listed)])


def from_values(measurement: MeasurementProcess, values: Tensor, possible: np.ndarray, dtype: torch.dtype) -> Result:
    """Samples, counts, the mean or the variance. Counts list the `possible` values even where no shot has them."""
    if isinstance(measurement, SampleMP):
        return _typed(values, measurement, dtype)
    values = values.double()
    if isinstance(measurement, CountsMP):
        return _counts(values.cpu().numpy(), possible.astype(float).tolist())
    mean = values.mean(-1, keepdim=True)
    return (mean[..., 0] if isinstance(measurement, ExpectationMP) else (values - mean).square().mean(-1)).to(dtype)


def _typed(values: Tensor, measurement: SampleMP, dtype: torch.dtype) -> Tensor:
    default = dtype if values.is_floating_point() else values.dtype
    return values.to(default if measurement._dtype is None else as_tensor(np.empty(0, measurement._dtype)).dtype)


def _counts(values: np.ndarray, possible: Sequence[Hashable]) -> Result:
    if values.ndim == 2:
        return [_counts(row, possible) for row in values]
    return dict.fromkeys(possible, 0) | dict(zip(*(part.tolist() for part in np.unique(values, return_counts=True))))
