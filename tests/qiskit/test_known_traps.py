"""Small inputs where Qiskit's own conventions lead to a wrong number."""

import pickle

import numpy as np
import pytest
import torch
from qiskit import ClassicalRegister, QuantumCircuit, transpile
from qiskit.circuit import ControlledGate, Parameter, library
from qiskit.quantum_info import Pauli, SparsePauliOp, Statevector
from qiskit_machine_learning.neural_networks import SamplerQNN

import qdp_plugins as qdp
from qdp_plugins.qiskit import (
    QdpEstimator,
    QdpEstimatorGradient,
    QdpModule,
    QdpSampler,
    QdpSamplerGradient,
    QdpStatePrep,
    statevector,
)

T, W = Parameter("t"), Parameter("w")


def turned(num_qubits=1):
    circuit = QuantumCircuit(num_qubits)
    circuit.ry(T, 0)
    return circuit


@pytest.mark.parametrize("layout", [[2, 3], [1, 0], [3, 2]])
def test_a_circuit_that_was_measured_and_then_transpiled_keeps_its_outcomes(layout):
    line = [[k, k + 1] for k in range(max(layout))]
    circuit = transpile(turned(2).measure_all(inplace=False), coupling_map=line, initial_layout=layout)
    slope = np.sin(1) / 2
    found = QdpSamplerGradient().run([circuit], [[1.0]]).result().gradients[0][0]
    assert found == pytest.approx({0: -slope, 1: slope, 2: 0, 3: 0})
    sampler = QdpSampler(default_shots=None)
    network = SamplerQNN(circuit=circuit, weight_params=[T], sampler=sampler, gradient=QdpSamplerGradient())
    np.testing.assert_allclose(network.forward(None, [1.0]), [[np.cos(0.5) ** 2, np.sin(0.5) ** 2, 0, 0]])
    np.testing.assert_allclose(network.backward(None, [1.0])[1].ravel(), [-slope, slope, 0, 0], atol=1e-12)
    result = pickle.loads(pickle.dumps(sampler.run([(circuit, [1.0])]).result()))
    assert result[0].data.meas.get_counts()["01"] == pytest.approx(np.sin(0.5) ** 2)


def test_a_network_may_measure_just_its_own_physical_qubits():
    circuit = transpile(turned(2), coupling_map=[[0, 1], [1, 2], [2, 3]], initial_layout=[3, 2])
    circuit.add_register(ClassicalRegister(4, "meas"))
    circuit.measure([2, 3], [2, 3])
    options = {"sampler": QdpSampler(default_shots=None), "gradient": QdpSamplerGradient()}
    network = SamplerQNN(circuit=circuit, weight_params=[T], **options)
    assert network.forward(None, [1.0])[0, 1] == pytest.approx(np.sin(0.5) ** 2)
    assert network.backward(None, [1.0])[1][0, 1] == pytest.approx(np.sin(1) / 2)


def test_seeded_rows_and_pubs_are_independent_and_repeat():
    coin = turned().measure_all(inplace=False)
    sampler = QdpSampler(seed=1, default_shots=1)
    first, second = (sampler.run([(coin, np.full(200, np.pi / 2))]).result()[0].data.meas for _ in range(2))
    assert first == second and 70 < first.array.sum() < 130
    assert 70 < sum(pub.data.meas.array.sum() for pub in sampler.run([(coin, [np.pi / 2])] * 200).result()) < 130
    noisy = QdpEstimator(seed=1, add_noise=True, default_precision=0.1).run([(turned(), "Z", [0.0])] * 200).result()
    assert np.std([pub.data.evs for pub in noisy]) == pytest.approx(0.1, rel=0.25)


def test_exact_counts_divided_by_the_shots_are_probabilities():
    """As qiskit-algorithms' QAOA, Grover and fidelities compute them."""
    bits = QdpSampler(default_shots=None).run([(turned().measure_all(inplace=False), [1.0])]).result()[0].data.meas
    assert bits.get_int_counts()[1] / bits.num_shots == pytest.approx(np.sin(0.5) ** 2)


def redefined(gate):
    gate.definition = library.efficient_su2(gate.num_qubits, reps=1).assign_parameters(range(4 * gate.num_qubits))
    return gate


@pytest.mark.parametrize(
    "make",
    [
        lambda: redefined(ControlledGate("mine", 2, [], num_ctrl_qubits=1, base_gate=library.XGate())),
        lambda: redefined(ControlledGate("mine", 3, [], num_ctrl_qubits=2, base_gate=library.ZGate(), ctrl_state=1)),
        lambda: redefined(library.RYGate(0.3).control(2, annotated=False)),
        lambda: redefined(library.MCXGate(3)),
        lambda: redefined(library.MCPhaseGate(0.4, 2)),
        lambda: redefined(QdpStatePrep([0.2], "angle").control(1)),
    ],
)
def test_a_controlled_gate_follows_its_definition(make):
    circuit = QuantumCircuit(4)
    for qubit in range(4):
        circuit.ry(qubit + 0.5, qubit)
    circuit.append(gate := make(), range(gate.num_qubits))
    np.testing.assert_allclose(statevector(circuit).data, Statevector(circuit).data, atol=1e-12)


@pytest.mark.parametrize(
    "observable", [SparsePauliOp(["Z", "X"], [2e-8, 3e-9]), {"Z": 2e-8, "X": 3e-9}, {Pauli("-iX"): 3e-9j, "Z": 2e-8}]
)
def test_small_terms_of_an_observable_count(observable):
    value, slope = 2e-8 * np.cos(1) + 3e-9 * np.sin(1), 3e-9 * np.cos(1) - 2e-8 * np.sin(1)
    estimate = QdpEstimator().run([(turned(), observable, [1.0])]).result()[0].data.evs
    output = QdpModule(turned(), [T], observables=observable)(np.ones(1)).item()
    gradient = QdpEstimatorGradient().run([turned()], [observable], [[1.0]]).result().gradients[0][0]
    np.testing.assert_allclose([estimate, output, gradient], [value, value, slope], rtol=1e-10)


@pytest.mark.parametrize("through", ["encode", "module"])
def test_an_array_may_be_overwritten_before_the_backward_pass(through):
    circuit = turned()
    circuit.ry(W, 0)
    buffer = np.array([[0.4]])
    module = QdpModule(circuit, [T], observables="Z", initial_weights=[0.3], dtype=torch.float64)
    if through == "module":
        output = module(buffer)
    else:
        output = 2 * qdp.encode(buffer, circuit, inputs=[T], weights=module.weight)[0, 0].abs() ** 2 - 1
    buffer[:] = 2
    output.sum().backward()
    assert module.weight.grad.item() == pytest.approx(-np.sin(0.7))
