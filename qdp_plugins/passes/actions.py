"""Layers as a flat list of single gates, fused in time that does not depend on the number of qubits."""

from bisect import bisect, bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal, NamedTuple, cast

from qdp_plugins.layers import (
    Angle,
    Dense,
    Exchange,
    Flip,
    Gate,
    Layer,
    Local,
    Permute,
    Phase,
    Term,
    mask_of,
    qubits_of,
)
from qdp_plugins.layers.bits import pick_bits
from qdp_plugins.layers.noise import Superoperator

Kind = Literal["X", "Y", "Z", "H", "flip", "layer"]
NO_ANGLE = Angle(0.0)


class Action(NamedTuple):
    """One gate. Its kind says which.

    "X", "Y": a rotation of one qubit. "H": a Hadamard gate.
    "Z": a parity term on any number of qubits; on none, it is a global phase.
    "flip": X on the first qubit, under the control of the second if there is one.
    "layer": a layer that does not come apart, on these qubits and with this angle. Any controls follow the targets.
    """

    kind: Kind
    qubits: tuple[int, ...]
    angle: Angle | None = None
    layer: Layer | Superoperator | None = None

    @property
    def turned(self) -> tuple[int, ...]:
        """The qubits whose 0 and 1 it can mix. On the others it is diagonal."""
        if self.layer is None:
            return () if self.kind == "Z" else self.qubits[:1]
        if isinstance(self.layer, Exchange):
            return self.qubits[: (self.layer.zero ^ self.layer.one).bit_count()]
        return self.qubits[: len(self.layer.targets)] if isinstance(self.layer, Dense | Superoperator) else self.qubits


class Unswapped(NamedTuple):
    actions: list[Action]
    places: dict[int, int]  # where the actions leave what the layers leave on a qubit, if that is another qubit


def to_actions(layers: Iterable[Layer]) -> list[Action]:
    """The same circuit, with each `cx p cx` ladder as one parity term, and without gates that undo each other."""
    return _fused(action for layer in layers for action in _split(layer))


def without_swaps(layers: Iterable[Layer]) -> Unswapped:
    """`to_actions`, where three CNOTs that swap two qubits only rename them from there on."""
    actions: list[Action] = []
    places: dict[int, int] = {}
    for layer in layers:
        for action in _split(layer):
            given = action.qubits
            if places:
                action = action._replace(qubits=tuple(places.get(qubit, qubit) for qubit in given))
            is_cnot = action.kind == "flip" and len(given) == 2
            if is_cnot and actions[-2:] == [action, Action("flip", action.qubits[::-1])]:
                del actions[-2:]
                places.update(zip(given, action.qubits[::-1]))
            else:
                actions.append(action)
    return Unswapped(_fused(actions), {qubit: place for qubit, place in places.items() if qubit != place})


def _fused(actions: Iterable[Action]) -> list[Action]:
    fused = _Fused()
    for action in actions:
        fused.add(action)
    return [action for action in fused.actions if action is not None]


def to_layers(actions: Iterable[Action]) -> tuple[Layer, ...]:
    layers: list[Layer] = []
    for kind, run in groupby(actions, key=lambda action: action.kind):
        if kind == "layer":
            layers += map(_placed, run)
        elif kind == "flip":
            layers.append(Permute(tuple(Flip(*action.qubits) for action in run)))
        elif kind == "Z":
            layers.append(Phase(tuple(Term(mask_of(action.qubits), cast(Angle, action.angle)) for action in run)))
        else:
            layers.append(Local(tuple(Gate(kind, action.qubits[0], action.angle or NO_ANGLE) for action in run)))
    return tuple(layers)


def _placed(action: Action) -> Any:
    """The action's layer, on the action's qubits."""
    layer = action.layer
    if isinstance(layer, Dense | Superoperator):
        return replace(layer, targets=action.turned, controls=action.qubits[len(layer.targets) :])
    if isinstance(layer, Exchange):
        return replace(layer, qubits=action.qubits, angle=action.angle or NO_ANGLE)
    assert layer is not None and not isinstance(layer, Local | Phase | Permute)
    return replace(layer, qubits=action.qubits)


def _split(layer: Layer | Superoperator) -> Iterator[Action]:
    match layer:
        case Local(gates):
            for name, qubit, angle in gates:
                yield Action(cast(Kind, name), (qubit,), None if name == "H" else angle)
        case Phase(terms):
            for mask, angle in terms:
                yield Action("Z", tuple(qubits_of(mask)), angle)
        case Permute(flips):
            for target, control in flips:
                yield Action("flip", (target,) if control is None else (target, control))
        case Exchange():
            order = sorted(range(len(layer.qubits)), key=lambda k: not (layer.zero ^ layer.one) >> k & 1)
            patterns = pick_bits(layer.zero, order), pick_bits(layer.one, order)
            blank = Exchange(layer.axis, (), *patterns, NO_ANGLE)
            yield Action("layer", tuple(layer.qubits[k] for k in order), layer.angle, blank)
        case Dense() | Superoperator():
            yield Action("layer", layer.targets + layer.controls, layer=layer)
        case _:
            yield Action("layer", layer.qubits, layer=layer)


class _Fused:
    """Takes actions in order. One that meets its own inverse leaves with it."""

    def __init__(self) -> None:
        self.actions: list[Action | None] = []
        # For each qubit, the positions of the actions that turn it, and of those that are diagonal on it.
        self.turns: defaultdict[int, list[int]] = defaultdict(list)
        self.diagonals: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, action: Action) -> None:
        if action.kind not in ("Z", "layer") and self._cancels(action):
            return
        position, turned = len(self.actions), action.turned
        self.actions.append(action)
        for qubit in turned:
            self.turns[qubit].append(position)
        for qubit in action.qubits[len(turned) :]:
            self.diagonals[qubit].append(position)

    def _cancels(self, action: Action) -> bool:
        target, *controls = action.qubits
        turns = self.turns[target]
        if not turns or not _are_inverse(self._at(start := turns[-1]), action):
            return False
        between = self.diagonals[target][bisect(self.diagonals[target], start) :]
        if controls:
            (control,) = controls
            is_turned = self.turns[control] and self.turns[control][-1] > start
            if is_turned or any(self._at(position).kind != "Z" for position in between):
                return False
            for position in between:  # between two CNOTs, Z on the target is Z on both
                term = self._at(position)
                self.actions[position] = term._replace(qubits=tuple(sorted({*term.qubits} ^ {control})))
                (_remove if control in term.qubits else insort)(self.diagonals[control], position)
            _remove(self.diagonals[control], start)
        elif between:
            return False
        self.actions[turns.pop()] = None
        return True

    def _at(self, position: int) -> Action:
        return cast(Action, self.actions[position])


def _are_inverse(first: Action, second: Action) -> bool:
    if first.kind != second.kind or first.qubits != second.qubits:
        return False
    return first.angle is None or (not first.angle.slots and -first.angle == second.angle)


def _remove(positions: list[int], position: int) -> None:
    del positions[bisect_left(positions, position)]
