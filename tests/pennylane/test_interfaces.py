"""Gradients, precision and result types in torch, autograd, JAX and NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import torch
from jax.experimental import enable_x64
from pennylane import numpy as pnp

from tests.pennylane.comparing import assert_same, leaves, loss, ours, theirs

X = np.random.default_rng(0).normal(size=(3, 2))
W = np.random.default_rng(1).normal(size=(1, 2, 3))


def model(x, w):
    qml.AngleEmbedding(x, range(2))
    qml.StronglyEntanglingLayers(w, range(2))
    qml.CRY(x[..., 1], [1, 0])
    qml.RZ(w[0, 0, 0] ** 2, 0)
    return qml.expval(qml.Z(0)), qml.expval(qml.s_prod(w[0, 1, 1], qml.Y(1)) + qml.X(0)), qml.state()


def expectation(x, w):
    qml.AngleEmbedding(x, range(2))
    qml.StronglyEntanglingLayers(w, range(2))
    return qml.expval(qml.Z(0) @ qml.X(1))


@pytest.fixture(scope="module")
def exact():
    """Values and derivatives of the loss, from default.qubit."""
    x, w = torch.tensor(X), torch.tensor(W)

    def cost(x, w):
        return loss(theirs(model)(x, w))

    rows = [torch.autograd.functional.jacobian(lambda w, row=row: cost(row, w), w) for row in x]
    return {
        "results": theirs(model)(X, W),
        "gradients": torch.autograd.functional.jacobian(cost, (x, w)),
        "row gradients": torch.stack(rows),
        "hessian": torch.autograd.functional.hessian(lambda w: cost(x, w), w),
    }


def cost(x, w):
    return loss(ours(model)(x, w))


def test_torch_transforms(exact):
    x, w = torch.tensor(X), torch.tensor(W)
    assert_same(torch.vmap(ours(model), (0, None))(x, w), exact["results"])
    assert_same(torch.func.grad(cost, (0, 1))(x, w), exact["gradients"])
    assert_same(torch.vmap(torch.func.grad(cost, 1), (0, None))(x, w), exact["row gradients"])
    assert_same(torch.autograd.functional.hessian(lambda w: cost(x, w), w), exact["hessian"])
    assert_same(torch.func.jacrev(torch.func.jacrev(cost, 1), 1)(x, w), exact["hessian"])


def test_autograd(exact):
    x, w = pnp.array(X), pnp.array(W)
    assert_same(ours(model)(x, w), exact["results"])
    assert_same(qml.grad(cost)(x, w), exact["gradients"])
    assert_same(qml.jacobian(qml.grad(lambda w: cost(X, w)))(w), exact["hessian"])


@enable_x64()
def test_jax(exact):
    x, w = jnp.array(X), jnp.array(W)
    for circuit in (ours(model), jax.jit(ours(model)), jax.vmap(ours(model), (0, None))):
        assert_same(circuit(x, w), exact["results"])
        assert_same(jax.grad(lambda x, w, f=circuit: loss(f(x, w)), (0, 1))(x, w), exact["gradients"])
    assert_same(jax.jit(jax.vmap(jax.grad(cost, 1), (0, None)))(x, w), exact["row gradients"])
    assert_same(jax.jacfwd(cost, (0, 1))(x, w), exact["gradients"])


@enable_x64()
@pytest.mark.parametrize("outer", [jax.jacfwd, jax.jacrev])
@pytest.mark.parametrize("inner", [jax.jacfwd, jax.jacrev])
def test_jax_second_derivatives(exact, outer, inner):
    assert_same(outer(inner(cost, 1), 1)(jnp.array(X), jnp.array(W)), exact["hessian"])


@enable_x64()
def test_complex_inputs_follow_each_frameworks_convention():
    def circuit(state):
        qml.StatePrep(state, 0)
        qml.RX(0.4, 0)
        return qml.state(), qml.expval(qml.Y(0))

    state = np.array([0.6j, 0.48 + 0.64j])
    for grad, array in [(qml.grad, pnp.array), (jax.grad, jnp.array)]:
        assert_same(*(grad(lambda s, make=make: loss(make(circuit)(s)))(array(state)) for make in (ours, theirs)))


@pytest.mark.parametrize(
    "settings",
    [
        {"diff_method": "adjoint"},
        {"diff_method": "adjoint", "device_vjp": True},
        {"diff_method": "parameter-shift"},
        {"diff_method": "parameter-shift", "max_diff": 2},
        {"diff_method": "finite-diff"},
        {"diff_method": "hadamard", "gradient_kwargs": {"aux_wire": 2}},
    ],
    ids=str,
)
@enable_x64()
def test_differentiation_methods(settings):
    want, circuit = qml.grad(theirs(expectation))(X[0], pnp.array(W)), ours(expectation, **settings)
    assert_same(qml.grad(circuit)(X[0], pnp.array(W)), want, 1e-6)
    assert_same(torch.autograd.functional.jacobian(lambda w: circuit(X[0], w), torch.tensor(W)), want, 1e-6)
    assert_same(jax.jit(jax.grad(circuit, 1))(X[0], jnp.array(W)), want, 1e-6)


def test_torch_layer(device):
    def circuit(inputs, w):
        qml.AngleEmbedding(inputs, range(2))
        qml.StronglyEntanglingLayers(w, range(2))
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    results = []
    for make, place in [(ours, device), (theirs, "cpu")]:
        layer = qml.qnn.TorchLayer(make(circuit), {"w": W.shape}, {"w": torch.tensor(W).float()}).to(place)
        output = layer(torch.tensor(X, dtype=torch.float32, device=place))
        output.square().sum().backward()
        results.append((output, layer.w.grad))
    assert results[0][0].device == device
    assert_same(*results, 1e-5)


def single(array):
    return torch.tensor(array, dtype=torch.float32)


@pytest.mark.parametrize(
    ("x", "w", "options", "dtypes"),
    [
        (X, W, {}, ("float64", "complex128")),
        (np.float32(X), np.float32(W), {}, ("float32", "complex64")),
        (X, single(W), {}, ("float32", "complex64")),
        (torch.tensor(X), single(W), {}, ("float64", "complex128")),
        (torch.tensor(X).long(), single(W), {}, ("float32", "complex64")),
        (single(X).half(), single(W).bfloat16(), {}, ("float32", "complex64")),
        (single(X), single(W), {"c_dtype": np.complex128}, ("float64", "complex128")),
        (X, W, {"c_dtype": "complex64"}, ("float32", "complex64")),
        (X, jnp.array(W, dtype="float32"), {}, ("float32", "complex64")),
    ],
)
def test_precision_follows_the_tensors(x, w, options, dtypes):
    results = ours(model, options=options)(x, w)
    assert tuple(qml.math.get_dtype_name(result) for result in results[1:]) == dtypes


@pytest.mark.parametrize("diff_method", ["best", None])
@pytest.mark.parametrize(
    ("array", "interface"),
    [(np.array, "auto"), (pnp.array, "auto"), (torch.tensor, "auto"), (jnp.array, "auto"), (np.array, "torch")],
)
def test_results_have_the_types_of_default_qubits(array, interface, diff_method):
    settings = {"interface": interface, "diff_method": diff_method}
    got, want = (make(model, **settings)(array(X[0]), array(W)) for make in (ours, theirs))
    assert list(map(qml.math.get_interface, got)) == list(map(qml.math.get_interface, want))
    assert_same(got, want, 1e-5)


def test_results_go_back_to_the_callers_device(device):
    for place in {device, torch.device("cpu")}:
        results = ours(model)(X, torch.tensor(W, device=place))
        assert {result.device for result in results} == {place}


def everything(x, w):
    qml.StatePrep(np.array([0.6, 0.8]), 2)
    qml.RX(0.3, 0)
    qml.QubitUnitary(np.eye(2), 1)
    qml.QFT([0, 2])
    qml.AngleEmbedding(x, range(2))
    qml.StronglyEntanglingLayers(w, range(2))
    return (
        qml.state(),
        qml.expval(qml.Z(0) + 0.5 * qml.X(1)),
        qml.var(qml.H(0) + qml.Projector([1], 1) + qml.Projector([0.6, 0.8], 2)),
        qml.expval(qml.SparseHamiltonian(qml.X.compute_sparse_matrix(), 0)),
        qml.probs(op=qml.X(1)),
        qml.purity(0),
    )


def test_no_tensor_stays_behind_and_nothing_is_read_back(monkeypatch):
    monkeypatch.setenv("QDP_BACKEND", "torch")
    x, w = (torch.tensor(array, device="meta", requires_grad=True) for array in (X, W))
    results = ours(everything, options={"validate": False})(x, w)
    gradients = torch.autograd.grad(sum(result.real.sum() for result in results), (x, w))
    assert {tensor.device.type for tensor in leaves([results, gradients])} == {"meta"}


def test_torchs_default_device_is_not_used(backend, device):
    def sampled(x, w):
        qml.AngleEmbedding(x, range(2))
        return qml.sample(), qml.expval(qml.X(0)), qml.probs([1])

    x, w = (torch.tensor(array, device=device) for array in (X, W))
    tape = qml.tape.make_qscript(sampled, shots=3)(x, w)
    with torch.device("meta"):
        results = ours(everything)(x, w), qml.device("qdp.gpu").execute(tape)
    assert {result.device for result in leaves(results)} == {device}


@pytest.mark.parametrize("x", [X[0], X], ids=["row", "batch"])
def test_torch_results_can_be_changed_in_place(x):
    def circuit(x, w):
        qml.AngleEmbedding(x, range(2))
        qml.StronglyEntanglingLayers(w, range(2))
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    def gradient(make):
        w = torch.tensor(W, requires_grad=True)
        first, second = make(circuit)(x, w)
        total = second.square()
        first *= 3
        first += total
        return first, second, torch.autograd.grad(first.sum(), w)

    assert_same(gradient(ours), gradient(theirs))


def test_autograd_follows_lists_of_traced_numbers():
    def circuit(t):
        qml.AngleEmbedding([t[0], 2 * t[1]], range(2))
        qml.BasicEntanglerLayers([[t[1], 0.3]], range(2))
        return qml.expval(qml.Z(1))

    assert_same(*(qml.grad(make(circuit))(pnp.array(X[0])) for make in (ours, theirs)))


@enable_x64()
@pytest.mark.parametrize(
    ("grad", "array"), [(torch.func.grad, torch.tensor), (qml.grad, pnp.array), (jax.grad, jnp.array)]
)
def test_a_numpy_buffer_may_be_refilled_before_the_backward_pass(grad, array):
    def circuit(x, w):
        qml.StronglyEntanglingLayers(w, range(2))
        qml.AngleEmbedding(x, range(2))
        qml.QFT(range(2))
        return qml.expval(qml.Z(0))

    def refilling(w):
        buffer = X.copy()
        result = ours(circuit)(buffer, w)
        buffer[:] = 0
        return result.sum()

    assert_same(grad(refilling)(array(W)), qml.grad(lambda w: theirs(circuit)(X, w).sum())(pnp.array(W)))


def test_quantum_fisher_information():
    def circuit(t):
        qml.RX(t[0], 0)
        qml.RY(t[1], 0)
        qml.CRX(t[2], [0, 1])
        return qml.state()

    t, state = W[0, 0], theirs(circuit, 2)
    slopes = np.array([(state(t + 1e-6 * step) - state(t - 1e-6 * step)) / 2e-6 for step in np.eye(3)])
    along = slopes @ state(t).conj()
    want = 4 * (slopes.conj() @ slopes.T - np.outer(along.conj(), along)).real
    assert_same(qml.gradients.quantum_fisher(ours(circuit, 2))(pnp.array(t)), want, 1e-8)


def test_matrices_made_of_single_precision_angles_do_not_widen():
    def circuit(t):
        qml.SpecialUnitary(t, 0)
        qml.evolve(0.5 * qml.X(0) @ qml.Y(1), t[0])
        qml.pow(qml.MultiRZ(t[1], 1), 2)
        return qml.state()

    assert ours(circuit)(torch.rand(3)).dtype == torch.complex64


def test_autograd_tells_the_arrays_of_nested_traces_apart():
    def circuit(inner, outer):
        qml.RX(inner, 0)
        qml.RY(outer, 0)
        return qml.expval(qml.Z(0))

    def slope(make):
        return qml.grad(lambda outer: qml.grad(lambda a, b: make(circuit)(a, b) ** 2, 0)(pnp.array(0.3), outer))

    assert_same(slope(ours)(pnp.array(1.1)), slope(theirs)(pnp.array(1.1)))
