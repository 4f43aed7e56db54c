"""What can be read from [rows, 2^n] states. Where qubits are listed, the first is the result's lowest bit."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.axes import to_last
from qdp_plugins.backends.tensors import matmul, squares

SCAN_BLOCK = 1 << 12


def probabilities(states: Tensor, qubits: Sequence[int] | None = None) -> Tensor:
    """[rows, 2^k]."""
    if qubits is None:
        return squares(states)
    grouped = to_last(squares(states), tuple(qubits))
    return grouped[:, 0] if grouped.shape[1] == 1 else grouped.sum(1)


def density_matrix(states: Tensor, qubits: Sequence[int]) -> Tensor:
    """[rows, 2^k, 2^k]."""
    grouped = to_last(states, tuple(qubits))
    return matmul(grouped.mT, grouped.conj())


def uniform(shape: tuple[int, ...], rng: np.random.Generator, device: torch.device) -> Tensor:
    """float64 numbers from 0 to 1, drawn on the device."""
    if device.type == "cpu":
        return torch.from_numpy(rng.random(shape))
    generator = torch.Generator(device).manual_seed(int(rng.integers(1 << 63)))
    return torch.rand(shape, dtype=torch.float64, device=device, generator=generator)


def draw_outcomes(weights: Tensor, shots: int, rng: np.random.Generator) -> Tensor:
    """[rows, shots], from [rows, outcomes] weights whose rows need not sum to 1. A row with NaN in it draws -1."""
    edges = _running_sums(weights.detach().clamp(min=0))
    points = uniform((len(edges), shots), rng, edges.device).mul_(edges[:, -1:])
    # An outcome of weight 0 has an empty interval, so it is never drawn.
    outcomes = torch.searchsorted(edges, points, right=True).clamp_(max=edges.shape[1] - 1)
    return outcomes.masked_fill_(edges[:, -1:].isnan(), -1)


def _running_sums(weights: Tensor) -> Tensor:
    """In float64. On a GPU torch gives each row one thread block, so wide rows are summed in pieces."""
    rows, size = weights.shape
    if size <= SCAN_BLOCK or size % SCAN_BLOCK:
        return weights.cumsum(1, dtype=torch.float64)
    pieces = weights.unflatten(1, (-1, SCAN_BLOCK)).cumsum(2, dtype=torch.float64)
    pieces[:, 1:] += _running_sums(pieces[:, :, -1])[:, :-1, None]
    return pieces.view(rows, size)
