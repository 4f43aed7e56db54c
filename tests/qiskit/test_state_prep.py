"""QdpStatePrep is an ordinary gate: whatever Qiskit does to it, stock simulators and ours agree."""

import copy
import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qasm2, qasm3, qpy, transpile
from qiskit.circuit import Gate, Parameter, ParameterVector, library
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import Operator, Statevector

import qdp_plugins as qdp
from qdp_plugins.qiskit import QdpStatePrep, statevector
from qdp_plugins.qiskit.state_prep import definitions

ROW = [0.3, -0.7, 1.9]


def sine_map(x):
    return np.sin(x[0]) if len(x) == 1 else x[0] * np.cos(x[1])


# encoding, features, qubits, options
GATES = [
    ("amplitude", [1, 2, -2, 0, 3], None, {}),
    ("basis", [1, 1, 0], None, {}),
    ("basis", [6], 3, {}),
    ("angle", ROW, None, {}),
    ("phase", ROW, None, {}),
    ("iqp-z", ROW, None, {}),
    ("iqp", [*ROW, 0.2, 0.5, -1], None, {}),
    ("angle-embedding", ROW[:2], 3, {"rotation": "Y"}),
    ("iqp-embedding", ROW, None, {"n_repeats": 2, "pattern": [[0, 2]]}),
    ("z-feature-map", ROW, None, {"alpha": -1.5e-3}),
    ("zz-feature-map", ROW, None, {}),
    ("zz-feature-map", ROW, None, {"data_map_func": sine_map, "reps": 1}),
    ("pauli-feature-map", ROW, None, {"paulis": ["Y", "XZ", "ZYX"], "entanglement": "reverse_linear", "reps": 1}),
]


@pytest.fixture(params=GATES, ids=lambda case: "-".join([case[0], *case[3]]))
def case(request):
    return request.param


def holding(*operations, busy=False):
    circuit = QuantumCircuit(operations[0].num_qubits)
    if busy:
        for qubit in range(circuit.num_qubits):
            circuit.u(0.5 + qubit, 0.3, 1 - qubit, qubit)
    for operation in operations:
        circuit.append(operation, circuit.qubits)
    return circuit


def numeric(case):
    encoding, row, num_qubits, options = case
    return QdpStatePrep(row, encoding, num_qubits, **options)


def symbolic(case):
    encoding, row, num_qubits, options = case
    return QdpStatePrep(ParameterVector("x", len(row)), encoding, num_qubits, **options)


def expected(case):
    encoding, row, num_qubits, options = case
    return qdp.encode([row], encoding, num_qubits, bit_order="little", **options)[0].cpu().numpy()


def assert_both_give(circuit, state):
    np.testing.assert_allclose(Statevector(circuit).data, state, rtol=0, atol=1e-12)
    np.testing.assert_allclose(statevector(circuit).data, state, rtol=0, atol=1e-12)


def through_qpy(circuit):
    file = io.BytesIO()
    qpy.dump(circuit, file)
    return qpy.load(io.BytesIO(file.getvalue()))[0]


def test_numbers_and_parameters_give_the_encoding(case):
    unbound = holding(symbolic(case))
    unbound.data[0].operation.definition  # noqa: B018 (looking at it first must change nothing)
    assert_both_give(holding(numeric(case)), expected(case))
    assert_both_give(unbound.assign_parameters(case[1]), expected(case))
    np.testing.assert_allclose(qdp.encode([case[1]] * 2, unbound).cpu(), [expected(case)] * 2, atol=1e-12)


