"""Replaces mid-circuit measurements by qubits that hold their outcomes, and conditions by controls.

A measured qubit holds its own outcome until something else acts on it. Only then is the outcome copied to an added
qubit. With `recycle`, an added qubit is reset and used again once nothing will read it. That takes a density matrix,
but one whose width does not grow with the number of measurements.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from qdp_plugins.layers import qubits_of
from qdp_plugins.program import Program
from qdp_plugins.program.measurements import Expectations, Measurement, PauliSum, Probabilities
from qdp_plugins.program.operations import (
    MEASURING,
    PROJECTORS,
    RESETTING,
    Apply,
    Channel,
    Condition,
    Controlled,
    If,
    Measure,
    Misread,
    Operation,
    Postselect,
    Reset,
    Unlisted,
    While,
)
from qdp_plugins.program.traversal import qubits_in, walk

Controls = Mapping[int, int]  # the value that each of these qubits must have
Cases = Sequence[Controls]  # they exclude each other, and an operation runs in each of them
ALWAYS: Cases = ({},)


class Record(NamedTuple):
    """Where a classical bit is: in a qubit, or else known to have this value."""

    qubit: int | None
    value: int = 0


class Outcomes(NamedTuple):
    """How the outcomes of a Probabilities measurement follow from those of the qubits that are left in it."""

    records: tuple[Record, ...]  # for each of its qubits and bits; `qubit` is a position among those that are left
    misreads: tuple[Misread, ...] = ()  # then applied to the outcomes; `bits` are positions among the records


class Deferred(NamedTuple):
    program: Program  # with no dynamic operation, and no measurement of bits
    outcomes: dict[int, Outcomes]  # by the place of each measurement that read bits


def deferred(program: Program, recycle: bool) -> Deferred:
    deferral = _Deferral(program, recycle)
    for deferral.now, operation in enumerate(program.operations):
        deferral.add(operation, ALWAYS)
    deferral.now = len(program.operations)
    for qubit in sorted(_disturbed(program.measurements)):
        deferral.release(qubit)

    measurements, outcomes = list(program.measurements), {}
    for k, wanted in enumerate(measurements):
        if isinstance(wanted, Probabilities) and wanted.bits:
            measurements[k], outcomes[k] = deferral.on_qubits(wanted)
    return Deferred(Program(deferral.width, tuple(deferral.operations), tuple(measurements), program.inputs), outcomes)


class _Deferral:
    def __init__(self, program: Program, recycle: bool) -> None:
        self.recycle, self.width, self.first_added = recycle, program.num_qubits, program.num_qubits
        self.operations: list[Operation] = []
        self.now = 0  # the place of the outermost operation being added
        self.records: dict[int, Record] = {}
        self.measured: set[int] = set()  # qubits whose outcome has not been copied yet
        self.known = dict.fromkeys(range(program.num_qubits), 0)  # qubits that are in a basis state
        self.reserved: list[int] = []  # the controls of the conditions around the operation being added
        self.misreads: list[Misread] = []  # those that only the final measurements will see
        self.last_needed = {bit: k for k, operation in enumerate(program.operations) for bit in _needed(operation)}
        self.last_written = {op.bit: k for k, op in enumerate(program.operations) if isinstance(op, Measure)}
        self.final = {bit for each in program.measurements if isinstance(each, Probabilities) for bit in each.bits}

    def add(self, operation: Operation, cases: Cases) -> None:
        match operation:
            case Measure():
                self._measure(operation, cases)
            case Reset(qubit):
                self._reset(qubit, cases)
            case Misread():
                self._misread(operation, cases)
            case If():
                self._branch(operation, cases)
            case While():
                raise ValueError("A while loop has no fixed length, so it needs shots. Sample it, or unroll it.")
            case _:
                for qubit in sorted(qubits_in([operation])):
                    self.release(qubit)
                self._emit(operation, cases)

    def release(self, qubit: int) -> None:
        """Makes the qubit free for other use."""
        self.known.pop(qubit, None)
        if qubit not in self.measured:
            return
        self.measured.remove(qubit)
        if self.recycle and not self._bits_in(qubit):
            self.operations.append(Channel((qubit,), MEASURING))
        else:
            self._move(qubit, "cx")

    def on_qubits(self, wanted: Probabilities) -> tuple[Probabilities, Outcomes]:
        misreads = [misread for misread in self.misreads if set(misread.bits) & set(wanted.bits)]
        bits = [*wanted.bits, *{bit: 0 for misread in misreads for bit in misread.bits if bit not in wanted.bits}]
        if len(bits) > len(wanted.bits) or (misreads and len(set(bits)) < len(bits)):
            raise ValueError("Bits that share a readout error must be measured together, once each.")
        records = [*map(Record, wanted.qubits), *map(self._record, bits)]
        held = dict.fromkeys(record.qubit for record in records if record.qubit is not None)
        position = {qubit: k for k, qubit in enumerate(held)}
        records = [record if record.qubit is None else Record(position[record.qubit]) for record in records]
        placed = (replace(m, bits=tuple(len(wanted.qubits) + bits.index(bit) for bit in m.bits)) for m in misreads)
        return Probabilities(tuple(held), (), wanted.basis), Outcomes(tuple(records), tuple(placed))

    def _measure(self, measure: Measure, cases: Cases) -> None:
        qubit, bit, wanted = measure.qubit, measure.bit, measure.postselect
        if wanted is not None:
            self.release(qubit)
            self._emit(Postselect((qubit,), PROJECTORS[wanted]), cases)
            self.known |= {qubit: wanted} if cases is ALWAYS else {}
        if cases is not ALWAYS:  # the new record is the old one, except in these cases
            old, new = self._record(bit), self._added()
            self._copy(old, new, ALWAYS)
            self._copy(old, new, cases)
            self._copy(Record(qubit), new, cases)
            self.records[bit] = Record(new)
        elif qubit in self.known:
            self.records[bit] = Record(None, self.known[qubit])
        else:
            self.records[bit] = Record(qubit)
            self.measured.add(qubit)

    def _reset(self, qubit: int, cases: Cases) -> None:
        if cases is not ALWAYS:
            self.release(qubit)
            self._emit(Channel((qubit,), RESETTING) if self.recycle else Apply("swap", (qubit, self._added())), cases)
            return
        if qubit in self.known:
            self._copy(Record(None, self.known[qubit]), qubit, ALWAYS)
        elif self.recycle and not self._bits_in(qubit):
            self.operations.append(Channel((qubit,), RESETTING))
        else:
            self._move(qubit, "swap")
        self.measured.discard(qubit)
        self.known[qubit] = 0

    def _misread(self, misread: Misread, cases: Cases) -> None:
        if cases is ALWAYS and all(self.last_needed[bit] == self.now for bit in misread.bits):
            if all(self.last_written.get(bit, 0) <= self.now for bit in misread.bits):
                self.misreads.append(misread)
                return
            if all(self.last_written.get(bit, 0) > self.now for bit in misread.bits):
                return  # they are written again before anything reads them
        copies = []
        for bit in misread.bits:
            copies.append(self._added())
            self._copy(self._record(bit), copies[-1], ALWAYS)
            self.records[bit] = Record(copies[-1])
        self._emit(Channel(tuple(copies), misread.operand, "transitions"), cases)

    def _branch(self, branch: If, cases: Cases) -> None:
        for qubit in sorted(qubits_in([branch])):
            self.release(qubit)
        condition, depth = branch.condition, len(self.reserved)
        records = [self._record(bit) for bit in condition.bits]
        self.reserved += [record.qubit for record in records if record.qubit is not None]
        opposite = replace(condition, negated=not condition.negated)
        for body, when in ((branch.body, condition), (branch.otherwise, opposite)):
            narrowed = [each for case in cases for each in _cases(when, records, case)] if body else []
            for operation in body if narrowed else ():
                self.add(operation, ALWAYS if narrowed == [{}] else narrowed)
        del self.reserved[depth:]

    def _record(self, bit: int) -> Record:
        return self.records.get(bit, Record(None))

    def _bits_in(self, qubit: int) -> list[int]:
        """Those that will still be read."""
        held = (bit for bit, record in self.records.items() if record.qubit == qubit)
        return [bit for bit in held if bit in self.final or self.last_needed.get(bit, -1) >= self.now]

    def _added(self) -> int:
        """A qubit in |0>."""
        for qubit in range(self.first_added, self.width) if self.recycle else ():
            if not self._bits_in(qubit) and qubit not in self.reserved:
                self.operations.append(Channel((qubit,), RESETTING))
                return qubit
        self.width += 1
        return self.width - 1

    def _move(self, qubit: int, gate: str) -> None:
        added = self._added()
        self.operations.append(Apply(gate, (qubit, added)))
        self.records |= dict.fromkeys(self._bits_in(qubit), Record(added))

    def _copy(self, record: Record, target: int, cases: Cases) -> None:
        """Adds the record to the target, modulo 2."""
        if (source := record.qubit) is not None:
            self._emit(Apply("x", (target,)), [{**case, source: 1} for case in cases if case.get(source, 1)])
        elif record.value:
            self._emit(Apply("x", (target,)), cases)

    def _emit(self, operation: Operation, cases: Cases) -> None:
        for case in cases:
            self.operations.append(Controlled((operation,), tuple(case), tuple(case.values())) if case else operation)


def _cases(condition: Condition, records: Sequence[Record], controls: Controls) -> Iterator[Controls]:
    """Settings of the controls that exclude each other, and together cover where the condition holds."""
    if isinstance(condition.values, Unlisted):
        raise ValueError(
            f"A condition on {len(condition.bits)} outcomes can only be followed shot by shot. Use shots, on a circuit "
            "whose state fits and whose postselection drops shots, or split the condition."
        )
    pending = [(0, condition.values, controls)]  # how many bits are decided, and the values that the rest may spell
    while pending:
        decided, values, case = pending.pop()
        if not values or len(values) == 1 << len(records) - decided:
            yield from [case] if bool(values) != condition.negated else []
            continue
        qubit, fixed = records[decided]
        rests = [frozenset(value >> 1 for value in values if value & 1 == bit) for bit in (0, 1)]
        if qubit is None or qubit in case or rests[0] == rests[1]:
            pending.append((decided + 1, rests[fixed if qubit is None else case.get(qubit, 0)], case))
        else:
            pending += [(decided + 1, rests[bit], {**case, qubit: bit}) for bit in (0, 1)]


def _needed(operation: Operation) -> Iterator[int]:
    """The bits whose values before the operation matter to it. A measurement under a condition may keep the old one."""
    for part in walk([operation]):
        match part:
            case If(condition) | While(condition):
                yield from condition.bits
            case Misread(bits):
                yield from bits
            case Measure(bit=bit) if part is not operation:
                yield bit


def _disturbed(measurements: Sequence[Measurement]) -> set[int]:
    """The qubits that are read in any other basis than that of their own outcomes."""
    found: set[int] = set()
    for wanted in measurements:
        for part in wanted.observables if isinstance(wanted, Expectations) else [wanted]:
            if isinstance(part, PauliSum):
                found.update(qubit for word in part.words for qubit in qubits_of(word.x))
            else:
                found |= qubits_in(part.basis if isinstance(part, Probabilities) else [part])
    return found
