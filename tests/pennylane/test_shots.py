"""Sampling: the statistics are the exact ones, and the results have default.qubit's form."""

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from jax.experimental import enable_x64

from qdp_plugins.simulation import sampling as core_sampling
from tests.pennylane.comparing import assert_same, leaves, ours, scramble, theirs
from tests.pennylane.test_measurements import HERMITIAN, MEASUREMENTS, OBSERVABLES, feed_forward, measuring

X, Z = qml.X, qml.Z
SHOTS = 40_000


def sampling(circuit, shots=SHOTS, wires=None, seed=0, **settings):
    return qml.set_shots(ours(circuit, wires, {"seed": seed}, **settings), shots)


@pytest.mark.parametrize("name", OBSERVABLES)
def test_statistics_of_observables(name, rng):
    circuit = measuring(lambda: (qml.expval(OBSERVABLES[name]()), qml.var(OBSERVABLES[name]())))
    x = rng.normal(size=(2, 4))
    assert_same(sampling(circuit)(x), ours(circuit)(x), 0.15 if name in ("sum", "scaled") else 0.06)


@pytest.mark.parametrize("name", ["probs", "probs in a basis", "probs in an eigenbasis", "repeats"])
def test_statistics_of_other_measurements(name, rng):
    circuit, x = measuring(MEASUREMENTS[name]), rng.normal(size=(2, 4))
    assert_same(sampling(circuit)(x), theirs(circuit)(x), 0.02)


def form(result):
    if isinstance(result, list | tuple):
        return [form(part) for part in result]
    return sorted(result) if isinstance(result, dict) else (result.shape, result.dtype)


@pytest.mark.parametrize("rows", [(), (2,)])
@pytest.mark.parametrize("shots", [5, (3, 7, 7)])
def test_results_have_pennylanes_form(shots, rows):
    def measure():
        return (
            qml.sample(),
            qml.sample(wires=[2]),
            qml.sample(2.0 * X(0) @ Z(1)),
            qml.sample(qml.Hermitian(HERMITIAN, [3, 1])),
            qml.sample(wires=[0, 1], dtype="int8"),
            qml.counts(wires=[3, 0], all_outcomes=True),
            qml.counts(X(1) @ Z(2), all_outcomes=True),
            qml.probs([1, 0]),
            qml.expval(X(0) + Z(0)),
            qml.var(Z(1)),
        )

    circuit, x = measuring(measure), np.ones((*rows, 4))
    assert form(sampling(circuit, shots, 5)(x)) == form(qml.set_shots(theirs(circuit, 5), shots)(x))


def test_samples_follow_the_wires_and_share_their_draws():
    def circuit():
        qml.H("a")
        qml.CNOT(["a", "b"])
        qml.X("c")
        return qml.sample(), qml.sample(Z("a")), qml.sample(Z("b") @ Z("c")), qml.counts(wires=["c", "d", "a"])

    bits, first, others, counts = sampling(circuit, 200, ["d", "c", "b", "a"])()
    assert {tuple(row) for row in bits} == {(0, 1, 0, 0), (0, 1, 1, 1)}
    assert_same((first, others), (1 - 2 * bits[:, 3], -first))
    assert counts == {"100": 200 - bits[:, 3].sum(), "101": bits[:, 3].sum()}


@pytest.mark.parametrize("seed", [3, "global", jax.random.PRNGKey(1)], ids=["int", "global", "jax"])
def test_a_seed_repeats_a_sequence_of_different_draws(seed):
    def two_calls():
        np.random.seed(0)
        circuit = sampling(measuring(qml.sample), 50, seed=seed)
        return [circuit(np.ones((2, 4))) for _ in range(2)]

    first, second = two_calls()
    assert_same(two_calls(), [first, second])
    assert (first != second).any() and (first[0] != first[1]).any()


@pytest.mark.parametrize("postselect", [None, 1])
def test_mid_circuit_measurements(postselect):
    circuit, x = feed_forward(postselect, reset=True), np.array([2.0, 0.5, 1.0])
    assert_same(sampling(circuit, wires=3)(x), theirs(circuit)(x), 0.03)


