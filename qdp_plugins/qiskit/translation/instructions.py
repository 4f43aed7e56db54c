"""What each instruction means, apart from the standard gates: as Qiskit's simulators and Aer take it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import (
    AnnotatedOperation,
    Barrier,
    CircuitInstruction,
    ControlFlowOp,
    ControlledGate,
    ControlModifier,
    Delay,
    Gate,
    Instruction,
    InverseModifier,
    Measure,
    QuantumCircuit,
    Reset,
    library,
)
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford, SparseObservable

from qdp_plugins.layers import Fourier
from qdp_plugins.program import operations as core
from qdp_plugins.program.evolution import PauliTerm
from qdp_plugins.program.matrices import classify
from qdp_plugins.qiskit.state_prep import QdpStatePrep, is_unbound
from qdp_plugins.qiskit.translation.control_flow import read_control_flow
from qdp_plugins.qiskit.translation.matrices import matrix_of
from qdp_plugins.qiskit.translation.noise import error_channels, kraus_channel, misread
from qdp_plugins.qiskit.translation.observables import in_paulis
from qdp_plugins.qiskit.translation.scan import TABLE_NAMES, Scan
from qdp_plugins.qiskit.translation.steps import PLAIN, Site

MOST_REPEATS = 256  # a higher power is taken of the matrix
WIDEST_INDEX = 62  # bits of a basis state that one integer holds
WIDEST_MATRIX = 5  # a wider gate that has both a matrix and a definition is used through the definition

_STANDARD = {
    gate.base_class: gate for gate in library.get_standard_gate_name_mapping().values() if isinstance(gate, Gate)
}


def read_instruction(scan: Scan, item: CircuitInstruction, site: Site, clbit_at: dict[Any, int]) -> None:
    operation = _as_appended(item)
    if isinstance(operation, ControlFlowOp):
        _require_plain(operation, site)
        return read_control_flow(scan, operation, site, clbit_at)
    if scan.noise is None or isinstance(operation, Barrier):
        return _read(scan, operation, site)
    noise = scan.noise
    channels = noise.channels(item.name, item.label if isinstance(operation, Gate) else None, site.qubits)
    if isinstance(operation, Measure):
        scan.mix(channels, item.name)
        _read(scan, operation, site)
        return scan.mix(noise.misreads(*site.qubits, *site.clbits), item.name)
    if isinstance(operation, Delay):
        channels = channels + noise.idling(operation, *site.qubits)
    if not channels and _is_composite(item, operation):
        return scan.circuit(operation.definition, site)
    with scan.without_noise():
        _read(scan, operation, site)
    return scan.mix(channels, item.name)


def _is_composite(item: CircuitInstruction, operation: Any) -> bool:
    """Whether noise attaches to the gates of its definition, and not to itself."""
    if isinstance(operation, QdpStatePrep):
        return not operation.encoding.loads_data
    if item.is_standard_gate() or operation.name in _BY_NAME or _reader(type(operation)) not in (_gate, _fourier):
        return False
    try:
        return (operation.definition is not None and not _has_matrix(operation)) or isinstance(
            operation, library.QFTGate
        )
    except _NEEDS_NUMBERS:
        return False


def _as_appended(item: CircuitInstruction) -> Any:
    """Qiskit runs its own copy of these gates, but hands back the caller's, whose array may have been reused since."""
    operation = item.operation
    if type(operation) is library.UnitaryGate:
        return library.UnitaryGate(item.matrix, check_input=False)
    if type(operation) is library.PauliProductRotationGate:
        return library.PauliProductRotationGate(operation.pauli(), item.params[0])
    return operation


def _read(scan: Scan, operation: Any, site: Site) -> None:
    if type(operation) is Gate and operation.definition is None:
        operation = QdpStatePrep.from_gate(operation) or operation
    by_name = None if isinstance(operation, Gate) else _BY_NAME.get(operation.name)
    (by_name or _reader(type(operation)))(scan, operation, site)


def _require_plain(operation: Instruction, site: Site) -> None:
    if site.context != PLAIN:
        raise QiskitError(f"Cannot control or invert a '{operation.name}'.")


def _has_matrix(gate: Any) -> bool:
    return hasattr(gate, "__array__") or getattr(type(gate), "to_matrix", Gate.to_matrix) != Gate.to_matrix


