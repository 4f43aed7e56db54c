"""QdpBackend serves the callers of any BackendV2, and from_qnn gives what TorchConnector gives."""

import io
import pickle

import numpy as np
import pytest
import torch
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, transpile
from qiskit.circuit import library
from qiskit.primitives import BackendEstimatorV2, BackendSamplerV2, BaseEstimatorV2, StatevectorEstimator
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, Statevector
from qiskit_aer import AerSimulator
from qiskit_aer.primitives import EstimatorV2 as AerEstimator
from qiskit_machine_learning.connectors import TorchConnector
from qiskit_machine_learning.neural_networks import EstimatorQNN, SamplerQNN

from qdp_plugins.qiskit import QdpBackend, QdpEstimator, QdpModule, QdpSampler, QdpStatePrep
from qdp_plugins.qiskit.translation.circuit import Scanned
from tests.qiskit.test_dynamic import random_circuit
from tests.qiskit.test_noise import assert_same_distribution, random_model

MAP, ANSATZ = library.zz_feature_map(2, reps=1), library.real_amplitudes(2, reps=1)
PARTS = {"circuit": MAP.compose(ANSATZ), "input_params": MAP.parameters, "weight_params": ANSATZ.parameters}


def test_results_are_laid_out_as_aers():
    first, second = ClassicalRegister(9, "a"), ClassicalRegister(2, "b")
    circuit = QuantumCircuit(QuantumRegister(3), first, second, name="mine", metadata={"tag": 1})
    circuit.x([0, 2])
    circuit.measure([0, 1, 2], [first[8], first[0], second[0]])
    ours, aers = (kind().run([circuit, circuit], shots=3, memory=True).result() for kind in (QdpBackend, AerSimulator))
    assert ours.get_counts() == aers.get_counts() and ours.get_memory(1) == aers.get_memory(1)
    assert ours.results[0].header["metadata"] == {"tag": 1} and ours.success
    assert QdpBackend(shots=5).run(circuit).result().get_counts("mine") == {"01 100000000": 5}


@pytest.mark.parametrize("level", range(4))
def test_transpiled_circuits_run(level):
    backend, circuit = QdpBackend(seed_simulator=0, shots=4000), QuantumCircuit(3)
    circuit.append(QdpStatePrep([1, 2, 3j, 4, 5]), range(3))
    circuit.append(library.QFTGate(2), [2, 0])
    circuit.swap(0, 1)
    expected = Statevector(circuit).probabilities_dict()
    transpiled = transpile(circuit.measure_all(inplace=False), backend, optimization_level=level)
    assert_same_distribution(backend.run(transpiled).result().get_counts(), expected)


def test_a_dynamic_circuit_transpiled_to_a_noise_models_gates():
    backend = QdpBackend(noise_model=(model := random_model(1)))
    circuit = transpile(random_circuit(2), backend, optimization_level=1)
    assert set(circuit.count_ops()) <= {*model.basis_gates, "if_else", "switch_case", "measure", "reset"}
    ours, aers = (
        each.run(circuit, shots=4000, seed_simulator=0) for each in (backend, AerSimulator(noise_model=model))
    )
    assert_same_distribution(ours.result().get_counts(), aers.result().get_counts())


def test_a_devices_coupling_and_noise():
    device = GenericBackendV2(4, coupling_map=[[0, 1], [1, 2], [2, 3]], seed=0)
    backend = pickle.loads(pickle.dumps(QdpBackend.from_backend(device)))
    assert backend.num_qubits == 4 and set(backend.coupling_map) == set(device.coupling_map)
    circuit = QuantumCircuit(4)
    for _ in range(10):
        circuit.cx(0, 3)
    circuit = transpile(circuit.measure_all(inplace=False), backend, optimization_level=0, seed_transpiler=0)
    ours, aers = (each.run(circuit, shots=9000, seed_simulator=0).result().get_counts() for each in (backend, device))
    assert_same_distribution(ours, aers)
    assert ours["0000"] < 8900


def test_qiskits_primitives_run_their_rows_as_one_batch(monkeypatch):
    calls, call = [], Scanned.call
    monkeypatch.setattr(Scanned, "call", lambda *args: calls.append(1) or call(*args))
    circuit, rows = PARTS["circuit"], np.random.default_rng(0).normal(size=(5, 6))
    exact = StatevectorEstimator().run([(circuit, [["ZZ"], ["XY"]], rows)]).result()[0].data.evs
    sampler = BackendSamplerV2(backend=QdpBackend(seed_simulator=0), options={"default_shots": 10_000})
    bits = sampler.run([(circuit.measure_all(inplace=False), rows)]).result()[0].data.meas
    np.testing.assert_allclose(bits.expectation_values("ZZ"), exact[0], atol=0.04)
    assert len(calls) == 1
    estimator = BackendEstimatorV2(backend=QdpBackend(seed_simulator=0), options={"default_precision": 0.01})
    np.testing.assert_allclose(
        estimator.run([(circuit, [["ZZ"], ["XY"]], rows)]).result()[0].data.evs, exact, atol=0.04
    )


