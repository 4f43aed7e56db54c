"""One tile from two sets of points, differentiably, in memory that the points and the tile bound."""

import math
from itertools import combinations_with_replacement, product
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.gram_matrices.derivatives import map_in_turn, pull_back
from qdp_plugins.gram_matrices.kinds import Space
from qdp_plugins.runtime.transforms import is_traced, no_forward_mode

# The most rows in a block of the backward pass, and the most numbers that it holds. On the CPU, what stays in cache.
CPU_BLOCK, GPU_BLOCK = (160, 1 << 20), (2048, 1 << 24)


def compare(space: Space, x: Tensor, y: Tensor | None) -> Tensor:
    return _Compare.apply(space, x, y) if is_traced(x, y) else space.compare(x, y)


class _Compare(torch.autograd.Function):
    jvp = staticmethod(no_forward_mode)  # type: ignore[assignment]

    @staticmethod
    def forward(space: Space, x: Tensor, y: Tensor | None) -> Tensor:
        return space.compare(x, y)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.space = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        rows, entries = CPU_BLOCK if x.is_cpu else GPU_BLOCK
        step = min(rows, 1 + math.isqrt(max(entries, ctx.space.block_entries) // ctx.space.pair_entries))
        xs, ys = x.split(step), (x if y is None else y).split(step)
        x_grads: list[Any] = [0] * len(xs)
        y_grads: list[Any] = x_grads if y is None else [0] * len(ys)
        blocks: Any = product(range(len(xs)), range(len(ys)))
        if y is None:  # the lower triangle mirrors the upper one, and the diagonal is constant
            grad, blocks = (grad + grad.mH).triu(1), combinations_with_replacement(range(len(xs)), 2)
        seeds = [strip.split(step, 1) for strip in grad.split(step)]
        for i, j in blocks:
            x_grad, y_grad = pull_back(ctx.space.plain, (xs[i], ys[j]), seeds[i][j])
            x_grads[i] = x_grads[i] + x_grad
            y_grads[j] = y_grads[j] + y_grad
        return None, torch.cat(x_grads), None if y is None else torch.cat(y_grads)

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], space: Space, x: Tensor, y: Tensor | None) -> tuple[Tensor, int]:
        return map_in_turn(lambda *points: compare(space, *points), info.batch_size, dims[1:], x, y)
