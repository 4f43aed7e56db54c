"""Pauli words: those that flip the same qubits share one pass."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.tensors import table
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
        self.order = table(np.argsort([k for some in members.values() for k in some]), np.int64, device)

    def overlaps(self, bra: Tensor, ket: Tensor) -> Tensor:
        sums = []
        for family in self.families:
            products = family.flip(ket) * bra.conj()
            sums.append(family.parities.collect(products.imag if family.imaginary else products.real) * family.signs)
        return torch.cat(sums, 1).index_select(1, self.order).to(ket.dtype.to_real())

    def weighted(self, weights: Tensor, ket: Tensor) -> Tensor:
        total = torch.zeros_like(ket[:, :1])
        for family in self.families:
            diagonal = family.parities.spread(weights.index_select(1, family.words) * family.signs).to(ket.dtype)
            total = total + (diagonal * -1j if family.imaginary else diagonal) * family.flip(ket)
        return total
