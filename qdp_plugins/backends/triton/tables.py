"""What the kernels read about a run of sweeps: one array of int64 records, and one of int16 lookups."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qdp_plugins.backends.triton.frames import Shape
from qdp_plugins.backends.triton.kernels.indices import SIDES_SHIFT
from qdp_plugins.layers import Affine, Angle
from qdp_plugins.planning.fused import NO_SPIN, Chain, is_per_row
from qdp_plugins.planning.tables import HALF_TURNS, bits_of, slot_words


class Parity(NamedTuple):
    """A mask, as a frame sees it."""

    position: int
    tile: int  # of the tile's number, with the bit ALWAYS for a minus sign


def kinds_of(angles: Sequence[Angle]) -> int:
    """The kinds of value that they read."""
    return sum({word % 4 for angle in angles for word in slot_words(angle)})


def _angle_words(angles: Sequence[Angle], unit: float) -> list[int]:
    slots = [first | second << 32 for first, second in map(slot_words, angles)]
    return [*slots, *(bits_of(angle.scale * unit) for angle in angles), *(bits_of(angle.shift) for angle in angles)]


def chain_words(chains: Sequence[Chain]) -> tuple[list[int], int]:
    """The links, and how many each chain is padded to."""
    depth, words = max(map(len, chains), default=0), []
    for k in range(depth):
        spins = [chain[k] if k < len(chain) else NO_SPIN for chain in chains]
        words += _angle_words([spin.angle for spin in spins], HALF_TURNS)
        words += [bits_of(spin.axis[part]) for part in range(3) for spin in spins]
    return words or [0], depth


class GateList:
    """The chains that `prepare` multiplies into gates."""

    def __init__(self, group: int) -> None:
        self.group = group  # rotations that share their cosines start at a multiple of this
        self.chains: list[Chain] = []
        self.are_rotations: list[bool] = []

    def add(self, chains: Sequence[Chain], are_rotations: bool) -> int:
        if are_rotations:
            self.align()
        self.chains += chains
        self.are_rotations += [are_rotations] * len(chains)
        return len(self.chains) - len(chains)

    def align(self) -> None:
        self.add([()] * (-len(self.chains) % self.group), False)


class Tables:
    def __init__(self, shape: Shape) -> None:
        self.shape, self.group = shape, 2 if shape.thread == 2 else 4
        self.words: list[int] = []
        self.lookups: list[np.ndarray] = []
        self.common, self.own = GateList(self.group), GateList(self.group)  # for all rows, and for each
        self.diagonals: list[tuple[int, int]] = []  # for each tile of factors: where its terms are, and its number
        self.operands: dict[int, int] = {}  # the number that each matrix has here
        self.kinds = 0  # of step
        self._stored: dict[tuple[int, ...], int] = {}  # repeated layers share their records
        self._looked_up: dict[object, int] = {}
        self._lookups_size = 0

    def store(self, words: Sequence[int]) -> int:
        """Returns where they are."""
        key = tuple(words)
        if key not in self._stored:
            self._stored[key] = len(self.words)
            self.words += key
        return self._stored[key]

    def store_map(self, indices: Affine) -> int:
        return self.store([indices.offset, *indices.columns])

    def gates(self, chains: Sequence[Chain], are_rotations: bool = False, pad: bool = True) -> int:
        """The first one's number, inverted if each row has its own. With `pad` there is one for every axis."""
        padded = [*chains, *[()] * (self.group - len(chains))] if pad else chains
        if any(map(is_per_row, chains)):
            return ~self.own.add(padded, are_rotations)
        return self.common.add(padded, are_rotations)

    def operand(self, operand: int) -> int:
        return self.operands.setdefault(operand, len(self.operands))

    def tabulate(self, terms: int, tiles: int) -> int:
        """Returns the number of the first tile of factors."""
        self.diagonals += [(terms, tile) for tile in range(tiles)]
        return len(self.diagonals) - tiles

    def gather(self, origins: Affine, sides: Affine | None) -> tuple[int, int]:
        """Where the axes' columns are, and where the threads' shares are. `sides` maps a thread to its sides."""
        if (origins, sides) not in self._looked_up:
            shares = np.array([origins.offset | (sides.offset if sides else 0) << SIDES_SHIFT.value], np.uint16)
            for k in range(self.shape.tile - self.shape.thread):
                column = origins.columns[k] | (sides.columns[k] if sides else 0) << SIDES_SHIFT.value
                shares = np.concatenate([shares, shares ^ np.uint16(column)])
            self._looked_up[origins, sides] = self._add_lookup(shares.view(np.int16))
        return self.store(origins.columns[::-1][: self.shape.thread]), self._looked_up[origins, sides]

    def terms(self, unsorted: Sequence[tuple[Parity, Angle]]) -> int:
        """Returns where they are. kernels/parities.py gives the format."""
        terms = sorted(unsorted, key=lambda term: term[0])
        masks, chunk = tuple(parity.position for parity, _ in terms), self.shape.sizes[2] - 1
        if masks not in self._looked_up:
            lookups = np.full((-(-len(masks) // chunk), 1 << self.shape.tile), chunk, np.int16)
            for (number, mask), place in {(k // chunk, mask): k % chunk for k, mask in enumerate(masks)}.items():
                lookups[number, mask] = place
            self._looked_up[masks] = self._add_lookup(lookups.ravel())
        firsts: dict[tuple[int, int], int] = {}
        packed = [
            mask | firsts.setdefault((k // chunk, mask), k % chunk) << 16 | tile << 32
            for k, ((mask, tile), _) in enumerate(terms)
        ]
        angles = _angle_words([angle for _, angle in terms], -HALF_TURNS)
        return self.store([len(terms), self._looked_up[masks], *angles, *packed])

    def _add_lookup(self, entries: np.ndarray) -> int:
        self.lookups.append(entries)
        self._lookups_size += len(entries)
        return self._lookups_size - len(entries)
