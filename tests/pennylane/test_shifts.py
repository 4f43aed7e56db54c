"""Parameter shift, and tapes of one structure as one batch."""

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from jax.experimental import enable_x64
from pennylane.exceptions import DeviceError

from qdp_plugins.pennylane import QdpEmbedding, jobs
from qdp_plugins.pennylane.gradients import shifts
from tests.pennylane.comparing import assert_same, leaves, loss, ours, scramble, theirs, torch_gradients
from tests.pennylane.test_operations import NAMED, named
from tests.pennylane.test_special_values import GRADIENTS, real_turn, turn

X, Y, Z = qml.X, qml.Y, qml.Z
SHIFT = {"diff_method": "parameter-shift"}


@pytest.fixture
def runs(monkeypatch):
    """The results of each call of the core."""
    seen = []

    def watched(function):
        return lambda *arguments: seen.append(function(*arguments)) or seen[-1]

    monkeypatch.setattr(jobs, "simulate", watched(jobs.simulate))
    monkeypatch.setattr(jobs, "draw", watched(jobs.draw))
    return seen


@pytest.mark.parametrize("kind", [kind for kind in NAMED if kind.num_params], ids=lambda kind: kind.__name__)
def test_the_rule_of_each_gate(kind, rng, runs):
    def circuit(t):
        scramble(range(5))
        named(kind, t[:3], [4, 0, 3, 2])
        qml.ctrl(qml.adjoint(named(kind, t[3:], [2, 4, 0, 3])), 1)
        scramble(range(5))
        return qml.probs([0, 1]), qml.expval(X(2) @ Y(4))

    t = rng.normal(size=6)
    got = torch_gradients(ours(circuit, **SHIFT), t)
    assert len(runs) == 2 and len(runs[1][0]) >= 4  # one run forward, and all the shifts as rows of another
    assert_same(got, torch_gradients(ours(circuit), t))


def model(x, w):
    qml.AngleEmbedding(x, range(2))
    qml.IQPEmbedding(x, range(2))
    qml.StronglyEntanglingLayers(w, range(2))
    qml.RY(np.array([0.1, 0.2, 0.3]), 0)
    qml.cond(qml.measure(0), qml.CRX)(x[:, 0] * w[0, 0, 0], [1, 2])
    return qml.expval(Z(2) + 0.5 * X(1)), qml.probs([1])


@enable_x64()
@pytest.mark.parametrize("shots", [None, 40_000])
@pytest.mark.parametrize("interface", GRADIENTS)
def test_a_trainable_batch(interface, shots, rng):
    def cost(circuit):
        return lambda t: loss(circuit(t[:6].reshape(3, 2), t[6:].reshape(1, 2, 3)))

    t = rng.normal(size=12)
    got = GRADIENTS[interface](cost(ours(model, None, {"seed": 0}, shots=shots, **SHIFT)), t)
    want = GRADIENTS["torch"](cost(theirs(model)), t)
    assert_same(got, want, 0.04 if shots else 1e-9)
    assert (np.abs(np.asarray(got) - want.numpy()).max() > 1e-4) == bool(shots)


def test_finite_differences_of_a_trainable_batch(rng):
    x, w = rng.normal(size=(3, 2)), rng.normal(size=(1, 2, 3))
    assert_same(torch_gradients(ours(model, diff_method="finite-diff"), x, w), torch_gradients(ours(model), x, w), 1e-5)


def test_shifts_in_chunks_with_a_shot_vector(monkeypatch, rng):
    monkeypatch.setattr(shifts, "ENTRIES_AT_ONCE", 5 * 3 * 50_000)
    x, w = rng.normal(size=(3, 2)), rng.normal(size=(1, 2, 3))
    results, gradients = torch_gradients(ours(model, None, {"seed": 0}, shots=(20_000, 30_000)), x, w)
    want, want_gradients = torch_gradients(theirs(model), x, w)
    assert_same((results, gradients), ((want, want), [2 * part for part in want_gradients]), 0.08)


def test_second_derivatives_need_no_max_diff(rng):
    x, w = torch.tensor(rng.normal(size=(3, 2))), torch.tensor(rng.normal(size=(1, 2, 3)))
    hessians = [
        torch.autograd.functional.hessian(lambda w, circuit=circuit: loss(circuit(x, w)), w)
        for circuit in (ours(model, **SHIFT), theirs(model))
    ]
    assert_same(*hessians, 1e-9)


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_a_buffer_may_be_refilled_before_the_backward_pass(array):
    x, w = array(np.array([0.3, 0.8])), torch.tensor(0.4, dtype=torch.float64, requires_grad=True)
    result = ours(lambda: (qml.RY(x, 0), qml.RY(w, 0), qml.expval(Z(0)))[-1], **SHIFT)()
    x[:] = 0
    assert_same(torch.autograd.grad(result.sum(), w), -np.sin([0.7, 1.2]).sum())


