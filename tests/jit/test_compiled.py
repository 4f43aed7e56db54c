"""Steps under jax.jit: that they are right, and that they stay out of Python."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import torch
from jax.experimental import enable_x64

from qdp_plugins.backends.numba import threads, xla
from qdp_plugins.bridges.jax import custom_calls, runs
from qdp_plugins.runtime import memory
from tests.pennylane.comparing import assert_same, loss, ours, theirs

X = np.random.default_rng(0).normal(size=(5, 3))
W = np.random.default_rng(1).normal(size=(3, 3))
MATRIX = np.array([[1.0, 2 - 1j], [2 + 1j, -0.5]])

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="Custom calls are for the CPU's kernels.")


@pytest.fixture(autouse=True)
def double_precision():
    with enable_x64():
        yield


def gates(x, w):
    for wire in range(3):
        qml.RY(x[..., wire], wire)
        qml.Rot(*w[wire], wire)
    qml.CRX(w[0, 0], [0, 1])
    qml.IsingZZ(x[..., 0] * w[1, 1], [1, 2])
    qml.CNOT([2, 0])
    qml.RX(0.3, 1)


def means(x, w):
    gates(x, w)
    return qml.expval(qml.Z(0)), qml.expval(qml.dot(w[2], [qml.X(0), qml.Y(1) @ qml.Z(2), qml.Z(1)]))


def variances(x, w):
    gates(x, w)
    return qml.var(qml.X(1)), qml.var(qml.X(0) @ qml.Y(1) + 0.4 * qml.Z(2)), qml.expval(qml.Hermitian(MATRIX, 1))


def from_the_state(x, w):
    gates(x, w)
    return qml.probs([2, 0]), qml.probs(op=qml.Y(1)), qml.state(), qml.density_matrix([1]), qml.vn_entropy([0])


def amplitudes(x, w):
    qml.AmplitudeEmbedding(x, [2, 0], pad_with=0.0, normalize=True)
    gates(w[0], w)
    return qml.expval(qml.Projector([0, 1], [0, 1]))


def shared_amplitudes(x, w):
    qml.AmplitudeEmbedding(w[0] + 1j * w[1], [0, 1], pad_with=0.0, normalize=True)
    qml.StatePrep(np.array([0.6, 0.8]), 2)
    gates(x, w)
    return qml.expval(qml.X(0))


def matrices(x, w):
    gates(x, w)
    qml.QubitUnitary(qml.math.cast(w[:2, :2], complex) + 0.5j, 1)
    qml.QFT([0, 2])
    return qml.probs([1, 2])


def measured_midway(x, w):
    gates(x, w)
    qml.cond(qml.measure(0), qml.RY)(w[2, 2], 1)
    return qml.expval(qml.Z(1))


def noisy(x, w):
    gates(x, w)
    qml.AmplitudeDamping(0.2, 0)
    qml.BitFlip(qml.math.sin(w[0, 1]) ** 2, 1)
    qml.CNOT([0, 1])
    return qml.expval(qml.Y(1)), qml.probs([0])


def expected(circuit, x=X, w=W, name="default.qubit"):
    """The loss, and its gradient for both arguments."""
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, w)]
    value = loss(theirs(circuit, 3, name)(*tensors))
    return value, torch.autograd.grad(value, tensors, materialize_grads=True)


def step_of(node):
    return jax.jit(jax.value_and_grad(lambda x, w: loss(node(x, w)), (0, 1)))


def compiled(function, *arrays):
    """The function's results, and how often it enters the kernels. It must hold no callback."""
    executable = jax.jit(function).lower(*arrays).compile()
    targets = re.findall(r'custom_call_target="(\w+)"', executable.as_text())
    assert not any("callback" in target for target in targets)
    return executable(*arrays), targets.count("qdp_kernels")