def test_feature_maps_equal_qiskits_as_unitaries():
    ours = QdpStatePrep(ROW, "pauli-feature-map", paulis=["Y", "ZX"], alpha=0.7)
    assert Operator(ours) == Operator(
        library.pauli_feature_map(3, paulis=["Y", "ZX"], alpha=0.7).assign_parameters(ROW)
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda gate: gate,
        lambda gate: gate.inverse(),
        lambda gate: gate.inverse(annotated=True),
        lambda gate: gate.control(),
        lambda gate: gate.control(2, ctrl_state=1, annotated=gate.definition is None),
        lambda gate: gate.inverse().control(5, annotated=True),
        lambda gate: gate.power(2, annotated=True),
        lambda gate: gate.reverse_ops(),
    ],
    ids=["same", "inverse", "annotated", "control", "open control", "five controls", "power", "reverse"],
)
def test_on_used_qubits_it_is_the_unitary_of_its_definition(case, change):
    gate = numeric(case)
    plain = Gate("plain", 3, [])
    plain.definition = gate.definition
    model = change(plain) if "reverse" not in change(plain).name else plain
    state = Statevector(holding(model, busy=True)).data
    assert_both_give(holding(change(gate), busy=True), state)
    unbound = holding(change(symbolic(case)), busy=True)
    assert_both_give(unbound.assign_parameters(case[1]), state)
    np.testing.assert_allclose(qdp.encode(case[1], unbound).cpu(), state, atol=1e-11)


@pytest.mark.parametrize("level", range(4))
def test_transpiling_is_exact(case, level):
    def transpiled(circuit):
        return transpile(circuit, basis_gates=["rz", "sx", "cx"], optimization_level=level)

    np.testing.assert_allclose(Statevector(transpiled(holding(numeric(case)))).data, expected(case), atol=1e-7)
    if (gate := symbolic(case)).definition is not None:
        assert_both_give(transpiled(holding(gate)).assign_parameters(case[1]), expected(case))


@pytest.mark.parametrize("level", range(4))
def test_signed_amplitudes_transpiled_and_undone(level):
    gate = QdpStatePrep([1, 2, 2, -4])
    for gates, state in [([gate], [0.2, 0.4, 0.4, -0.8]), ([gate, gate.inverse()], [1, 0, 0, 0])]:
        assert_both_give(transpile(holding(*gates), basis_gates=["u", "cx"], optimization_level=level), state)


def test_amplitudes_of_any_type_and_scale():
    single = np.float32([1, 2, 3, 4]) / np.linalg.norm(np.float32([1, 2, 3, 4]))
    for state in (Statevector(QdpStatePrep(single)), statevector(QdpStatePrep(single), dtype="complex64")):
        assert sum(state.sample_counts(50).values()) == 50
    for features in (
        np.uint8([150, 200]),
        [3e-200, 4e-200],
        [3e200, 4e200],
        torch.tensor([3.0, 4], requires_grad=True),
    ):
        assert_both_give(holding(QdpStatePrep(features)), [0.6, 0.8])
    assert_both_give(holding(QdpStatePrep([3j, 4])), [0.6j, 0.8])
    assert_both_give(holding(QdpStatePrep(6, "basis")), Statevector(library.StatePreparation(6)).data)


def test_complex_and_mixed_unbound_amplitudes():
    a, b = Parameter("a"), Parameter("b")
    circuit = holding(QdpStatePrep([a + 1j * b, 2j, 2 * b, 1]))
    state = np.array([1 + 2j, 2j, 4, 1]) / np.sqrt(26)
    assert_both_give(circuit.assign_parameters([1, 2]), state)
    np.testing.assert_allclose(qdp.encode([1, 2], circuit).cpu(), state, atol=1e-12)


def test_copies_are_equal_and_independent(case):
    gate = numeric(case)
    assert gate.definition is gate.definition
    for twin in (gate.copy(), copy.deepcopy(gate), pickle.loads(pickle.dumps(gate)), gate.inverse().inverse()):
        assert type(twin) is QdpStatePrep and twin == gate and twin.name == gate.name
        twin.params = [1] * len(case[1])
        assert twin != gate and Statevector(twin) != Statevector(gate)
    assert gate != gate.inverse()
    assert_both_give(holding(gate), expected(case))


def test_the_definition_follows_the_values():
    data = np.array([3.0, 4.0])
    gate = QdpStatePrep(data)
    data[0] = 0
    assert_both_give(holding(gate), [0.6, 0.8])
    with pytest.raises(ValueError, match="read-only"):
        gate.features[0] = 0
    gate = QdpStatePrep([0.1], "angle")
    Statevector(gate)
    gate.params[0] = 0.5
    assert_both_give(holding(gate), [np.cos(0.5), np.sin(0.5)])


