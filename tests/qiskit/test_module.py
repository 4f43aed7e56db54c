"""QdpModule, and a circuit as an encoding: the two ways in which tensors meet a Qiskit circuit."""

import copy
import io
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from qiskit import ClassicalRegister, QuantumCircuit, transpile
from qiskit.circuit import ParameterVector, library
from qiskit.exceptions import QiskitError
from qiskit.quantum_info import SparsePauliOp, Statevector, random_unitary
from qiskit.transpiler import CouplingMap

import qdp_plugins as qdp
from qdp_plugins.qiskit import QdpModule, QdpStatePrep
from qdp_plugins.qiskit.encoder import bind_circuit

X, W = ParameterVector("x", 3), ParameterVector("w", 4)
OBSERVABLES = [SparsePauliOp("IZZ"), SparsePauliOp(["XYI", "IIZ"], [0.5, -1])]


@pytest.fixture
def circuit():
    circuit = QuantumCircuit(3)
    circuit.append(QdpStatePrep([X[0], X[1], 0.5, W[3]]), [0, 1])
    circuit.ry(X[2].sin() * W[0], 2)
    circuit.append(QdpStatePrep(X, "zz-feature-map", reps=1), range(3))
    circuit.unitary(random_unitary(4, seed=0), [2, 0])
    circuit.rx(W[1].exp(), 1)
    circuit.cry(W[2] + X[0], 1, 2)
    return circuit


def rows(*shape, device="cpu"):
    return torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, shape)).to(device)


def state(circuit, x, w):
    return Statevector(circuit.assign_parameters({X: x.tolist(), W: w.tolist()}))


def test_values_and_gradients(circuit, backend, device):
    module = QdpModule(circuit, X, W, OBSERVABLES, initial_weights=rows(4), device=device, dtype=torch.float64)
    x, mix = rows(2, 3, device=device).requires_grad_(), np.array([[1.0, 2], [-3, 0.5]])

    def reference(point):
        states = [state(circuit, row, point[6:]) for row in point[:6].reshape(2, 3)]
        return np.array([[one.expectation_value(observable).real for observable in OBSERVABLES] for one in states])

    point = torch.cat([x.flatten(), module.weight]).numpy(force=True)
    result = module(x)
    assert result.device == x.device
    np.testing.assert_allclose(result.numpy(force=True), reference(point), atol=1e-12)
    result.backward(torch.tensor(mix, device=device))
    exact = [((reference(point + step) - reference(point - step)) * mix).sum() / 2e-6 for step in 1e-6 * np.eye(10)]
    np.testing.assert_allclose(torch.cat([x.grad.flatten(), module.weight.grad]).cpu(), exact, atol=1e-7)


def test_probabilities_of_all_or_of_the_measured_qubits(circuit):
    module, x = QdpModule(circuit, weight_params=W, dtype=torch.float64), rows(3)
    expected = state(circuit, x, module.weight)
    np.testing.assert_allclose(module(x).detach(), expected.probabilities(), atol=1e-12)
    circuit.add_register(ClassicalRegister(2))
    circuit.measure([0, 2], [1, 0])
    measuring = QdpModule(circuit, X, initial_weights=module.weight, dtype=torch.float64)
    np.testing.assert_allclose(measuring(x).detach(), expected.probabilities([2, 0]), atol=1e-12)
    assert module(x).shape == (8,)  # it has its own copy of the circuit


@pytest.mark.parametrize("options", [{}, {"coupling_map": CouplingMap.from_line(40), "initial_layout": [9, 7, 8]}])
def test_probabilities_follow_the_layout_of_a_transpiled_circuit(options):
    circuit, x = library.real_amplitudes(3, reps=1), rows(6)
    circuit.swap(0, 2)
    transpiled = transpile(circuit, basis_gates=["u", "cx"], optimization_level=2, seed_transpiler=0, **options)
    expected = Statevector(circuit.assign_parameters(x.tolist())).probabilities()
    np.testing.assert_allclose(QdpModule(transpiled)(x), expected, atol=1e-12)