@pytest.mark.parametrize("circuit", [means, variances, amplitudes, matrices, measured_midway])
def test_a_step_is_one_call_each_way(circuit):
    results, calls = compiled(step_of(ours(circuit, 3)), X, W)
    assert_same(results, expected(circuit))
    assert calls == 2


@pytest.mark.parametrize("circuit", [from_the_state, shared_amplitudes])
def test_steps_of_several_calls(circuit):
    assert_same(compiled(step_of(ours(circuit, 3)), X, W)[0], expected(circuit), 1e-9)


@pytest.mark.parametrize("x", [X[0], X], ids=["forward", "moved back"])
def test_noise(x):
    assert_same(compiled(step_of(ours(noisy, 3)), x, W)[0], expected(noisy, x, name="default.mixed"), 1e-6)


def test_vmap_adds_rows_even_around_jit():
    node = jax.vmap(jax.jit(ours(amplitudes, 3)), (0, None))
    results, calls = compiled(step_of(node), X, W)
    assert_same(results, expected(amplitudes))
    assert calls == 2


def test_vmap_of_weights_and_coefficients_over_a_batch():
    several = np.stack([W, W[::-1]], 1)
    for circuit in (measured_midway, means):
        want = [expected(circuit, w=w)[0] for w in (W, W[::-1].copy())]
        got, _ = compiled(jax.vmap(lambda w, circuit=circuit: loss(ours(circuit, 3)(X, w)), 1), several)
        assert_same(list(got), want)


def test_one_array_mapped_along_two_axes():
    def circuit(x, y):
        qml.AngleEmbedding(x, range(3))
        qml.AngleEmbedding(y, range(3), "Y")
        return qml.probs()

    square = jnp.array(W)
    assert_same(jax.vmap(ours(circuit), (0, 1))(square, square), theirs(circuit)(W, W.T))


@pytest.mark.parametrize("circuit", [means, shared_amplitudes, matrices])
def test_per_sample_gradients(circuit):
    (_, got), calls = compiled(jax.vmap(step_of(ours(circuit, 3)), (0, None)), X, W)
    assert_same(got, [torch.stack(each) for each in zip(*(expected(circuit, x)[1] for x in X))])
    assert calls == 2 or circuit is shared_amplitudes


@pytest.mark.parametrize("x", [X, np.tile(X, (4, 1))], ids=["folded", "looped"])
def test_jacobians(x):
    want = torch.autograd.functional.jacobian(lambda w: theirs(measured_midway, 3)(torch.tensor(x), w), torch.tensor(W))
    assert_same(compiled(jax.jacrev(lambda w: ours(measured_midway, 3)(x, w)), W)[0], want)


def test_a_mapped_pullback_can_be_taken_apart():
    values, pulls = jax.vmap(lambda x: jax.vjp(lambda w: ours(measured_midway, 3)(x, w), W))(X)
    (got,) = jax.tree.map(lambda leaf: leaf[1], pulls)(jnp.ones_like(values[1]))
    assert_same(got, qml.grad(theirs(measured_midway, 3), 1)(X[1], W))


def test_loops():
    node, want = ours(measured_midway, 3), W

    def descend(k, w):
        return w - 0.1 * jax.grad(node, 1)(jnp.array(X)[k], w)

    for x in X:
        want = want - 0.1 * qml.grad(theirs(measured_midway, 3), 1)(x, want)
    assert_same(compiled(lambda w: jax.lax.fori_loop(0, len(X), descend, w), W)[0], want)
    scanned = step_of(lambda x, w: jax.lax.scan(lambda _, row: (None, node(row, w)), None, x)[1])
    assert_same(compiled(scanned, X, W)[0], expected(measured_midway))


def test_second_derivatives_under_jit():
    def cost(make):
        return lambda w: loss(make(amplitudes, 3)(X, w))

    assert_same(jax.jit(jax.hessian(cost(ours)))(W), torch.autograd.functional.hessian(cost(theirs), torch.tensor(W)))