def _gate(scan: Scan, gate: Any, site: Site) -> None:
    """As Qiskit's simulators do: the matrix if there is one, else the definition."""
    params = getattr(gate, "params", ())
    if getattr(gate, "base_class", None) in _STANDARD and not getattr(gate, "_open_ctrl", False):
        name = _STANDARD[gate.base_class].name
        if name in TABLE_NAMES:
            return scan.standard(name, site.qubits, site.context, params)
        return scan.circuit(gate.definition, site)
    bound = not any(map(is_unbound, params))
    if not (bound and _has_matrix(gate) and len(site.qubits) <= WIDEST_MATRIX):
        try:
            definition = getattr(gate, "definition", None)
        except _NEEDS_NUMBERS:
            if bound:
                raise
            return _by_matrix(scan, gate, site)
        if definition is not None:
            return scan.circuit(definition, site)
    if not _has_matrix(gate):
        raise QiskitError(f"Cannot simulate the instruction '{gate.name}': it has neither a definition nor a matrix.")
    return _by_matrix(scan, gate, site)


def _by_matrix(scan: Scan, gate: Any, site: Site) -> None:
    if any(map(is_unbound, gate.params)):
        holder = QuantumCircuit(len(site.qubits), name=gate.name)
        holder.append(gate, holder.qubits)
        scan.payloads.append(holder)
        return scan.add("row by row", site.qubits, site.context, list(holder.parameters), gate.name)
    kind, values = classify(matrix := matrix_of(gate))
    if kind == "phased_u":
        return scan.add(kind, site.qubits, site.context, values)
    scan.payloads.append(matrix)
    return scan.add("matrix", site.qubits, site.context, detail=kind == "unitary")


def _measure(scan: Scan, operation: Measure, site: Site) -> None:
    _require_plain(operation, site)
    scan.measure(*site.qubits, *site.clbits)


def _reset(scan: Scan, operation: Instruction, site: Site) -> None:
    _require_plain(operation, site)
    scan.mix([core.Reset(qubit) for qubit in site.qubits if not scan.is_fresh((qubit,), PLAIN)], operation.name)


def _noise(scan: Scan, operation: Any, site: Site) -> None:
    """Errors that were appended to the circuit."""
    _require_plain(operation, site)
    if operation.name == "roerror":
        scan.mix([misread(operation.params, site.clbits)], operation.name)
    elif operation.name == "kraus":
        scan.mix([kraus_channel(operation.params, site.qubits, operation.name)], operation.name)
    elif hasattr(operation, "_quantum_error"):
        scan.mix(error_channels(operation._quantum_error, site.qubits), operation.name)
    else:  # as QPY loads it
        _gate(scan, operation, site)


def _initialize(scan: Scan, operation: library.Initialize, site: Site) -> None:
    _reset(scan, operation, site)
    if _holds_amplitudes(operation):
        _preparation(scan, operation._stateprep, site)
    else:
        scan.circuit(operation.definition, site)


def _raw_feature_vector(scan: Scan, operation: Instruction, site: Site) -> None:
    _reset(scan, operation, site)
    _encoding(scan, QdpStatePrep(operation.params), site)


def _preparation(scan: Scan, gate: library.StatePreparation, site: Site) -> None:
    if _holds_amplitudes(gate) and not gate._inverse and scan.is_fresh(site.qubits, site.context):
        _amplitudes(scan, gate.params, site)
    else:
        scan.circuit(gate.definition, site)


def _holds_amplitudes(preparation: Instruction) -> bool:
    """Rather than a label or an index."""
    return len(preparation.params) > 1 and not isinstance(preparation.params[0], str)


def _amplitudes(scan: Scan, amplitudes: Sequence[complex], site: Site) -> None:
    scan.add("amplitudes", site.qubits, PLAIN)
    scan.payloads.append(np.asarray(amplitudes))


def _encoding(scan: Scan, gate: QdpStatePrep, site: Site) -> None:
    encoding, features, context = gate.encoding, gate.features, site.context.inverted(gate.inverted)
    fresh = scan.is_fresh(site.qubits, context)
    if encoding.takes_amplitudes and not gate.is_parameterized():
        gate.check()
        return _amplitudes(scan, features, site) if fresh else scan.circuit(gate.definition, site)
    if encoding.takes_amplitudes:  # numbers that are set aside are real, so a complex one becomes an expression
        zero = 0 * next(filter(is_unbound, features))
        features = [zero + value if isinstance(value, complex) else value for value in features]
    if encoding.loads_data and len(site.qubits) <= WIDEST_INDEX:
        scan.add("load" if fresh else "check", site.qubits, PLAIN, features, encoding)
        if fresh:
            return None
    if encoding.takes_amplitudes:
        return _by_matrix(scan, gate, site)
    return scan.add("encoding", site.qubits, context, features, encoding)


