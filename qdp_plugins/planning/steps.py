"""The steps that a sweep takes each tile through. They name the state's own qubits, and hold no numbers."""

from typing import NamedTuple

from qdp_plugins.layers import Affine, Angle, Dense, Exchange, Term
from qdp_plugins.planning.fused import Chain


class Product(NamedTuple):
    """Writes the state that these gates make of |0...0>. They may be on any qubits, and only one field is filled."""

    chains: dict[int, Chain]
    hadamards: int  # a mask


class Rotations(NamedTuple):
    """RY on qubits of the tile. Being real, it costs a third as much as a general gate."""

    angles: dict[int, Angle]


class Gates(NamedTuple):
    """General gates on qubits of the tile."""

    chains: dict[int, Chain]


class Hadamards(NamedTuple):
    mask: int  # within the tile


class Diagonal(NamedTuple):
    """Parity terms on any qubits."""

    terms: tuple[Term, ...]
    tabulated: bool = False  # whether it is the same for every row and tile, so that one table serves them all


class Move(NamedTuple):
    """A permutation that involves only qubits of the tile."""

    destination: Affine  # where each amplitude goes


class Reading(NamedTuple):
    column: int  # of the expectations
    z: int
    sign: int


class Measure(NamedTuple):
    """The Pauli words that flip the same qubits, all in the tile, and so share their products of amplitudes.

    Each is the sum over j of sign * (-1)^parity(j & z) * the real or imaginary part of conj(state[j ^ x]) * state[j].
    """

    x: int
    imaginary: bool
    readings: tuple[Reading, ...]


# An Exchange flips qubits of the tile, and a Dense targets them. Their controls may be anywhere.
TileStep = Product | Rotations | Gates | Hadamards | Diagonal | Move | Exchange | Dense | Measure
