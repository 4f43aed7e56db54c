"""Finds the end of a circuit that is the same for all rows."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from qdp_plugins.layers import Dense, Exchange, Load, Local, Phase, mask_of
from qdp_plugins.layers.gates import support
from qdp_plugins.layers.noise import Superoperator
from qdp_plugins.passes.lowering import Lowered


class Split(NamedTuple):
    own: tuple[Lowered, ...]  # the loads, the layers that differ by row, and all that must come before those
    shared: tuple[Lowered, ...]


def split_off_shared(layers: Sequence[Lowered], batched: Collection[int]) -> Split:
    """`batched` lists the operands that differ by row."""
    own: list[Lowered] = []
    shared: list[Lowered] = []
    blocked = 0  # the qubits of later layers that stay
    for layer in reversed(layers):
        qubits = mask_of(layer.targets + layer.controls) if isinstance(layer, Superoperator) else support(layer)
        if qubits & blocked or isinstance(layer, Load) or _differs_by_row(layer, batched):
            own.append(layer)
            blocked |= qubits
        else:
            shared.append(layer)
    return Split(tuple(own[::-1]), tuple(shared[::-1]))


def _differs_by_row(layer: Lowered, batched: Collection[int]) -> bool:
    match layer:
        case Local(parts) | Phase(parts):
            return any(part.angle.per_row for part in parts)
        case Exchange():
            return layer.angle.per_row
        case Dense() | Superoperator():
            return layer.operand in batched
    return False