def test_qpy_round_trip(case):
    for invert in (False, True):
        bound, unbound = (gate.inverse() if invert else gate for gate in (numeric(case), symbolic(case)))
        state = Statevector(bound).data
        assert_both_give(through_qpy(holding(bound)), state)
        loaded = through_qpy(holding(unbound))
        assert loaded.data[0].name == unbound.name
        np.testing.assert_allclose(qdp.encode(case[1], loaded).cpu(), state, atol=1e-12)
        np.testing.assert_allclose(statevector(loaded.assign_parameters(case[1])).data, state, atol=1e-12)
        restored = QdpStatePrep.from_gate(loaded.data[0].operation)
        assert restored is None if {"pattern", "data_map_func"} & set(case[3]) else restored == unbound


def test_controlled_gates_survive_qpy_and_transpiling(case):
    state = Statevector(holding(numeric(case).control(), busy=True)).data
    assert_both_give(through_qpy(holding(numeric(case).control(), busy=True)), state)
    unbound = holding(symbolic(case).control(), busy=True)
    if symbolic(case).definition is not None:  # QPY loses the parameters of any annotated operation
        np.testing.assert_allclose(qdp.encode(case[1], through_qpy(unbound)).cpu(), state, atol=1e-11)
    transpiled = transpile(unbound.assign_parameters(case[1]), basis_gates=["u", "cx"], optimization_level=0)
    assert_both_give(transpiled, state)


def test_controlled_unbound_amplitudes_cannot_be_decomposed():
    gate = QdpStatePrep(ParameterVector("x", 2))
    with pytest.raises(QiskitError, match="Bind it first"):
        gate.control(annotated=False)
    with pytest.raises(QiskitError, match="Bind it first"):
        holding(gate.control()).decompose()


def test_amplitudes_too_many_for_one_qpy_instruction(monkeypatch):
    monkeypatch.setattr(definitions, "QPY_MOST_PARAMS", 7)
    gate = QdpStatePrep(np.arange(8))
    assert max(len(instruction.params) for instruction in gate.definition.data) <= 7
    assert_both_give(through_qpy(holding(gate)), np.arange(8) / np.sqrt(140))


@pytest.mark.parametrize(
    ("name", "encoding", "options"),
    [
        ("qdp_amplitude", "amplitude", {}),
        ("qdp_iqp_z", "iqp-z", {}),
        ("qdp_angle_embedding__rotation_y", "angle-embedding", {"rotation": "Y"}),
        ("qdp_iqp_embedding__n_repeats_3", "iqp-embedding", {"n_repeats": 3}),
        ("qdp_z_feature_map__alpha_m1p5em07", "z-feature-map", {"alpha": -1.5e-7}),
        ("qdp_z_feature_map__alpha_1e20", "z-feature-map", {"alpha": 1e20}),
        (
            "qdp_pauli_feature_map__entanglement_reverse_linear__paulis_z_xy__reps_1",
            "pauli-feature-map",
            {"reps": 1, "paulis": ["Z", "XY"], "entanglement": "reverse_linear"},
        ),
    ],
)
def test_saved_names_keep_their_meaning(name, encoding, options):
    """Files hold these names. A release that changes one breaks them."""
    x = ParameterVector("x", 2)
    gate = QdpStatePrep(x, encoding, **options)
    assert (gate.name, gate.inverse().name) == (name, f"{name}_dg")
    assert QdpStatePrep.from_gate(Gate(name, gate.num_qubits, list(x))) == gate


@pytest.mark.parametrize(
    "name", ["angle", "qdp_angle_reverse", "qdp_angle*2", "cqdp_angle", "qdp_angle__new_1", "qdp_iqp__reps_x"]
)
def test_other_names_are_not_taken_for_ours(name):
    assert QdpStatePrep.from_gate(Gate(name, 1, [0.5])) is None


def test_gates_that_differ_only_in_attributes_have_different_names():
    gates = [QdpStatePrep([1, 2]), QdpStatePrep([2, 1]), QdpStatePrep([1 + 2j], num_qubits=1)]
    gates += [QdpStatePrep(ROW, "iqp-embedding", pattern=[pair]) for pair in ([0, 1], [0, 2])]
    gates += [QdpStatePrep(ROW, "z-feature-map", data_map_func=lambda x, k=k: k * x[0]) for k in (1, 2)]
    assert len({gate.name for gate in gates}) == 7


