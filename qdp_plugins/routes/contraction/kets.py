"""A circuit's state as a network. A gate that is diagonal on a qubit shares that qubit's index and makes no new one."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.constants import constant
from qdp_plugins.bridges.torch.loading import initial_state
from qdp_plugins.layers import Angle, Dense, Exchange, Fourier, Layer, Load
from qdp_plugins.layers.noise import Superoperator
from qdp_plugins.passes.actions import Action
from qdp_plugins.routes.angles import AngleTable
from qdp_plugins.routes.contraction.evaluation import Evaluation
from qdp_plugins.routes.contraction.nodes import ROWS, SHARED, Node
from qdp_plugins.routes.contraction.orders import absorbed
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.target import Target

PAULIS = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}
SIGNS = np.array([[1, 1], [1, -1]])
FIXED = {
    "zero": np.array([1, 0]),
    "H": SIGNS / math.sqrt(2),
    "flip": PAULIS["X"],
    "controlled flip": np.stack([PAULIS["I"], PAULIS["X"]]),
    "signs": SIGNS,
}
MOST_EXCHANGE_INDICES = 16


class _Form(NamedTuple):
    """A rotation's tensor is fixed + cos(angle / 2) * still - i sin(angle / 2) * moved."""

    still: np.ndarray
    moved: np.ndarray
    fixed: np.ndarray | None = None


FORMS = {
    "X": _Form(PAULIS["I"], PAULIS["X"]),
    "Y": _Form(PAULIS["I"], PAULIS["Y"]),
    "Z": _Form(np.ones(2), SIGNS[1]),
    "ZZ": _Form(np.ones((2, 2)), np.outer(SIGNS[1], SIGNS[1])),
    "choice": _Form(np.array([1, 0]), np.array([0, 1])),  # between 1 and a long parity, by an index of its own
}
FormName = str | tuple[Exchange, int]  # a key of FORMS, or an Exchange and how many qubits it has


class _Rotations(NamedTuple):
    form: _Form
    nodes: list[Node]
    angles: AngleTable


class Gap(NamedTuple):
    """Where a channel interrupts the ket. Each list of indices goes from the highest bit to the lowest."""

    channel: Superoperator
    controls: list[int]
    after: list[int]
    before: list[int]


class Ket:
    """Without `gaps`, the `sites` contract to the state, which has the index `ends[q]` for each qubit q."""

    def __init__(self, qubits: Iterable[int], actions: Iterable[Action]) -> None:
        self.ends: dict[int, int] = {}
        self.qubits: dict[int, int] = {}  # of each index that belongs to one
        self.gaps: list[Gap] = []
        self._indices = count()
        self._leaves: list[Node] = []
        self._fixed: defaultdict[str, list[Node]] = defaultdict(list)
        self._turns: defaultdict[tuple[FormName, bool], dict[Node, Angle]] = defaultdict(dict)
        self._layers: dict[Node, Layer] = {}
        phases = []
        for action in actions:
            if action.qubits:
                self._add(action)
            elif action.angle is not None:
                phases.append(action.angle)
        for qubit in qubits:
            self._end(qubit)
        self._phases = AngleTable(phases) if phases else None
        self._rotations = [
            _Rotations(_form(name), list(turns), AngleTable(list(turns.values())))
            for (name, _), turns in self._turns.items()
        ]
        given = [
            *(node for nodes in self._fixed.values() for node in nodes),
            *(node for rotations in self._rotations for node in rotations.nodes),
            *self._layers,
        ]
        self.at_gaps = {index for gap in self.gaps for index in gap.controls + gap.after + gap.before}
        results = absorbed(self._leaves, {*self.ends.values(), *self.at_gaps})
        self.evaluation = Evaluation(given, results)
        self.sites = [Node(node.indices, node.rows) for node in results]
        if self._phases is not None:
            self.sites.append(Node((), ROWS if self._phases.is_per_row else SHARED))

    @staticmethod
    def can_hold(action: Action, limit: int) -> bool:
        """Whether the action has a tensor, of at most `limit` indices."""
        size = len(action.qubits) + (0 if isinstance(action.layer, Load) else len(action.turned))
        if isinstance(action.layer, Exchange):
            limit = min(limit, MOST_EXCHANGE_INDICES)
        return action.layer is None or size * (2 if isinstance(action.layer, Superoperator) else 1) <= limit

    def evaluate(self, numbers: Numbers, target: Target) -> list[Tensor]:
        """The sites' tensors."""
        device, leaves = target.device, []
        for name, nodes in self._fixed.items():
            leaves += [fixed_tensor(FIXED[name], device)] * len(nodes)
        for form, _, angles in self._rotations:
            leaves += _rotation_tensors(form, angles.evaluate(numbers, device))
        leaves += [layer_tensor(layer, node, numbers, target) for node, layer in self._layers.items()]
        sites = self.evaluation.run(leaves)
        if self._phases is not None:
            sites.append(torch.exp(-0.5j * self._phases.evaluate(numbers, device).sum(1))[None])
        return sites

    def _add(self, action: Action) -> None:
        kind, qubits, angle, layer = action
        if kind == "Z" and len(qubits) > 2:
            choice = next(self._indices)
            self._add_rotation("choice", (choice,), angle)
            for qubit in qubits:
                self._fixed["signs"].append(self._leaf((choice, self._end(qubit))))
            return
        # Axes go from the highest bit to the lowest: the diagonal qubits, the turned ones after, and those before.
        turned = action.turned[::-1]
        diagonal = [self._end(qubit) for qubit in qubits[len(turned) :][::-1]]
        before = [] if isinstance(layer, Load) else [self._end(qubit) for qubit in turned]
        after = [self._advance(qubit) for qubit in turned]
        indices = (*diagonal, *after, *before)
        if isinstance(layer, Superoperator):
            self.gaps.append(Gap(layer, diagonal, after, before))
        elif isinstance(layer, Exchange):
            self._add_rotation((layer, len(qubits)), indices, angle)
        elif layer is not None:
            self._layers[self._leaf(indices, not isinstance(layer, Fourier))] = layer
        elif angle is not None:
            self._add_rotation(kind * len(qubits), indices, angle)
        else:
            self._fixed["controlled flip" if diagonal else kind].append(self._leaf(indices))

    def _add_rotation(self, name: FormName, indices: tuple[int, ...], angle: Any) -> None:
        per_row = angle.per_row
        self._turns[name, per_row][self._leaf(indices, per_row)] = angle

    def _leaf(self, indices: tuple[int, ...], per_row: bool = False) -> Node:
        self._leaves.append(node := Node(indices, ROWS if per_row else SHARED))
        return node

    def _end(self, qubit: int) -> int:
        if qubit not in self.ends:
            self._fixed["zero"].append(self._leaf((self._advance(qubit),)))
        return self.ends[qubit]

    def _advance(self, qubit: int) -> int:
        index = self.ends[qubit] = next(self._indices)
        self.qubits[index] = qubit
        return index