@pytest.mark.parametrize(
    "measure",
    [
        lambda a, b: qml.counts([a, b], all_outcomes=True),
        lambda a, b: qml.counts(a + 2 * b, all_outcomes=True),
        lambda a, b: qml.counts(a & b),
    ],
)
def test_counts_of_mid_circuit_outcomes(measure):
    def circuit():
        qml.X(0)
        return measure(qml.measure(0), qml.measure(1))

    assert sampling(circuit, 3)() == qml.set_shots(theirs(circuit), 3)()


@pytest.mark.parametrize("count", [15, 70])
def test_a_condition_on_many_outcomes(count):
    def circuit():
        outcomes = [(qml.H(0), qml.measure(0, reset=True))[1] for _ in range(count)]
        qml.cond((sum(outcomes) % 2 == 1) & (outcomes[1] == 0), qml.X)(1)
        return qml.sample(outcomes), qml.sample(wires=1)

    bits, flipped = sampling(circuit, 40)()
    assert flipped.any() and (flipped[:, 0] == bits.sum(1) % 2 * (1 - bits[:, 1])).all()


def test_each_row_of_a_batch_drops_its_own_shots():
    def circuit(measure):
        qml.RY(np.array([0.5, 2.0]), 0)
        qml.CRY(1.0, [0, 1])
        qml.measure(0, postselect=1)
        return measure()

    assert_same(sampling(circuit)(lambda: qml.expval(Z(1))), np.full(2, np.cos(1.0)), 0.06)
    with pytest.raises(ValueError, match="fill-shots"):
        sampling(circuit)(lambda: qml.sample(wires=1))


def test_postselection_drops_shots_unless_told_to_fill_them():
    def circuit(angle):
        qml.RY(angle, 0)
        return qml.sample(qml.measure(0, postselect=1))

    assert 200 < len(sampling(circuit, 1000)(np.pi / 3)) < 300
    assert len(sampling(circuit, 1000)(0.0)) == 0
    assert_same(sampling(circuit, 1000, postselect_mode="fill-shots")(np.pi / 3), np.ones(1000))
    with pytest.raises(RuntimeError, match="probability 0"):
        sampling(circuit, 1000, postselect_mode="fill-shots")(0.0)


def test_shadows():
    def circuit(x):
        qml.RY(x, 0)
        return qml.classical_shadow([0]), qml.shadow_expval(X(0))

    x = np.array([0.3, 1.2])
    shadow, mean = sampling(circuit, 5000)(x)
    assert (shadow.shape, shadow.dtype) == ((2, 2, 5000, 1), np.int8)
    assert_same(mean, np.sin(x), 0.1)


def rotation(x):
    qml.RY(x[0], 0)
    qml.CRX(x[1], [0, 1])
    return qml.expval(Z(1) + X(0))


def test_gradients_with_shots_in_each_interface():
    x = np.array([0.9, 1.3], dtype=np.float32)
    want = qml.grad(theirs(rotation))(qml.numpy.array(x))
    circuit = sampling(rotation)
    assert_same(qml.grad(circuit)(qml.numpy.array(x)), want, 0.02)
    assert_same(torch.autograd.functional.jacobian(circuit, torch.tensor(x)), want, 0.02)
    for is_double in (False, True):
        with enable_x64(is_double):
            assert_same(jax.jit(jax.grad(circuit))(jax.numpy.array(x, dtype=float)), want, 0.02)


def test_torch_in_gives_torch_out(device):
    results = sampling(measuring(lambda: (qml.sample(), qml.probs([0]))), 10)(torch.ones(2, 4, device=device))
    assert [(result.device, result.dtype) for result in leaves(results)] == [
        (device, torch.int64),
        (device, torch.float32),
    ]


