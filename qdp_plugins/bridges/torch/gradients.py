"""A whole circuit as one autograd Function, whose backward pass is a second one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends import FIRST_OPERAND, PER_ROW, SHARED, Numbers, Outcome, Trail
from qdp_plugins.layers import Slot
from qdp_plugins.layers.gates import relabel
from qdp_plugins.planning.planner import Plan, make_plan
from qdp_plugins.runtime import pair
from qdp_plugins.runtime.target import Target
from qdp_plugins.runtime.transforms import is_traced, mapped_first
from qdp_plugins.torch_modes import alive, in_forward_mode, in_transform, is_vectorised

Inputs = Sequence[Any]  # as in `Numbers.flat`
Results = tuple[Tensor | None, ...]


def run(plan: Plan, numbers: Numbers, target: Target, remember: bool = True) -> Outcome:
    """`pair.forward`, differentiably. Without `remember`, the backward pass computes a hidden final state again."""
    inputs = numbers.flat
    if not is_traced(*inputs):
        return pair.forward(plan, numbers, target)
    if in_forward_mode():  # torch pushes tangents through the plain twin by itself, to any order
        return pair.forward(plan, numbers, target._replace(backend_name="torch"))
    call = _Call(plan, numbers.rows, target, remember and torch.is_grad_enabled())
    return Outcome(*(_Run if in_transform() else _DirectRun).apply(call, *inputs))


@dataclass(slots=True)
class _Call:
    """All that the Functions need besides tensors."""

    plan: Plan
    rows: int
    target: Target
    remember: bool = False
    final: Tensor | None = None  # the final state, unless it is a result

    def numbers(self, inputs: Inputs) -> Numbers:
        return Numbers(self.rows, inputs[PER_ROW], inputs[SHARED], tuple(inputs[FIRST_OPERAND:]))


class _Run(torch.autograd.Function):
    @staticmethod
    def forward(call: _Call, *inputs: Any) -> Results:
        states, expectations = pair.forward(call.plan, call.numbers(inputs), call.target, call.remember)
        if call.plan.states:
            return states, expectations
        call.final = states
        return None, expectations

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], output: Results) -> None:
        ctx.call = arguments[0]
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(output[0], *arguments[1:])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None, weights: Tensor | None) -> Results:
        state, *inputs = map(alive, ctx.saved_tensors)
        wanted, tensors = _Wanted(ctx.needs_input_grad[1:]), (cotangent, weights, *inputs)
        if cotangent is None and weights is None:
            return (None,) * (1 + len(inputs))
        if in_forward_mode() or is_vectorised(cotangent) or is_vectorised(weights):
            return None, *_plain_gradients(ctx.call, wanted, tensors)
        adjoint = _Adjoint.apply if is_traced(*tensors) else _Adjoint.forward
        return None, *adjoint(ctx.call, wanted, None if state is None else state.detach(), *tensors)

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], call: _Call, *inputs: Any) -> tuple[Results, tuple[int | None, ...]]:
        fold = _Fold(call, inputs, dims[1:], info.batch_size)
        outcome = run(fold.call.plan, fold.call.numbers(fold.inputs), call.target)
        return _with_dims([fold.unfolded(result) for result in outcome])


class _DirectRun(torch.autograd.Function):
    """_Run without `setup_context`, which only torch.func needs and which makes every call inspect a signature."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> Results:
        output = _Run.forward(call, *inputs)
        _Run.setup_context(ctx, (call, *inputs), output)
        return output

    backward = staticmethod(_Run.backward)


class _Wanted(tuple[bool, ...]):
    """Which inputs need gradients. A class of its own, since torch.func looks inside plain tuples."""


