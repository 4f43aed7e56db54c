"""Gradients equal finite differences of stock simulators, and qiskit-machine-learning's models train with them."""

import numpy as np
import pytest
import torch
from qiskit import ClassicalRegister, QuantumCircuit, transpile
from qiskit.circuit import Parameter, ParameterVector, library
from qiskit.exceptions import QiskitError
from qiskit.primitives import StatevectorEstimator
from qiskit.quantum_info import SparsePauliOp, Statevector, random_unitary
from qiskit.transpiler import PassManager
from qiskit_machine_learning.algorithms import VQC, VQR
from qiskit_machine_learning.circuit.library import raw_feature_vector
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.gradients import ParamShiftEstimatorGradient
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN
from qiskit_machine_learning.optimizers import L_BFGS_B, GradientDescent

from qdp_plugins.qiskit import (
    QdpEstimator,
    QdpEstimatorGradient,
    QdpSampler,
    QdpSamplerGradient,
    QdpStatePrep,
)
from qdp_plugins.qiskit.readout import jacobians

Z = SparsePauliOp("Z")
OBSERVABLES = [SparsePauliOp("ZIZ"), SparsePauliOp(["XYI", "IZX", "III"], [0.5, -1, 2])]


def differences(function, point, step=1e-6):
    """[..., parameters]."""
    shifts = step * np.eye(len(point))
    return np.stack([(function(point + shift) - function(point - shift)) / (2 * step) for shift in shifts], -1)


def holding(gate):
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    return circuit


def awkward():
    """Repeated parameters, expressions, and every kind of layer."""
    x, w = ParameterVector("x", 3), ParameterVector("w", 3)
    circuit = QuantumCircuit(3, global_phase=w[0])
    circuit.append(QdpStatePrep([x[0], x[1] * w[0], 0.5, x[2]]), [2, 0])
    circuit.ry(x[0] * w[1] + w[2], 1)
    circuit.append(QdpStatePrep([x[2], w[1].sin(), 0.3], "zz-feature-map", reps=1), [1, 2, 0])
    circuit.cu(w[0], x[1].cos(), w[2] / (3 + x[0]), w[1], 0, 1)
    circuit.append(library.QFTGate(2), [1, 2])
    circuit.unitary(random_unitary(4, seed=0), [0, 2])
    circuit.append(library.PauliEvolutionGate(SparsePauliOp(["XZ", "ZI"]), w[2]), [0, 1])
    circuit.append(library.XXPlusYYGate(w[0], x[1]).control(1, annotated=True), [2, 0, 1])
    return circuit


def state(circuit, row):
    return Statevector(circuit.assign_parameters(row))


pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")


def test_estimator_gradient(backend):
    circuit, other = awkward(), library.efficient_su2(3, reps=0)
    rows = np.random.default_rng(0).uniform(-1, 1, (4, 6))
    circuits, observables = [circuit, other, circuit, circuit], [*OBSERVABLES, *OBSERVABLES[::-1]]
    chosen = [None, None, [circuit.parameters[k] for k in (4, 1)], None]
    result = QdpEstimatorGradient().run(circuits, observables, rows, chosen).result()
    for k, (one, observable, row) in enumerate(zip(circuits, observables, rows)):
        exact = differences(lambda p, c=one, o=observable: state(c, p).expectation_value(o).real, row)
        np.testing.assert_allclose(result.gradients[k], exact[[4, 1]] if chosen[k] else exact, atol=1e-7)
        assert list(result.metadata[k]["parameters"]) == list(chosen[k] or one.parameters)


@pytest.mark.parametrize("cost", [0, 100], ids=["by parameter", "by outcome"])
def test_sampler_gradient(cost, monkeypatch):
    monkeypatch.setattr(jacobians, "FORWARD_COST", cost)
    monkeypatch.setattr(jacobians, "AMPLITUDES_AT_ONCE", {False: 40, True: 40})
    circuit, rows = awkward(), np.random.default_rng(1).uniform(-1, 1, (2, 6))
    measured = circuit.copy()
    measured.add_register(ClassicalRegister(2))
    measured.measure([2, 0], [0, 1])
    chosen = [circuit.parameters[k] for k in (5, 0, 2)]
    result = QdpSamplerGradient().run([measured] * 2, rows, [chosen] * 2).result()
    for gradient, row in zip(result.gradients, rows):
        exact = differences(lambda point: state(circuit, point).probabilities([2, 0]), row).T[[5, 0, 2]]
        np.testing.assert_allclose([[one[key] for key in range(4)] for one in gradient], exact, atol=1e-7)


@pytest.mark.parametrize(
    ("row", "observable", "expected"),
    [([3, 4], "Z", [0.3072, -0.2304]), ([0.6, 0.8], "Z", [1.536, -1.152]), ([1, 0, 0, 0], "XI", [0, 0, 2, 0])],
)
def test_gradients_of_amplitudes(row, observable, expected):
    for circuit in (holding(QdpStatePrep(ParameterVector("x", len(row)))), raw_feature_vector(len(row))):
        gradient = QdpEstimatorGradient().run(circuit, SparsePauliOp(observable), [row]).result().gradients[0]
        np.testing.assert_allclose(gradient, expected, atol=1e-12)


