"""Launches the kernel for Dense layers."""

import torch
from torch import Tensor, view_as_real

from qdp_plugins.backends import matrices as plain
from qdp_plugins.backends.triton.kernels import dense as kernels
from qdp_plugins.backends.triton.launch import blocks, launch
from qdp_plugins.layers import Dense, mask_of

MOST_TARGETS = 3  # beyond 8 reads per amplitude, a transpose and a library's matrix product cost less
BLOCK = 512


def dense(state: Tensor, matrix: Tensor, layer: Dense) -> Tensor:
    if len(layer.targets) > MOST_TARGETS:
        return plain.dense(state, matrix, layer)
    result, total, count = torch.empty_like(state), state.numel(), len(layer.targets)
    states = view_as_real(state), view_as_real(result), total, state.shape[1].bit_length() - 1
    matrices = view_as_real(matrix.resolve_conj().resolve_neg().contiguous()), 4**count * (len(matrix) > 1)
    targets = sum(qubit << kernels.QUBIT_BITS.value * k for k, qubit in enumerate(layer.targets))
    ones = mask_of(qubit for k, qubit in enumerate(layer.controls) if layer.control_value >> k & 1)
    qubits = targets, count, mask_of(layer.controls), ones
    launch(kernels.dense, blocks(total, BLOCK), state.device, *states, *matrices, *qubits, BLOCK)
    return result
