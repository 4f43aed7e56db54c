"""Cuts a block's work into sweeps, each of which needs only one tile's worth of qubits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from qdp_plugins.layers import Affine, Term, mask_of, qubits_of


class Tiling(NamedTuple):
    tile: int  # qubits in a program's registers
    thread: int  # those within one thread
    contiguous: int  # the lowest qubits, which every tile includes so that reads and writes fill cache lines

    @property
    def threads(self) -> int:
        return 1 << self.tile - self.thread

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The kernels' SIZES."""
        return self.tile, self.thread, 2 * self.threads


def choose_tiling(num_qubits: int, dtype: torch.dtype, most: int) -> Tiling:
    """A wide state gets the smallest tile that needs no extra sweep: small tiles overlap reads and writes best."""
    contiguous = most // 3
    if most > 10 and dtype is torch.complex128:  # twice the registers, and twice the bytes in a line
        most, contiguous = most - 1, contiguous - 1
    if num_qubits <= most:
        tile = max(num_qubits, min(most, 7))  # at least a warp's worth
    else:
        tile = min(range(min(most, 10), most + 1), key=lambda size: -((size - num_qubits) // (size - contiguous)))
    widest = 4 if tile > 9 and dtype is torch.complex64 else 3
    return Tiling(tile, max(2, min(widest, tile - 5)), contiguous)


class Gates(NamedTuple):
    numbers: dict[int, int]  # by qubit
    undo: bool = True  # a block's very first gates need only their gradients


class Hadamards(NamedTuple):
    numbers: dict[int, int]


class Terms(NamedTuple):
    terms: tuple[Term, ...]
    measured: bool = False


Work = Gates | Hadamards | Terms | Affine  # a map gives the index that each amplitude comes from


@dataclass
class Sweep:
    qubits: int  # the tile's, as a mask
    source: Affine | None = None
    steps: list[Work] = field(default_factory=list)


def schedule(work: Iterable[Work], num_qubits: int, tiling: Tiling) -> list[Sweep]:
    lowest = (1 << tiling.contiguous) - 1
    sweeps = [Sweep(lowest)]
    for item in work:
        sweep = sweeps[-1]
        if isinstance(item, Terms):
            sweep.steps.append(item)
        elif isinstance(item, Affine):
            if not sweep.steps:
                sweep.source = item if sweep.source is None else sweep.source.after(item)
            elif (sweep.qubits | item.changed).bit_count() <= tiling.tile:
                sweep.qubits |= item.changed
                sweep.steps.append(item)
            else:
                sweeps.append(Sweep(lowest, item))
        else:
            left = mask_of(item.numbers)
            while left:
                sweep = sweeps[-1]
                sweep.qubits = _grown(sweep.qubits, left, tiling.tile)
                if taken := left & sweep.qubits:
                    sweep.steps.append(item._replace(numbers={q: item.numbers[q] for q in qubits_of(taken)}))
                if left := left & ~taken:
                    sweeps.append(Sweep(lowest))
    for sweep in sweeps:
        sweep.qubits = _grown(sweep.qubits, (1 << max(num_qubits, tiling.tile)) - 1, tiling.tile)
    return sweeps


def _grown(qubits: int, candidates: int, size: int) -> int:
    return qubits | mask_of(qubits_of(candidates & ~qubits)[: size - qubits.bit_count()])
