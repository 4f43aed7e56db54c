"""Sums over parity signs, as two small matrix products: one for an index's high bits, one for its low bits."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.tensors import table
from qdp_plugins.layers import Affine

WHOLE_QUBITS = 8  # up to here one table covers the whole index


class Parities:
    """The [masks, 2^n] matrix of signs (-1)^parity(index & mask), in float64."""

    def __init__(self, masks: Sequence[int], num_qubits: int, device: torch.device) -> None:
        low = num_qubits if num_qubits <= WHOLE_QUBITS else num_qubits // 2
        highs, high_of = np.unique(np.array(masks) >> low, return_inverse=True)
        lows, low_of = np.unique(np.array(masks) & (1 << low) - 1, return_inverse=True)
        self.high = table(_signs(highs, num_qubits - low), np.float64, device) if low < num_qubits else None
        self.low = table(_signs(lows, low), np.float64, device)
        self.grid = len(highs), len(lows)
        self.cells = table(high_of * len(lows) + low_of, np.int64, device)

    def spread(self, coefficients: Tensor) -> Tensor:
        """[rows, masks] -> [rows, 2^n]."""
        rows = len(coefficients)
        grid = coefficients.new_zeros(rows, self.grid[0] * self.grid[1])
        grid = grid.scatter_add(1, self.cells.expand(rows, -1), coefficients)
        if self.high is None:
            return grid @ self.low
        return (self.high.T @ (grid.view(rows, *self.grid) @ self.low)).reshape(rows, -1)

    def collect(self, weights: Tensor) -> Tensor:
        """[rows, 2^n] -> [rows, masks]."""
        rows, weights = len(weights), weights.double()
        if self.high is not None:
            weights = self.high @ weights.reshape(rows, -1, self.low.shape[1])
        return (weights @ self.low.T).flatten(1).gather(1, self.cells.expand(rows, -1))


def _signs(masks: np.ndarray, bits: int) -> np.ndarray:
    return 1.0 - 2.0 * (np.bitwise_count(masks[:, None] & np.arange(1 << bits)) & 1)


class Gather:
    """result[index] = state[source(index)]. It stores the map as two halves, 2^(n/2) entries each."""

    def __init__(self, source: Affine, device: torch.device) -> None:
        low = len(source.columns) if len(source.columns) <= WHOLE_QUBITS else len(source.columns) // 2
        self.low = table(_images(source.columns[:low], source.offset), np.int64, device)
        self.high = table(_images(source.columns[low:], 0)[:, None], np.int64, device)

    def __call__(self, state: Tensor) -> Tensor:
        index = self.low if len(self.high) == 1 else (self.high ^ self.low).view(-1)
        return state.gather(1, index.expand(state.shape))


def _images(columns: Sequence[int], offset: int) -> np.ndarray:
    images = np.array([offset])
    for column in columns:
        images = np.concatenate([images, images ^ column])
    return images
