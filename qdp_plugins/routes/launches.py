"""Cones of one shape run as extra rows of one narrow query."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qdp_plugins.layers import Angle, qubits_of
from qdp_plugins.passes.actions import NO_ANGLE, Action, to_layers
from qdp_plugins.routes.angles import AngleTable
from qdp_plugins.routes.query import Answers, Query, Route
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.target import Target


class Shape(NamedTuple):
    """A cone on qubits of its own, without its numbers."""

    actions: tuple[Action, ...]  # with 0 for each angle and operand
    measurements: Query  # with no layers


class Filling(NamedTuple):
    """Where a cone's numbers come from, in the order of its actions."""

    angles: tuple[Angle, ...]
    operands: tuple[int, ...]


def cut_out(mask: int, actions: Sequence[Action], measurements: Query) -> tuple[Shape, Filling]:
    """The actions and measurements, which lie on the mask's qubits."""
    qubits = qubits_of(mask)
    own = {qubit: k for k, qubit in enumerate(qubits)}.__getitem__
    blank, angles, operands = [], [], []
    for kind, on, angle, layer in actions:
        on = tuple(map(own, on))
        if angle is not None:
            angles.append(angle)
        elif layer is not None:
            layer = to_layers([Action(kind, on, layer=layer)])[0]
            if hasattr(layer, "operand"):
                operands.append(layer.operand)
                layer = _with_operand(layer, 0)
        blank.append(Action(kind, on, angle and NO_ANGLE, layer))
    moved = measurements.moved(own)._replace(num_qubits=len(qubits))
    return Shape(tuple(blank), moved), Filling(tuple(angles), tuple(operands))


class Launch:
    """Row r of member m is row r * members + m of the query. Numbers that all rows and members share stay shared."""

    def __init__(self, shape: Shape, members: Sequence[Filling], prepare: Callable[[Query], Route]) -> None:
        self.shape, self.members, self.prepare = shape, len(members), prepare
        columns: dict[tuple[Angle, ...], int] = {}  # each has an angle for each member
        operands: dict[tuple[int, ...], int] = {}
        angles_at, operands_at = zip(*(m.angles for m in members)), zip(*(m.operands for m in members))
        self.actions: list[Action] = []
        for action in shape.actions:
            if action.angle is not None:
                angles = next(angles_at)
                if angles[0].per_row or angles.count(angles[0]) < len(angles):
                    action = action._replace(angle=Angle.at(columns.setdefault(angles, len(columns))))
                else:
                    action = action._replace(angle=angles[0])
            elif hasattr(action.layer, "operand"):
                operand = operands.setdefault(next(operands_at), len(operands))
                action = action._replace(layer=_with_operand(action.layer, operand))
            self.actions.append(action)
        self._columns, self._operands = list(columns), list(operands)

    @cached_property
    def route(self) -> Route:
        return self.prepare(self.shape.measurements._replace(layers=to_layers(self.actions)))

    @cached_property
    def _angles(self) -> AngleTable:
        return AngleTable([angle for of_member in zip(*self._columns) for angle in of_member])

    def row_bytes(self, numbers: Numbers) -> int:
        """Of its numbers, with their temporaries."""
        entries = sum(numbers.operands[sources[0]].shape[1:].numel() for sources in self._operands)
        return self.members * (48 * len(self._columns) + 32 * entries)

    def run(self, numbers: Numbers, target: Target) -> Answers:
        """Each answer is [rows, members, ...]."""
        rows, per_row = numbers.rows, None
        if self._columns:
            angles = self._angles.evaluate(numbers, target.device).expand(rows, -1)
            per_row = angles.reshape(rows * self.members, len(self._columns))
        operands = tuple(_stacked(numbers, sources, target.device) for sources in self._operands)
        answers = self.route.run(Numbers(rows * self.members, per_row, numbers.shared, operands), target)
        return Answers.of(self.shape.measurements, [t.unflatten(0, (rows, self.members)) for t in answers.tensors])


def _with_operand(layer: Any, operand: int) -> Any:
    return replace(layer, operand=operand)


def _stacked(numbers: Numbers, sources: Sequence[int], device: torch.device) -> Tensor:
    """One operand for all the members. Zeros pad those that are shorter, as a Load's may be."""
    first = numbers.operands[sources[0]]
    if len(sources) == 1 or (len(first) == 1 and len(set(sources)) == 1):
        return first
    operands = [numbers.operands[source].to(device) for source in sources]
    dtype = reduce(torch.promote_types, {operand.dtype for operand in operands})
    sizes = [max(lengths) for lengths in zip(*{operand.shape[1:] for operand in operands})]

    def padded(operand: Tensor) -> Tensor:
        ends = [end for size, own in zip(sizes[::-1], operand.shape[::-1]) for end in (0, size - own)]
        return (torch.nn.functional.pad(operand, ends) if any(ends) else operand).to(dtype).expand(numbers.rows, *sizes)

    return torch.stack([*map(padded, operands)], 1).flatten(0, 1)