def test_shapes_and_precision(circuit):
    module = QdpModule(circuit, X, W, OBSERVABLES)
    for shape in [(), (1,), (0,), (2, 4)]:
        assert module(rows(*shape, 3)).shape == (*shape, 2)
    single, double = module(rows(5, 3).float()), module(rows(5, 3).numpy())
    assert (single.dtype, double.dtype) == (torch.float32, torch.float64)
    torch.testing.assert_close(single.double(), double, atol=1e-5, rtol=0)
    with torch.autocast("cpu"):
        assert torch.equal(module(rows(5, 3).float()), single)
    ansatz = QdpModule(library.real_amplitudes(1, reps=0), [], observables="Z", initial_weights=[0.3])
    assert ansatz().tolist() == pytest.approx([np.cos(0.3)]) and ansatz(torch.empty(4, 0)).shape == (4, 1)
    assert "inputs=3, weights=4, observables=2" in repr(module)


def test_second_derivatives_and_per_sample_gradients(circuit):
    module, x = QdpModule(circuit, X, W, OBSERVABLES, initial_weights=rows(4), dtype=torch.float64), rows(2, 3)

    def call(weight, x):
        return torch.func.functional_call(module, {"weight": weight}, x)

    assert torch.autograd.gradgradcheck(
        call, (module.weight, x.clone().requires_grad_()), fast_mode=True, nondet_tol=1e-12
    )
    mapped = torch.func.vmap(torch.func.grad(lambda w, row: call(w, row).sum()), (None, 0))(module.weight.detach(), x)
    torch.testing.assert_close(mapped[1], torch.autograd.grad(module(x[1]).sum(), module.weight)[0])


def test_saving_and_copying(circuit):
    module, x = QdpModule(circuit, X, W, OBSERVABLES), rows(2, 3)
    expected, file = module(x), io.BytesIO()
    assert list(module.state_dict()) == ["weight"]
    fresh = QdpModule(circuit, X, W, OBSERVABLES)
    assert not torch.equal(fresh(x), expected)
    fresh.load_state_dict(module.state_dict())
    torch.save(module, file)
    for twin in (fresh, copy.deepcopy(module), torch.load(io.BytesIO(file.getvalue()), weights_only=False)):
        assert torch.equal(twin(x), expected)


@pytest.mark.parametrize("observables", [OBSERVABLES, None])
def test_no_tensor_is_left_on_another_device(circuit, observables, monkeypatch):
    circuit.append(QdpStatePrep(X[0].sign() ** 2, "basis", 1), [1])
    module, x = QdpModule(circuit, X, W, observables, validate=False), rows(2, 3).requires_grad_()
    with torch.inference_mode():  # tables built here must serve later training
        expected = module(x)
    with torch.device("meta"):
        result = module(x)
        result.square().sum().backward()
    assert torch.equal(result, expected)
    monkeypatch.setenv("QDP_BACKEND", "torch")
    module.to("meta")(x.detach().to("meta").requires_grad_()).sum().backward()
    assert module.weight.grad.is_meta


