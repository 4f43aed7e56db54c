"""Writes a sweep of the schedule as the records that the kernels walk through, forward and mirrored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from qdp_plugins.backends.triton import frames
from qdp_plugins.backends.triton.kernels import sweep as kernels
from qdp_plugins.backends.triton.kernels.angles import OPERANDS
from qdp_plugins.backends.triton.kernels.parities import ALWAYS
from qdp_plugins.backends.triton.tables import Parity, Tables, kinds_of
from qdp_plugins.layers import Affine, Angle, Dense, Exchange, mask_of, qubits_of
from qdp_plugins.layers.bits import combine, pick_bits, place_bits, transposed
from qdp_plugins.planning.fused import Chain, Spin
from qdp_plugins.planning.fusion import AXES
from qdp_plugins.planning.schedule import Sweep, flipped
from qdp_plugins.planning.steps import Diagonal, Gates, Hadamards, Measure, Move, Product, Rotations, TileStep
from qdp_plugins.planning.tables import bits_of

# A diagonal that differs between tiles is tabulated only while the table stays in a GPU's cache.
WIDEST_TABULATED = 16
MOST_TABULATED = 1 << 21  # factors in one run of sweeps


class Record(NamedTuple):
    """One step. kernels/sweep.py says what each kind's arguments are."""

    kind: int
    first: int
    second: int = 0
    reads: int = 0  # the kinds of value whose gradients it collects


class Launch(NamedTuple):
    """A sweep in one direction."""

    at: int  # where its header is
    steps: tuple[Record, ...]
    moves: bool  # whether amplitudes change tiles, so that it cannot work in place


class _Visit(NamedTuple):
    """A frame, and the steps that are taken in it."""

    frame: Affine  # onto the indices at the sweep's start
    sides: Affine | None
    records: list[Record]


