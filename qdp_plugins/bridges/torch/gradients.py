"""A whole circuit as one autograd Function, whose backward pass is a second one."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.layers import Slot
from qdp_plugins.layers.gates import relabel
from qdp_plugins.planning.planner import Plan, make_plan
from qdp_plugins.runtime.transforms import alive, in_transform, is_traced, is_vectorised, mapped_first
from qdp_plugins.runtime.walk import Inputs, Walk

Results = tuple[Tensor | None, ...]


def run(walk: Walk, inputs: Inputs, remember: bool = True) -> Results:
    """`walk.forward`, differentiably. Without `remember`, the backward pass computes a hidden state again."""
    if not is_traced(*inputs):
        return walk.forward(inputs)
    walk.remember = remember and torch.is_grad_enabled()
    return (_Run if in_transform() else _DirectRun).apply(walk, *inputs)


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(walk: Walk, *inputs: Any) -> Results:
        return walk.forward(inputs)

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], output: Results) -> None:
        ctx.walk = arguments[0]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[0], *arguments[1:])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None, weights: Tensor | None) -> Results:
        state, *inputs = map(alive, ctx.saved_tensors)
        wanted, tensors = _Wanted(ctx.needs_input_grad[1:]), (cotangent, weights, *inputs)
        if cotangent is None and weights is None:
            return (None,) * (1 + len(inputs))
        if is_vectorised(cotangent) or is_vectorised(weights):
            return None, *_plain_gradients(ctx.walk, wanted, tensors)
        adjoint = _Adjoint.apply if is_traced(*tensors) else _Adjoint.forward
        return None, *adjoint(ctx.walk, wanted, None if state is None else state.detach(), *tensors)

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], walk: Walk, *inputs: Any) -> tuple[Results, tuple[int | None, ...]]:
        fold = _Fold(walk, inputs, dims[1:], info.batch_size)
        return _with_dims([fold.unfolded(result) for result in run(fold.walk, fold.inputs)])


class _DirectRun(torch.autograd.Function):
    """_Run without `setup_context`, which only torch.func needs and which makes every call inspect a signature."""

    @staticmethod
    def forward(ctx: Any, walk: Walk, *inputs: Any) -> Results:
        output = walk.forward(inputs)
        _Run.setup_context(ctx, (walk, *inputs), output)
        return output

    backward = staticmethod(_Run.backward)


class _Wanted(tuple[bool, ...]):
    """Which inputs need gradients. A class of its own, since torch.func looks inside plain tuples."""


class _Adjoint(torch.autograd.Function):
    """The fused backward pass. Its own derivative comes from the circuit in plain torch: slower, and exact."""

    @staticmethod
    def forward(walk: Walk, wanted: _Wanted, state: Any, cotangent: Any, weights: Any, *inputs: Any) -> Results:
        cotangent = None if cotangent is None else cotangent.resolve_conj().resolve_neg().contiguous()
        weights = None if weights is None else weights.resolve_neg()
        return tuple(walk.backward(inputs, wanted, state, cotangent, weights))

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], output: Results) -> None:
        ctx.walk, ctx.wanted = arguments[:2]
        ctx.save_for_backward(*arguments[3:])

    @staticmethod
    def backward(ctx: Any, *outer: Tensor | None) -> Results:
        saved = [alive(tensor) for tensor in ctx.saved_tensors]
        given = [k for k, tensor in enumerate(saved) if tensor is not None]

        def gradients(*tensors: Tensor) -> list[Tensor]:
            grads = _plain_gradients(ctx.walk, ctx.wanted, _replaced(saved, given, tensors))
            return [grad for grad in grads if grad is not None]

        second = torch.func.vjp(gradients, *(saved[k] for k in given))[1](list(compress(outer, ctx.wanted)))
        return None, None, None, *_replaced([None] * len(saved), given, second)

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], walk: Walk, wanted: _Wanted, state: Any, *tensors: Any
    ) -> tuple[Results, tuple[int | None, ...]]:
        inputs = tensors[2:]
        fold = _Fold(walk, inputs, dims[5:], info.batch_size)
        seeds = [fold.folded(tensor, dim) for tensor, dim in zip(tensors[:2], dims[3:5])]
        values, _, *others = _Adjoint.apply(
            fold.walk, _Wanted([wanted[0] or wanted[1], False, *wanted[2:]]), None, *seeds, *fold.inputs
        )
        values = fold.unfolded(values)  # [size, rows, per-row columns + shared entries]
        grads = [
            values[..., : fold.columns] if wanted[0] else None,
            values[..., fold.columns :].sum(1) if wanted[1] else None,
            *map(fold.unfolded, others),
        ]
        shapes = [None if t is None else mapped_first(t, dim, fold.size).shape for t, dim in zip(inputs, dims[5:])]
        return _with_dims([g if g is None else g.sum_to_size(s).to(t.dtype) for g, s, t in zip(grads, shapes, inputs)])


def _plain_gradients(walk: Walk, wanted: _Wanted, tensors: Sequence[Any]) -> list[Any]:
    """What `_Adjoint` computes, by autograd. `tensors` is the two cotangents, then the inputs."""
    seeds, inputs = tensors[:2], tensors[2:]
    places = list(compress(range(len(inputs)), wanted))

    def results(*some: Tensor) -> list[Any]:
        outputs = walk.plain_forward(_replaced(inputs, places, some))
        return [output for output, seed in zip(outputs, seeds) if seed is not None]

    grads = torch.func.vjp(results, *compress(inputs, wanted))[1]([seed for seed in seeds if seed is not None])
    return _replaced([None] * len(inputs), places, grads)


class _Fold:
    """A vmapped walk as one with more rows, in which the shared values have become per-row ones."""

    def __init__(self, walk: Walk, inputs: Inputs, dims: Sequence[int | None], size: int) -> None:
        self.size, self.rows = size, walk.rows
        per_row, shared = self.folded(inputs[0], dims[0]), inputs[1]
        self.columns = 0 if per_row is None else per_row.shape[1]
        plan = walk.plan
        if shared is not None:
            shared = self.folded(mapped_first(shared, dims[1], size)[:, None], 0)
            per_row = shared if per_row is None else torch.cat([per_row, shared], 1)
            plan = _all_per_row(plan, self.columns)
        self.walk = Walk(plan, size * walk.rows, walk.target)
        self.inputs = [per_row, None, *(self.folded(tensor, dim) for tensor, dim in zip(inputs[2:], dims[2:]))]

    def folded(self, tensor: Tensor | None, dim: int | None) -> Any:
        if tensor is None:
            return None
        tensor = mapped_first(tensor, dim, self.size)
        return tensor.expand(-1, self.rows, *tensor.shape[2:]).flatten(0, 1).contiguous()

    def unfolded(self, tensor: Tensor | None) -> Any:
        return None if tensor is None else tensor.unflatten(0, (self.size, self.rows))


def _all_per_row(plan: Plan, columns: int) -> Plan:
    key = "all per row", columns
    if key not in plan.derived:
        layers = relabel(plan.layers, slots=lambda slot: Slot(slot.column + (0 if slot.per_row else columns), True))
        plan.derived[key] = make_plan(plan.num_qubits, layers, plan.words, plan.states)
    return plan.derived[key]


def _replaced(items: Sequence[Any], positions: Sequence[int], values: Sequence[Any]) -> list[Any]:
    new = dict(zip(positions, values))
    return [new.get(k, item) for k, item in enumerate(items)]


def _with_dims(results: Sequence[Tensor | None]) -> tuple[Results, tuple[int | None, ...]]:
    return tuple(results), tuple(None if result is None else 0 for result in results)
