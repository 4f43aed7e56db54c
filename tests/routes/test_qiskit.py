"""Wide circuits in the estimator, its gradient, the sampler and the module, against Aer and closed forms."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import efficient_su2, real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, depolarizing_error

from qdp_plugins.qiskit import QdpEstimator, QdpEstimatorGradient, QdpModule, QdpSampler, QdpStatePrep
from qdp_plugins.runtime.memory import TooLargeError


def pauli(n, letters, *qubits):
    return SparsePauliOp.from_sparse_list([(letters, qubits, 1)], n)


def on_aer(circuit, values, observables):
    bound = circuit.assign_parameters(values)
    for k, observable in enumerate(observables):
        bound.save_expectation_value(observable, range(circuit.num_qubits), label=str(k))
    simulator = AerSimulator(method="matrix_product_state", matrix_product_state_truncation_threshold=0.0)
    data = simulator.run(bound, shots=1).result().data()
    return np.array([data[str(k)] for k in range(len(observables))])


def convolutional(n):
    """Halves the qubits with each layer, down to qubit 0."""
    circuit, qubits = real_amplitudes(n, reps=0), list(range(n))
    weights = iter(ParameterVector("w", 3 * n))
    while len(qubits) > 1:
        for kept, dropped in zip(qubits[::2], qubits[1::2]):
            circuit.rxx(next(weights), kept, dropped)
            circuit.cp(next(weights), dropped, kept)
            circuit.ry(next(weights), kept)
        qubits = qubits[::2]
    return circuit


CIRCUITS = {
    "cones": zz_feature_map(60, entanglement="linear"),
    "chain": efficient_su2(60, reps=2),
    "ring": real_amplitudes(40, reps=1, entanglement="circular"),
    "tree": convolutional(32),
}


@pytest.mark.parametrize("name", CIRCUITS)
def test_against_matrix_product_states(name):
    circuit, rng = CIRCUITS[name], np.random.default_rng(0)
    n, values = circuit.num_qubits, rng.uniform(0, 0.4, circuit.num_parameters)
    observables = [pauli(n, "Z", 0), pauli(n, "X", n - 1), pauli(n, "YZ", 20, 21) + 2 * pauli(n, "ZX", 0, n // 2)]
    observables.append(pauli(n, "Z" * n, *range(n)))
    got = QdpEstimator().run([(circuit, observables, values)]).result()[0].data.evs
    np.testing.assert_allclose(got, on_aer(circuit, values, observables), atol=1e-9)

    energy, step = sum(observables[:3]), 1e-6 * rng.normal(size=len(values))
    gradient = QdpEstimatorGradient().run([circuit], [energy], [values]).result().gradients[0]
    ahead, behind = (on_aer(circuit, values + sign * step, [energy])[0] for sign in (1, -1))
    np.testing.assert_allclose(gradient @ step, (ahead - behind) / 2, rtol=1e-5)


def parities(n):
    """Qubit k ends as the parity of the first k + 1."""
    circuit, x, weights = QuantumCircuit(n), ParameterVector("x", n), ParameterVector("w", n)
    for qubit in range(n):
        circuit.ry(x[qubit] * weights[qubit], qubit)
    circuit.cx(range(n - 1), range(1, n))
    return circuit, x, weights


@pytest.mark.parametrize("error", [0, 0.01])
def test_a_module_has_gradients_for_features_and_weights(error):
    n, noise = 100, NoiseModel()
    noise.add_all_qubit_quantum_error(depolarizing_error(error, 1), ["ry"])
    observables = [pauli(n, "Z", qubit) for qubit in range(n)]
    module = QdpModule(*parities(n), observables, noise_model=noise if error else None, dtype=torch.float64)
    x = (0.3 * torch.rand(3, n, dtype=torch.float64, generator=torch.Generator().manual_seed(0))).requires_grad_()
    results = module(x).cpu(), ((1 - error) * (x * module.weight.cpu()).cos()).cumprod(1)
    torch.testing.assert_close(*((y, torch.autograd.grad(y.square().sum(), (x, module.weight))) for y in results))


def test_sampling_a_few_qubits_of_many():
    circuit = QuantumCircuit(100, 3)
    circuit.h(0)
    circuit.cx(range(99), range(1, 100))
    circuit.x(50)
    circuit.measure([0, 50, 99], range(3))
    counts = QdpSampler(seed=0).run([circuit], shots=2000).result()[0].data.c.get_counts()
    assert set(counts) == {"010", "101"} and abs(counts["010"] - 1000) < 120


def test_a_deep_wide_circuit_is_refused():
    circuit = zz_feature_map(50)
    with pytest.raises(TooLargeError, match="widest light cone has 50 of the 50 qubits"):
        QdpEstimator().run([(circuit, pauli(50, "X", 7), np.ones(50))]).result()


def test_a_wide_basis_state():
    circuit, bits = QuantumCircuit(100), np.random.default_rng(0).integers(2, size=(3, 100))
    circuit.append(QdpStatePrep(ParameterVector("x", 100), "basis"), range(100))
    circuit.cx(0, 99)
    found = QdpEstimator().run([(circuit, "Z" + "I" * 99, bits)]).result()[0].data.evs
    np.testing.assert_allclose(found, 1 - 2 * (bits[:, 0] ^ bits[:, 99]), atol=1e-12)
    with pytest.raises(ValueError, match="0 or 1"):
        QdpEstimator().run([(circuit, "Z" + "I" * 99, 2 * bits)])