def _controlled(scan: Scan, gate: ControlledGate, site: Site) -> None:
    """Uses the base gate only where it tells the whole truth.

    Qiskit's simulators follow the definition, which anyone can set. Ancillas, several targets and CU's phase are not
    in the base gate.
    """
    base, count = gate.base_gate, gate.num_ctrl_qubits
    model = base and _STANDARD.get(base.base_class)
    whole = model and count + base.num_qubits == len(site.qubits) and len(gate.params) == len(model.params)
    if whole and _has_stock_definition(gate):
        _read(scan, base, site.under_first(count, gate.ctrl_state))
    else:
        _gate(scan, gate, site)


def _has_stock_definition(gate: ControlledGate) -> bool:
    """Whether the gate means what Qiskit's own `control` of its base gate would."""
    if gate.base_class in _STANDARD or (type(gate) is not ControlledGate and gate._definition is None):
        return True
    stock = gate.base_gate.control(gate.num_ctrl_qubits, ctrl_state=gate.ctrl_state, annotated=False)
    return bool(gate.definition == stock.definition)


def _annotated(scan: Scan, operation: AnnotatedOperation, site: Site) -> None:
    if not operation.modifiers:
        return _read(scan, operation.base_op, site)
    *others, last = operation.modifiers
    inner = AnnotatedOperation(operation.base_op, others)
    if isinstance(last, InverseModifier):
        return _annotated(scan, inner, site.inverted())
    if isinstance(last, ControlModifier):
        return _annotated(scan, inner, site.under_first(last.num_ctrl_qubits, last.ctrl_state))
    if last.power % 1 or abs(last.power) > MOST_REPEATS:
        return _by_matrix(scan, operation, site)
    for _ in range(int(abs(last.power))):
        _annotated(scan, inner, site.inverted(last.power < 0))
    return None


def _fourier(scan: Scan, gate: library.QFTGate, site: Site) -> None:
    scan.ready(Fourier(site.qubits), site.qubits, site.context)


def _permutation(scan: Scan, gate: library.PermutationGate, site: Site) -> None:
    swaps, order = QuantumCircuit(len(site.qubits)), list(range(len(site.qubits)))
    for place, source in enumerate(gate.pattern):
        if (now := order.index(source)) != place:
            swaps.swap(place, now)
            order[place], order[now] = order[now], order[place]
    scan.circuit(swaps, site)


def _evolution(scan: Scan, gate: library.PauliEvolutionGate, site: Site) -> None:
    """Qiskit's simulators take the exact exponential, not the product formula that defines the gate."""
    parts = gate.operator if isinstance(gate.operator, list) else [gate.operator]
    terms = tuple(
        PauliTerm(letters, tuple(site.qubits[k] for k in places), coefficient.real)
        for part in parts
        for letters, places, coefficient in in_paulis(SparseObservable(part)).to_sparse_list()
    )
    scan.add("evolution", site.qubits, site.context, [gate.time], terms)


Reader = Callable[[Scan, Any, Site], None]


def _reader(kind: type) -> Reader:
    """That of the nearest base class, unless a user's class on the way says for itself what it does."""
    for base in kind.__mro__:
        if base in _BY_CLASS:
            return _BY_CLASS[base]
        if vars(base).keys() & _MEANING and not str(base.__module__).startswith(("qiskit.", "qdp_plugins.")):
            break
    return _gate


_NEEDS_NUMBERS = (TypeError, ValueError, RuntimeError, QiskitError)  # what an unbound gate's definition may raise
_MEANING = {"__array__", "to_matrix", "_define", "definition"}
_BY_NAME: dict[str, Reader] = {  # instructions of other packages, or without a class of their own
    "ParameterizedInitialize": _raw_feature_vector,
    **dict.fromkeys(("kraus", "quantum_channel", "roerror"), _noise),
}
_BY_CLASS: dict[type, Reader] = {
    AnnotatedOperation: _annotated,
    Barrier: lambda scan, operation, site: None,
    Clifford: lambda scan, clifford, site: scan.circuit(clifford.to_circuit(), site),
    ControlledGate: _controlled,
    Delay: lambda scan, operation, site: None,
    Measure: _measure,
    QdpStatePrep: _encoding,
    Reset: _reset,
    library.Initialize: _initialize,
    library.PauliEvolutionGate: _evolution,
    library.PermutationGate: _permutation,
    library.QFTGate: _fourier,
    library.StatePreparation: _preparation,
    library.UnitaryGate: _by_matrix,
}
