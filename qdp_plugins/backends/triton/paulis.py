"""Launches the kernels for Pauli words."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, view_as_real

from qdp_plugins.backends import Numbers, Sums, Trail
from qdp_plugins.backends.series import present
from qdp_plugins.backends.tensors import in_use, table
from qdp_plugins.backends.triton.frames import choose_shape
from qdp_plugins.backends.triton.kernels import paulis as kernels
from qdp_plugins.backends.triton.launch import launch, warps
from qdp_plugins.backends.triton.legs import Leg, legs
from qdp_plugins.backends.triton.sweeps import Sweeps, compiled_kinds
from qdp_plugins.layers import Word
from qdp_plugins.planning.fused import Block

BLOCK_QUBITS = 10
TILE_QUBITS = 12


class Paulis:
    def __init__(self, words: Sequence[Word], num_qubits: int, device: torch.device) -> None:
        self.words, self.num_qubits, self.device = words, num_qubits, device
        self.measuring: dict[torch.dtype, Sweeps] = {}

    @cached_property
    def _table(self) -> Tensor:
        return table([(x, z, (x & z).bit_count()) for x, z in self.words], np.int64, self.device)

    def overlaps(self, bra: Tensor, ket: Tensor) -> Tensor:
        """For two different states, which only derivatives need. Sweeps measure a circuit's own words."""
        sums = torch.zeros((len(ket), len(self.words)), dtype=torch.float64, device=self.device)
        block = min(self.num_qubits, BLOCK_QUBITS)
        in_use(self.device, self._table)
        arguments = self._table, len(self.words), self.num_qubits, view_as_real(bra), view_as_real(ket), sums, block
        threads = warps(1 << block >> 3, self.device)
        launch(kernels.overlaps, ket.numel() >> block, self.device, *arguments, num_warps=threads)
        return sums.to(ket.dtype.to_real())

    def weighted(self, weights: Tensor, ket: Tensor) -> Tensor:
        """It is half the gradient of the weighted expectations, so the backward sweeps compute it in few passes."""
        if ket.dtype not in self.measuring:
            block = Block(self.num_qubits, (), fresh=False, words=tuple(self.words))
            (leg,) = legs(block, choose_shape(self.num_qubits, ket.dtype, TILE_QUBITS))
            assert isinstance(leg, Leg)
            self.measuring[ket.dtype] = Sweeps(leg, compiled_kinds([leg]), ket.dtype, self.device)
        numbers, trail = Numbers(len(ket)), Trail(ket, None, weights / 2)
        self.measuring[ket.dtype].backward(numbers, trail, Sums(numbers, [False, False]), carry=True)
        return present(trail.cotangent)