def test_what_squlearns_executor_asks():
    """It takes a backend with "statevector" in its name for Aer's, and reaches a primitive's shots by `options`."""
    sampler = QdpSampler.from_backend(device := GenericBackendV2(2, seed=0))
    sampler.options.default_shots = 7
    assert "statevector" not in sampler.backend.name and sampler.backend.target is device.target
    circuit = transpile(ANSATZ.measure_all(inplace=False), sampler.backend)
    assert sampler.run([(circuit, [1, 2, 3, 4])]).result()[0].data.meas.num_shots == 7


def test_bad_runs():
    good, bad = (ANSATZ.assign_parameters([1, 2, 3, last]).measure_all(inplace=False) for last in (4, 5))
    bad.data[0] = bad.data[0].replace(operation=library.RYGate(np.inf))
    for circuits, options, message in [
        (ANSATZ, {}, "unbound"),
        (good, {"shots": 0}, "shots must be"),
        (good, {"method": "stabilizer"}, "no option 'method'"),
        ([good, bad], {}, "row 1 of the circuits has inf"),
    ]:
        with pytest.raises(ValueError, match=message):
            QdpBackend().run(circuits, **options)


def measured_backwards():
    circuit = PARTS["circuit"].copy()
    circuit.add_register(ClassicalRegister(2, "meas"))
    circuit.measure([0, 1], [1, 0])
    return circuit


NETWORKS = {
    "estimator": lambda: EstimatorQNN(**PARTS, observables=[SparsePauliOp("ZX"), SparsePauliOp("IZ", 2)]),
    "default observable": lambda: EstimatorQNN(**PARTS),
    "sampler": lambda: SamplerQNN(**PARTS | {"circuit": measured_backwards()}),
    "parity": lambda: SamplerQNN(**PARTS, interpret=lambda outcome: outcome.bit_count() % 2, output_shape=2),
    "tuples": lambda: SamplerQNN(**PARTS, interpret=lambda outcome: (outcome % 2, outcome // 2), output_shape=(2, 3)),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_from_qnn_equals_the_connector_and_loads_its_checkpoints(name):
    connector, x = TorchConnector(NETWORKS[name]()), torch.rand(3, 2)
    model, file = torch.nn.Sequential(QdpModule.from_qnn(NETWORKS[name]())), io.BytesIO()
    model.load_state_dict(torch.nn.Sequential(connector).state_dict())
    torch.save(model, file)
    model = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    for rows in (x, x[0]):
        torch.testing.assert_close(model(rows), connector(rows), atol=1e-5, rtol=0)
    ours, stock = (torch.autograd.grad(each(x).square().sum(), each.weight) for each in (model[0], connector))
    torch.testing.assert_close(ours, stock, atol=1e-5, rtol=0)


def test_from_qnn_follows_a_layout():
    x, line = torch.rand(3, 2), [[k, k + 1] for k in range(60)]
    expected = QdpModule.from_qnn(SamplerQNN(**PARTS), [1, 2, 3, 4])(x)
    for circuit in (PARTS["circuit"], PARTS["circuit"].measure_all(inplace=False)):
        placed = transpile(circuit, coupling_map=line, basis_gates=["u", "cx"], initial_layout=[40, 39])
        module = QdpModule.from_qnn(SamplerQNN(**PARTS | {"circuit": placed}), [1, 2, 3, 4])
        torch.testing.assert_close(module(x), expected, atol=1e-5, rtol=0)


def test_from_qnn_keeps_the_primitives_noise():
    class Unknown(BaseEstimatorV2):
        run = None

    model, x = random_model(0), torch.rand(3, 2)
    expected = QdpModule(**PARTS, observables="ZZ", noise_model=model, initial_weights=[1, 2, 3, 4])(x)
    for estimator in (
        QdpEstimator(noise_model=model),
        AerEstimator(options={"backend_options": {"noise_model": model}}),
        BackendEstimatorV2(backend=QdpBackend(noise_model=model)),
    ):
        assert torch.equal(QdpModule.from_qnn(EstimatorQNN(**PARTS, estimator=estimator), [1, 2, 3, 4])(x), expected)
    network = SamplerQNN(**PARTS, sampler=QdpSampler(noise_model=model, default_shots=None))
    np.testing.assert_allclose(QdpModule.from_qnn(network, [1] * 4)(x).detach(), network.forward(x, [1] * 4), atol=1e-5)
    with pytest.raises(TypeError, match="noise of a Unknown"):
        QdpModule.from_qnn(EstimatorQNN(**PARTS, estimator=Unknown()))
    with pytest.raises(ValueError, match=r"output_shape \[2\], got \[2\]"):
        QdpModule(**PARTS, interpret=int, output_shape=2)
