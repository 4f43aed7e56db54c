"""What the tables of gates and templates are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from qdp_plugins.encodings import Encoding
from qdp_plugins.layers import Layer

Qubits = Sequence[int]  # one for each of an operation's wires, in their order


class Role(NamedTuple):
    """How one of an operation's parameters is used."""

    rank: int  # its number of axes without a batch
    operand: bool = False  # amplitudes or a matrix, and not angles
    encoding: Encoding | None = None  # whose features it holds


ANGLE, VECTOR, AMPLITUDES, MATRIX = Role(0), Role(1), Role(1, operand=True), Role(2, operand=True)


@dataclass(frozen=True, eq=False)
class Rule:
    """`layers(qubits, *parameters, *settings)`. A parameter is an Angle, an array of them, or an operand's number."""

    layers: Callable[..., Sequence[Layer]]
    roles: tuple[Role, ...] = ()
    settings: Callable[[Any], tuple[Any, ...]] | None = None  # the rest of an operation's structure, hashable
    accepts: Callable[[Any], bool] | None = None
    data: Callable[[Any], tuple[Any, ...]] | None = None  # the parameters, if they are not the operation's own