def test_a_layer_with_shots_trains_behind_a_classical_one():
    def circuit(inputs, w):
        qml.AngleEmbedding(inputs, range(2), "Y")
        qml.BasicEntanglerLayers(w, range(2), qml.RY)
        return qml.expval(Z(0))

    torch.manual_seed(0)
    layer = qml.qnn.TorchLayer(ours(circuit, 2, {"seed": 0}, shots=200), {"w": (1, 2)})
    network, x = torch.nn.Sequential(torch.nn.Linear(3, 2), layer), torch.randn(64, 3)
    optimiser, labels = torch.optim.Adam(network.parameters(), 0.1), x[:, 2].sign()
    for _ in range(40):
        optimiser.zero_grad()
        (network(x) - labels).square().mean().backward()
        optimiser.step()
    assert (network(x).sign() == labels).float().mean() > 0.9


WITHOUT_A_RULE = {
    "variance": lambda t: qml.var(Z(0) + X(1)),
    "coefficient": lambda t: qml.expval(qml.s_prod(t[0], Z(0)) + X(1)),
    "postselection": lambda t: (qml.measure(1, postselect=0), qml.expval(Z(0)))[1],
    "noise": lambda t: (qml.AmplitudeDamping(t[0] ** 2, 0), qml.expval(Z(0)))[1],
    "matrix": lambda t: (qml.SpecialUnitary(t * 0, 0), qml.expval(Z(0)))[1],
    "amplitudes": lambda t: (QdpEmbedding(t, [2, 3], "amplitude"), qml.expval(Z(0) @ X(2)))[1],
}


@pytest.mark.parametrize("shots", [None, 20_000])
@pytest.mark.parametrize("interface", ["torch", "autograd"])
@pytest.mark.parametrize("name", WITHOUT_A_RULE)
def test_where_no_rule_holds_the_gradient_is_exact(name, interface, shots):
    def circuit(t):
        qml.RY(t[1], 0)
        qml.CRY(t[2], [0, 1])
        return WITHOUT_A_RULE[name](t)

    t, shifted = np.array([0.5, 1.1, 0.8]), ours(circuit, None, {"seed": 0}, shots=shots, **SHIFT)
    assert_same(GRADIENTS[interface](shifted, t), GRADIENTS["torch"](ours(circuit), t))
    value = shifted(torch.tensor(t, requires_grad=True)).item()
    assert (1e-9 < abs(value - ours(circuit)(t)) < 0.05) == bool(shots)


@pytest.mark.parametrize(("name", "message"), [("postselection", "No shift rule"), ("noise", "analytic gradient")])
def test_pennylanes_transform_refuses_what_it_would_get_wrong(name, message):
    circuit = ours(lambda t: (qml.CRY(t[1], [0, 1]), WITHOUT_A_RULE[name](t))[1], shots=10)
    with pytest.raises((DeviceError, ValueError), match=message):
        GRADIENTS["jax"](circuit, np.array([0.5, 1.1]))


@pytest.mark.parametrize("obs", [Z(0) + 0.5 * X(1) @ X(0), (Z(0) + X(0)) @ (X(1) + qml.I(1)), 2 * Z(1)], ids=str)
def test_a_variance_under_pennylanes_transform(obs):
    def circuit(t):
        qml.RY(t[0], 0)
        qml.CRY(t[1], [0, 1])
        return qml.var(obs), qml.expval(0.5 * X(0))

    t, shifted = np.array([0.5, 1.1]), ours(circuit, gradient_kwargs={"broadcast": False}, **SHIFT)
    assert_same(torch_gradients(shifted, t), torch_gradients(theirs(circuit), t))


@enable_x64()
@pytest.mark.parametrize("interface", GRADIENTS)
@pytest.mark.parametrize("wrap", [lambda op: op, lambda op: qml.ctrl(qml.adjoint(op), 1)], ids=["plain", "nested"])
def test_a_matrix_trains_from_the_identity_under_pennylanes_transform(wrap, interface):
    def circuit(t):
        scramble(range(2))
        wrap(qml.QubitUnitary(turn(t), 0))
        return qml.expval(X(0) @ Y(1) + Z(0))

    shifted = ours(circuit, gradient_kwargs={"broadcast": False}, **SHIFT)
    assert_same(GRADIENTS[interface](shifted, np.zeros(2)), GRADIENTS["torch"](ours(circuit), np.zeros(2)))