def test_qasm_and_drawing(case):
    circuit = holding(numeric(case))
    loaded = qasm2.loads(qasm2.dumps(circuit), custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)
    assert Statevector(loaded).equiv(expected(case))
    assert "gate qdp_" in qasm3.dumps(circuit)
    for gate in (numeric(case), symbolic(case)):
        assert "Qdp_" in str(holding(gate).draw("text", fold=-1))
    assert "data" in str(holding(QdpStatePrep([1, 2], label="data")).draw("text"))


def test_complex_amplitudes_in_qasm():
    circuit = holding(QdpStatePrep([1, 2j, 3]), QdpStatePrep([Parameter("a"), 1j, 2]))
    circuit = circuit.assign_parameters([3]).compose(circuit.assign_parameters([4]))
    loaded = qasm2.loads(qasm2.dumps(circuit), custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)
    assert Statevector(loaded).equiv(Statevector(circuit))
    assert "j" not in qasm3.dumps(circuit)


def test_qasm_3_applies_an_expression_once():
    a, b = Parameter("a"), Parameter("b")
    gate = QdpStatePrep([b, 3 * a, b], "angle")
    text = qasm3.dumps(holding(gate))
    assert "gate qdp_angle(a, b)" in text and "ry(6*a)" in text and "\nqdp_angle(a, b) q[0]" in text
    assert "\ncqdp_angle(a, b) q[0]" in qasm3.dumps(holding(gate.control()))
    with pytest.raises(qasm3.QASM3ExporterError):
        qasm3.dumps(holding(QdpStatePrep([b, a])))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan],), "finite, but row 0 has nan in column 1"),
        (([Parameter("a"), np.inf], "angle"), "finite, but row 0 has inf in column 1"),
        (([0, 0],), "non-zero row"),
        (([],), "at least one feature"),
        (([1, 2, 3], "amplitude", 1), "at most 2 features"),
        (([1, 2], "iqp"), "pair terms"),
        (([[1, 2], [3, 4]],), "one row"),
        (([1j], "angle"), "real features"),
        ((["a", "b"],), "must be numbers"),
        ((-1, "basis", 2), "whole number from 0 to 3"),
        ((4, "basis", 2), "whole number from 0 to 3"),
        ((1.5, "basis"), "whole number"),
        (([0, 2], "basis"), "0 or 1"),
        (([1], "angel"), "Use one of: amplitude"),
        (([1], "amplitude", 60), "GiB"),
    ],
)
def test_bad_features(arguments, message):
    with pytest.raises(ValueError, match=message):
        QdpStatePrep(*arguments)


def test_bad_options_and_bad_bindings():
    with pytest.raises(ValueError, match="no option 'bit_order'"):
        QdpStatePrep([1], "angle", bit_order="big")
    with pytest.raises(ValueError, match="takes 2 features, got 3"):
        QdpStatePrep([1, 2], "angle").params = [1, 2, 3]
    x = ParameterVector("x", 2)
    for encoding, row, message in [("angle", [0, 1j], "real features"), ("basis", [0, 0.5], "0 or 1")]:
        with pytest.raises(ValueError, match=message):
            holding(QdpStatePrep(x, encoding)).assign_parameters(row)
    zero = holding(QdpStatePrep(x)).assign_parameters([0, 0])
    for simulate in (Statevector, statevector):
        with pytest.raises(ValueError, match="non-zero row"):
            simulate(zero)


def test_the_package_needs_neither_aer_nor_machine_learning():
    code = (
        "import sys; sys.modules.update(qiskit_aer=None, qiskit_machine_learning=None)\n"
        "import qdp_plugins.qiskit as q; assert 'torch' not in sys.modules\n"
        "q.QdpEstimator, q.QdpSampler, q.QdpModule, q.QdpInitializePass, q.statevector(q.QdpStatePrep([1, 2]))\n"
        "q.QdpEstimatorGradient"
    )
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120).stderr
    assert error.strip().endswith('pip install "qdp-plugins[qiskit-ml]"')
