"""A whole forward or backward pass as phases, with the states between them in as few regions as will do."""

from typing import NamedTuple

from qdp_plugins.backends import FIRST_OPERAND, PER_ROW, SHARED
from qdp_plugins.backends.numba.code import ITEM_BYTES, Array, Code, Home, Need
from qdp_plugins.backends.numba.kernels import loads, products
from qdp_plugins.backends.numba.regions import Buffer, Port, Regions
from qdp_plugins.backends.numba.sweeps import Ports, SweepRecords
from qdp_plugins.layers import Dense, Load
from qdp_plugins.planning import tables
from qdp_plugins.planning.checkpoints import Visit, retrace
from qdp_plugins.planning.schedule import Sweep
from qdp_plugins.planning.steps import Product

HALVED_QUBITS, LOW_QUBITS = 8, 9  # a product state this wide is made from two halves, the low one at most so wide
CHECKPOINT_QUBITS, MOST_KEPT = 21, 32  # lossy sweeps' states are all kept while they are no more amplitudes, or states


class Job(NamedTuple):
    """A Load onto the lowest qubits, or a state that comes in, or neither; then sweeps."""

    num_qubits: int
    load: Load | None
    takes_state: bool
    sweeps: tuple[Sweep, ...]
    readings: tuple[Sweep, ...]
    words: int

    @property
    def room(self) -> int:
        """For checkpoints."""
        return min(MOST_KEPT, 1 << CHECKPOINT_QUBITS >> self.num_qubits)


class Forward(NamedTuple):
    """The caller's buffers are listed in `regions.Buffer`."""

    keep: bool


class Backward(NamedTuple):
    """The gradient of loaded amplitudes has every row, even where the rows share them."""

    wanted: tuple[bool, ...]  # of `Numbers.flat`
    has_final: bool
    has_cotangent: bool
    has_weights: bool
    carry: bool = False


def code_for(job: Job, real: str, arrays: tuple[Array | None, ...], direction: Forward | Backward) -> Code:
    regions = Regions(Code(real), job.num_qubits, arrays)
    if isinstance(direction, Forward):
        _Pass(job, regions).forward(direction.keep)
    else:
        _WalkBack(job, regions, direction).backward()
    regions.finish()
    return regions.code