def test_forward_mode_by_either_way(monkeypatch):
    def circuit(x, w):
        return matrices(x, w), qml.expval(qml.X(0))

    def slopes(x, w):
        return jax.jacfwd(lambda *both: loss(ours(circuit, 3)(*both)), (0, 1))(x, w)

    assert_same(compiled(slopes, X, W)[0], expected(circuit)[1])
    monkeypatch.setattr(runs, "JACOBIAN_AMPLITUDES", 0)
    assert_same(jax.jit(lambda x, w: slopes(x, w))(X, W), expected(circuit)[1])


def test_numpy_angles_keep_their_precision_beside_single_precision():
    def circuit(w):
        qml.AngleEmbedding(X + 1e6, range(3))
        qml.RX(1e5 + 0.1, 0)
        qml.CRY(w[0, 0], [0, 1])
        return qml.probs()

    with enable_x64(False):
        got, calls = compiled(jax.value_and_grad(lambda w: loss(ours(circuit)(w))), jnp.array(W))
    assert_same(got, [loss(theirs(circuit)(W)), qml.grad(lambda w: loss(theirs(circuit)(w)), 0)(W)], 1e-5)
    assert (got[0].dtype, calls) == (np.float32, 2)


def test_amplitudes_too_small_for_single_precision():
    def circuit(w):
        qml.AmplitudeEmbedding(np.array([3e-60, 4e-60]), 0, normalize=True)
        qml.RY(w, 0)
        return qml.probs()

    with enable_x64(False):
        assert_same(jax.jit(ours(circuit))(0.3), theirs(circuit)(0.3), 1e-6)


def test_threads_share_a_call(monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: 3)
    monkeypatch.setattr(threads, "WORTHWHILE", 1e-9)
    orders, order_for = [], xla.order_for
    monkeypatch.setattr(xla, "order_for", lambda *given: orders.append(order_for(*given)) or orders[-1])
    x = np.tile(X, (2000, 1))
    assert_same(compiled(step_of(ours(measured_midway, 3)), x, W)[0], expected(measured_midway, x), 1e-8)
    assert [order[xla.WORKERS] for order, _ in orders] == [3, 3]


@pytest.mark.parametrize("circuit", [means, shared_amplitudes])
def test_the_callback_that_gpus_take(circuit, monkeypatch):
    """An XLA whose structs we do not know takes it too. It reads and writes XLA's buffers in place."""
    monkeypatch.setattr(xla, "KNOWN_VERSIONS", [])
    monkeypatch.setattr(custom_calls, "_registered", custom_calls._registered.__wrapped__)
    step = step_of(ours(circuit, 3))
    assert "qdp_" not in (text := step.lower(X, W).as_text())
    assert text.count("xla_buffer_python_cpu_callback") >= 2
    assert_same(step(X, W), expected(circuit))


def test_a_batch_that_does_not_fit_goes_in_chunks(monkeypatch):
    def circuit(x, w):
        gates(x, w)
        for wire in range(3, 8):
            qml.CRY(w[0, 1], [wire - 1, wire])
        return qml.probs([7])

    x = np.tile(X, (40, 1))
    want = theirs(circuit)(x, W)
    monkeypatch.setattr(memory, "SMALL", 1 << 10)
    monkeypatch.setattr(memory, "available", lambda device: 1 << 20)
    step = jax.jit(ours(circuit))
    assert "qdp_kernels" not in step.lower(x, W).as_text()
    assert_same(step(x, W), want)


def test_light_cones_take_the_callback():
    def circuit(x, w, count):
        for wire in range(count):
            qml.RY(x[..., wire % 3] * w[0, wire % 3], wire)
        for wire in range(0, count, 2):
            qml.CRX(w[1, 0], [wire, wire + 1])
        return qml.expval(qml.Z(1))

    got = step_of(jax.vmap(lambda x, w: ours(circuit)(x, w, 60), (0, None)))(X, W)
    assert_same(got, expected(lambda x, w: circuit(x, w, 2)))
