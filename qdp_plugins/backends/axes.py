"""Brings chosen qubits of [rows, 2^n] tensors onto an axis of their own, and back. JAX's arrays will do too."""

import math
from functools import lru_cache

import torch
from torch import Tensor

MOST_AXES = 16  # in one copy on a GPU: 25 with CUDA, 16 with ROCm


@lru_cache(maxsize=4096)
def _arrangement(num_qubits: int, qubits: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """A shape with one axis per run of bits that stay together, highest first, and the order to put them in."""
    wanted = [qubit for qubit in reversed(range(num_qubits)) if qubit not in qubits] + list(reversed(qubits))
    runs: list[list[int]] = []
    for qubit in wanted:
        if runs and runs[-1][-1] == qubit + 1:
            runs[-1].append(qubit)
        else:
            runs.append([qubit])
    stored = sorted(runs, reverse=True)
    return [1 << len(run) for run in stored], [0, *(1 + stored.index(run) for run in runs)]


def _permuted(tensor: Tensor, shape: list[int], order: list[int]) -> Tensor:
    if not isinstance(tensor, Tensor):
        return tensor.reshape(shape).transpose(order)
    while len(order) > MOST_AXES:
        # Send the last few axes to their place as one. The runs between them merge, so this copy has few axes.
        order, moved = order[: 2 - MOST_AXES // 2], order[2 - MOST_AXES // 2 :]
        rest = sorted(order)
        tensor = tensor.reshape(shape).permute(rest + moved).contiguous()
        shape = [*(shape[axis] for axis in rest), math.prod(shape[axis] for axis in moved)]
        order = [*map(rest.index, order), len(rest)]
    return tensor.reshape(shape).permute(order)


def to_last(tensor: Tensor, qubits: tuple[int, ...]) -> Tensor:
    """[rows, 2^(n-k), 2^k], with qubits[0] as the last axis's lowest bit."""
    rows, size = tensor.shape
    shape, order = _arrangement(size.bit_length() - 1, qubits)
    return _permuted(tensor, [rows, *shape], order).reshape(rows, size >> len(qubits), 1 << len(qubits))


def from_last(tensor: Tensor, qubits: tuple[int, ...]) -> Tensor:
    """The inverse of `to_last`."""
    rows, size = len(tensor), tensor.shape[1] * tensor.shape[2]
    shape, order = _arrangement(size.bit_length() - 1, qubits)
    split, back = [rows, *(shape[axis - 1] for axis in order[1:])], [order.index(axis) for axis in range(len(order))]
    merged = _permuted(tensor, split, back).reshape(rows, size)
    return merged.contiguous() if isinstance(merged, Tensor) else merged


def fourier(state: Tensor, qubits: tuple[int, ...], inverse: bool) -> Tensor:
    """The QFT has the sign of an inverse FFT. Both backends use the platform's FFT library."""
    transform = torch.fft.fft if inverse else torch.fft.ifft
    return from_last(transform(to_last(state, qubits), norm="ortho"), qubits)