class _Pass:
    def __init__(self, job: Job, regions: Regions) -> None:
        self.job, self.regions, self.code = job, regions, regions.code
        self.start = regions.given(Buffer.START) if job.takes_state else None
        operands = {step.operand for sweep in job.sweeps for step in sweep.steps if isinstance(step, Dense)}
        matrices = {k: regions.operand(k) for k in sorted(operands)}
        if any(port.array.dtype != self.code.real for port in matrices.values()):
            raise ValueError("Matrices must have the precision of the states.")
        self.ports = Ports(regions.arrays[PER_ROW], regions.arrays[SHARED], matrices, None)

    def records(self, sweep: Sweep, ports: Ports) -> SweepRecords:
        return SweepRecords(self.code, sweep, self.job.num_qubits, ports)

    def load(self, load: Load, states: int, gradient: int | None = None) -> None:
        """With a region for the gradient it goes backward, and the states are the cotangent."""
        code, (region, array), size = self.code, self.regions.operand(load.operand), 1 << len(load.qubits)
        words = loads.Source(region, states, array.stride, size, self.regions.state.width, gradient=gradient or 0)
        if load.kind == "index":
            kernel = loads.write_basis_states
        elif array.width > size << array.is_complex:
            raise ValueError(f"Operand {load.operand} has too many amplitudes for {len(load.qubits)} qubits.")
        else:
            words = words._replace(width=array.width, is_complex=array.is_complex, normalises=load.kind == "normalise")
            kernel = loads.write_amplitudes if gradient is None else loads.pull_amplitudes
        code.phases.append([code.record(kernel, words, array.dtype)])
        code.cycles_by_row += 20 + self.regions.state.width // 3

    def advance(self, sweep: Sweep, source: int | None, target: int | None) -> None:
        match sweep.steps:
            case [Product() as step] if target is not None and self.job.num_qubits >= HALVED_QUBITS:
                self._product(step, target)
            case _:
                self.code.phases.append([self.records(sweep, self.ports).forward(source, target)])

    def _product(self, step: Product, target: int) -> None:
        code, n, before = self.code, self.job.num_qubits, self.code.cycles_by_group
        low, halves, records = min(LOW_QUBITS, n - n // 2), [], []
        for first, count in (0, low), (low, n - low):
            chains = {q - first: chain for q, chain in step.chains.items() if first <= q < first + count}
            half = Product(chains, step.hadamards >> first & (1 << count) - 1)
            halves.append(code.region(Need(Home.SLAB, 2 * ITEM_BYTES[code.real] << count, by_row=True)))
            sweep = Sweep((1 << min(count, LOW_QUBITS)) - 1, None, (half,))
            records.append(SweepRecords(code, sweep, count, self.ports).forward(None, halves[-1]))
        words = products.Halves(halves[0], halves[1], target, low, n - low)
        code.phases += [records, [code.record(products.write_outer_product, words)]]
        code.cycles_by_row += (code.cycles_by_group - before + (5 << n)) // code.lanes
        code.cycles_by_group = before

    def _states(self, keep: bool) -> list[int | None]:
        """The region before each sweep, and after the last. A sweep works in place, unless it has a source."""
        job, regions = self.job, self.regions
        if not job.sweeps and job.takes_state:
            return [self.start]
        states = [regions.given(Buffer.FINAL) if keep else regions.take() if job.readings else None]
        for k, sweep in reversed(list(enumerate(job.sweeps))):
            after = states[-1]
            if k == 0 and job.load is None:
                states.append(self.start)
            elif after is not None and sweep.source is None:
                states.append(after)
            else:  # two regions take turns, and the result's is one of them
                states.append(states[0] if keep and after != states[0] else regions.take())
                regions.release(after)
        return states[::-1]

    def forward(self, keep: bool) -> None:
        job, states = self.job, self._states(keep)
        if job.words:
            expectations = Array(self.code.real, job.words, by_row=True)
            self.ports = self.ports._replace(words=self.regions.total(Buffer.EXPECTATIONS, expectations))
        if job.load is not None and states[0] is not None:
            self.load(job.load, states[0])
        for sweep, source, target in zip(job.sweeps, states, states[1:]):
            self.advance(sweep, source, target)
        if job.readings:
            self.code.phases.append([self.records(each, self.ports).forward(states[-1], None) for each in job.readings])


class _WalkBack(_Pass):
    """Its steps are the Load, each sweep, and the readings together."""

    def __init__(self, job: Job, regions: Regions, direction: Backward) -> None:
        super().__init__(job, regions)
        self.direction = direction
        self.cotangent = regions.given(Buffer.COTANGENT) if direction.has_cotangent else None
        self.loaded = FIRST_OPERAND + job.load.operand if job.load and job.load.kind != "index" else None
        self.undoing = self._with_gradients()

    def _with_gradients(self) -> Ports:
        slots, gradients, words = 0, {}, None
        for place, array in enumerate(self.regions.arrays):
            if array is not None and self.direction.wanted[place] and place != self.loaded:
                name = {PER_ROW: "row_sums", SHARED: "shared_sums"}.get(place)
                gradients[place - FIRST_OPERAND] = self.regions.total(Buffer.GRADIENTS + place, array, name)
                slots |= {PER_ROW: tables.PER_ROW, SHARED: tables.SHARED}.get(place, 0)
        if self.direction.has_weights:
            weights = Array(self.code.real, self.job.words, by_row=True)
            words = Port(self.regions.given(Buffer.WEIGHTS, weights), weights)
        return self.ports._replace(words=words, wanted_slots=slots, gradients=gradients)

    def _is_trained(self, step: Load | Sweep | list[Sweep]) -> bool:
        if isinstance(step, Load):
            return self.loaded is not None and self.direction.wanted[self.loaded]
        return isinstance(step, Sweep) and any(map(self.undoing.wants, step.steps))

    def backward(self) -> None:
        job, direction, regions = self.job, self.direction, self.regions
        steps: list[Load | Sweep | list[Sweep]] = [job.load, *job.sweeps] if job.load else [*job.sweeps]
        held = {0: self.start} | ({len(steps): regions.given(Buffer.FINAL)} if direction.has_final else {})
        steps += [list(job.readings)] if job.readings and direction.has_weights else []
        # Nothing before the first trained step needs undoing.
        first = next((k for k, step in enumerate(steps) if direction.carry or self._is_trained(step)), None)
        # The Load and the readings count as lossy, since both are undone from the state that went in.
        lossy = [not isinstance(step, Sweep) or step.is_lossy for step in steps]
        for visit in [] if first is None else retrace(lossy, max(held), job.room):
            step, state, is_last = steps[visit.step], held[visit.reads], visit.backward and visit.step == first
            made: int | None = None
            if not visit.backward:
                made = self._redo(step, state, visit)
            elif isinstance(step, Sweep):
                made = self._undo_sweep(step, state, visit, is_last)
            elif isinstance(step, Load):
                self._undo_load(step)
            else:
                self._undo_readings(state, is_last)
            if is_last:
                return
            if visit.frees and made != state:
                regions.release(state)
            if visit.makes is not None:
                held[visit.makes] = made

    def _successor(self, region: int | None, is_free: bool, sweep: Sweep) -> int:
        """Where a sweep writes what it read from this region."""
        in_place = is_free and self.regions.is_own(region) and sweep.source is None
        return region if in_place and region is not None else self.regions.take()

    def _redo(self, step: Load | Sweep | list[Sweep], state: int | None, visit: Visit) -> int:
        if isinstance(step, Sweep):
            self.advance(step, state, made := self._successor(state, visit.frees, step))
        else:
            assert isinstance(step, Load)  # no step follows the readings
            self.load(step, made := self.regions.take())
        return made

    def _undo_sweep(self, sweep: Sweep, state: int | None, visit: Visit, is_last: bool) -> int | None:
        made = before = None
        if not is_last:
            made = None if visit.makes is None else self._successor(state, visit.frees, sweep)
            before = self._successor(self.cotangent, True, sweep)
        elif self.direction.carry:
            made = None if any(each.is_lossy for each in self.job.sweeps) else self.regions.given(Buffer.START_AGAIN)
            before = self.regions.given(Buffer.START_COTANGENT)
        self.code.phases.append([self.records(sweep, self.undoing).backward(state, self.cotangent, made, before)])
        if before != self.cotangent:
            self.regions.release(self.cotangent)
        self.cotangent = before
        return made

    def _undo_load(self, load: Load) -> None:
        assert self.loaded is not None and self.cotangent is not None
        array = self.regions.operand(load.operand).array._replace(by_row=True)
        self.load(load, self.cotangent, self.regions.given(Buffer.GRADIENTS + self.loaded, array))

    def _undo_readings(self, state: int | None, is_last: bool) -> None:
        result = self.regions.given(Buffer.START_COTANGENT) if is_last else self.regions.take()
        for sweep in self.job.readings:
            records = self.records(sweep, self.undoing)
            self.code.phases.append([records.backward(state, self.cotangent, None, result, only_reads=True)])
            self.cotangent = result
