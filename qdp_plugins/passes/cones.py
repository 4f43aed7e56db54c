"""Light cones: which gates, and which qubits, can affect a measurement.

A measured operator is carried back through the circuit. For each qubit we know only whether it may have an X part
there, and whether a Z part. A gate that commutes with all that this allows is left out. So diagonal gates widen a cone
by their own reach, however many of them follow each other.

Every rule only joins sets, so a cone is the union of the cones of its seeds: X on one qubit, or Z on one. One walk
finds those of all the seeds at once, with a bit for each.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from qdp_plugins.layers import Dense, Word, qubits_of
from qdp_plugins.passes.actions import Action


class Cone(NamedTuple):
    seeds: int  # a mask: bit q is X on qubit q, bit n + q is Z on it, and bit 2n is the gates that are not unitary
    qubits: int  # a mask

    @property
    def width(self) -> int:
        return self.qubits.bit_count()

    def __or__(self, other: "Cone") -> "Cone":
        return Cone(self.seeds | other.seeds, self.qubits | other.qubits)


def union(cones: Iterable[Cone]) -> Cone:
    return reduce(Cone.__or__, cones, Cone(0, 0))


class LightCones:
    """The cones of any measurement whose X and Z parts lie within those of `measured`."""

    def __init__(self, num_qubits: int, actions: Sequence[Action], measured: Word) -> None:
        self.num_qubits, self.actions = num_qubits, actions
        self._keepers = [0] * len(actions)  # the seeds that each action can affect
        self._positions: list[list[int]] = [[] for _ in range(num_qubits)]  # of the kept actions that start on a qubit
        self._qubits = _transposed(self._walk_back(measured), 2 * num_qubits + 1)  # of each seed's cone

    def parts(self, operator: Word) -> list[Cone]:
        """Cones that share no qubit. The operator's expectation is the product of its parts' on each."""
        n, covered = self.num_qubits, 0
        seeds = [(operator.x & 1 << q) | (operator.z & 1 << q) << n for q in qubits_of(operator.x | operator.z)]
        if self._qubits[2 * n]:  # a gate that changes the norm changes every result
            seeds.append(1 << 2 * n)
        parts: list[Cone] = []
        for some in seeds:
            cone = union(Cone(1 << seed, self._qubits[seed]) for seed in qubits_of(some))
            if shared := cone.qubits & covered:
                for k in reversed(range(len(parts))):
                    if parts[k].qubits & shared:
                        shared &= ~parts[k].qubits
                        cone |= parts.pop(k)
                    if not shared:
                        break
            parts.append(cone)
            covered |= cone.qubits
        return parts

    def inside(self, cone: Cone) -> list[Action]:
        """The actions of a cone, in their order."""
        near = (position for qubit in qubits_of(cone.qubits) for position in self._positions[qubit])
        return [self.actions[position] for position in sorted(k for k in near if self._keepers[k] & cone.seeds)]

    def changes_norm(self, cone: Cone) -> bool:
        return bool(cone.seeds >> 2 * self.num_qubits)

    def measured_in(self, cone: Cone) -> int:
        """The mask of the qubits that the cone starts from."""
        return (cone.seeds | cone.seeds >> self.num_qubits) & (1 << self.num_qubits) - 1

    @cached_property
    def depth(self) -> float:
        """How many actions that some cone keeps there are for each qubit."""
        return sum(map(len, self._positions)) / max(1, sum(map(bool, self._positions)))

    def _walk_back(self, measured: Word) -> list[int]:
        """Returns, for each qubit, the seeds whose cones reach it."""
        n = self.num_qubits
        # The seeds whose operator may by now have an X part on each qubit, and a Z part.
        x = [measured.x & 1 << qubit for qubit in range(n)]
        z = [(measured.z & 1 << qubit) << n for qubit in range(n)]
        for position in reversed(range(len(self.actions))):
            action = self.actions[position]
            if keepers := _carry_back(action, x, z, always=1 << 2 * n):
                self._keepers[position] = keepers
                self._positions[action.qubits[0]].append(position)
        return [with_x | with_z for with_x, with_z in zip(x, z)]


def _carry_back(action: Action, x: list[int], z: list[int], always: int) -> int:
    """Updates the parts to what they are before the action. Returns the seeds that may not commute with it."""
    kind, qubits = action.kind, action.qubits
    if kind == "H":
        (qubit,) = qubits
        x[qubit], z[qubit] = z[qubit], x[qubit]
        return x[qubit] | z[qubit]
    if kind == "flip" and len(qubits) == 2:
        target, control = qubits
        keepers = z[target] | x[control]
        x[target] |= x[control]
        z[control] |= z[target]
        return keepers
    if kind == "flip":
        return z[qubits[0]]
    if kind == "X":
        x[qubits[0]] |= z[qubits[0]]
        return z[qubits[0]]
    turned = action.turned
    keepers = always if isinstance(action.layer, Dense) and not action.layer.unitary else 0
    for qubit in qubits:
        keepers |= x[qubit]
    for qubit in turned:
        keepers |= z[qubit]
    for qubit in qubits:
        z[qubit] |= keepers
    for qubit in turned:
        x[qubit] |= keepers
    return keepers


def _transposed(masks: Sequence[int], bits: int) -> list[int]:
    """Bit j of result k is bit k of mask j. In NumPy, since a deep circuit sets them all."""
    size = -(-bits // 8)
    packed = np.frombuffer(b"".join(mask.to_bytes(size, "little") for mask in masks), np.uint8).reshape(-1, size)
    result = [0] * (8 * size)
    for bit in range(8):
        rows = np.packbits(packed.T >> bit & 1, axis=1, bitorder="little")
        result[bit::8] = [int.from_bytes(row.tobytes(), "little") for row in rows]
    return result
