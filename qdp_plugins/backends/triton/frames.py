"""Which amplitude of a tile each register of each thread holds.

A frame maps a position to an index within the tile. A position's top bits name a register, and its lowest a lane. A
gate needs its partners in one thread, so it needs a frame whose top columns are the flips that it makes: its axes. One
gather through shared memory leads from any frame to any other, and so a permutation of the tile costs nothing more.

A gather is quick if the lanes of a warp read from different banks. That holds if no XOR of the new frame's lane
columns is an XOR of the old frame's other columns. Lanes are chosen to make it so, in both directions.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

from qdp_plugins.backends.triton.kernels.indices import PADDED_TO
from qdp_plugins.layers import Affine
from qdp_plugins.layers.bits import combine

Vectors = tuple[int, ...]


class Shape(NamedTuple):
    """How a program holds a tile."""

    tile: int  # qubits in its registers
    thread: int  # those within one thread
    lanes: int  # those across the threads that use shared memory at once
    contiguous: int  # the lowest qubits, which every tile includes so that reads and writes fill cache lines

    @property
    def threads(self) -> int:
        return 1 << self.tile - self.thread

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The kernels' SIZES."""
        return self.tile, self.thread, max(self.threads, min(128, 1 << self.tile - 3))


def choose_shape(num_qubits: int, dtype: torch.dtype, most: int) -> Shape:
    """A wide state gets the smallest tile that needs no extra sweep: small tiles overlap reads and writes best."""
    contiguous, is_double = min(most // 3, most - 4), dtype is torch.complex128
    if most > 10 and is_double:  # twice the registers, and twice the bytes in a line
        most, contiguous = most - 1, contiguous - 1
    if num_qubits <= most:
        tile = max(num_qubits, min(most, PADDED_TO.value))
    else:
        tile = min(range(min(most, 10), most + 1), key=lambda size: -((size - num_qubits) // (size - contiguous)))
    # Two warps where there can be: within one, Triton gathers by shuffling every register with every other.
    thread = max(2, min(4 - is_double, tile - 6))
    return Shape(tile, thread, min(5 - is_double, tile - thread), contiguous)


class Span:
    """The XORs of some vectors."""

    def __init__(self, vectors: Iterable[int]) -> None:
        self.basis: dict[int, int] = {}  # by the length of each
        for vector in vectors:
            self.add(vector)

    def rest(self, vector: int) -> int:
        """0 if the span holds the vector."""
        while (length := vector.bit_length()) in self.basis:
            vector ^= self.basis[length]
        return vector

    def add(self, vector: int) -> None:
        if rest := self.rest(vector):
            self.basis[rest.bit_length()] = rest


def upper_columns(axes: Vectors, shape: Shape) -> Vectors:
    """All of a frame's columns but the lanes', top first: the axes, and then the highest qubits that they leave."""
    taken = {axis & -axis for axis in axes}
    others = [1 << bit for bit in reversed(range(shape.tile)) if 1 << bit not in taken]
    return (*axes, *others)[: shape.tile - shape.lanes]


def upper_columns_of(frame: Affine, shape: Shape) -> Vectors:
    return frame.columns[shape.lanes :][::-1]


@lru_cache(maxsize=1024)
def completed(upper: Vectors, offset: int, neighbours: tuple[Vectors, ...], shape: Shape) -> Affine:
    """The frame whose lanes read well from its neighbours' frames, given their upper columns."""
    spans = [Span(vectors) for vectors in (upper, *neighbours)]
    lanes = []
    for _ in range(shape.lanes):
        # Each span lacks some qubit. An XOR of those is outside any two of the spans, and nearly always outside three.
        lacking = [next(1 << bit for bit in range(shape.tile) if span.rest(1 << bit)) for span in spans]
        candidates = (combine(lacking, choice) for choice in range(1, 1 << len(spans)))
        lanes.append(max(candidates, key=lambda vector: [bool(span.rest(vector)) for span in spans]))
        for span in spans:
            span.add(lanes[-1])
    return Affine((*lanes, *reversed(upper)), offset)


def in_a_row(uppers: Sequence[Vectors], offsets: Sequence[int], last: Affine, shape: Shape) -> list[Affine]:
    """Frames that lead from the plain one to `last`."""
    around = [upper_columns((), shape), *uppers, upper_columns_of(last, shape)]
    return [completed(upper, offsets[k], (around[k], around[k + 2]), shape) for k, upper in enumerate(uppers)]


@lru_cache(maxsize=1024)
def gathers(old: Affine, new: Affine, shape: Shape) -> tuple[Affine, ...]:
    """For each gather between two frames, where each position comes from. Two quick ones beat a slow one."""
    origins = old.inverse().after(new)
    banks = Span(column & (1 << shape.lanes) - 1 for column in origins.columns[: shape.lanes])
    if len(banks.basis) >= shape.lanes - 1:
        return (origins,)
    between = completed(upper_columns_of(new, shape), 0, (upper_columns_of(old, shape),), shape)
    return old.inverse().after(between), between.inverse().after(new)
