"""Writes chains and sweeps into the tables that the kernels read. Each kernel file describes its own layout."""

import math
import struct
from collections.abc import Sequence

import numpy as np

from qdp_plugins.backends.triton.kernels import sweep as kernel
from qdp_plugins.backends.triton.kernels.angles import PER_ROW, SHARED
from qdp_plugins.backends.triton.schedule import Gates, Hadamards, Sweep, Terms, Tiling, Work
from qdp_plugins.layers import Affine, Angle, Slot, Term, qubits_of
from qdp_plugins.layers.bits import pick_bits
from qdp_plugins.planning.fused import NO_SPIN, Chain

HALF_TURNS = 0.25 / math.pi  # from an angle in radians to half of it in turns


def bits_of(real: float) -> int:
    return struct.unpack("q", struct.pack("d", real))[0]


def _kind(slot: Slot) -> int:
    return (PER_ROW if slot.per_row else SHARED).value


def _angle_words(angles: Sequence[Angle], unit: float) -> list[int]:
    slots = [sum(4 * slot.column + _kind(slot) << 32 * k for k, slot in enumerate(angle.slots)) for angle in angles]
    return [*slots, *(bits_of(angle.scale * unit) for angle in angles), *(bits_of(angle.shift) for angle in angles)]


def chain_words(chains: Sequence[Chain]) -> tuple[list[int], int]:
    """The table, and its depth."""
    depth, words = max(map(len, chains), default=0), []
    for k in range(depth):
        spins = [chain[k] if k < len(chain) else NO_SPIN for chain in chains]
        words += _angle_words([spin.angle for spin in spins], HALF_TURNS)
        words += [bits_of(spin.axis[part]) for part in range(3) for spin in spins]
    return words or [0], depth


class SweepTable:
    def __init__(self, num_qubits: int, tiling: Tiling) -> None:
        self.width, self.tiling = max(num_qubits, tiling.tile), tiling
        self.words: list[int] = []
        self.lookups = [np.zeros(1 << tiling.tile, np.int16)]
        self._stored: dict[tuple[int, ...], int] = {}  # repeated layers share their records
        self._looked_up: dict[tuple[int, ...], int] = {}

    def _store(self, words: Sequence[int]) -> int:
        key = tuple(words)
        if key not in self._stored:
            self._stored[key] = len(self.words)
            self.words += key
        return self._stored[key]

    def add(self, sweep: Sweep, start: int = kernel.LOADED.value, data: Sequence[int] = ()) -> int:
        """Returns where the sweep's record is."""
        inner, outer = qubits_of(sweep.qubits), qubits_of((1 << self.width) - 1 & ~sweep.qubits)
        plain = Affine(tuple(1 << qubit for qubit in inner + outer))
        source = plain if sweep.source is None else self._padded(sweep.source).after(plain)
        maps = [self._store([each.offset, *each.columns]) for each in (source, plain)]
        steps = [word for step in sweep.steps for word in self._step(step, inner, outer)]
        return self._store([start, self._store(data), *maps, len(sweep.steps), *steps])

    def _padded(self, source: Affine) -> Affine:
        return source._replace(columns=source.columns + Affine.identity(self.width).columns[len(source.columns) :])

    def _step(self, step: Work, inner: list[int], outer: list[int]) -> tuple[int, int, int]:
        match step:
            case Gates(numbers, undo):
                top_first = [numbers.get(qubit, -1) for qubit in reversed(inner)]
                return kernel.GATES.value, self._store(top_first + [-1] * self.tiling.thread), undo
            case Hadamards(numbers):
                mask = sum(1 << k for k, qubit in enumerate(reversed(inner)) if qubit in numbers)
                return kernel.HADAMARDS.value, mask, bits_of(0.5 ** (len(numbers) / 2))
            case Terms(terms, measured):
                kinds = sum({_kind(slot) for term in terms for slot in term.angle.slots})
                return (kernel.PARITIES if measured else kernel.PHASE).value, self._terms(terms, inner, outer), kinds
        source = self._padded(step)
        images = [source.offset, *(source.columns[qubit] for qubit in inner + outer)]
        return kernel.GATHER.value, self._store([pick_bits(image, inner) for image in images]), 0

    def _terms(self, unsorted: Sequence[Term], inner: list[int], outer: list[int]) -> int:
        split = {mask: (pick_bits(mask, inner), pick_bits(mask, outer)) for mask in {term.mask for term in unsorted}}
        terms = sorted(unsorted, key=lambda term: split[term.mask])
        masks, chunk = tuple(split[term.mask][0] for term in terms), self.tiling.sizes[2]
        firsts: dict[tuple[int, int], int] = {}
        packed = [mask | firsts.setdefault((k // chunk, mask), k % chunk) << 16 for k, mask in enumerate(masks)]
        if masks not in self._looked_up:
            self._looked_up[masks] = len(self.lookups) << self.tiling.tile
            for start in range(0, len(masks), chunk):
                lookup, some = np.full(1 << self.tiling.tile, -1, np.int16), masks[start : start + chunk]
                np.maximum.at(lookup, list(some), np.arange(len(some), dtype=np.int16))
                self.lookups.append(lookup)
        packed = [word | split[term.mask][1] << 32 for word, term in zip(packed, terms)]
        angles = _angle_words([term.angle for term in terms], -HALF_TURNS)
        return self._store([len(terms), self._looked_up[masks], *angles, *packed])