class SweepWriter:
    def __init__(self, sweep: Sweep, num_qubits: int, tables: Tables) -> None:
        self.sweep, self.tables, self.shape = sweep, tables, tables.shape
        self.width = max(num_qubits, self.shape.tile)  # the narrowest states are padded with idle qubits
        inner = sweep.qubits | (1 << self.width) - (1 << num_qubits)
        self.inner, self.outer = qubits_of(inner), qubits_of((1 << self.width) - 1 & ~inner)
        self.plain = Affine.identity(self.shape.tile)
        self.product = next((step for step in sweep.steps if isinstance(step, Product)), None)
        self.opening = self._open(self.product.chains) if self.product and self.product.chains else None
        # The Z words go last, since the way back starts from them.
        steps = sorted(sweep.steps, key=lambda step: isinstance(step, Measure) and not step.x)
        self.visits, self.last = self._lay_out([part for step in steps for part in self._parts(step)])

    def forward(self, source: Affine | None) -> Launch:
        start, data, frame = kernels.LOADED, 0, self.plain
        if self.opening:
            start, data = kernels.PRODUCT, self.opening.first
        elif self.product:
            start, frame = kernels.UNIFORM, self.plain if self.visits[0].sides else self.visits[0].frame
            hadamards = self.product.hadamards
            data = self.tables.store([~hadamards, bits_of(0.5 ** (hadamards.bit_count() / 2))])
        steps = self._route(frame, [*self.visits, _Visit(self.last, None, [])], start is kernels.LOADED)
        header = start.value, data, self._map(source, frame), self._map(None, self.plain)
        return self._launch(header, steps, source is not None)

    def backward(self, load: Affine | None, store: Affine | None) -> Launch:
        """It reads from the indices that `load` gives, and writes to those of `store`."""
        visits = [visit._replace(records=visit.records[::-1]) for visit in reversed(self.visits) if visit.records]
        start, data = kernels.LOADED, 0
        if visits and visits[0].records[0].kind == kernels.PARITIES.value:
            start, data = kernels.MEASURED, visits[0].records.pop(0).first
        visits.append(_Visit(self.plain, None, [self.opening] if self.opening else []))
        steps = self._route(self.last, visits, is_loaded=True)
        header = start.value, data, self._map(load, self.plain), self._map(store, self.plain)
        return self._launch(header, steps, load != store)

    def _open(self, chains: dict[int, Chain]) -> Record:
        numbers = [self.tables.gates([chains.get(qubit, ())], pad=False) for qubit in self.inner + self.outer]
        return Record(kernels.OPENING.value, self.tables.store(numbers), 0, _kinds_in(list(chains.values())))

    def _launch(self, header: Sequence[int], steps: list[Record], moves: bool) -> Launch:
        for step in steps:
            self.tables.kinds |= step.kind
        return Launch(self.tables.store([*header, *(word for step in steps for word in step)]), tuple(steps), moves)

    def _route(self, frame: Affine, visits: Sequence[_Visit], is_loaded: bool) -> list[Record]:
        """The visits' steps, with gathers between. What is loaded gets exactly one: see kernels/tile.py."""
        steps: list[Record] = []
        sides = None
        for visit in visits:
            maps: Sequence[Affine] = ()
            if is_loaded and not steps:
                maps = [frame.inverse().after(visit.frame)]
            elif visit.frame != frame or visit.sides not in (None, sides):
                maps = frames.gathers(frame, visit.frame, self.shape)
            steps += [Record(kernels.GATHER.value, *self.tables.gather(origins, visit.sides)) for origins in maps]
            steps += visit.records
            frame, sides = visit.frame, visit.sides
        return steps

    def _parts(self, step: TileStep) -> Iterator[TileStep]:
        """A layer of one-qubit gates goes as many qubits at a time as a thread holds."""
        match step:
            case Rotations(gates) | Gates(gates):
                yield from (type(step)({q: gates[q] for q in some}) for some in _groups(list(gates), self.shape))  # type: ignore[misc]
            case Hadamards(mask):
                yield from (Hadamards(mask_of(some)) for some in _groups(qubits_of(mask), self.shape))
            case Product():
                pass
            case _:
                yield step

    def _axes(self, qubits: Sequence[int]) -> frames.Vectors:
        return tuple(1 << self.inner.index(qubit) for qubit in qubits)

    def _axes_of(self, step: TileStep) -> frames.Vectors:
        match step:
            case Rotations(gates) | Gates(gates):
                return self._axes(list(gates))
            case Hadamards(mask):
                return self._axes(qubits_of(mask))
            case Dense():
                return self._axes(step.targets)
            case Exchange():
                return (pick_bits(flipped(step), self.inner),)
            case Measure() if step.x:
                return (pick_bits(step.x, self.inner),)
        return ()

    def _lay_out(self, steps: Sequence[TileStep]) -> tuple[list[_Visit], Affine]:
        """Also returns the frame that the result is stored from. A Move only changes what the indices mean."""
        moved = back = self.plain  # from the indices at the start to the present ones, and the inverse
        uppers: list[frames.Vectors] = []
        offsets: list[int] = []
        placed: list[tuple[TileStep, int, Affine]] = []  # with the number of its visit, and `moved`
        present: frames.Vectors = ()
        for step in steps:
            if isinstance(step, Move):
                columns, offset = step.destination
                own = [
                    pick_bits(columns[q], self.inner) if q < len(columns) else 1 << k for k, q in enumerate(self.inner)
                ]
                moved = Affine(tuple(own), pick_bits(offset, self.inner)).after(moved)
                back, present = moved.inverse(), ()
                continue
            if (axes := self._axes_of(step)) and axes != present:
                uppers.append(tuple(combine(back.columns, column) for column in frames.upper_columns(axes, self.shape)))
                offsets.append(back.offset)
                present = axes
            placed.append((step, max(0, len(uppers) - 1), moved))

        visits = [_Visit(frame, None, []) for frame in frames.in_a_row(uppers, offsets, back, self.shape) or [back]]
        for step, number, moved in placed:
            view = moved.after(visits[number].frame)
            if visits[number].sides is None and (axes := self._axes_of(step)):
                visits[number] = visits[number]._replace(sides=self._sides(view, axes))
            visits[number].records.append(self._record(step, view))
        return visits, back

    def _sides(self, view: Affine, axes: frames.Vectors) -> Affine:
        bits = [qubits_of(axis)[0] for axis in axes]
        return Affine(tuple(pick_bits(column, bits) for column in view.columns), pick_bits(view.offset, bits))

    def _map(self, source: Affine | None, view: Affine) -> int:
        return self.tables.store_map(self._indices(view) if source is None else self._through(source, view))

    def _indices(self, view: Affine) -> Affine:
        """From a position, with the tile's number above it, to the state's index."""
        columns = [place_bits(column, self.inner) for column in view.columns] + [1 << qubit for qubit in self.outer]
        return Affine(tuple(columns), place_bits(view.offset, self.inner))

    def _through(self, source: Affine, view: Affine) -> Affine:
        idle = Affine.identity(self.width).columns[len(source.columns) :]
        return Affine(source.columns + idle, source.offset).after(self._indices(view))

    def _parities(self, masks: Sequence[int], view: Affine) -> list[Parity]:
        indices = self._indices(view)
        rows, tile = transposed(indices.columns), self.shape.tile
        return [
            Parity(seen & (1 << tile) - 1, seen >> tile | ALWAYS.value * ((mask & indices.offset).bit_count() & 1))
            for mask, seen in ((mask, combine(rows, mask)) for mask in masks)
        ]

    def _condition(self, qubits: Sequence[int], pattern: int, view: Affine) -> int:
        indices = self._indices(view)
        return self.tables.store([mask_of(qubits), place_bits(pattern, qubits), indices.offset, *indices.columns])

    def _record(self, step: TileStep, view: Affine) -> Record:
        tables = self.tables
        match step:
            case Rotations(angles):
                number = tables.gates([(Spin(AXES["Y"], angle),) for angle in angles.values()], are_rotations=True)
                return Record(kernels.ROTATIONS.value, number, 0, kinds_of(list(angles.values())))
            case Gates(chains):
                some = list(chains.values())
                return Record(kernels.GATES.value, tables.gates(some), len(some), _kinds_in(some))
            case Hadamards(mask):
                return Record(kernels.HADAMARDS.value, bits_of(0.5 ** (mask.bit_count() / 2)), mask.bit_count())
            case Diagonal():
                return self._diagonal(step, view)
            case Exchange():
                number = tables.gates([(Spin(AXES[step.axis], step.angle),)], pad=False)
                condition = self._condition(step.qubits, step.zero, view)
                return Record(kernels.EXCHANGE.value, number, condition, kinds_of([step.angle]))
            case Dense():
                condition = self._condition(step.controls, step.control_value, view)
                entries = tables.store([tables.operand(step.operand), *_places(step), -1 if step.adjoint else 1])
                return Record(kernels.MATRIX.value, entries, condition, OPERANDS.value)
        assert isinstance(step, Measure)
        return self._measure(step, view)

    def _diagonal(self, step: Diagonal, view: Affine) -> Record:
        masks, angles = zip(*step.terms)
        terms = self.tables.terms(list(zip(self._parities(masks, view), angles)))
        tiles = 1 if step.tabulated else 1 << len(self.outer)
        is_small = self.width <= WIDEST_TABULATED and len(self.tables.diagonals) << self.shape.tile < MOST_TABULATED
        if step.tabulated or (is_small and not any(angle.per_row for angle in angles)):
            factors = self.tables.tabulate(terms, tiles) << 32 | tiles - 1
            return Record(kernels.TABULATED.value, terms, factors, kinds_of(angles))
        return Record(kernels.PHASE.value, terms, 0, kinds_of(angles))

    def _measure(self, step: Measure, view: Affine) -> Record:
        columns, masks, signs = zip(*step.readings)
        parities = [
            Parity(position, tile ^ ALWAYS.value * (sign < 0))
            for (position, tile), sign in zip(self._parities(masks, view), signs)
        ]
        if not step.x:
            return Record(kernels.PARITIES.value, self.tables.terms(list(zip(parities, map(Angle.at, columns)))))
        words = [word for column, parity in zip(columns, parities) for word in (column, *parity)]
        return Record(kernels.WORDS.value, self.tables.store([len(columns), step.imaginary, *words]))


def _kinds_in(chains: Sequence[Chain]) -> int:
    return kinds_of([spin.angle for chain in chains for spin in chain])


def _groups(qubits: Sequence[int], shape: frames.Shape) -> list[list[int]]:
    """The lowest qubits go neither first nor last: they are the lanes of a load or a store, which would read badly."""
    ordered = sorted(qubits)
    lowest, *others = [ordered[k : k + shape.thread] for k in range(0, len(ordered), shape.thread)] or [[]]
    return [some for some in (*others[:1], lowest, *others[1:]) if some]


def _places(layer: Dense) -> list[int]:
    """Where each entry of the 4 x 4 matrix is in the operand. A 2 x 2 one leaves the second axis alone."""
    size = 1 << len(layer.targets)
    pairs = [(column, line) if layer.adjoint else (line, column) for line in range(4) for column in range(4)]
    return [line % size * size + column % size if line // size == column // size else -1 for line, column in pairs]