class _Adjoint(torch.autograd.Function):
    """The fused backward pass. Its own derivative comes from the circuit in plain torch: slower, and exact."""

    @staticmethod
    def forward(call: _Call, wanted: _Wanted, state: Any, cotangent: Any, weights: Any, *inputs: Any) -> Results:
        trail = Trail(call.final if state is None else state, cotangent, weights)
        call.final = None  # handed over, so that its memory serves the walk back; a second pass computes it again
        return tuple(pair.backward(call.plan, call.numbers(inputs), call.target, wanted, trail))

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], output: Results) -> None:
        ctx.call, ctx.wanted, _, *tensors = arguments
        ctx.save_for_backward(*tensors)

    @staticmethod
    def backward(ctx: Any, *outer: Tensor | None) -> Results:
        saved = [alive(tensor) for tensor in ctx.saved_tensors]
        given = [k for k, tensor in enumerate(saved) if tensor is not None and _has_derivative(tensor)]

        def gradients(*tensors: Tensor) -> list[Tensor]:
            grads = _plain_gradients(ctx.call, ctx.wanted, _replaced(saved, given, tensors))
            return [grad for grad in grads if grad is not None]

        second = torch.func.vjp(gradients, *(saved[k] for k in given))[1](list(compress(outer, ctx.wanted)))
        return None, None, None, *_replaced([None] * len(saved), given, second)

    @staticmethod
    def vmap(
        info: Any, dims: tuple[Any, ...], call: _Call, wanted: _Wanted, state: Any, *tensors: Any
    ) -> tuple[Results, tuple[int | None, ...]]:
        (cotangent, weights, *inputs), (_, _, _, cotangent_dim, weights_dim, *input_dims) = tensors, dims
        fold = _Fold(call, inputs, input_dims, info.batch_size)
        seeds = fold.folded(cotangent, cotangent_dim), fold.folded(weights, weights_dim)
        folded_wanted = _Wanted([wanted[PER_ROW] or wanted[SHARED], False, *wanted[FIRST_OPERAND:]])
        values, _, *operands = _Adjoint.apply(fold.call, folded_wanted, None, *seeds, *fold.inputs)
        values = fold.unfolded(values)  # [size, rows, per-row columns + shared entries]
        grads = [
            values[..., : fold.columns] if wanted[PER_ROW] else None,
            values[..., fold.columns :].sum(1) if wanted[SHARED] else None,
            *map(fold.unfolded, operands),
        ]
        shapes = [None if t is None else mapped_first(t, dim, fold.size).shape for t, dim in zip(inputs, input_dims)]
        return _with_dims([g if g is None else g.sum_to_size(s).to(t.dtype) for g, s, t in zip(grads, shapes, inputs)])


def _has_derivative(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _plain_gradients(call: _Call, wanted: _Wanted, tensors: Sequence[Any]) -> list[Any]:
    """What `_Adjoint` computes, by autograd through the torch backend. `tensors` is the two seeds, then the inputs."""
    seeds, inputs = tensors[:2], tensors[2:]
    places, twin = list(compress(range(len(inputs)), wanted)), call.target._replace(backend_name="torch")

    def results(*some: Tensor) -> list[Any]:
        outcome = pair.forward(call.plan, call.numbers(_replaced(inputs, places, some)), twin)
        return [result for result, seed in zip(outcome, seeds) if seed is not None]

    grads = torch.func.vjp(results, *compress(inputs, wanted))[1]([seed for seed in seeds if seed is not None])
    return _replaced([None] * len(inputs), places, grads)


class _Fold:
    """A vmapped call as one with more rows, in which the shared values have become per-row ones."""

    def __init__(self, call: _Call, inputs: Inputs, dims: Sequence[int | None], size: int) -> None:
        self.size, self.rows = size, call.rows
        per_row, shared = self.folded(inputs[PER_ROW], dims[PER_ROW]), inputs[SHARED]
        self.columns = 0 if per_row is None else per_row.shape[1]
        plan = call.plan
        if shared is not None:
            shared = self.folded(mapped_first(shared, dims[SHARED], size)[:, None], 0)
            per_row = shared if per_row is None else torch.cat([per_row, shared], 1)
            plan = all_per_row(plan, self.columns)
        self.call = _Call(plan, size * call.rows, call.target)
        self.inputs = [per_row, None, *map(self.folded, inputs[FIRST_OPERAND:], dims[FIRST_OPERAND:])]

    def folded(self, tensor: Tensor | None, dim: int | None) -> Any:
        if tensor is None:
            return None
        tensor = mapped_first(tensor, dim, self.size)
        return tensor.expand(-1, self.rows, *tensor.shape[2:]).flatten(0, 1).contiguous()

    def unfolded(self, tensor: Tensor | None) -> Any:
        return None if tensor is None else tensor.unflatten(0, (self.size, self.rows))


def all_per_row(plan: Plan, columns: int) -> Plan:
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
