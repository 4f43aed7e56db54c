"""A whole forward or backward pass as phases, with the states between them in as few regions as will do."""

import math
from typing import NamedTuple

from qdp_plugins.backends import FIRST_OPERAND, PER_ROW, SHARED
from qdp_plugins.backends.numba.code import ITEM_BYTES, Array, Code, Home, Need
from qdp_plugins.backends.numba.kernels import loads, products, sums
from qdp_plugins.backends.numba.steps import Port
from qdp_plugins.backends.numba.sweeps import Ports, SweepRecords
from qdp_plugins.layers import Dense, Load
from qdp_plugins.planning import tables
from qdp_plugins.planning.checkpoints import retrace
from qdp_plugins.planning.schedule import Sweep
from qdp_plugins.planning.steps import Product

HALVED_QUBITS, LOW_QUBITS = 8, 9  # a product state this wide is made from two halves, the low one at most so wide
CHECKPOINT_QUBITS = 21  # lossy sweeps' states are all kept while they hold this many qubits' worth of amplitudes


class Job(NamedTuple):
    """A Load onto the lowest qubits, or a state that comes in, or neither; then sweeps."""

    num_qubits: int
    load: Load | None
    takes_state: bool
    sweeps: tuple[Sweep, ...]
    readings: tuple[Sweep, ...]
    words: int


class Forward(NamedTuple):
    """The caller's buffers are `Numbers.flat`, then the state that comes in, the states and the expectations."""

    keep: bool


class Backward(NamedTuple):
    """The caller's buffers are `Numbers.flat`; the state that came in, the final one, its cotangent and the weights;
    the first state and its cotangent, to carry on with; and a gradient for each of `Numbers.flat`.

    That of a loaded operand has every row, even where the rows share the operand.
    """

    wanted: tuple[bool, ...]
    has_final: bool
    has_cotangent: bool
    has_weights: bool
    carry: bool = False


def encode(job: Job, real: str, arrays: tuple[Array | None, ...], direction: Forward | Backward) -> Code:
    phases = _Phases(job, real, arrays)
    if isinstance(direction, Forward):
        phases.forward(direction)
    else:
        phases.backward(direction)
    return phases.finished()


