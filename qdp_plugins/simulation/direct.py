"""From the caller's own tensors to a plan's outcome as one node of autograd's graph, with no views or chunks."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends import Numbers, Outcome, Trail
from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.bridges.torch.execution import execute
from qdp_plugins.planning.planner import Plan
from qdp_plugins.runtime import pair
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.fitted import Angles, fitted_pair
from qdp_plugins.runtime.target import Target
from qdp_plugins.simulation.diagnosis import check_results, check_values
from qdp_plugins.simulation.packing import Layout, Packed
from qdp_plugins.simulation.settings import Settings
from qdp_plugins.torch_modes import in_transform, is_vectorised

_FLOATS = {torch.float32, torch.float64}


class Direct:
    """For a plan that reads only plain angles, and values of the same signature as `like`."""

    def __init__(self, plan: Plan, layout: Layout, like: Sequence[Array], rows: int, target: Target) -> None:
        self.plan, self.layout, self.rows, self.target = plan, layout, rows, target
        per_row, shared = ([*some.numbers, *some.scalars, *some.arrays] for some in (layout.per_row, layout.shared))
        is_plain = all(getattr(like[k], "dtype", None) in _FLOATS and like[k].numel() for k in per_row + shared)
        self._lone: tuple[int | None, int | None] | None = None  # the two values that hold all the angles, if two do
        if is_plain and len(per_row) < 2 and len(shared) < 2:
            self._lone = next(iter(per_row), None), next(iter(shared), None)
        self._shared = shared
        self._pair = fitted_pair(plan, self.packed(like), target)

    def __call__(
        self, values: Sequence[Array], settings: Settings, is_followed: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        """The states and the expectations."""
        return _Node.apply(self, settings, *values) if is_followed else self.forward(values, settings, keep=False)[0]

    def packed(self, values: Sequence[Array]) -> Numbers:
        return pair.prepared(self.plan, self.layout.numbers(values, self.rows, self.target.device), self.target)

    def angles(self, values: Sequence[Array]) -> Angles:
        lone = self._lone
        per_row, shared = [None if k is None else values[k] for k in lone] if lone else self.packed(values).flat
        return (  # detached, since `module.to()` changes what a parameter itself holds
            None if per_row is None else per_row.detach().resolve_neg().contiguous(),
            None if shared is None else shared.detach().resolve_neg().contiguous(),
        )

    def forward(self, values: Sequence[Array], settings: Settings, keep: bool) -> tuple[Outcome, Angles]:
        angles = self.angles(values)
        outcome, is_good = self._pair.forward(angles, keep)
        if not is_good and settings.validate:
            packed, name_row = Packed(Numbers(self.rows, *angles), None), settings.name_row
            if check_values(self.layout, values, packed, name_row):
                check_results([part for part in outcome if part is not None], name_row)
        return outcome, angles

    def backward(self, values: Sequence[Array], angles: Angles, wanted: Sequence[bool], trail: Trail) -> list[Any]:
        is_wanted = wanted.__getitem__
        either = any(map(is_wanted, self.layout.batched)), any(map(is_wanted, self._shared))
        per_row, shared = self._pair.backward(angles, either, trail)
        if self._lone:
            return list(map(dict(zip(self._lone, (per_row, shared))).get, range(len(values))))
        return [each if want else None for each, want in zip(self.layout.unpack(per_row, shared, values), wanted)]

    def by_autograd(self, values: Sequence[Array], wanted: Sequence[bool], seeds: Sequence[Tensor | None]) -> list[Any]:
        """The gradients by the longer way, which can be differentiated again, and mapped."""
        firsts = list({id(values[k]): k for k in reversed(list(compress(range(len(values)), wanted)))}.values())

        def results(*tensors: Tensor) -> list[Tensor | None]:
            given = {id(values[k]): tensor for k, tensor in zip(firsts, tensors)}
            numbers = self.packed([given.get(id(value), value) for value in values])
            outcome = execute(Circuit(self.plan, *numbers), self.target)
            return [result for result, seed in zip(outcome, seeds) if seed is not None]

        pull = torch.func.vjp(results, *(values[k] for k in firsts))[1]
        gradients = dict(zip(firsts, pull([seed for seed in seeds if seed is not None])))
        return [gradients.get(k) for k in range(len(values))]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, direct: Direct, settings: Settings, *values: Array) -> tuple[Tensor | None, Tensor | None]:
        (states, expectations), angles = direct.forward(values, settings, keep=True in ctx.needs_input_grad)
        if not direct.plan.states:
            ctx.final, states = states, None
        elif expectations is not None:
            ctx.set_materialize_grads(False)
        ctx.run = direct, values, angles
        ctx.save_for_backward(states, *[value for value in values if isinstance(value, Tensor)])
        return states, expectations

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor | None, weights: Tensor | None) -> tuple[Tensor | None, ...]:
        (direct, values, angles), wanted = ctx.run, ctx.needs_input_grad[2:]
        final = ctx.saved_tensors[0]  # this also raises if a value was changed in place since
        if cotangent is None and weights is None:
            return (None,) * (2 + len(values))
        if torch.is_grad_enabled() or in_transform() or is_vectorised(cotangent) or is_vectorised(weights):
            return None, None, *direct.by_autograd(values, wanted, (cotangent, weights))
        if final is None:
            final, ctx.final = ctx.final, None  # handed over; a second pass computes it again
        trail, final = Trail(final, cotangent, weights), None
        return None, None, *direct.backward(values, angles, wanted, trail)
