"""Pauli words: those that flip the same qubits share one pass."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.tensors import empty, table
from qdp_plugins.backends.torch.chunks import row_slices
from qdp_plugins.backends.torch.parities import Gather, Parities
from qdp_plugins.layers import Affine, Word


class _Family(NamedTuple):
    """(P ket)[i] = (-i)^(number of Ys) (-1)^parity(i & z) ket[i ^ x], for words of one x and one parity of Ys."""

    flip: Gather
    imaginary: bool
    words: Tensor
    signs: Tensor
    parities: Parities


class Paulis:
    def __init__(self, words: Sequence[Word], num_qubits: int, device: torch.device) -> None:
        self.words, self.num_qubits = words, num_qubits
        ys = [(word.x & word.z).bit_count() for word in words]
        members = defaultdict(list)
        for k, word in enumerate(words):
            members[word.x, ys[k] & 1].append(k)
        self.families = [
            _Family(
                Gather(Affine.identity(num_qubits)._replace(offset=x), device),
                bool(odd),
                table(some, np.int64, device),
                table([1 - (ys[k] & 2) for k in some], np.float64, device),
                Parities([words[k].z for k in some], num_qubits, device),
            )
            for (x, odd), some in members.items()
        ]

    def overlaps(self, bra: Tensor, ket: Tensor) -> Tensor:
        result = torch.empty(len(ket), len(self.words), dtype=torch.float64, device=ket.device)
        for rows in row_slices(len(ket), self.num_qubits, ket.device):
            conjugate = bra[rows].conj_physical()
            for family in self.families:
                products = family.flip(ket[rows]).mul_(conjugate)
                sums = family.parities.collect(products.imag if family.imaginary else products.real)
                result[rows].index_copy_(1, family.words, sums * family.signs)
        return result.to(ket.dtype.to_real())

    def weighted(self, weights: Tensor, ket: Tensor) -> Tensor:
        result = empty(len(ket), ket.shape[1], ket.dtype, ket.device).zero_()
        for rows in row_slices(len(ket), self.num_qubits, ket.device):
            for unit, diagonal, flipped in self._terms(weights[rows], ket[rows]):
                result[rows].addcmul_(diagonal, flipped, value=unit)
        return result

    def plain_weighted(self, weights: Tensor, ket: Tensor) -> Tensor:
        """`weighted` in operations that autograd and its batching can follow."""
        return reduce(torch.add, (unit * diagonal * flipped for unit, diagonal, flipped in self._terms(weights, ket)))

    def _terms(self, weights: Tensor, ket: Tensor) -> Iterator[tuple[complex, Tensor, Tensor]]:
        for family in self.families:
            diagonal = family.parities.spread(weights.index_select(1, family.words) * family.signs).to(ket.dtype)
            yield -1j if family.imaginary else 1, diagonal, family.flip(ket)