@pytest.mark.parametrize(
    "circuit",
    [
        lambda t: (qml.AmplitudeEmbedding(t + 1, [0, 1], pad_with=0), qml.expval(X(0)))[1],
        lambda t: (QdpEmbedding(t + 1, [0, 1], "amplitude"), qml.expval(X(0)))[1],
        lambda t: (qml.BasisRotation([0, 1], real_turn(t)), qml.expval(X(0)))[1],
        lambda t: (qml.QubitUnitary(torch.kron(turn(t), turn(t)), [0, 1]), qml.expval(X(0)))[1],
        lambda t: (qml.RX(t[0], 0), qml.var(qml.sum(*map(Z, range(11)))))[1],
    ],
)
def test_what_pennylanes_transform_would_lose_is_refused(circuit):
    with pytest.raises(DeviceError, match="diff_method='best'"):
        torch_gradients(ours(circuit, gradient_kwargs={"broadcast": False}, **SHIFT), np.zeros(2))


def test_tapes_without_a_gradient_are_only_sampled(runs):
    angle = torch.tensor(np.pi, requires_grad=True)
    tapes = [qml.tape.QuantumScript([qml.RY(angle, 0)], [m], 5) for m in (qml.expval(Z(0)), qml.sample(wires=0))]
    with torch.no_grad():
        assert_same(qml.execute(tapes, qml.device("qdp.gpu"), "parameter-shift"), (-1, np.ones((5, 1))))
    assert {type(run).__name__ for run in runs} == {"Draws"}


def test_an_empty_batch_has_a_gradient_of_zero():
    circuit = ours(lambda x, w: (qml.RX(x, 0), qml.RY(w, 0), qml.expval(Z(0)))[-1], shots=10)
    assert_same(torch_gradients(circuit, np.zeros(0), np.array(0.3)), (np.zeros(0), np.zeros(0), 0))


def test_a_tracker_counts_each_shifted_circuit():
    circuit = ours(lambda t: (qml.AngleEmbedding(t, range(3)), qml.expval(Z(0) @ Z(1) @ Z(2)))[1], **SHIFT)
    with qml.Tracker(circuit.device) as tracker:
        torch_gradients(circuit, np.ones((2, 3)))
    assert tracker.totals["executions"] == 2 * (1 + 2 * 3)


def tapes_of(rng, array, rows, shots=None):
    def tape(x, t, c):
        operations = [qml.AngleEmbedding(array(x), range(2)), qml.CRY(array(t), [0, 1]), qml.RX(0.3, 0)]
        return qml.tape.QuantumScript(operations, [qml.expval(c * Z(1)), qml.probs(op=X(0)), qml.var(Y(0))], shots)

    x = rng.normal(size=(*rows, 2))
    mixed = [tape(x, rng.normal(size=rows), 2.0), tape(x[(0,) * len(rows)], rng.normal(size=rows), 2.0)]
    return [tape(x, 0.1, 2.0), tape(x, 0.2, 3.0), *mixed, tape(2 * x, 0.1, 2.0)]


@enable_x64()
@pytest.mark.parametrize("rows", [(), (1,), (3,)])
@pytest.mark.parametrize(
    "array", [np.array, lambda x: torch.tensor(np.array(x)), jax.numpy.array], ids=["numpy", "torch", "jax"]
)
def test_tapes_of_one_structure_are_one_batch(array, rows, rng, runs):
    tapes = tapes_of(rng, array, rows)
    results = qml.device("qdp.gpu").execute(tapes)
    assert len(runs) == 2  # the observable of the second tape has another coefficient
    assert_same(results, [qml.device("qdp.gpu").execute(tape) for tape in tapes])


def test_tapes_in_one_batch_have_their_own_shots(rng, runs):
    tapes = tapes_of(rng, np.array, (2,), shots=20_000)
    results = qml.device("qdp.gpu", seed=0).execute([*tapes, tapes[0]])
    assert len(runs) == 1 and (results[0][0] != results[-1][0]).all()
    assert_same(results[:-1], qml.execute([tape.copy(shots=None) for tape in tapes], qml.device("default.qubit")), 0.06)


def test_the_metric_tensor_and_split_rows_are_differentiable(rng, runs):
    def circuit(w):
        qml.StronglyEntanglingLayers(w, range(2))
        return qml.expval(Z(0))

    w = qml.numpy.array(rng.normal(size=(1, 2, 3)))
    assert_same(*(qml.metric_tensor(make(circuit, 3))(w) for make in (ours, theirs)))
    runs.clear()
    rows = qml.transforms.broadcast_expand(ours(lambda x: (qml.RX(x, 0), qml.expval(Z(0)))[1]))
    x = rng.normal(size=5)
    assert_same(leaves(GRADIENTS["torch"](lambda x: rows(x).sum(), x)), [-np.sin(x)])
    assert len(runs) == 1


def test_a_bad_value_is_traced_to_its_tape():
    tapes = [qml.tape.QuantumScript([qml.RX(angle, 0)], [qml.expval(Z(0))]) for angle in (0.1, 0.2, np.nan)]
    with pytest.raises(ValueError, match="row 0 of circuit 2"):
        qml.device("qdp.gpu").execute(tapes)
