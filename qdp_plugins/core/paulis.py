"""Pauli words on stored states. Each of the two operations is the other's derivative, so all orders are exact."""

from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends import Paulis
from qdp_plugins.core.transforms import alive, folded


class _Bilinear(torch.autograd.Function):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.paulis = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @classmethod
    def vmap(cls, info: Any, dims: tuple[Any, ...], paulis: Paulis, *pair: Tensor) -> tuple[Tensor, int]:
        size = info.batch_size
        return cls.apply(paulis, *(folded(t, dim, size) for t, dim in zip(pair, dims[1:]))).unflatten(0, (size, -1)), 0


class Overlaps(_Bilinear):
    """[rows, words]: Re <bra|P|ket>."""

    @staticmethod
    def forward(paulis: Paulis, bra: Tensor, ket: Tensor) -> Tensor:
        return paulis.overlaps(bra.resolve_conj().contiguous(), ket.resolve_conj().contiguous())

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        bra, ket = map(alive, ctx.saved_tensors)
        for_bra = Weighted.apply(ctx.paulis, weights, ket)
        return None, for_bra, for_bra if bra is ket else Weighted.apply(ctx.paulis, weights, bra)


class Weighted(_Bilinear):
    """[rows, 2^n]: the sum of weights[:, k] P_k |ket>."""

    @staticmethod
    def forward(paulis: Paulis, weights: Tensor, ket: Tensor) -> Tensor:
        return paulis.weighted(weights.resolve_neg().contiguous(), ket.resolve_conj().contiguous())

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        weights, ket = map(alive, ctx.saved_tensors)
        return None, Overlaps.apply(ctx.paulis, cotangent, ket), Weighted.apply(ctx.paulis, weights, cotangent)
