"""Noise gives what Aer's density matrices give, and its gradients equal finite differences."""

import pickle

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import Instruction, Parameter, ParameterVector, library
from qiskit.exceptions import QiskitError
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import SparsePauliOp, random_quantum_channel, random_unitary
from qiskit_aer import AerSimulator, noise
from qiskit_aer.noise import NoiseModel, ReadoutError
from scipy.stats import chi2_contingency

from qdp_plugins.qiskit import (
    QdpEstimator,
    QdpEstimatorGradient,
    QdpKernel,
    QdpModule,
    QdpSampler,
    QdpSamplerGradient,
    QdpStatePrep,
    statevector,
)

OBSERVABLES = [SparsePauliOp("ZIZ"), SparsePauliOp(["XYI", "IZX", "III"], [0.5, -1, 2])]
X = ParameterVector("x", 4)


def random_model(seed):
    rng, model = np.random.default_rng(seed), NoiseModel()
    model.add_all_qubit_quantum_error(noise.depolarizing_error(rng.uniform(0, 0.2), 2), "cx")
    model.add_quantum_error(noise.QuantumError(random_quantum_channel(4, seed=seed)), "cx", [2, 0], warnings=False)
    model.add_all_qubit_quantum_error(noise.thermal_relaxation_error(50, 70, rng.uniform(1, 9), 0.1), ["ry", "id"])
    model.add_quantum_error(noise.reset_error(1), "h", [1])  # it has no inverse
    model.add_all_qubit_quantum_error(noise.thermal_relaxation_error(50, 30, 5), "mine")
    model.add_all_qubit_quantum_error(noise.coherent_unitary_error(random_unitary(4, seed=seed)), "unitary")
    model.add_all_qubit_quantum_error(noise.PauliError(["II", "XZ", "YI"], [0.8, 0.15, 0.05]), "rzz")
    model.add_all_qubit_quantum_error(noise.PauliLindbladError(["IX", "ZY"], [0.1, 0.2]), "cz")
    model.add_all_qubit_quantum_error(noise.pauli_error([("X", 0.1), ("I", 0.9)]), ["measure", "reset"])
    model.add_all_qubit_readout_error(ReadoutError([[0.9, 0.1], [0.3, 0.7]]))
    model.add_readout_error(ReadoutError([[1, 0], [0.5, 0.5]]), [2], warnings=False)
    return model


def random_circuit(seed):
    rng, circuit = np.random.default_rng(seed), QuantumCircuit(3)
    gates = [library.CXGate(), library.CZGate(), library.HGate(), library.IGate(), library.SXGate(label="mine")]
    gates += [library.HGate(label="quiet"), library.UnitaryGate(random_unitary(4, seed=seed)), library.RZZGate(X[0])]
    gates += [*map(library.RYGate, X), library.Reset(), noise.amplitude_damping_error(0.3).to_instruction()]
    gates += [noise.phase_amplitude_damping_error(0.2, 0.1).to_quantumchannel().to_instruction()]
    for k in rng.permutation(len(gates)):
        circuit.append(gates[k], rng.permutation(3)[: gates[k].num_qubits].tolist())
    circuit.cx(2, 0)
    for qubit in range(3):
        circuit.ry(X[qubit] * X[3], qubit)
    return circuit


def density_matrix(circuit, row, model):
    bound = circuit.assign_parameters(row)
    bound.save_density_matrix()
    simulator = AerSimulator(method="density_matrix", noise_model=model, enable_truncation=False)
    return simulator.run(bound, shots=1).result().data()["density_matrix"]


def means(circuit, row, model, observables=OBSERVABLES):
    state = density_matrix(circuit, row, model)
    return np.array([state.expectation_value(observable).real for observable in observables])


def assert_same_distribution(first, second):
    """For counts. Either may be exact probabilities."""
    table = np.array([[counts.get(key, 0) for key in first | second] for counts in (first, second)], float)
    common = table.sum(0) >= 10
    table = np.column_stack([table[:, common], table[:, ~common].sum(1)])
    table[table.sum(1) < 2] *= 1e9
    assert chi2_contingency(table[:, table.any(0)]).pvalue > 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_expectations_equal_aers(seed):
    circuit, model, rows = random_circuit(seed), random_model(seed), np.random.default_rng(seed).normal(size=(2, 1, 4))
    found = QdpEstimator(noise_model=model).run([(circuit, OBSERVABLES, rows)]).result()[0].data.evs
    np.testing.assert_allclose(found, [means(circuit, row, model) for (row,) in rows], atol=1e-9)


