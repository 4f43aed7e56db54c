"""Each step of a sweep as the records of kernels, forward or backward.

Amplitudes never move within a tile. A permutation only changes the frame: where each index lies.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from qdp_plugins.backends.numba.angles import Angles
from qdp_plugins.backends.numba.code import Code
from qdp_plugins.backends.numba.kernels import diagonals, gates, matrices, parities, rotations, tiles
from qdp_plugins.backends.numba.kernels.common import RUN
from qdp_plugins.backends.numba.kernels.work import LANE, Variant
from qdp_plugins.backends.numba.regions import Port
from qdp_plugins.layers import Angle, Dense, Exchange, mask_of, qubits_of
from qdp_plugins.layers.bits import combine, place_bits
from qdp_plugins.layers.gates import support
from qdp_plugins.planning.fused import Spin
from qdp_plugins.planning.fusion import AXES
from qdp_plugins.planning.schedule import flipped
from qdp_plugins.planning.steps import Diagonal, Measure, Product
from qdp_plugins.planning.tables import bits_of

QUARTER_TURN = Angle(math.pi / 2)
ONE = bits_of(1.0)


class Frame(NamedTuple):
    """An index lies at `start`, XOR the directions of its set bits. Those of qubits outside the tile are 0."""

    start: int
    directions: list[int]
    other: int = 0  # from there to the cotangent

    def at(self, index: int) -> int:
        return self.start ^ combine(self.directions, index)

    def on(self, state: int, cotangent: int) -> "Frame":
        """With the two in the tiles that start at these places."""
        return Frame(self.start | state, self.directions, state ^ cotangent)


class Steps:
    """Collects the records of one sweep: `once` for what all tiles share, and `each` for every group of tiles."""

    def __init__(self, code: Code, angles: Angles, tile: int) -> None:
        self.code, self.angles, self.tile, self.qubits = code, angles, tile, qubits_of(tile)
        self.once: list[int] = []
        self.each: list[int] = []
        self.tables: dict[int, tuple[int, int]] = {}  # where each shared diagonal's cosines and sines are, by its id
        self.phase_count = 0

    def add(self, kernel: Callable[..., None], words: Iterable[int], cycles: int = 0, variant: Variant = 0) -> None:
        self.each.append(self.code.record(kernel, words, variant))
        self.code.cycles_by_group += 50 + cycles

    def walk(self, directions: Iterable[int]) -> int:
        return self.code.add([*directions, 0])

    def _others(self, frame: Frame, mask: int) -> list[int]:
        return [frame.directions[qubit] for qubit in self.qubits if not mask >> qubit & 1]

    def rotations(self, angles: dict[int, Angle], frame: Frame, backward: bool) -> None:
        """As many at once as the registers hold: 32 of them with AVX-512, and 16 otherwise."""
        most, qubits = 3 + (self.code.vector_bytes == 64) - backward, list(angles)
        passes = -(-len(qubits) // most)
        for k in range(passes):
            some = qubits[len(qubits) * k // passes : len(qubits) * (k + 1) // passes]
            listed = self.code.add([word for q in some for word in (frame.directions[q], self.angles.place(angles[q]))])
            walk, size = self.walk([1, *self._others(frame, mask_of(some))]), 2 << len(self.qubits) - len(some)
            words = rotations.Rotate(frame.start, frame.other, listed, size, walk)
            kernel = rotations.unrotate if backward else rotations.rotate
            self.add(kernel, words, (5 + 7 * backward) << len(self.qubits), len(some))

    def pairs(self, chain: int, zero: int, flip: int, involved: int, frame: Frame, backward: bool) -> None:
        """A chain's gate between the indices that have this pattern on the involved qubits, and those XOR `flip`."""
        others, outer = self._others(frame, involved), involved & ~self.tile
        places = frame.at(zero), frame.other, combine(frame.directions, flip)
        words = gates.Pairs(*places, 1 << len(others), self.walk(others), chain, outer, zero & outer)
        self.add(gates.undo_gate if backward else gates.apply_gate, words, (10 + 15 * backward) << len(others))

    def exchange(self, layer: Exchange, frame: Frame, backward: bool) -> None:
        chain = self.angles.chain((Spin(AXES[layer.axis], layer.angle),))
        self.pairs(chain, place_bits(layer.zero, layer.qubits), flipped(layer), support(layer), frame, backward)

    def product(self, step: Product, frame: Frame, backward: bool) -> None:
        outer = [qubit for qubit in range(len(frame.directions)) if not self.tile >> qubit & 1]
        given = dict.fromkeys(qubits_of(step.hadamards), (Spin(AXES["Y"], QUARTER_TURN),)) | step.chains
        chains = [self.angles.chain(given.get(qubit, ())) for qubit in self.qubits + outer]
        lists = self.code.add(chains), self.code.add(1 << qubit for qubit in outer)
        walk = self.walk(self._others(frame, 0))
        words = gates.Factors(frame.start, frame.other, len(self.qubits), walk, len(outer), *lists)
        if not backward:
            self.add(gates.write_product, words, 5 << len(self.qubits))
            return
        for qubit, chain in reversed(list(zip(self.qubits, chains))):  # the qubits that are undone are back at 0
            self.pairs(chain, 0, 1 << qubit, self.tile >> qubit << qubit, frame, backward)
        if outer:
            self.add(gates.undo_outer_factors, words, 10 * len(outer) ** 2)

    def _runs(self, frame: Frame, involved: int, skipped: int = 0) -> tuple[diagonals.Runs, list[int]]:
        """A walk by cells, and the bit of a cell's number that each qubit sets."""
        order = self._others(frame, involved | skipped)
        run = min(len(order), RUN.bit_length() - 1)  # beyond that, more cells keep the sums short
        bits, weights = len(order) - run, [0] * len(frame.directions)
        for qubit in qubits_of(involved):
            order.append(frame.directions[qubit])
            weights[qubit], bits = 1 << bits, bits + 1
        self.code.reserve("cells", self.code.vector_bytes << bits)
        return diagonals.Runs(frame.start, frame.other, 1 << bits, run, self.walk(order)), weights

    def _terms(self, entries: Sequence[tuple[int, int, int, int]], cells: int) -> parities.TermList:
        return parities.TermList(self.code.add([word for entry in entries for word in entry]), len(entries), cells)

    def _walsh(self, cells: int, kind: str) -> None:
        if cells > 1:
            self.add(parities.walsh, parities.Cells(cells.bit_length() - 1), 6 * cells, kind)

    def diagonal(self, step: Diagonal, frame: Frame, backward: bool, is_wanted: bool = False) -> None:
        involved = 0
        for term in step.terms:
            involved |= term.mask
        runs, weights = self._runs(frame, involved & self.tile)
        entries = [(self.angles.place(a, False), combine(weights, m), m & ~self.tile, ONE) for m, a in step.terms]
        if step.tabulated:
            if id(step) not in self.tables:
                self.tables[id(step)] = self._tabulate(entries, runs.cells)
            runs = runs._replace(cosines=self.tables[id(step)][0], sines=self.tables[id(step)][1])
        else:
            self.add(parities.spread_turns, self._terms(entries, runs.cells), 12 * runs.cells + 10 * len(entries))
            self._walsh(runs.cells, "turns")
        kernel, variant = diagonals.undo_phases if backward else diagonals.apply_phases, int(step.tabulated)
        self.add(kernel, runs, (4 + 5 * backward) << len(self.qubits), variant)
        if is_wanted:
            self._walsh(runs.cells, "cells")
            self.add(parities.collect_slopes, self._terms(entries, runs.cells), 5 * len(entries))

    def _tabulate(self, entries: Sequence[tuple[int, int, int, int]], cells: int) -> tuple[int, int]:
        """The lanes take the lowest bits of the cells, just as they take the outer qubits elsewhere."""
        code, vectors = self.code, max(1, cells >> self.code.lane_bits)
        by_lane = [(place, cell >> code.lane_bits, cell % code.lanes, ONE) for place, cell, _, _ in entries]
        cosines, sines = self.phase_count, self.phase_count + vectors * code.lanes
        self.phase_count += 2 * vectors * code.lanes
        code.reserve("phases", self.phase_count * code.vector_bytes // code.lanes)
        self.once.append(code.record(parities.spread_turns, self._terms(by_lane, vectors)._replace(indices=LANE)))
        if vectors > 1:
            self.once.append(code.record(parities.walsh, parities.Cells(vectors.bit_length() - 1), "turns"))
        self.once.append(code.record(diagonals.tabulate, diagonals.PhaseTable(vectors, cosines, sines)))
        return cosines, sines

    def measure(self, step: Measure, frame: Frame, backward: bool, port: Port) -> None:
        """Index j and j ^ x add the same, so the walk keeps one flipped qubit at 0."""
        skipped, first, varying = step.x & -step.x, step.readings[0].z, 0
        for reading in step.readings:
            varying |= reading.z ^ first
        walked, directions = self.tile & ~skipped, list(frame.directions)
        # All the words have a Z on these. One of them stands for their parity, which the others' directions then keep.
        string = qubits_of(first & walked & ~varying)
        for qubit in string[1:]:
            directions[qubit] ^= directions[string[0]]
        involved = varying & walked | mask_of(string[:1])
        runs, weights = self._runs(frame._replace(directions=directions), involved, skipped)
        runs = runs._replace(flip=combine(frame.directions, step.x), is_imaginary=step.imaginary)
        factors = {sign: bits_of(sign * (2.0 if step.x else 1.0)) for sign in (1, -1)}
        entries = [(column, combine(weights, z), z & ~self.tile, factors[sign]) for column, z, sign in step.readings]
        terms = self._terms(entries, runs.cells)._replace(array=port.region, width=port.array.stride)
        if backward:
            self.add(parities.spread_weights, terms, 20 * len(entries))
            self._walsh(runs.cells, "cells")
            self.add(diagonals.seed_cotangent, runs, 8 * runs.cells << runs.run)
        else:
            self.add(diagonals.sum_products, runs, 4 * runs.cells << runs.run)
            self._walsh(runs.cells, "cells")
            self.add(parities.collect_expectations, terms, 20 * len(entries))

    def _operand(self, layer: Dense, port: Port, is_adjoint: bool) -> matrices.Operand:
        if port.array.width != 2 << 2 * len(layer.targets):
            raise ValueError(f"Operand {layer.operand} is no complex matrix on {len(layer.targets)} qubits.")
        self.code.reserve("matrix", matrices.MATRIX_VECTORS * self.code.vector_bytes)
        self.code.reserve("entries", matrices.ENTRY_WORDS * 8)
        outer = mask_of(layer.controls) & ~self.tile
        pattern = place_bits(layer.control_value, layer.controls) & outer
        return matrices.Operand(port.region, port.array.stride, 1 << len(layer.targets), is_adjoint, outer, pattern)

    def _columns(self, layer: Dense, frame: Frame) -> matrices.Columns:
        offsets, others = [0], self._others(frame, support(layer))
        for target in layer.targets:
            offsets += [offset ^ frame.directions[target] for offset in offsets]
        batch, rest = [*others, 0, 0][: matrices.BATCH_BITS], others[matrices.BATCH_BITS :]
        start = frame.at(place_bits(layer.control_value, layer.controls))
        lists = self.code.add(offsets), self.code.add(batch)
        return matrices.Columns(start, frame.other, len(offsets), *lists, 1 << len(rest), self.walk(rest))

    def gather(self, layer: Dense, port: Port, backward: bool) -> None:
        self.add(matrices.gather_matrix, self._operand(layer, port, layer.adjoint != backward), port.array.width * 3)

    def matrix(self, layer: Dense, frame: Frame) -> None:
        """Applies the gathered one. The result goes to the frame's other tile, which may be its own."""
        if frame.other and mask_of(layer.controls) & self.tile:
            size = 2 << len(self.qubits)
            self.add(tiles.copy_tile, tiles.Range(frame.start & -size, size, frame.other), 2 * size)
        self.add(matrices.apply_matrix, self._columns(layer, frame), 2 << len(layer.targets) + len(self.qubits))

    def matrix_gradient(self, layer: Dense, frame: Frame, sums: Port) -> None:
        self.add(matrices.sum_outer_products, self._columns(layer, frame), 3 << len(layer.targets) + len(self.qubits))
        repeats = 1 << max(0, matrices.BATCH_BITS - (self.tile & ~support(layer)).bit_count())
        operand = self.code.add(self._operand(layer, sums, layer.adjoint))
        self.add(matrices.deposit_matrix, (operand, bits_of(1 / repeats)), 15 * sums.array.width)
