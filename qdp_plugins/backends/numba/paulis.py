"""Pauli words on stored states, from the kernels that measure them and from those kernels' adjoint."""

from collections.abc import Sequence

import torch
from torch import Tensor

from qdp_plugins.backends import Numbers, Sums, Trail
from qdp_plugins.backends.numba.program import Fused
from qdp_plugins.backends.series import present
from qdp_plugins.layers import Word
from qdp_plugins.planning.fused import Block

TILE_QUBITS = 12


class Paulis:
    def __init__(self, words: Sequence[Word], num_qubits: int, device: torch.device) -> None:
        self.words, self.block = words, Block(num_qubits, (), fresh=False, words=tuple(words))
        dtypes = torch.complex64, torch.complex128
        self.programs = {dtype: Fused(self.block, None, dtype, TILE_QUBITS, is_whole=False) for dtype in dtypes}

    def overlaps(self, bra: Tensor, ket: Tensor) -> Tensor:
        """Re <bra|P|ket> is a quarter of the difference between P's means in bra + ket and in bra - ket.

        The bra is first brought to the length of the ket, so that neither is lost in the other's rounding.
        """
        scale = torch.linalg.vector_norm(bra, dim=1, keepdim=True) / torch.linalg.vector_norm(ket, dim=1, keepdim=True)
        scale = torch.where((scale > 0) & scale.isfinite(), scale, 1)
        numbers, program = Numbers(len(ket)), self.programs[ket.dtype]
        above, below = (program.forward(numbers, ket + bra / each, False).expectations for each in (scale, -scale))
        return (present(above) - present(below)) * (scale / 4)

    def weighted(self, weights: Tensor, ket: Tensor) -> Tensor:
        """It is half the gradient of the weighted means."""
        numbers, trail = Numbers(len(ket)), Trail(ket, None, weights / 2)
        self.programs[ket.dtype].backward(numbers, trail, Sums(numbers, (False, False)), carry=True)
        return present(trail.cotangent)
