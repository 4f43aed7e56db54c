"""A sweep as records: reading the tiles, taking them through the steps or back, and writing them."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple, assert_never

from qdp_plugins.backends.numba.angles import Angles
from qdp_plugins.backends.numba.code import Array, Code
from qdp_plugins.backends.numba.kernels import angles as angle_kernels
from qdp_plugins.backends.numba.kernels import driver, tiles
from qdp_plugins.backends.numba.kernels.work import PLAIN, SOURCE
from qdp_plugins.backends.numba.regions import Port
from qdp_plugins.backends.numba.steps import QUARTER_TURN, Frame, Steps
from qdp_plugins.layers import Affine, Angle, Dense, Exchange, qubits_of
from qdp_plugins.layers.bits import combine
from qdp_plugins.planning.fused import is_lossy
from qdp_plugins.planning.schedule import Sweep
from qdp_plugins.planning.steps import Diagonal, Gates, Hadamards, Measure, Move, Product, Rotations, TileStep
from qdp_plugins.planning.tables import PER_ROW, SHARED

LEAD, LEAD_QUBITS = 4, 10  # blocks of states this wide are fetched so many visits ahead
SET_BITS = 5  # a first-level cache has a set for each of this many low bits of an amplitude's place


class Ports(NamedTuple):
    """What the steps read, and where their results go."""

    per_row: Array | None
    shared: Array | None
    matrices: Mapping[int, Port]  # by operand
    words: Port | None  # the expectations' sums, or in the backward pass their weights
    wanted_slots: int = 0  # PER_ROW, SHARED or both
    gradients: Mapping[int, Port] = {}  # the sums of the wanted matrices'

    def wants(self, step: TileStep) -> bool:
        if isinstance(step, Dense):
            return step.operand in self.gradients
        slots = (slot for angle in _angles_of(step) for slot in angle.slots)
        return any(self.wanted_slots & (PER_ROW if slot.per_row else SHARED) for slot in slots)


def _angles_of(step: TileStep) -> Sequence[Angle]:
    match step:
        case Product() | Gates():
            return [spin.angle for chain in step.chains.values() for spin in chain]
        case Rotations(angles):
            return list(angles.values())
        case Diagonal(terms):
            return [term.angle for term in terms]
        case Exchange():
            return [step.angle]
    return []


def _basis(preferred: Sequence[int], mask: int) -> list[int]:
    """Of the indices within the mask, starting with what the preferred ones have there."""
    chosen: dict[int, int] = {}  # by their top bit
    for vector in [*preferred, *(1 << qubit for qubit in qubits_of(mask))]:
        vector &= mask
        while vector.bit_length() in chosen:
            vector ^= chosen[vector.bit_length()]
        if vector:
            chosen[vector.bit_length()] = vector
    return list(chosen.values())


class SweepRecords:
    """Regions of states are given by their numbers. None stands for one that is not there, or not wanted."""

    def __init__(self, code: Code, sweep: Sweep, num_qubits: int, ports: Ports) -> None:
        self.code, self.sweep, self.num_qubits, self.ports = code, sweep, num_qubits, ports
        self.angles = Angles(code, ports.per_row, ports.shared)
        self.steps = Steps(code, self.angles, sweep.qubits)
        self.size = 2 << sweep.qubits.bit_count()  # of a tile, in vectors
        self.frames = self._frames()
        self.line = self._line()

    def _frames(self) -> list[Frame]:
        """Before each step, and after the last. That one is skewed, so that far strides fall into different sets."""
        directions = [0] * self.num_qubits
        for k, qubit in enumerate(self.steps.qubits):
            directions[qubit] = 2 << k | 2 << k % SET_BITS
        frames = [Frame(0, directions)]
        for step in reversed(self.sweep.steps):
            frame = frames[-1]
            if isinstance(step, Move):
                columns, offset = step.destination
                frame = Frame(frame.at(offset), [combine(frame.directions, column) for column in columns])
            elif isinstance(step, Hadamards):  # a quarter turn about Y, and then X
                frame = Frame(frame.at(step.mask), frame.directions)
            frames.append(frame)
        return frames[::-1]

    def forward(self, source: int | None, target: int | None) -> int:
        self.code.reserve("tiles", self.size * self.code.vector_bytes)
        if source is not None:
            self._transfer(source, self.frames[0], self.sweep.source)
        may_be_bad = any(map(_angles_of, self.sweep.steps))
        for step, frame in zip(self.sweep.steps, self.frames):
            if may_be_bad and not isinstance(step, Product):
                self._spoil()
                may_be_bad = False
            self._step(step, frame, backward=False)
        if may_be_bad:
            self._spoil()
        if target is not None:
            self._transfer(target, self.frames[-1], None, writes=True)
        return self._finish()

    def _spoil(self) -> None:
        self.steps.add(angle_kernels.spoil, angle_kernels.Spoil(0, self.size))

    def backward(
        self,
        state: int | None,
        cotangent: int | None,
        state_out: int | None,
        cotangent_out: int | None,
        only_reads: bool = False,
    ) -> int:
        """The state is the one that came out, or for a lossy sweep the one that went in.

        The cotangent is in tile 0. A lossy matrix takes the state on to a new tile, and leaves the old one for later.
        """
        sweep, frames, size = self.sweep, self.frames, self.size
        final_map, ket = sweep.source if only_reads else None, size
        steps = list(zip(sweep.steps, frames))
        if sweep.is_lossy:
            if state is not None:
                self._transfer(state, frames[0].on(ket, 0), sweep.source)
            for k, (step, frame) in enumerate(steps):
                if isinstance(step, Dense) and is_lossy(step):
                    if k + 1 < len(steps):
                        self.steps.gather(step, self.ports.matrices[step.operand], backward=False)
                        self.steps.matrix(step, frame.on(ket, ket + size))
                    ket += size
                elif not isinstance(step, Measure):
                    self._step(step, frame.on(ket, 0), backward=False)
        else:
            assert state is not None
            self._transfer(state, frames[-1].on(ket, 0), final_map)
        self.code.reserve("tiles", (ket + size) * self.code.vector_bytes)
        if cotangent is None:
            self.steps.add(tiles.clear_tile, tiles.Range(0, size), size)
        else:
            self._transfer(cotangent, frames[-1], final_map)

        first = 0 if cotangent_out is not None else next(k for k, (s, _) in enumerate(steps) if self.ports.wants(s))
        for step, frame in reversed(steps[first:]):
            ket -= size * is_lossy(step)
            self._step(step, frame.on(ket, 0), backward=True)
        if state_out is not None:
            self._transfer(state_out, frames[0].on(ket, 0), sweep.source, writes=True)
        if cotangent_out is not None:
            self._transfer(cotangent_out, frames[0], sweep.source, writes=True)
        return self._finish()

    def _step(self, step: TileStep, frame: Frame, backward: bool) -> None:
        steps, ports = self.steps, self.ports
        match step:
            case Rotations(angles):
                steps.rotations(angles, frame, backward)
            case Diagonal():
                steps.diagonal(step, frame, backward, backward and ports.wants(step))
            case Move():
                pass
            case Product():
                steps.product(step, frame, backward)
            case Hadamards(mask):
                steps.rotations(dict.fromkeys(qubits_of(mask), QUARTER_TURN), frame, backward)
            case Gates(chains):
                for qubit, chain in chains.items():
                    steps.pairs(self.angles.chain(chain), 0, 1 << qubit, 1 << qubit, frame, backward)
            case Exchange():
                steps.exchange(step, frame, backward)
            case Measure():
                if ports.words is not None:
                    steps.measure(step, frame, backward, ports.words)
            case Dense():
                self._matrix(step, frame, backward)
            case _:
                assert_never(step)

    def _matrix(self, layer: Dense, frame: Frame, backward: bool) -> None:
        steps, port = self.steps, self.ports.matrices[layer.operand]
        sums = self.ports.gradients.get(layer.operand) if backward else None
        if not backward or layer.unitary:
            steps.gather(layer, port, backward)
            steps.matrix(layer, frame._replace(other=0))
        if sums is not None:
            steps.matrix_gradient(layer, frame, sums)
        if backward:
            if sums is not None or not layer.unitary:
                steps.gather(layer, port, backward)
            steps.matrix(layer, Frame(frame.start ^ frame.other, frame.directions))

    def _line(self) -> list[int]:
        """The indices that the source keeps side by side in a vector's worth of memory, by their directions."""
        count, source = self.code.lane_bits - 1, self.sweep.source
        return [1 << k for k in range(count)] if source is None else list(source.inverse().columns[:count])

    def _transfer(self, region: int, frame: Frame, source: Affine | None, writes: bool = False) -> None:
        """A block and the lanes together cover whole cache lines, even if each lane has only a bit of each."""
        steps, count, tile = self.steps, self.code.lane_bits - 1, self.sweep.qubits
        order = [1 << qubit for qubit in steps.qubits]
        indices, others = order, 0
        if source is not None:
            order = _basis(self.line, tile)
            indices = [combine(source.columns, vector) for vector in order]
            others = reduce(or_, (combine(source.columns, v) for v in self._outer_directions()), source.offset)
        count *= len(order) >= count
        is_one_piece = indices[:count] == [1 << k for k in range(count)]
        is_one_piece = is_one_piece and not reduce(or_, indices[count:], others) & (1 << count) - 1
        directions = [combine(frame.directions, vector) for vector in order]
        block = self.code.add(word for k in range(count) for word in (directions[k], 2 * indices[k]))
        walks = steps.walk(directions[count:]), steps.walk(2 * index for index in indices[count:])
        starts, lead = PLAIN if source is None else SOURCE, LEAD * (self.num_qubits >= LEAD_QUBITS)
        words = tiles.Transfer(region, starts, frame.start, block, 1 << len(order) - count, *walks, lead)
        steps.add(
            tiles.transfer, words, self.size * (4 if is_one_piece else 8), tiles.Manner(count, is_one_piece, writes)
        )

    def _outer_directions(self) -> list[int]:
        """What each bit of a tile's number adds to its index. The lowest bits are the lanes'."""
        return _basis(self.line, (1 << self.num_qubits) - 1 & ~self.sweep.qubits)

    def _finish(self) -> int:
        code, steps, source = self.code, self.steps, self.sweep.source
        once, each, after = steps.once, steps.each, list[int]()
        if self.angles.size > angle_kernels.POISON_VECTORS:
            shared_before, shared_after = self.angles.records(False, self.ports.wanted_slots)
            own_before, own_after = self.angles.records(True, self.ports.wanted_slots)
            once, after = [*shared_before, *once], list(shared_after)
            if self.angles.any_per_row:
                each = [*own_before, *each, *own_after]
            else:  # it still clears their poison
                once = [*own_before, *once]
        outer = self._outer_directions()
        columns = code.add(word for v in outer for word in (v, 0 if source is None else combine(source.columns, v)))
        lists = map(code.listed, (once, each, after))
        words = driver.SweepLists(self.num_qubits, len(outer), columns, 0 if source is None else source.offset, *lists)
        return code.record(driver.sweep, words)