def fixed_tensor(entries: np.ndarray, device: torch.device) -> Tensor:
    return constant(entries[..., None, None], np.complex128, device)


def _form(name: FormName) -> _Form:
    if isinstance(name, str):
        return FORMS[name]
    exchange, qubits = name
    turned = (exchange.zero ^ exchange.one).bit_count()
    controls, pair = exchange.zero >> turned, [exchange.zero % (1 << turned), exchange.one % (1 << turned)]
    still, moved = np.zeros((2, 1 << qubits - turned, 1 << turned, 1 << turned), complex)
    still[controls][np.ix_(pair, pair)], moved[controls][np.ix_(pair, pair)] = PAULIS["I"], PAULIS[exchange.axis]
    return _Form(*(part.reshape([2] * (qubits + turned)) for part in (still, moved, np.eye(1 << turned) - still)))


def _rotation_tensors(form: _Form, angles: Tensor) -> Sequence[Tensor]:
    """One for each column of the [rows or 1, count] angles."""
    device = angles.device
    half = (0.5 * angles.T).contiguous().view(angles.shape[1], *[1] * (form.still.ndim + 1), len(angles))
    tensors = half.cos() * fixed_tensor(form.still, device) + half.sin() * fixed_tensor(-1j * form.moved, device)
    return (tensors if form.fixed is None else tensors + fixed_tensor(form.fixed, device)).unbind()


def layer_tensor(layer: Layer, node: Node, numbers: Numbers, target: Target) -> Tensor:
    entries = _layer_entries(layer, numbers, target._replace(dtype=torch.complex128))
    tensor = entries.T.reshape(*[2] * len(node.indices), 1, len(entries))
    return tensor.expand(*tensor.shape[:-1], numbers.rows if node.rows else 1)


def _layer_entries(layer: Layer, numbers: Numbers, target: Target) -> Tensor:
    """[rows or 1, entries]."""
    if isinstance(layer, Load):
        width = len(layer.qubits)
        return initial_state([replace(layer, qubits=tuple(range(width)))], numbers.operands, width, target)
    if isinstance(layer, Fourier):
        identity = torch.eye(1 << len(layer.qubits), dtype=target.dtype, device=target.device)
        return (torch.fft.fft if layer.inverse else torch.fft.ifft)(identity, norm="ortho").reshape(1, -1)
    assert isinstance(layer, Dense)
    matrix = numbers.operands[layer.operand].to(target.device, target.dtype)
    matrix = matrix.mH if layer.adjoint else matrix
    if layer.controls:
        chosen = torch.arange(1 << len(layer.controls), device=target.device) == layer.control_value
        identity = torch.eye(matrix.shape[1], dtype=target.dtype, device=target.device)
        matrix = matrix[:, None].where(chosen[:, None, None], identity)
    return matrix.flatten(1)