def network(circuit, inputs, weights, **options):
    ours = {"estimator": QdpEstimator(), "gradient": QdpEstimatorGradient()}
    return EstimatorQNN(circuit=circuit, input_params=inputs, weight_params=weights, **ours | options)


def test_unbound_amplitudes_train_in_an_estimator_qnn():
    x, w = ParameterVector("x", 2), Parameter("w")
    circuit = holding(QdpStatePrep(x))
    circuit.ry(w, 0)
    qnn = network(circuit, x, [w], observables=Z)
    assert qnn.backward([0.6, 0.8], [0.3])[1].item() == pytest.approx(-0.834377, abs=1e-6)
    np.testing.assert_allclose(qnn.forward([[3, 4], [1, 0]], [0.3]).ravel(), [-0.551194, 0.955336], atol=1e-6)
    model = TorchConnector(qnn, [0.3])
    optimiser = torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(15):
        optimiser.zero_grad()
        model(torch.tensor([[0.6, 0.8]])).sum().backward()
        optimiser.step()
    assert model(torch.tensor([0.6, 0.8])).item() == pytest.approx(-1, abs=1e-5)


def test_amplitudes_on_used_qubits_give_gradients_of_weights_only():
    x, w = ParameterVector("x", 2), Parameter("w")
    circuit = QuantumCircuit(1)
    circuit.rx(w, 0)
    circuit.append(QdpStatePrep(x), [0])
    rows = [[0.6, 0.8], [1, -2]]
    exact = [differences(lambda p, r=r: state(circuit, [*p, *r]).expectation_value(Z).real, [0.3]) for r in rows]
    np.testing.assert_allclose(network(circuit, x, [w]).backward(rows, [0.3])[1][:, 0], exact, atol=1e-7)
    with pytest.raises(QiskitError, match=r"Cannot differentiate 'qdp_amplitude' in inputs\[0\]"):
        network(circuit, x, [w], input_gradients=True).backward(rows, [0.3])


@pytest.mark.parametrize("ours", [library.zz_feature_map(3), holding(QdpStatePrep(ParameterVector("x", 3), "iqp-z"))])
def test_estimator_qnn_equals_stock(ours):
    ansatz, rng = library.real_amplitudes(3, reps=1), np.random.default_rng(2)
    parts = ours.compose(ansatz), ours.parameters, ansatz.parameters
    options = {"observables": OBSERVABLES, "input_gradients": True}
    stock = network(*parts, estimator=StatevectorEstimator(), gradient=None, default_precision=0, **options)
    data = rng.normal(size=(2, 3)), rng.normal(size=6)
    forward, backward = stock.forward(*data), stock.backward(*data)
    for qnn in (network(*parts, **options), network(*parts, gradient=None, **options)):
        np.testing.assert_allclose(qnn.forward(*data), forward, atol=1e-12)
        for mine, theirs in zip(qnn.backward(*data), backward):
            np.testing.assert_allclose(mine, theirs, atol=1e-11)


def test_a_reused_stock_gradient_tells_our_gates_apart():
    gradient, w = ParamShiftEstimatorGradient(QdpEstimator()), Parameter("w")
    for amplitudes, expected in [([1, 0], -np.sin(0.3)), ([0, 1], np.sin(0.3))]:
        circuit = holding(QdpStatePrep(amplitudes))
        circuit.ry(w, 0)
        assert gradient.run([circuit], [Z], [[0.3]]).result().gradients[0] == pytest.approx(expected)


def measured_into_c(circuit):
    circuit = circuit.copy()
    circuit.add_register(ClassicalRegister(3, "c"))
    circuit.measure(range(3), range(3))
    return circuit


def routed(circuit):
    line = [[0, 1], [1, 2], [2, 3]]
    return transpile(circuit, basis_gates=["u", "cx"], coupling_map=line, initial_layout=[3, 1, 2], seed_transpiler=0)


@pytest.mark.parametrize("prepare", [QuantumCircuit.copy, measured_into_c, routed])
@pytest.mark.parametrize("interpret", [None, lambda outcome: outcome % 3])
def test_sampler_qnn(prepare, interpret):
    feature_map, ansatz = library.zz_feature_map(3, reps=1), library.real_amplitudes(3, reps=1)
    circuit, rng = feature_map.compose(ansatz), np.random.default_rng(3)
    qnn = SamplerQNN(
        circuit=prepare(circuit),
        input_params=feature_map.parameters,
        weight_params=ansatz.parameters,
        sampler=QdpSampler(default_shots=None),
        gradient=QdpSamplerGradient(interpret=interpret),
        interpret=interpret,
        output_shape=interpret and 3,
        input_gradients=True,
    )

    def reference(point):
        probabilities = state(circuit, point).probabilities()
        return probabilities if interpret is None else np.bincount(np.arange(8) % 3, probabilities)

    x, w = rng.normal(size=(2, 3)), rng.normal(size=6)
    points = [np.concatenate([row, w]) for row in x]
    np.testing.assert_allclose(qnn.forward(x, w), [reference(point) for point in points], atol=1e-12)
    gradients = np.concatenate(qnn.backward(x, w), -1)
    np.testing.assert_allclose(gradients, [differences(reference, point) for point in points], atol=1e-7)
    qnn.sampler = QdpSampler(default_shots=20_000, seed=0)
    np.testing.assert_allclose(qnn.forward(x, w), [reference(point) for point in points], atol=0.02)