class _Phases:
    def __init__(self, job: Job, real: str, arrays: tuple[Array | None, ...]) -> None:
        self.job, self.arrays, self.code = job, arrays, Code(real)
        self.state = Array(real, 2 << job.num_qubits, by_row=True)
        self.own: list[int] = []  # regions of states that are ours
        self.spare: list[int] = []  # those of them that are free
        self.row_totals: list[tuple[sums.Total, str]] = []
        for place, name in (PER_ROW, "per_row"), (SHARED, "shared"):
            if array := arrays[place]:
                self.code.buffer(place, array, name)
        operands = {step.operand for sweep in job.sweeps for step in sweep.steps if isinstance(step, Dense)}
        self.ports = Ports(arrays[PER_ROW], arrays[SHARED], {k: self._operand(k) for k in sorted(operands)}, None)
        if any(port.array.dtype != real for port in self.ports.matrices.values()):
            raise ValueError("Matrices must have the precision of the states.")

    def _operand(self, k: int) -> Port:
        array = self.arrays[FIRST_OPERAND + k]
        assert array is not None
        return Port(self.code.buffer(FIRST_OPERAND + k, array), array)

    def _given(self, k: int, is_there: bool = True) -> int | None:
        """The caller's states in the k-th buffer after the numbers."""
        return self.code.buffer(len(self.arrays) + k, self.state) if is_there else None

    def _take(self) -> int:
        if not self.spare:
            self.own.append(self.code.region(Need(Home.SLAB, self.state.width * ITEM_BYTES[self.code.real], True)))
            self.spare.append(self.own[-1])
        return self.spare.pop()

    def _total(self, buffer: int, array: Array, name: str | None = None) -> Port:
        """Sums that start at zero, and end up in the caller's buffer."""
        code = self.code
        own = code.region(Need(Home.PART, 8 * array.width, array.by_row), name)
        copies = code.region(Need(Home.ALL_PARTS, 0, source=own))
        total = sums.Total(own, copies, code.buffer(buffer, array), array.width, array.by_row)
        if array.by_row:
            self.row_totals.append((total, array.dtype))
        else:
            code.opening.append(code.record(sums.clear_sums, total))
            code.closing.append(code.record(sums.write_sums, total, array.dtype))
        return Port(own, array)

    def finished(self) -> Code:
        code = self.code
        if self.row_totals:
            clearing = [code.record(sums.clear_sums, total) for total, _ in self.row_totals]
            code.phases[:1] = [clearing + (code.phases[0] if code.phases else [])]
            code.phases.append([code.record(sums.write_sums, total, dtype) for total, dtype in self.row_totals])
        return code

    def _load(self, load: Load, states: int, gradient: int | None = None) -> None:
        code, (region, array), size = self.code, self._operand(load.operand), 1 << len(load.qubits)
        words = loads.Source(region, states, array.stride, size, self.state.width)
        if load.kind == "index":
            kernel = loads.write_basis_states
        elif array.width > size << array.is_complex:
            raise ValueError(f"Operand {load.operand} has too many amplitudes for {len(load.qubits)} qubits.")
        else:
            words = words._replace(width=array.width, is_complex=array.is_complex, normalises=load.kind == "normalise")
            kernel = loads.write_amplitudes if gradient is None else loads.pull_amplitudes
        code.phases.append([code.record(kernel, words._replace(gradient=gradient or 0), array.dtype)])
        code.cycles_by_row += 20 + self.state.width // 3

    def _records(self, sweep: Sweep, ports: Ports) -> SweepRecords:
        return SweepRecords(self.code, sweep, self.job.num_qubits, ports)

    def _advance(self, sweep: Sweep, ports: Ports, source: int | None, target: int | None) -> None:
        code, n = self.code, self.job.num_qubits
        if not (
            len(sweep.steps) == 1 and isinstance(step := sweep.steps[0], Product) and target and n >= HALVED_QUBITS
        ):
            code.phases.append([self._records(sweep, ports).forward(source, target)])
            return
        low, halves, records, before = min(LOW_QUBITS, n - n // 2), [], [], code.cycles_by_group
        for first, count in (0, low), (low, n - low):
            chains = {q - first: chain for q, chain in step.chains.items() if first <= q < first + count}
            half = Product(chains, step.hadamards >> first & (1 << count) - 1)
            halves.append(code.region(Need(Home.SLAB, 2 * ITEM_BYTES[code.real] << count, by_row=True)))
            small = Sweep((1 << min(count, LOW_QUBITS)) - 1, None, (half,))
            records.append(SweepRecords(code, small, count, ports).forward(None, halves[-1]))
        words = products.Halves(halves[0], halves[1], target, low, n - low)
        code.phases += [records, [code.record(products.write_outer_product, words)]]
        code.cycles_by_row += (code.cycles_by_group - before + (5 << n)) // code.lanes
        code.cycles_by_group = before

    def forward(self, direction: Forward) -> None:
        job, code, ports = self.job, self.code, self.ports
        if job.words:
            ports = ports._replace(words=self._total(len(self.arrays) + 2, Array(code.real, job.words, by_row=True)))
        # From the end: a sweep works in place, unless it moves amplitudes between tiles.
        states = [self._given(1) if direction.keep else None]
        for k, sweep in reversed(list(enumerate(job.sweeps))):
            if states[-1] is None and job.readings:
                states[-1] = self._take()
            if k == 0 and job.load is None:
                states.append(self._given(0, job.takes_state))
            elif states[-1] is not None and sweep.source is None:
                states.append(states[-1])
            else:
                made, before = states[-1], self._take()
                self.spare += [] if made is None else [made]
                states.append(before)
        if not job.sweeps:
            states = [self._given(0) if job.load is None else states[0] or self._take()]
        states.reverse()
        if job.load is not None:
            assert states[0] is not None
            self._load(job.load, states[0])
        for k, sweep in enumerate(job.sweeps):
            self._advance(sweep, ports, states[k], states[k + 1])
        if job.readings:
            code.phases.append([self._records(sweep, ports).forward(states[-1], None) for sweep in job.readings])

    def _with_gradients(self, direction: Backward) -> Ports:
        first, ports, slots, gradients = len(self.arrays) + 6, self.ports, 0, {}
        loaded = FIRST_OPERAND + self.job.load.operand if self.job.load and self.job.load.kind != "index" else None
        for place, array in enumerate(self.arrays):
            if array is not None and direction.wanted[place] and place != loaded:
                port = self._total(first + place, array, {PER_ROW: "row_sums", SHARED: "shared_sums"}.get(place))
                slots |= {PER_ROW: tables.PER_ROW, SHARED: tables.SHARED}.get(place, 0)
                gradients[place - FIRST_OPERAND] = port
        if direction.has_weights:
            weights = Array(self.code.real, self.job.words, by_row=True)
            ports = ports._replace(words=Port(self.code.buffer(len(self.arrays) + 3, weights), weights))
        return ports._replace(wanted_slots=slots, gradients=gradients)

    def _next(self, region: int | None, is_free: bool, sweep: Sweep, is_wanted: bool = True) -> int | None:
        """Where a sweep writes what it read from this region."""
        is_free = is_free and region in self.own
        if is_wanted and is_free and sweep.source is None:
            return region
        return self._take() if is_wanted else None

    def _release(self, region: int | None, successor: int | None) -> None:
        if region is not None and region in self.own and region != successor:
            self.spare.append(region)

    def backward(self, direction: Backward) -> None:
        job, code, ports = self.job, self.code, self._with_gradients(direction)
        # A Load and the readings count as lossy steps, since both are undone from the state that went in.
        steps: list[Load | Sweep | None] = [*([job.load] if job.load else []), *job.sweeps]
        steps += [None] if job.readings and direction.has_weights else []
        wants = [self._wants(step, ports, direction) for step in steps]
        first = 0 if direction.carry else wants.index(True) if any(wants) else math.inf
        if first >= len(steps):
            return
        lossy = [not isinstance(step, Sweep) or step.is_lossy for step in steps]
        final = len(steps) - (steps[-1] is None)
        held = {0: self._given(0, job.takes_state)} | ({final: self._given(1)} if direction.has_final else {})
        cotangent, room = self._given(2, direction.has_cotangent), 1 << CHECKPOINT_QUBITS >> max(job.num_qubits, 16)
        for visit in retrace(lossy, final if direction.has_final else 0, room=room):
            step, state, made = steps[visit.step], held[visit.reads], None
            carries, goes_on = direction.carry and visit.step == 0, visit.step > first
            if isinstance(step, Load):
                made = None if visit.backward else self._take()
                self._visit_load(step, made, cotangent)
            elif step is None:
                cotangent = self._undo_readings(ports, state, cotangent, self._given(5) if carries else self._take())
            elif not visit.backward:
                made = self._next(state, visit.frees, step)
                self._advance(step, self.ports, state, made)
            else:
                if carries:
                    made, before = self._given(4, not any(lossy[:final])), self._given(5)
                else:
                    made = self._next(state, visit.frees, step, goes_on and visit.makes is not None)
                    before = self._next(cotangent, True, step, goes_on)
                code.phases.append([self._records(step, ports).backward(state, cotangent, made, before, reads=False)])
                self._release(cotangent, before)
                cotangent = before
            if visit.frees:
                self._release(state, made)
            if visit.makes is not None:
                held[visit.makes] = made
            if visit.backward and not goes_on:
                break

    def _wants(self, step: Load | Sweep | None, ports: Ports, direction: Backward) -> bool:
        if isinstance(step, Load):
            return step.kind != "index" and direction.wanted[FIRST_OPERAND + step.operand]
        return step is not None and any(map(ports.wants, step.steps))

    def _visit_load(self, load: Load, states: int | None, cotangent: int | None) -> None:
        if states is not None:
            self._load(load, states)
            return
        place = FIRST_OPERAND + load.operand
        array = self.arrays[place]
        assert array is not None and cotangent is not None
        self._load(load, cotangent, self.code.buffer(len(self.arrays) + 6 + place, array._replace(by_row=True)))

    def _undo_readings(self, ports: Ports, state: int | None, cotangent: int | None, result: int | None) -> int | None:
        for sweep in self.job.readings:
            self.code.phases.append([self._records(sweep, ports).backward(state, cotangent, None, result, reads=True)])
            cotangent = result
        return result
