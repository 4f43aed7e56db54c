"""Any unitary circuit gives what Qiskit's Statevector gives, and anything else is refused by name."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import (
    AnnotatedOperation,
    ControlModifier,
    Gate,
    InverseModifier,
    Parameter,
    ParameterVector,
    PowerModifier,
    library,
)
from qiskit.circuit.random import random_circuit
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import (
    Pauli,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    random_clifford,
    random_statevector,
    random_unitary,
)
from qiskit_machine_learning.circuit.library import raw_feature_vector

import qdp_plugins as qdp
from qdp_plugins.qiskit import statevector
from qdp_plugins.qiskit.encoder import bind_circuit
from qdp_plugins.qiskit.translation import expressions

STANDARD = {name: gate for name, gate in library.get_standard_gate_name_mapping().items() if isinstance(gate, Gate)}
T = Parameter("t")


def scrambled(num_qubits):
    """A circuit whose state has no symmetry for a wrong gate to hide behind."""
    circuit = QuantumCircuit(num_qubits)
    for qubit in range(num_qubits):
        circuit.u(0.4 + 0.3 * qubit, 0.9 * qubit - 1, 0.2, qubit)
    return circuit


def around(operation, spare=1):
    circuit = scrambled(operation.num_qubits + spare)
    circuit.append(operation, np.random.default_rng(1).permutation(circuit.num_qubits)[spare:].tolist())
    return circuit


def assert_matches(circuit, rows=2, low=-2.0, tolerance=1e-12):
    """Bound row by row through `statevector`, and unbound as one batch."""
    values = np.random.default_rng(0).uniform(low, 2, (rows if circuit.parameters else 1, circuit.num_parameters))
    bound = [circuit.assign_parameters(row) for row in values]
    expected = np.array([Statevector(one).data for one in bound])
    np.testing.assert_allclose(statevector(bound[0]).data, expected[0], rtol=0, atol=tolerance)
    if circuit.parameters:
        np.testing.assert_allclose(qdp.encode(values, circuit).cpu(), expected, rtol=0, atol=tolerance)


def bound_to(circuit, rows=2, **options):
    width = len(options.get("inputs", circuit.parameters))
    return bind_circuit(circuit, torch.rand(rows, width, dtype=torch.float64), None, None, **options)


@pytest.mark.parametrize("name", STANDARD)
def test_standard_gates_plain_inverted_and_controlled(name):
    gate = STANDARD[name]
    assert_matches(around(gate))
    for modifiers in ([InverseModifier()], [ControlModifier(2, 1), InverseModifier()], [ControlModifier(5, 0b01101)]):
        assert_matches(around(AnnotatedOperation(gate, modifiers)), rows=1, tolerance=1e-11)
    if gate.num_qubits:
        assert_matches(around(gate.control(1, ctrl_state=0, annotated=False), spare=0), rows=1)


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits(seed):
    assert_matches(random_circuit(1 + seed % 7, 6, max_operands=4, seed=seed))


def test_random_circuit_on_each_backend(backend, small_tiles):
    circuit = library.zz_feature_map(6, reps=1).compose(random_circuit(6, 2, seed=3))
    circuit.unitary(random_unitary(4, seed=1), [4, 1])
    assert_matches(circuit)


def wrapped():
    inner = QuantumCircuit(2, global_phase=T / 3)
    inner.rx(T, 0)
    inner.cry(2 * T + 1, 0, 1)
    return inner.to_gate()


class MatrixOnly(Gate):
    def __init__(self, angle):
        super().__init__("rx", 1, [angle])  # a standard gate's name on another gate

    def __array__(self, dtype=None, copy=None):
        return np.diag([1, np.exp(1j * float(self.params[0]) ** 2)])


class Branching(Gate):
    def __init__(self, angle):
        super().__init__("branching", 1, [angle])

    def _define(self):
        circuit = QuantumCircuit(1)
        circuit.h(0) if float(self.params[0]) > 0 else circuit.sx(0)
        self.definition = circuit


OPERATIONS = {
    "wrapped": wrapped,
    "wrapped inverse": lambda: wrapped().inverse(),
    "wrapped control": lambda: wrapped().control(2, ctrl_state=1, annotated=False),
    "repeat": lambda: wrapped().repeat(3),
    "whole power": lambda: AnnotatedOperation(library.RZXGate(T), [PowerModifier(-3), ControlModifier(1)]),
    "root": lambda: library.RXXGate(T).control(1, annotated=True).power(0.3),
    "wrapped root": lambda: wrapped().power(0.5, annotated=True),
    "huge power": lambda: AnnotatedOperation(library.RYGate(0.3), PowerModifier(1000)),
    "unitary 1": lambda: library.UnitaryGate(random_unitary(2, seed=1)),
    "unitary 3": lambda: library.UnitaryGate(random_unitary(8, seed=1)),
    "controlled unitary": lambda: library.UnitaryGate(random_unitary(4, seed=1)).control(1, annotated=True),
    "not unitary": lambda: library.UnitaryGate([[1, 2], [0, 0.5]], check_input=False),
    "mcx 3": library.C3XGate,
    "mcx 7": lambda: library.MCXGate(7, ctrl_state=77),
    "mcp": lambda: library.MCPhaseGate(T, 6),
    "mcmt": lambda: library.MCMTGate(library.RYGate(0.4), 2, 2),
    "open cu": lambda: library.CUGate(T, 0.2, 0.3, 0.4, ctrl_state=0),
    "qft": lambda: library.QFTGate(4),
    "qft inverse": lambda: library.QFTGate(4).inverse(),
    "qft annotated inverse": lambda: library.QFTGate(3).inverse(annotated=True),
    "qft controlled": lambda: library.QFTGate(3).control(1, annotated=True),
    "permutation": lambda: library.PermutationGate([2, 0, 3, 1]),
    "diagonal": lambda: library.DiagonalGate(np.exp(1j * np.arange(8) ** 2).tolist()),
    "linear": lambda: library.LinearFunction([[1, 1, 0], [0, 1, 0], [1, 0, 1]]),
    "pauli": lambda: library.PauliGate("XYZ"),
    "clifford": lambda: random_clifford(3, seed=2),
    "multiplexer": lambda: library.UCRYGate([0.1, 0.2, 0.3, 0.5]),
    "commuting evolution": lambda: library.PauliEvolutionGate(SparsePauliOp(["XXI", "YYZ", "III"], [1, 2, 3]), T),
    "exact evolution": lambda: library.PauliEvolutionGate(SparsePauliOp(["XIZ", "ZYI", "IIY"], [1, 0.5, 2]), T),
    "partly commuting": lambda: library.PauliEvolutionGate(SparsePauliOp(["IIX", "IIZ", "YYI", "XII"]), T),
    "projector evolution": lambda: library.PauliEvolutionGate(SparseObservable("1X+"), 2 * T),
    "hamiltonian": lambda: library.HamiltonianGate(np.array([[1, 2j], [-2j, 0]]), T),
    "preparation": lambda: library.StatePreparation(random_statevector(8, seed=1)),
    "preparation inverse": lambda: library.StatePreparation(random_statevector(4, seed=1)).inverse(),
    "matrix only": lambda: MatrixOnly(T),
    "needs numbers": lambda: Branching(T),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_other_operations(name):
    assert_matches(around(OPERATIONS[name]()), tolerance=1e-11)


@pytest.mark.parametrize("state", [random_statevector(4, seed=5), "r-", 2])
@pytest.mark.parametrize("method", ["initialize", "prepare_state"])
def test_leading_preparations(state, method):
    circuit = QuantumCircuit(4, global_phase=0.3)
    circuit.ry(T, 2)
    circuit.reset(0)
    circuit.barrier()
    circuit.delay(10, 1)
    getattr(circuit, method)(state, [3, 0])
    circuit.cx(2, 3)
    assert_matches(circuit)
    assert len(bound_to(circuit).plan.loads) == isinstance(state, Statevector)


def test_raw_feature_vector():
    assert_matches(raw_feature_vector(8).compose(library.real_amplitudes(3, reps=1)))


def test_random_expressions():
    rng, x = np.random.default_rng(3), ParameterVector("x", 3)
    unary = [np.sin, np.cos, np.arctan, abs, np.conj, lambda a: -a, lambda a: a**2, lambda a: a.sign()]
    unary += [lambda a: (a.cos() / 2).arcsin(), lambda a: (a.sin() / 2).arccos().tan().sin(), lambda a: a / 3]
    unary += [lambda a: (a * a + 1).log(), lambda a: a.sin().exp(), lambda a: 2 - a, lambda a: 1.5 ** a.cos()]
    unary += [lambda a: 1 / (2 + a.cos()), lambda a: 0.7 * a + 2, lambda a: abs((1j * a).exp() + 2), lambda a: a - a]
    binary = [np.add, np.subtract, np.multiply, lambda a, b: a / (3 + b.sin()), lambda a, b: (2 + a.sin()) ** b.cos()]

    def grow(depth):
        if depth == 0:
            return x[int(rng.integers(3))]
        if rng.random() < 0.5:
            return unary[rng.integers(len(unary))](grow(depth - 1))
        return binary[rng.integers(len(binary))](grow(depth - 1), grow(int(rng.integers(depth))))

    for _ in range(25):
        circuit = QuantumCircuit(2, global_phase=grow(2))
        for depth in (1, 2, 3):
            circuit.ry(grow(depth), 0)
            circuit.r(grow(depth), grow(1), 1)
        assert_matches(circuit, tolerance=1e-10)


@pytest.mark.parametrize(
    ("basis", "level"), [(None, 0), *product(["rz sx x cx", "rz sx x cz", "rz sx x ecr", "u cx"], range(4))]
)
def test_feature_maps_and_ansatze_fuse_transpiled_or_not(basis, level):
    def prepared(circuit):
        return transpile(circuit, basis_gates=basis.split(), optimization_level=level) if basis else circuit

    feature_map, ansatz = prepared(library.zz_feature_map(5)), prepared(library.efficient_su2(5))
    assert_matches(feature_map, rows=1)
    assert_matches(ansatz, rows=1)
    bound = bound_to(feature_map)
    (block,) = bound.plan.steps
    # From level 2, resynthesis around CZ and ECR gates leaves arbitrary angles that cancel only numerically.
    assert len(block.stages) == 2 or (level >= 2 and basis.endswith(("cz", "ecr")))
    assert bound.per_row.shape[1] == 5  # no angle is left to torch
    (block,) = bound_to(ansatz).plan.steps
    assert len(block.stages) == 4


def test_a_pauli_feature_map_fuses_like_the_named_encoding():
    (block,) = bound_to(library.pauli_feature_map(5, paulis=["Y", "ZZ"])).plan.steps
    assert [stage.permutation for stage in block.stages] == [None, None]


@pytest.mark.parametrize("seed", range(20))
def test_clifford_gates_around_entanglers(seed):
    rng, circuit = np.random.default_rng(seed), scrambled(3)
    gates = [STANDARD[name] for name in ("sx", "sxdg", "h", "x", "y", "z", "s", "sdg", "cz", "cx", "ecr", "cz", "t")]
    gates += [library.RZGate(-math.pi / 2), library.UGate(math.pi / 2, 0, math.pi), library.RZGate(T)]
    gates += [library.SXGate().inverse(annotated=True), library.HGate().control(1, annotated=True)]
    for k in [0, *rng.integers(len(gates), size=60)]:
        circuit.append(gates[k], rng.permutation(3)[: gates[k].num_qubits].tolist())
    assert_matches(circuit, rows=1)


def test_names_that_look_like_expressions_stay_names():
    circuit = QuantumCircuit(1)
    a, *odd = map(Parameter, ["a", "a + a", "inf", "2", "sin(a)", "1i", "-"])
    for parameter in [*odd, Parameter("sin")]:
        circuit.ry(parameter.sin() * a - parameter**2, 0)
    assert_matches(circuit)


def test_an_expression_that_is_read_wrongly_is_refused(monkeypatch):
    monkeypatch.setitem(expressions._PRECEDENCE, "+", 3)  # as if Qiskit left out other brackets
    circuit = QuantumCircuit(1)
    circuit.ry(T * T.sin() + 0.254321, 0)
    with pytest.raises(QiskitError, match="Cannot evaluate"):
        bound_to(circuit)


def test_a_global_phase_of_thousands_of_terms():
    x = ParameterVector("x", 3000)
    circuit, row = QuantumCircuit(1, global_phase=sum(x)), np.linspace(0, 1, 3000)
    np.testing.assert_allclose(qdp.encode(row, circuit).cpu(), [np.exp(1500j), 0], atol=1e-9)


def test_formulas_of_one_shape_share_their_torch_calls(monkeypatch):
    calls = []
    monkeypatch.setitem(expressions._IN_TORCH, "sin", lambda t: calls.append(t.shape) or t.sin())
    circuit = QuantumCircuit(6)
    for k, x in enumerate(ParameterVector("x", 6)):
        circuit.ry((k + 2) * x.sin(), k)
    bound_to(circuit, rows=3)
    assert calls == [(3, 6)]


def test_numbers_are_not_part_of_the_structure():
    plans = set()
    for seed in range(3):
        circuit = library.zz_feature_map(3).assign_parameters([seed, 0.5, 2])
        circuit.unitary(random_unitary(4, seed=seed), [0, 2])
        circuit.unitary(random_unitary(2, seed=seed), [1])
        circuit.global_phase = seed
        assert_matches(circuit)
        plans.add(bound_to(circuit).plan)
    assert len(plans) == 1


def test_a_changed_circuit_never_gets_a_stale_plan():
    a, b = Parameter("a"), Parameter("b")
    inner = QuantumCircuit(1)
    inner.h(0)
    gate, matrix = inner.to_gate(), library.UnitaryGate(random_unitary(4, seed=0))
    circuit = scrambled(2)
    circuit.rx(a + 2 * b, 0)
    circuit.append(gate, [1])
    circuit.append(matrix, [0, 1])

    def replace(**changes):
        circuit.data[2] = circuit.data[2].replace(**changes)

    for change in [
        lambda: None,
        lambda: replace(operation=library.RXGate(b + 2 * a)),
        lambda: replace(operation=library.RXGate(b + (2 + 1e-9) * a)),
        lambda: replace(operation=library.RYGate(b + 2 * a)),
        lambda: replace(qubits=[circuit.qubits[1]]),
        lambda: gate.definition.t(0),
        lambda: circuit.data.__setitem__(4, circuit.data[4].replace(operation=matrix.adjoint())),
        lambda: setattr(circuit, "global_phase", a),
        lambda: circuit.assign_parameters({a: Parameter("z")}, inplace=True),
        lambda: circuit.add_bits(QuantumCircuit(3).qubits[2:]),
    ]:
        change()
        assert_matches(circuit)


@pytest.mark.parametrize("controls", [0, 1])
def test_a_matrix_that_is_reused_after_appending(controls):
    circuit, matrix = scrambled(3), random_unitary(4, seed=0).data
    for _ in range(2):
        gate = library.UnitaryGate(matrix)
        circuit.append(gate.control(1, annotated=False) if controls else gate, range(2 + controls))
        matrix[:] = matrix @ matrix
    np.testing.assert_allclose(statevector(circuit).data, Statevector(circuit).data, atol=1e-12)


def test_a_rotation_that_is_reused_after_appending():
    circuit, gate = scrambled(2), library.PauliProductRotationGate(Pauli("XY"), 0.1)
    circuit.append(gate, [0, 1])
    gate.params[0] = 2.0
    np.testing.assert_allclose(statevector(circuit).data, Statevector(circuit).data, atol=1e-12)


def test_a_long_circuit():
    circuit = QuantumCircuit(2)
    for _ in range(2500):
        circuit.rx(0.001, 0)
        circuit.cx(1, 0)
    np.testing.assert_allclose(statevector(circuit).data, [math.cos(1.25), -1j * math.sin(1.25), 0, 0], atol=1e-11)


def conditional(circuit):
    with circuit.if_test((0, 1)):
        circuit.x(0)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("measure", lambda circuit: circuit.measure(0, 0)),
        ("measure", lambda circuit: (circuit.measure(0, 0), circuit.cx(0, 1))),
        ("reset", lambda circuit: circuit.reset(0)),
        ("initialize", lambda circuit: circuit.initialize([0, 1], 0)),
        ("ParameterizedInitialize", lambda c: c.compose(raw_feature_vector(2).assign_parameters([1, 2]), inplace=True)),
        ("if_else", conditional),
        ("mystery", lambda circuit: circuit.append(Gate("mystery", 1, []), [0])),
    ],
)
def test_what_is_not_unitary_is_refused_by_name(name, spoil):
    circuit = QuantumCircuit(2, 1)
    circuit.h(0)
    spoil(circuit)
    with pytest.raises(QiskitError, match=f"'{name}'"):
        statevector(circuit)


def test_bad_values_and_sizes():
    circuit = QuantumCircuit(1)
    circuit.rx(T, 0)
    with pytest.raises(ValueError, match="unbound: t"):
        statevector(circuit)
    circuit = QuantumCircuit(1)
    circuit.ry(math.inf, 0)
    with pytest.raises(ValueError, match="inf for 'ry'"):
        statevector(circuit)
    hidden = Gate("hidden", 2, [])
    hidden.definition = wrapped().definition
    with pytest.raises(QiskitError, match="'t' is unbound"):
        statevector(hidden)
    for width in (38, 127):
        with pytest.raises(ValueError, match="GiB"):
            statevector(QuantumCircuit(width))
    with pytest.raises(ValueError, match="GiB"):
        statevector(library.QFTGate(24).power(0.5, annotated=True))


def test_an_empty_circuit_and_single_precision():
    assert statevector(QuantumCircuit(2)) == Statevector.from_label("00")
    circuit = random_circuit(6, 8, seed=1)
    state = statevector(circuit, dtype="complex64")
    assert sum(state.sample_counts(10).values()) == 10
    assert 1e-10 < np.linalg.norm(state.data - Statevector(circuit).data) < 2e-6


def test_a_subclass_of_a_library_gate_means_its_own_matrix():
    class Other(library.QFTGate):
        def __array__(self, dtype=None, copy=None):
            return random_unitary(4, seed=0).data

    circuit = scrambled(3)
    circuit.append(Other(2), [2, 0])
    np.testing.assert_allclose(statevector(circuit).data, Statevector(circuit).data, atol=1e-12)
