"""Reads a circuit into steps, and sets its numbers aside. Circuits can change at any time, so every call does this."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from qiskit.circuit import CircuitInstruction, QuantumCircuit

from qdp_plugins.program.operations import Channel, Measure, Misread, Operation, Qubits, Reset
from qdp_plugins.program.table import GATES
from qdp_plugins.qiskit.translation.noise import Noise
from qdp_plugins.qiskit.translation.steps import PLAIN, Context, Site, Step, Value

# Qiskit's standard gates that are in the core's table. Any other is read through its definition.
_RENAMED = {"u1": "p", "u3": "u", "cu1": "cp", "cu3": "cu", "cu": "cphased_u"}
TABLE_NAMES = {name: name for name in GATES} | _RENAMED
_UNCHANGED = frozenset(GATES) - {"global_phase", "id", "rz", "u", "u2", "cu"}  # by `Scan.standard`
QUARTER = math.pi / 2


class Scan:
    """Walks a circuit. `read` is handed each instruction that is not a standard gate, and calls the methods here.

    Attributes:
        values: numbers and expressions, in the order of the steps that take them.
        payloads: likewise amplitudes, matrices, and circuits of one gate to bind row by row.
        measured: the qubit that each classical bit was last read from.
        written: the classical bits that a measurement or a readout error sets.
        not_unitary: the first instruction that leaves no single state, by name.
    """

    def __init__(
        self,
        circuit: QuantumCircuit,
        site: Site,
        read: Callable[["Scan", CircuitInstruction, Site, dict[Any, int]], None],
        noise: Noise | None,
        keeps_phase: bool,
    ) -> None:
        self.steps: list[Step] = []
        self.values: list[Value] = []
        self.payloads: list[np.ndarray | QuantumCircuit] = []
        self.measured: dict[int, int] = {}
        self.written: set[int] = set()
        self.not_unitary: str | None = None
        self.noise, self._read, self._keeps_phase = noise, read, keeps_phase
        self._used: set[int] = set()  # qubits that the first `_counted` steps touch
        self._counted = self._depth = 0
        self.circuit(circuit, site)

    def circuit(self, circuit: QuantumCircuit, site: Site) -> None:
        qubit_at, clbit_at = dict(zip(circuit.qubits, site.qubits)), dict(zip(circuit.clbits, site.clbits))
        context, noise, steps, values = site.context, self.noise, self.steps, self.values
        if self._keeps_phase or context.controls:  # even a phase of 0, so that the structure does not depend on it
            self.standard("global_phase", (), context, [circuit.global_phase])
        for item in reversed(circuit.data) if context.inverse else circuit.data:
            match item.qubits:  # this loop is much of a warm call, so the usual gates take no call of their own
                case (only,):
                    qubits: Qubits = (qubit_at[only],)
                case (first, second):
                    qubits = qubit_at[first], qubit_at[second]
                case several:
                    qubits = tuple(qubit_at[qubit] for qubit in several)
            name = item.name
            if not (name in TABLE_NAMES and item.is_standard_gate()):
                self._read(self, item, Site(qubits, tuple(clbit_at[clbit] for clbit in item.clbits), context), clbit_at)
                continue
            params = item.params
            if name in _UNCHANGED:
                steps.append(Step(name, qubits, context, len(params)))
                values += params
            else:
                self.standard(name, qubits, context, params)
            if noise and (channels := noise.channels(name, item.label, qubits)):
                self.mix(channels, name)

    def standard(self, name: str, qubits: Qubits, context: Context, params: Sequence[Value]) -> None:
        name, params = ("u", [QUARTER, *params]) if name == "u2" else (TABLE_NAMES[name], params)
        if name == "u" and type(params[0]) is float and not params[0]:  # how the transpiler writes P
            for angle in params[1:]:
                self.add("p", qubits, context, [angle])
        elif name in ("rz", "u") and (fixed := _quarter_turns(params)):
            self.add(name, qubits, context, detail=fixed)
        elif name != "id" and (name != "global_phase" or self._keeps_phase or context.controls):
            self.add(name, qubits, context, params)

    def add(
        self, kind: str, qubits: Qubits, context: Context, values: Sequence[Value] = (), detail: Hashable = None
    ) -> None:
        self.steps.append(Step(kind, qubits, context, len(values), detail))
        self.values += values

    def ready(self, operation: Operation, qubits: Qubits, context: Context = PLAIN) -> None:
        """An operation of the core that takes no numbers."""
        self.add("ready", qubits, context, detail=operation)

    def mix(self, operations: Sequence[Channel | Misread | Reset], name: str) -> None:
        for operation in operations:
            self.not_unitary = self.not_unitary or name
            self.written.update(getattr(operation, "bits", ()))
            self.ready(
                operation, (operation.qubit,) if isinstance(operation, Reset) else getattr(operation, "qubits", ())
            )

    def measure(self, qubit: int, bit: int) -> None:
        self.not_unitary = self.not_unitary or "measure"
        self.measured[bit] = qubit
        self.written.add(bit)
        self.ready(Measure(qubit, bit), (qubit,))

    @contextmanager
    def block(self, kind: str, name: str, condition: Hashable) -> Iterator[None]:
        """The steps that are added meanwhile are the body of an "if" or a "while". An "else" step divides them."""
        self.not_unitary = self.not_unitary or name
        self.add(kind, (), PLAIN, detail=condition)
        self._depth += 1
        yield
        self._depth -= 1
        self.add("end", (), PLAIN)

    @contextmanager
    def without_noise(self) -> Iterator[None]:
        noise, self.noise = self.noise, None
        yield
        self.noise = noise

    def is_fresh(self, qubits: Qubits, context: Context) -> bool:
        """Whether an operation here meets |0...0>, with nothing to control, invert or repeat it."""
        for step in self.steps[self._counted :]:
            self._used.update(step.qubits, step.context.controls)
        self._counted = len(self.steps)
        return context == PLAIN and not self._depth and self._used.isdisjoint(qubits)

    def state_bits(self) -> int:
        """About the logarithm of a row's amplitudes."""
        self.is_fresh((), PLAIN)
        return len(self._used) << any(isinstance(step.detail, Channel) for step in self.steps)

    def finally_measured(self) -> set[int]:
        """The measured qubits, if nothing acts on one afterwards or depends on an outcome. Otherwise none."""
        closed: set[int] = set()
        for step in self.steps if self.measured else ():
            if isinstance(step.detail, Measure):
                closed.add(step.detail.qubit)
            elif step.kind == "end" or not closed.isdisjoint(step.qubits + step.context.controls):
                return set()
        return closed


def _quarter_turns(params: Sequence[Value]) -> tuple[float, ...] | None:
    """The transpiler writes Clifford gates with such angles. They count as structure, so that they can be folded."""
    for angle in params:
        if type(angle) is not float or not abs(angle) < 16 or abs(math.remainder(angle, QUARTER)) >= 4e-15:
            return None
    return tuple(round(angle.real / QUARTER) * QUARTER for angle in params) if any(params) else None