def test_vqc_learns_from_amplitudes():
    x = np.random.default_rng(4).normal(size=(40, 4))
    labels = np.arange(40) % 2
    x += 6 * np.array([[1, 1, 0, 1], [1, -1, 1, 0]])[labels]
    vqc = VQC(
        feature_map=holding(QdpStatePrep(ParameterVector("x", 4))),
        ansatz=library.real_amplitudes(2),
        sampler=QdpSampler(default_shots=None),
        optimizer=L_BFGS_B(maxiter=15),
        initial_point=np.full(8, 0.1),
    )
    vqc.neural_network.gradient = QdpSamplerGradient(interpret=vqc.interpret)
    assert vqc.fit(x, labels).score(x, labels) > 0.95


def test_vqc_with_shots_and_the_stock_gradient():
    x, labels = np.array([[0.1], [0.3], [1.3], [1.5]]), np.array([1, 1, 0, 0])
    vqc = VQC(
        feature_map=holding(QdpStatePrep([Parameter("x")], "angle")),
        ansatz=library.real_amplitudes(1, reps=0),
        sampler=QdpSampler(seed=0),
        optimizer=GradientDescent(maxiter=20, learning_rate=0.5),
        initial_point=np.array([0.8]),
    )
    assert vqc.fit(x, labels).score(x, labels) == 1


@pytest.mark.parametrize("exact", [True, False], ids=["our gradient", "parameter shift"])
def test_vqr_learns_a_sine(exact):
    x = np.linspace(-1, 1, 8)[:, None]
    vqr = VQR(
        feature_map=holding(QdpStatePrep([Parameter("x")], "angle")),
        ansatz=library.real_amplitudes(1, reps=0),
        estimator=QdpEstimator(),
        optimizer=L_BFGS_B(maxiter=10),
        initial_point=np.zeros(1),
    )
    if exact:
        vqr.neural_network.gradient = QdpEstimatorGradient()
    assert vqr.fit(x, np.sin(2 * x[:, 0])).score(x, np.sin(2 * x[:, 0])) > 0.9999


def test_options_grad_modes_and_parameters_without_effect():
    t = Parameter("t")
    circuit = QuantumCircuit(1, global_phase=t)
    gradient = QdpEstimatorGradient(options={"tag": 1}, pass_manager=PassManager())
    assert gradient.options.tag == 1
    assert gradient.run(circuit, Z, [[0.3]]).result().gradients[0] == 0
    circuit.ry(t, 0)
    with torch.inference_mode(), torch.device("meta"):
        result = gradient.run(circuit, Z, np.array([[0.3]]), note=2).result()
        sampled = (
            QdpSamplerGradient(pass_manager=PassManager()).run(circuit.measure_all(inplace=False), [[0.3]]).result()
        )
    assert result.gradients[0] == pytest.approx(-np.sin(0.3)) and dict(result.options) == {"tag": 1, "note": 2}
    assert sampled.gradients[0][0][1] == pytest.approx(np.sin(0.3) / 2)


def test_bad_input():
    t = Parameter("t")
    circuit = holding(library.RYGate(t**0.5))
    for arguments, message in [
        (([circuit] * 2, [Z], [[1], [1]]), "observables must have one entry for each"),
        (([circuit], [Z], [[1], [1]]), "parameter_values must have one entry for each"),
        (([circuit], [Z], [[1, 2]]), "Circuit 0 has 1"),
        (([QuantumCircuit(1)], [Z], [[]]), "a circuit with parameters"),
        (([circuit], OBSERVABLES[:1], [[1]]), "the circuit's 1 qubits, got 3"),
        (([circuit], [Z], [[1]], [[Parameter("t")]]), "not one of the circuit's own"),
        (([circuit] * 2, [Z] * 2, [[1], [np.nan]]), "row 1 has nan for 't'"),
        (([circuit] * 2, [Z] * 2, [[1], [0]]), "row 1 an expression of 't' has no finite derivative"),
    ]:
        with pytest.raises(ValueError, match=message):
            QdpEstimatorGradient().run(*arguments)
    with pytest.raises(ValueError, match="measure_all"):
        QdpSamplerGradient().run(circuit, [[1]])
    with pytest.raises(ValueError, match="GiB"):
        QdpSamplerGradient().run(library.real_amplitudes(38, reps=0).measure_all(inplace=False), [[1] * 38])
    with pytest.raises(TypeError, match="takes a QdpEstimator"):
        QdpEstimatorGradient(StatevectorEstimator())
