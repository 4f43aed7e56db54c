"""Reads a circuit into a flat, hashable list of operations, and sets its numbers aside.

Circuits can change at any time, so this runs on every call. All later steps are cached by what it returns.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import (
    AnnotatedOperation,
    Barrier,
    CircuitInstruction,
    ControlledGate,
    ControlModifier,
    Delay,
    Gate,
    InverseModifier,
    Measure,
    QuantumCircuit,
    Reset,
)
from qiskit.circuit.library import (
    GlobalPhaseGate,
    Initialize,
    PauliEvolutionGate,
    PauliProductRotationGate,
    PermutationGate,
    QFTGate,
    StatePreparation,
    UnitaryGate,
    get_standard_gate_name_mapping,
)
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford
from qiskit.synthesis import OneQubitEulerDecomposer

from qdp_plugins.qiskit.state_prep import QdpStatePrep, is_unbound
from qdp_plugins.qiskit.translation.evolution import hamiltonian_terms
from qdp_plugins.qiskit.translation.matrices import is_unitary, matrix_of
from qdp_plugins.qiskit.translation.operations import BASIS_GATES, PLAIN, Context, Op, Qubits
from qdp_plugins.qiskit.translation.standard_gates import LOWERED

MOST_CONTROLS = 4  # each doubles a gate's parity terms, so beyond this a Dense layer is cheaper
MOST_REPEATS = 256  # a higher power is taken of the matrix
WIDEST_MATRIX = 5  # a wider gate that has both a matrix and a definition is used through the definition

_STANDARD = {gate.base_class: gate for gate in get_standard_gate_name_mapping().values() if isinstance(gate, Gate)}
_REWRITTEN = {*BASIS_GATES, "id"}  # `Scan._standard` passes all others on as they are
_EULER = OneQubitEulerDecomposer("ZYZ")


class Scan:
    def __init__(self, circuit: QuantumCircuit) -> None:
        self.ops: list[Op] = []
        self.values: list[Any] = []  # numbers and expressions, in the order of the operations that take them
        self.payloads: list[Any] = []  # likewise: amplitudes, matrices, and operations to bind row by row
        self.measured: dict[int, int] = {}  # the qubit that each classical bit reads
        self._closed: set[int] = set()  # qubits that have been measured
        self._used: set[int] = set()  # qubits that the first `_counted` operations touch
        self._counted = 0
        self._circuit(circuit, range(circuit.num_qubits), range(circuit.num_clbits), PLAIN)

    def _circuit(self, circuit: QuantumCircuit, qubits: Sequence[int], clbits: Sequence[int], context: Context) -> None:
        qubit_at, clbit_at = dict(zip(circuit.qubits, qubits)), dict(zip(circuit.clbits, clbits))
        few_controls = len(context.controls) <= MOST_CONTROLS
        if few_controls:  # even a phase of 0, so that the structure does not depend on it
            self._standard("global_phase", (), context, [circuit.global_phase])
        elif circuit.global_phase != 0:
            self._gate(GlobalPhaseGate(circuit.global_phase), (), (), context)
        for item in reversed(circuit.data) if context.inverse else circuit.data:
            match item.qubits:  # this loop is much of a warm call, so the usual gates take no call of their own
                case (only,):
                    on: Qubits = (qubit_at[only],)
                case (first, second):
                    on = qubit_at[first], qubit_at[second]
                case several:
                    on = tuple(qubit_at[qubit] for qubit in several)
            name = item.name
            if not (few_controls and name in LOWERED and item.is_standard_gate()):
                self._operation(_as_appended(item), on, tuple(clbit_at[clbit] for clbit in item.clbits), context)
            elif name in _REWRITTEN or self._closed:
                self._standard(name, on, context, item.params)
            else:
                params = item.params
                self.ops.append((name, on, context, len(params), None))
                self.values += params

    def _standard(self, name: str, qubits: Qubits, context: Context, params: Sequence[Any]) -> None:
        if name in ("u", "u3") and type(params[0]) is float and not params[0]:  # how the transpiler writes P
            for angle in params[1:]:
                self._standard("p", qubits, context, [angle])
        elif name in BASIS_GATES and (fixed := _quarter_turns(params)):
            self._add(name, qubits, context, detail=fixed)
        elif name != "id":
            self._add(name, qubits, context, params)

    def _add(self, kind: str, qubits: Qubits, context: Context, values: Sequence[Any] = (), detail: Any = None) -> None:
        if self._closed and (late := self._closed.intersection(qubits + context.controls)):
            raise QiskitError(
                f"Cannot simulate the mid-circuit 'measure' of qubit {min(late)}, which a later gate uses. "
                "Move measurements to the end, or use Aer."
            )
        self.ops.append((kind, qubits, context, len(values), detail))
        self.values += values

    def _is_fresh(self, qubits: Qubits, context: Context) -> bool:
        """Whether an operation here meets |0...0>, with nothing to control or invert it."""
        for _, touched, around, _, _ in self.ops[self._counted :]:
            self._used.update(touched, around.controls)
        self._counted = len(self.ops)
        return context == PLAIN and self._used.isdisjoint(qubits) and self._closed.isdisjoint(qubits)

    def _operation(self, operation: Any, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        if operation.name == "ParameterizedInitialize":  # qiskit-machine-learning's raw_feature_vector
            self._reset(operation, qubits, clbits, context)
            operation = QdpStatePrep(operation.params)
        elif type(operation) is Gate and operation.definition is None:
            operation = QdpStatePrep.from_gate(operation) or operation
        _handler(type(operation))(self, operation, qubits, clbits, context)

    def _gate(self, gate: Any, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        """As Qiskit's simulators do: the matrix if there is one, else the definition."""
        params = getattr(gate, "params", ())
        bound = not any(map(is_unbound, params))
        standard = getattr(gate, "base_class", None) in _STANDARD and not getattr(gate, "_open_ctrl", False)
        if standard and len(context.controls) <= MOST_CONTROLS:
            name = _STANDARD[gate.base_class].name
            if name in LOWERED:
                return self._standard(name, qubits, context, params)
            return self._circuit(gate.definition, qubits, clbits, context)
        if standard and not (bound and qubits):
            state = sum(value << k for k, value in enumerate(context.values))
            whole = gate.control(len(context.controls), ctrl_state=state, annotated=False)
            return self._circuit(whole.definition, context.controls + qubits, clbits, PLAIN.inverted(context.inverse))
        has_matrix = hasattr(gate, "__array__") or getattr(type(gate), "to_matrix", Gate.to_matrix) != Gate.to_matrix
        if not (bound and has_matrix and len(qubits) <= WIDEST_MATRIX):
            try:
                definition = getattr(gate, "definition", None)
            except (TypeError, ValueError, RuntimeError, QiskitError):
                if bound:
                    raise
                return self._by_matrix(gate, qubits, clbits, context)  # it needs numbers to define itself
            if definition is not None:
                return self._circuit(definition, qubits, clbits, context)
        if not has_matrix:
            raise QiskitError(
                f"Cannot simulate the instruction '{gate.name}': it has neither a definition nor a matrix. "
                "Control flow and classical operations need Aer."
            )
        return self._by_matrix(gate, qubits, clbits, context)

    def _by_matrix(self, gate: Any, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        if any(map(is_unbound, gate.params)):
            holder = QuantumCircuit(len(qubits), name=gate.name)
            holder.append(gate, holder.qubits)
            self._add("row by row", qubits, context, list(holder.parameters))
            self.payloads.append(holder)
            return
        matrix = matrix_of(gate)
        unitary = is_unitary(matrix)
        if unitary and len(qubits) == 1 and len(context.controls) <= MOST_CONTROLS:
            theta, phi, lam, phase = _EULER.angles_and_phase(matrix)
            self._add("u", qubits, context, [theta, phi, lam, phase - (phi + lam) / 2])
        else:
            self._add("matrix", qubits, context, detail=unitary)
            self.payloads.append(matrix)

    def _skip(self, operation: Any, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        pass

    def _measure(self, operation: Measure, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        if context != PLAIN:
            raise QiskitError("Cannot control or invert a 'measure'.")
        self.measured[clbits[0]] = qubits[0]
        self._closed.add(qubits[0])

    def _reset(self, operation: Any, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        if not self._is_fresh(qubits, context):
            raise QiskitError(
                f"Cannot simulate '{operation.name}' on qubits {list(qubits)}: it resets a qubit that is in use. "
                "Put it at the start of the circuit, use fresh qubits, or use Aer."
            )

    def _initialize(self, operation: Initialize, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        self._reset(operation, qubits, clbits, context)
        if _holds_amplitudes(operation):
            self._amplitudes(operation.params, qubits)
        else:
            self._circuit(operation.definition, qubits, clbits, context)

    def _preparation(self, gate: StatePreparation, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        if _holds_amplitudes(gate) and not gate._inverse and self._is_fresh(qubits, context):
            self._amplitudes(gate.params, qubits)
        else:
            self._circuit(gate.definition, qubits, clbits, context)

    def _amplitudes(self, amplitudes: Sequence[Any], qubits: Qubits) -> None:
        self._add("amplitudes", qubits, PLAIN)
        self.payloads.append(np.asarray(amplitudes))

    def _encoding(self, gate: QdpStatePrep, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        encoding, features, inner = gate.encoding, gate.features, context.inverted(gate.inverted)
        bound, fresh = not gate.is_parameterized(), self._is_fresh(qubits, inner)
        if encoding.name != "amplitude" and len(context.controls) <= MOST_CONTROLS:
            self._add(
                "load" if fresh and encoding.loads_data else "encoding",
                qubits,
                inner,
                encoding.row_values(features),
                encoding,
            )
        elif fresh and bound:
            gate.check()
            self._amplitudes(features, qubits)
        elif fresh:  # numbers that are set aside are real, so a complex one becomes an expression
            zero = 0 * next(filter(is_unbound, features))
            self._add("load", qubits, inner, [zero + v if isinstance(v, complex) else v for v in features], encoding)
        elif (definition := gate.definition) is not None:
            self._circuit(definition, qubits, clbits, context)
        else:
            self._by_matrix(gate, qubits, clbits, context)

    def _controlled(self, gate: ControlledGate, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        """Uses the base gate only where it tells the whole truth.

        Qiskit's simulators follow the definition, which anyone can set. Ancillas, several targets and CU's phase are
        not in the base gate.
        """
        base, count = gate.base_gate, gate.num_ctrl_qubits
        model = base and _STANDARD.get(base.base_class)
        whole = model and count + base.num_qubits == len(qubits) and len(gate.params) == len(model.params)
        if whole and _has_stock_definition(gate):
            return self._operation(base, qubits[count:], clbits, context.under(qubits[:count], gate.ctrl_state))
        return self._gate(gate, qubits, clbits, context)

    def _annotated(self, operation: AnnotatedOperation, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        if not operation.modifiers:
            return self._operation(operation.base_op, qubits, clbits, context)
        *others, last = operation.modifiers
        inner = AnnotatedOperation(operation.base_op, others)
        if isinstance(last, InverseModifier):
            return self._annotated(inner, qubits, clbits, context.inverted())
        if isinstance(last, ControlModifier):
            count = last.num_ctrl_qubits
            return self._annotated(inner, qubits[count:], clbits, context.under(qubits[:count], last.ctrl_state))
        if last.power % 1 or abs(last.power) > MOST_REPEATS:
            return self._by_matrix(operation, qubits, clbits, context)
        for _ in range(int(abs(last.power))):
            self._annotated(inner, qubits, clbits, context.inverted(last.power < 0))
        return None

    def _fourier(self, gate: QFTGate, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        if context.controls:
            self._circuit(gate.definition, qubits, clbits, context)
        else:
            self._add("fourier", qubits, context)

    def _permutation(self, gate: PermutationGate, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        swaps, order = QuantumCircuit(len(qubits)), list(range(len(qubits)))
        for place, source in enumerate(gate.pattern):
            if (now := order.index(source)) != place:
                swaps.swap(place, now)
                order[place], order[now] = order[now], order[place]
        self._circuit(swaps, qubits, clbits, context)

    def _evolution(self, gate: PauliEvolutionGate, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        if len(context.controls) > MOST_CONTROLS:
            self._by_matrix(gate, qubits, clbits, context)
        else:
            self._add("evolution", qubits, context, [gate.time], hamiltonian_terms(gate))

    def _clifford(self, clifford: Clifford, qubits: Qubits, clbits: Qubits, context: Context) -> None:
        self._circuit(clifford.to_circuit(), qubits, clbits, context)


def _has_stock_definition(gate: ControlledGate) -> bool:
    """Whether the gate means what Qiskit's own `control` of its base gate would."""
    if hasattr(gate, "__array__"):  # simulators take that first
        return True
    if type(gate) is not ControlledGate and gate._definition is None:
        return True
    stock = gate.base_gate.control(gate.num_ctrl_qubits, ctrl_state=gate.ctrl_state, annotated=False)
    return bool(gate.definition == stock.definition)


def _as_appended(item: CircuitInstruction) -> Any:
    """Qiskit runs its own copy of these gates, but hands back the caller's, whose array may have been reused since."""
    operation = item.operation
    if type(operation) is UnitaryGate:
        return UnitaryGate(item.matrix, check_input=False)
    if type(operation) is PauliProductRotationGate:
        return PauliProductRotationGate(operation.pauli(), item.params[0])
    return operation


def _quarter_turns(params: Sequence[Any]) -> tuple[float, ...] | None:
    """The transpiler writes Clifford gates with such angles. They count as structure, so that they can be folded."""
    quarter = math.pi / 2
    if all(type(p) is float and abs(p) < 16 and abs(math.remainder(p, quarter)) < 4e-15 for p in params):
        return tuple(round(p / quarter) * quarter for p in params) if any(params) else None
    return None


def _holds_amplitudes(preparation: Initialize | StatePreparation) -> bool:
    """Rather than a label or an index."""
    return len(preparation.params) > 1 and not isinstance(preparation.params[0], str)


Handler = Callable[[Scan, Any, Qubits, Qubits, Context], None]


def _handler(kind: type) -> Handler:
    """That of the nearest base class, unless a user's class on the way says for itself what it does."""
    for base in kind.__mro__:
        if base in _HANDLERS:
            return _HANDLERS[base]
        if vars(base).keys() & _MEANING and not str(base.__module__).startswith(("qiskit.", "qdp_plugins.")):
            break
    return Scan._gate


_MEANING = {"__array__", "to_matrix", "_define", "definition"}
_HANDLERS: dict[type, Handler] = {
    AnnotatedOperation: Scan._annotated,
    Barrier: Scan._skip,
    Clifford: Scan._clifford,
    ControlledGate: Scan._controlled,
    Delay: Scan._skip,
    Initialize: Scan._initialize,
    Measure: Scan._measure,
    PauliEvolutionGate: Scan._evolution,
    PermutationGate: Scan._permutation,
    QdpStatePrep: Scan._encoding,
    QFTGate: Scan._fourier,
    Reset: Scan._reset,
    StatePreparation: Scan._preparation,
    UnitaryGate: Scan._by_matrix,
}