def test_gradients_equal_finite_differences(backend):
    circuit, model, row = random_circuit(5), random_model(5), np.array([0.3, -1, 0, 2])
    steps = 1e-5 * np.eye(4)
    exact = np.array([means(circuit, row + step, model) - means(circuit, row - step, model) for step in steps]) / 2e-5
    module = QdpModule(circuit, X[:2], X[2:], OBSERVABLES, noise_model=model, initial_weights=row[2:], dtype=float)
    module(x := torch.tensor(row[:2], requires_grad=True))[1].backward()
    np.testing.assert_allclose([*x.grad, *module.weight.grad], exact[:, 1], atol=1e-7)
    gradient = QdpEstimatorGradient(QdpEstimator(noise_model=model))
    np.testing.assert_allclose(
        gradient.run(circuit, OBSERVABLES[0], [row]).result().gradients[0], exact[:, 0], atol=1e-7
    )


@pytest.mark.parametrize("seed", range(2))
def test_shots_probabilities_and_their_gradients_include_readout_errors(seed):
    circuit, model, row = random_circuit(seed).measure_all(inplace=False), random_model(seed), np.array([1, 2, 3, 0.5])
    aers = AerSimulator(noise_model=model).run(circuit.assign_parameters(row), shots=20_000, seed_simulator=0)
    ours = QdpSampler(noise_model=model, seed=0).run([(circuit, row, 20_000)]).result()[0].data.meas
    assert_same_distribution(ours.get_counts(), aers.result().get_counts())
    sampler = QdpSampler(noise_model=model, default_shots=None)
    exact = sampler.run([(circuit, row + np.outer([0, 1e-5, -1e-5], [0, 1, 0, 0]))]).result()[0].data.meas
    assert_same_distribution(exact.get_counts(0), aers.result().get_counts())
    outputs = QdpModule(circuit, X, noise_model=model)(row)
    assert dict(enumerate(outputs.tolist())) == pytest.approx(exact.get_int_counts(0))
    slopes = {key: (exact.get_int_counts(1)[key] - exact.get_int_counts(2)[key]) / 2e-5 for key in range(8)}
    assert QdpSamplerGradient(sampler).run(circuit, [row]).result().gradients[0][1] == pytest.approx(slopes, abs=1e-7)


def test_a_backends_noise_with_relaxation_during_delays():
    device = GenericBackendV2(5, coupling_map=[[0, 1], [1, 2], [2, 3], [3, 4]], seed=3)
    circuit = transpile(library.real_amplitudes(3, reps=1), device, initial_layout=[3, 2, 1], seed_transpiler=0)
    circuit.delay(60, 2, "us")
    circuit.delay(90_000, 1)
    row, observables = np.arange(6.0), [each.apply_layout(circuit.layout) for each in OBSERVABLES]
    found = QdpEstimator.from_backend(device).run([(circuit, observables, row)]).result()[0].data.evs
    np.testing.assert_allclose(found, means(circuit, row, NoiseModel.from_backend(device), observables), atol=1e-9)
    with pytest.warns(UserWarning, match="Transpile it first"):
        QdpSampler.from_backend(device).run([(library.real_amplitudes(2).measure_all(inplace=False), np.ones(8))])


def test_noise_reaches_the_gates_inside_composite_ones():
    model, circuit = random_model(0), QuantumCircuit(3)
    circuit.append(QdpStatePrep(X[:3], "zz-feature-map", reps=1), [2, 0, 1])
    circuit.append(library.real_amplitudes(2, reps=1).assign_parameters(X).to_gate(), [2, 0])
    found = QdpEstimator(noise_model=model).run([(circuit, OBSERVABLES, [1, 2, 3, 4])]).result()[0].data.evs
    written_out = circuit.decompose([item.name for item in circuit.data])
    np.testing.assert_allclose(found, means(written_out, [1, 2, 3, 4], model), atol=1e-9)


