"""Launches the kernels for Pauli words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, view_as_real

from qdp_plugins.backends.tensors import table
from qdp_plugins.backends.triton.kernels import paulis as kernels
from qdp_plugins.backends.triton.launch import launch, warps
from qdp_plugins.layers import Word

BLOCK_QUBITS = 10


class Paulis:
    def __init__(self, words: Sequence[Word], num_qubits: int, device: torch.device) -> None:
        self.words, self.num_qubits = words, num_qubits
        self.table = table([(x, z, (x & z).bit_count()) for x, z in words], np.int64, device)

    def _launch(self, kernel: Any, first: Tensor, ket: Tensor, out: Tensor) -> None:
        block = min(self.num_qubits, BLOCK_QUBITS)
        arguments = self.table, len(self.words), self.num_qubits, first, view_as_real(ket), out, block
        launch(kernel, ket.numel() >> block, ket.device, *arguments, num_warps=warps(1 << block >> 3, ket.device))

    def overlaps(self, bra: Tensor, ket: Tensor) -> Tensor:
        sums = torch.zeros((len(ket), len(self.words)), dtype=torch.float64, device=ket.device)
        self._launch(kernels.overlaps, view_as_real(bra), ket, sums)
        return sums.to(ket.dtype.to_real())

    def weighted(self, weights: Tensor, ket: Tensor) -> Tensor:
        result = torch.empty_like(ket)
        self._launch(kernels.weighted, weights, ket, view_as_real(result))
        return result
