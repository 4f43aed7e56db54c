"""What each instruction means, apart from the standard gates: as Qiskit's simulators and Aer take it."""

from collections.abc import Callable
from typing import Any

from qiskit.circuit import (
    AnnotatedOperation,
    Barrier,
    CircuitInstruction,
    ControlFlowOp,
    ControlledGate,
    ControlModifier,
    Delay,
    Gate,
    InverseModifier,
    Measure,
    QuantumCircuit,
    Reset,
    library,
)
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Clifford, SparseObservable

from qdp_plugins.layers import Fourier
from qdp_plugins.program.evolution import PauliTerm
from qdp_plugins.qiskit.state_prep import QdpStatePrep, is_unbound
from qdp_plugins.qiskit.translation.control_flow import read_control_flow
from qdp_plugins.qiskit.translation.matrices import read_matrix
from qdp_plugins.qiskit.translation.noise import error_channels, kraus_channel, misread
from qdp_plugins.qiskit.translation.observables import in_paulis
from qdp_plugins.qiskit.translation.preparations import (
    read_encoding,
    read_initialize,
    read_preparation,
    read_raw_feature_vector,
    read_reset,
)
from qdp_plugins.qiskit.translation.scan import TABLE_NAMES, Scan
from qdp_plugins.qiskit.translation.steps import Site

MOST_REPEATS = 256  # a higher power is taken of the matrix
WIDEST_MATRIX = 5  # a wider gate that has both a matrix and a definition is used through the definition

_STANDARD = {
    gate.base_class: gate for gate in library.get_standard_gate_name_mapping().values() if isinstance(gate, Gate)
}


def read_instruction(scan: Scan, item: CircuitInstruction, site: Site, clbit_at: dict[Any, int]) -> None:
    operation = _as_appended(item)
    if isinstance(operation, ControlFlowOp):
        site.require_plain(operation.name)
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
            return read_matrix(scan, gate, site)
        if definition is not None:
            return scan.circuit(definition, site)
    if not _has_matrix(gate):
        raise QiskitError(f"Cannot simulate the instruction '{gate.name}': it has neither a definition nor a matrix.")
    return read_matrix(scan, gate, site)


def _measure(scan: Scan, operation: Measure, site: Site) -> None:
    site.require_plain(operation.name)
    scan.measure(*site.qubits, *site.clbits)


def _noise(scan: Scan, operation: Any, site: Site) -> None:
    """Errors that were appended to the circuit."""
    site.require_plain(operation.name)
    if operation.name == "roerror":
        scan.mix([misread(operation.params, site.clbits)], operation.name)
    elif operation.name == "kraus":
        scan.mix([kraus_channel(operation.params, site.qubits, operation.name)], operation.name)
    elif hasattr(operation, "_quantum_error"):
        scan.mix(error_channels(operation._quantum_error, site.qubits), operation.name)
    else:  # as QPY loads it
        _gate(scan, operation, site)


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
        return read_matrix(scan, operation, site)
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
    "ParameterizedInitialize": read_raw_feature_vector,
    **dict.fromkeys(("kraus", "quantum_channel", "roerror"), _noise),
}
_BY_CLASS: dict[type, Reader] = {
    AnnotatedOperation: _annotated,
    Barrier: lambda scan, operation, site: None,
    Clifford: lambda scan, clifford, site: scan.circuit(clifford.to_circuit(), site),
    ControlledGate: _controlled,
    Delay: lambda scan, operation, site: None,
    Measure: _measure,
    QdpStatePrep: read_encoding,
    Reset: read_reset,
    library.Initialize: read_initialize,
    library.PauliEvolutionGate: _evolution,
    library.PermutationGate: _permutation,
    library.QFTGate: _fourier,
    library.StatePreparation: read_preparation,
    library.UnitaryGate: read_matrix,
}