def test_factors_whose_product_alone_is_real():
    def circuit():
        scramble(range(2))
        return qml.expval((1j * qml.X(0)) @ (1j * qml.Z(1)))

    want = theirs(circuit)().real
    assert abs(want) > 0.1
    assert_same(qml.set_shots(ours(circuit, options={"seed": 0}), 100_000)(), want, 0.02)


def test_an_empty_sum_is_zero():
    assert_same(sampling(measuring(lambda: qml.expval(qml.Hamiltonian([], []))), 5)(np.ones((2, 4))), np.zeros(2))


def test_variance_of_a_sum_with_torch_coefficients():
    coefficients = torch.tensor([0.4, 0.7], requires_grad=True)
    circuit, x = measuring(lambda: qml.var(qml.Hamiltonian(coefficients, [X(0), Z(1) @ Z(0)]))), torch.ones(4)
    assert_same(sampling(circuit, diff_method=None)(x), ours(circuit)(x), 0.02)


def rounds(count, measure, postselect=None):
    def circuit(angle):
        qml.StatePrep(np.array([0.6, 0.8]), "b")
        outcomes = []
        for k in range(count):
            qml.RY(angle, "a")
            qml.CRX(0.7, ["a", "b"])
            outcomes.append(qml.measure("a", reset=k % 2 == 0, postselect=postselect if k == 1 else None))
            qml.cond(outcomes[-1] & ~outcomes[0], qml.RY, qml.RX)(0.4, "b")
            qml.cond(outcomes[-1], qml.StatePrep)(np.array([0.6, 0.8]), "c")
        return measure(outcomes)

    return circuit


@pytest.mark.parametrize("postselect", [None, 1])
def test_statistics_with_a_state_for_each_shot(postselect, monkeypatch):
    monkeypatch.setattr(core_sampling, "_prefers_trajectories", lambda *_: True)
    circuit = rounds(4, lambda m: (qml.expval(Z("b") + X("c")), qml.probs(["a", "b"]), qml.expval(sum(m))), postselect)
    assert_same(sampling(circuit, 20_000)(1.3), theirs(circuit)(1.3), 0.05)


@pytest.mark.parametrize("angle", [0.9, np.array([0.9, 1.2])])
@pytest.mark.parametrize("shots", [1, (2, 3)])
def test_many_measurements_of_one_wire_add_no_qubits(shots, angle):
    circuit = rounds(42, lambda m: (qml.sample(), qml.var(X("b")), qml.sample(m[:2]), qml.probs(op=m[0])))
    assert form(sampling(circuit, shots)(angle)) == form(qml.set_shots(theirs(circuit), shots)(angle))


def test_allocated_wires_are_reset_and_used_again():
    def circuit():
        qml.X(0)
        for _ in range(3):
            with qml.allocate(1) as spare:
                qml.CNOT([0, spare[0]])
        return qml.expval(Z(0))

    assert sampling(circuit, 10, wires=2)() == -1


@pytest.mark.parametrize("shots", [None, 10])
def test_deferral_avoids_wires_that_numpy_integers_label(shots):
    def circuit():
        first, second = np.arange(2)
        qml.X(second)
        qml.measure(second, reset=True)
        return qml.probs([first, second])

    assert_same(sampling(circuit, shots)(), np.array([1.0, 0, 0, 0]))


@pytest.mark.parametrize("count", [0, 7])
def test_a_traced_key_seeds_the_shots(count):
    @jax.jit
    def draw(key, angle):
        return sampling(rounds(count, lambda _: (qml.sample(wires="b"), qml.var(X("b")))), 40, seed=key)(angle)

    first, again, other = (draw(jax.random.PRNGKey(seed), 0.9) for seed in (0, 0, 1))
    assert_same(first, again)
    assert first[0].shape == (40, 1) and (first[0] != other[0]).any()


def test_gradients_with_a_traced_key():
    x = np.array([0.9, 1.3])
    gradient = jax.jit(jax.grad(lambda x, key: sampling(rotation, seed=key)(x)))(x, jax.random.key(0))
    assert_same(gradient, qml.grad(theirs(rotation))(qml.numpy.array(x)), 0.02)