def test_bad_input(circuit):
    module = QdpModule(circuit, X, W, OBSERVABLES)
    x = rows(4, 3)
    x[2, 1] = torch.nan
    with pytest.raises(ValueError, match=r"row 2 has nan for 'x\[1\]'"):
        module(x)
    module.validate = False
    assert module(x).isnan().any(1).tolist() == [False, False, True, False]
    for bad, message in [(rows(2, 4), "must have 3 values"), (None, "must have 3 values"), (x + 1j, "must be real")]:
        with pytest.raises(ValueError, match=message):
            module(bad)
    for options, message in [
        ({"input_params": X[:2], "weight_params": W}, r"unbound: x\[2\]"),
        ({"input_params": X, "weight_params": [X[0], *W]}, r"Both .* have x\[0\]"),
        ({"input_params": ParameterVector("x", 3)}, "not one of the circuit's own"),
        ({"input_params": X, "initial_weights": [1]}, "must have 4 values"),
        ({"observables": "Z"}, "3 qubits, got 1"),
        ({"observables": []}, "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            QdpModule(circuit, **options)


WORKER = """
import copy, sys, torch, torch.distributed as dist
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qdp_plugins.qiskit import QdpModule

rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
torch.manual_seed(rank)
features = zz_feature_map(2)
circuit = features.compose(real_amplitudes(2))
layers = QdpModule(features, observables=["XI", "IX"]), QdpModule(circuit, features.parameters, observables="ZZ")
model = torch.nn.Sequential(torch.nn.Linear(3, 2), *layers).double()
parallel = torch.nn.parallel.DistributedDataParallel(model)
alone, x = copy.deepcopy(model), torch.linspace(-1, 1, 24).double().reshape(8, 3)
for network, data in [(parallel, x[rank::2]), (alone, x)]:
    optimiser = torch.optim.SGD(network.parameters(), 0.01)
    for _ in range(3):
        optimiser.zero_grad()
        network(data).square().mean().backward()
        optimiser.step()
assert layers[1].weight.grad.abs().max() > 0
torch.testing.assert_close(model.state_dict(), alone.state_dict(), atol=1e-10, rtol=0)
dist.destroy_process_group()
"""


def test_two_processes_train_like_one(tmp_path):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    commands = ([sys.executable, "-c", WORKER, str(rank), str(tmp_path)] for rank in range(2))
    workers = [subprocess.Popen(command, env=environment) for command in commands]
    try:
        assert [worker.wait(timeout=180) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()


def test_a_circuit_as_an_encoding(circuit):
    x, w = rows(2, 3).requires_grad_(), rows(4).requires_grad_()
    expected = [state(circuit, row, w) for row in x]
    for options in [{"inputs": X, "weights": w}, {"weights": {W: w}}, {"weights": dict(zip(W[::-1], w.flip(0)))}]:
        states = qdp.encode(x, circuit, **options)
        np.testing.assert_allclose(states.numpy(force=True), [one.data for one in expected], atol=1e-12)
        assert torch.autograd.grad(states.real.sum(), w)[0].abs().min() > 0
    swapped = qdp.encode(x.flip(1), circuit, inputs=["x[2]", "x[1]", "x[0]"], weights=w.tolist(), bit_order="big")
    np.testing.assert_allclose(swapped.numpy(force=True), [one.reverse_qargs().data for one in expected], atol=1e-12)
    assert torch.autograd.gradcheck(
        lambda x, w: qdp.encode(x, circuit, inputs=X, weights=w), (x, w), fast_mode=True, nondet_tol=1e-12
    )


def test_one_qubit_gates_give_a_product_plan_at_any_width():
    circuit = library.z_feature_map(90, reps=6)
    circuit.global_phase = 0.3
    circuit.barrier()
    circuit.x(range(0, 90, 2))
    circuit.unitary(random_unitary(2, seed=0), [3])
    circuit.u(circuit.parameters[0].sin(), 1, 2, 89)
    assert bind_circuit(circuit, rows(2, 90), None, None).plan.is_product


def test_a_bad_row_under_a_control_is_refused():
    circuit = QuantumCircuit(2)
    circuit.h(0)
    circuit.append(QdpStatePrep(X[:2]).control(), [0, 1])
    for bad, message in [([0, 0], "non-zero row .* row 1"), ([1, np.nan], "row 1 has nan")]:
        with pytest.raises(ValueError, match=message):
            qdp.encode([[1, 2], bad], circuit)


def test_bad_encodings(circuit):
    for options, message in [
        ({}, "takes 7 features per row"),
        ({"inputs": X}, "weights has 0 values"),
        ({"weights": {W: [1]}}, "4 values"),
        ({"reps": 2}, "no option 'reps'"),
        ({"num_qubits": 2}, "has 3 qubits"),
        ({"bit_order": "middle"}, "little, big"),
        ({"inputs": X, "weights": [1, 2, np.nan, 4]}, "weights"),
    ]:
        with pytest.raises(ValueError, match=message):
            qdp.encode(rows(2, 3), circuit, **options)
    with pytest.raises(QiskitError, match="'measure'"):
        qdp.encode(rows(2, 7), circuit.measure_all(inplace=False))
