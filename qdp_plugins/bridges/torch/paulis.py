"""Pauli words on stored states. Each of the two operations is the other's derivative, so all orders are exact."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends import Paulis
from qdp_plugins.backends import torch as torch_backend
from qdp_plugins.caches import plan_cache
from qdp_plugins.layers import Word
from qdp_plugins.runtime.target import Target
from qdp_plugins.runtime.transforms import folded
from qdp_plugins.torch_modes import alive, in_forward_mode, is_vectorised


def apply_words(words: Sequence[Word], weights: Tensor, states: Tensor, target: Target) -> Tensor:
    """[rows, 2^n]: the sum of weights[:, k] P_k |state>, for real [rows or 1, words] weights.

    It and its gradient take a few states of memory, however many words there are.
    """
    paulis = _paulis(tuple(words), states.shape[1].bit_length() - 1, target)
    weighted = _plain_weighted(paulis, states) if in_forward_mode() else partial(Weighted.apply, paulis)
    return weighted(weights.to(states.device, states.dtype.to_real()).expand(len(states), -1), states)


@plan_cache
def _paulis(words: tuple[Word, ...], num_qubits: int, target: Target) -> Paulis:
    return target.backend.Paulis(words, num_qubits, target.device)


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
        weighted = _plain_weighted(ctx.paulis, ket) if is_vectorised(weights) else partial(Weighted.apply, ctx.paulis)
        for_bra = weighted(weights, ket)
        return None, for_bra, for_bra if bra is ket else weighted(weights, bra)


class Weighted(_Bilinear):
    """[rows, 2^n]: the sum of weights[:, k] P_k |ket>."""

    @staticmethod
    def forward(paulis: Paulis, weights: Tensor, ket: Tensor) -> Tensor:
        return paulis.weighted(weights.resolve_neg().contiguous(), ket.resolve_conj().contiguous())

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        weights, ket = map(alive, ctx.saved_tensors)
        if in_forward_mode() or is_vectorised(cotangent):
            return None, *torch.func.vjp(_plain_weighted(ctx.paulis, ket), weights, ket)[1](cotangent)
        for_weights = Overlaps.apply(ctx.paulis, cotangent, ket) if ctx.needs_input_grad[1] else None
        return None, for_weights, Weighted.apply(ctx.paulis, weights, cotangent)


def _plain_weighted(paulis: Paulis, ket: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
    return torch_backend.Paulis(paulis.words, ket.shape[1].bit_length() - 1, ket.device).weighted