def test_a_primitive_sees_later_changes_to_its_model_and_a_module_does_not():
    model, circuit = NoiseModel(), QuantumCircuit(1)
    circuit.x(0)
    estimator, module = QdpEstimator(noise_model=model), QdpModule(circuit, observables="Z", noise_model=model)
    for expected in (-1, -0.5, -0.25):
        assert estimator.run([(circuit, "Z")]).result()[0].data.evs == pytest.approx(expected)
        model.add_all_qubit_quantum_error(noise.depolarizing_error(0.5, 1), "x", warnings=False)
    assert module().item() == pytest.approx(-1)
    saved = pickle.loads(pickle.dumps(QdpModule(circuit, observables="Z", noise_model=model)))
    assert saved().item() == pytest.approx(-0.125)


def test_the_noisy_kernel_is_the_overlap_of_the_density_matrices():
    circuit, model, x = random_circuit(1), random_model(1), np.random.default_rng(0).normal(size=(3, 4))
    states = np.array([density_matrix(circuit, row, model).data for row in x])
    kernel, expected = QdpKernel(feature_map=circuit, noise_model=model), np.einsum("aij,bji->ab", states, states).real
    np.testing.assert_allclose(kernel.evaluate(x), expected, atol=1e-9)
    np.testing.assert_allclose(kernel.evaluate(x[:1], x[1:]), expected[:1, 1:], atol=1e-9)
    for kind in ("fidelity", "projected"):
        options = {"feature_map": library.zz_feature_map(4), "kind": kind}
        pure, quiet = (QdpKernel(**options, noise_model=each).evaluate(x) for each in (None, NoiseModel()))
        np.testing.assert_allclose(quiet, pure, atol=1e-12)


def test_rare_errors_are_kept():
    model, circuit = NoiseModel(), QuantumCircuit(1)
    model.add_all_qubit_quantum_error(noise.amplitude_damping_error(3e-8).compose(noise.reset_error(2e-8)), "x")
    circuit.x(0)
    found = QdpEstimator(noise_model=model).run([(circuit, "0")]).result()[0].data.evs
    assert found == pytest.approx(density_matrix(circuit, [], model).data[0, 0].real, rel=1e-4, abs=0)


@pytest.mark.parametrize("observables", [None, [SparsePauliOp(["Z", "X"], [2, 1])]])
def test_a_module_with_shots_has_their_spread_and_the_exact_gradient(observables):
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("w"), 0)
    module = QdpModule(circuit, [], observables=observables, shots=50, initial_weights=[1.0])
    torch.manual_seed(0)
    outputs, (cos, sin) = module(torch.empty(4000, 0))[:, -1], (np.cos(1), np.sin(1))
    mean, variance, slope = (2 * cos + sin, 4 * sin**2 + cos**2, cos - 2 * sin)
    if observables is None:
        mean, variance, slope = (1 - cos) / 2, sin**2 / 4, sin / 2
    assert outputs.mean().item() == pytest.approx(mean, abs=0.015)
    assert outputs.var().item() == pytest.approx(variance / 50, rel=0.1)
    assert torch.autograd.grad(outputs.mean(), module.weight)[0].item() == pytest.approx(slope, abs=1e-4)
    torch.manual_seed(0)
    assert torch.equal(module(torch.empty(4000, 0))[:, -1], outputs)


def test_bad_noise_is_refused_by_name():
    def run(*instructions, model=None):
        circuit = QuantumCircuit(2, 1)
        for instruction in instructions:
            circuit.append(instruction, range(instruction.num_qubits), range(instruction.num_clbits))
        return QdpSampler(noise_model=model).run([circuit])

    with pytest.raises(ValueError, match=r"preserve the trace.* 'kraus'"):
        run(Instruction("kraus", 1, 0, [0.9 * np.eye(2)]))
    with pytest.raises(ValueError, match=r"from 0 to 1.* PauliError has 1.1"):
        run(noise.PauliError(["I", "X"], [1.1, -0.1]).to_instruction())
    with pytest.raises(ValueError, match="readout error"):
        run(Instruction("roerror", 0, 1, [[0.5, 0.6], [0, 1]]))
    with pytest.raises(TypeError, match="NoiseModel"):
        run(model={"cx": 0.1})
    joint, passing = NoiseModel(), NoiseModel()
    joint.add_readout_error(ReadoutError(np.eye(4)[::-1]), [0, 1])
    passing._custom_noise_passes.append(noise.LocalNoisePass(lambda *_: None))
    for model, name in [(joint, "joint readout error"), (passing, "LocalNoisePass")]:
        with pytest.raises(QiskitError, match=name):
            run(model=model)
    with pytest.raises(QiskitError, match="'quantum_channel' has no single state"):
        statevector(noise.reset_error(0.1).to_instruction())
