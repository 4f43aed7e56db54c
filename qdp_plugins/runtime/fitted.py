"""The pair for a plan that reads only angles, fitted to one shape of those.

This is every small model's training step, so it does once what `pair` does in each call.
"""

from typing import Protocol

from torch import Tensor

from qdp_plugins.backends import Numbers, Outcome, Trail
from qdp_plugins.planning.planner import Plan
from qdp_plugins.runtime import pair
from qdp_plugins.runtime.target import Target

Angles = tuple[Tensor | None, Tensor | None]  # per row and shared: contiguous floats, of any shape that has their order


class FittedPair(Protocol):
    def forward(self, angles: Angles, keep: bool) -> tuple[Outcome, bool]:
        """Also says whether the angles are now known to be finite."""

    def backward(self, angles: Angles, wanted: tuple[bool, bool], trail: Trail) -> Angles:
        """The wanted gradients, each in its tensor's shape."""


def fitted_pair(plan: Plan, like: Numbers, target: Target) -> FittedPair:
    if target.backend_name == "numba" and plan.is_fused:
        from qdp_plugins.backends.numba.fitted import Launches

        return Launches(pair.program_for(plan, target), like, plan.states)  # type: ignore[arg-type]
    return _AnyBackend(plan, like.rows, target)


class _AnyBackend:
    def __init__(self, plan: Plan, rows: int, target: Target) -> None:
        self.plan, self.rows, self.target = plan, rows, target

    def _numbers(self, angles: Angles) -> Numbers:
        per_row, shared = angles
        per_row = per_row if per_row is None or per_row.ndim == 2 else per_row.view(self.rows, -1)
        return Numbers(self.rows, per_row, shared if shared is None or shared.ndim == 1 else shared.view(-1))

    def forward(self, angles: Angles, keep: bool) -> tuple[Outcome, bool]:
        return pair.forward(self.plan, self._numbers(angles), self.target, keep), False

    def backward(self, angles: Angles, wanted: tuple[bool, bool], trail: Trail) -> Angles:
        per_row, shared = pair.backward(self.plan, self._numbers(angles), self.target, wanted, trail)
        return _shaped(per_row, angles[0]), _shaped(shared, angles[1])


def _shaped(gradient: Tensor | None, like: Tensor | None) -> Tensor | None:
    return gradient if gradient is None or like is None or gradient.ndim == like.ndim else gradient.reshape(like.shape)
