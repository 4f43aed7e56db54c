"""Measurements without shots, mid-circuit measurements, snapshots and the tracker."""

import numpy as np
import pennylane as qml
import pytest
import torch

from tests.pennylane.comparing import (
    assert_gradients_match,
    assert_gradients_match_differences,
    assert_matches,
    assert_same,
    ours,
    random_state,
    scramble,
    theirs,
)

X, Y, Z = qml.X, qml.Y, qml.Z
_SQUARE = random_state(np.random.default_rng(3), 4, 4)
HERMITIAN = _SQUARE + _SQUARE.conj().T
OBSERVABLES = {
    "z": lambda: Z(2),
    "word": lambda: Y(3) @ Z(0) @ X(1),
    "identity": lambda: qml.I(1),
    "scaled": lambda: -2.5 * (X(0) @ Y(2)),
    "sum": lambda: 2 * (X(0) + 0.3 * Z(1) @ Z(0)) + Y(3) + 1.5 * qml.I(0) + Y(3),
    "hamiltonian": lambda: qml.Hamiltonian([0.4, -1.2], [X(0) @ X(1), Z(3)]),
    "product of sums": lambda: (X(0) + Z(1)) @ (Y(2) - Z(3)),
    "overlapping": lambda: X(0) @ Y(1) @ Z(0) @ X(0),
    "hadamard": lambda: qml.H(1) @ Z(0),
    "hermitian": lambda: qml.Hermitian(HERMITIAN, [3, 1]),
    "mixed sum": lambda: 0.5 * qml.Hermitian(HERMITIAN, [3, 1]) @ X(0) + Z(1),
    "bit projector": lambda: qml.Projector([1, 0], [2, 0]),
    "state projector": lambda: qml.Projector(_SQUARE[0], [2, 0]),
    "power": lambda: qml.pow(X(0) + Z(1), 2),
}
MEASUREMENTS = {
    "probs": lambda: qml.probs([3, 0]),
    "probs in a basis": lambda: qml.probs(op=Y(2) @ X(0)),
    "probs in an eigenbasis": lambda: qml.probs(op=qml.Hermitian(HERMITIAN, [3, 1])),
    "density matrix": lambda: qml.density_matrix([2, 0]),
    "purity": lambda: (qml.purity([1]), qml.purity([0, 1, 3]), qml.purity(range(4))),
    "entropy": lambda: (qml.vn_entropy([1]), qml.vn_entropy([0, 3], log_base=2)),
    "mutual information": lambda: qml.mutual_info([0], [3], log_base=10),
    "repeats": lambda: [qml.expval(obs) for obs in (Z(0), X(1), Z(0), X(1), qml.I(2))],
}


def measuring(measure):
    def circuit(x):
        qml.AngleEmbedding(x, range(4))
        scramble(range(4))
        return measure()

    return circuit


@pytest.mark.parametrize("statistic", [qml.expval, qml.var])
@pytest.mark.parametrize("name", OBSERVABLES)
def test_observables(name, statistic, rng):
    circuit = measuring(lambda: statistic(OBSERVABLES[name]()))
    assert_gradients_match_differences(circuit, rng.normal(size=(3, 4)))
    assert_matches(circuit, rng.normal(size=4))


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_other_measurements(name, rng):
    circuit = measuring(MEASUREMENTS[name])
    assert_gradients_match_differences(circuit, rng.normal(size=(3, 4)))
    assert_matches(circuit, rng.normal(size=4))


def test_sparse_hamiltonian_equals_its_terms(rng):
    def both(observable):
        return measuring(lambda: (qml.expval(observable), qml.var(observable)))

    terms = OBSERVABLES["sum"]()
    sparse = qml.SparseHamiltonian(terms.sparse_matrix([3, 0, 1]), [3, 0, 1])
    x = torch.tensor(rng.normal(size=(2, 4)), requires_grad=True)
    got, want = ours(both(sparse))(x), theirs(both(terms))(x)
    assert_same(got, want)
    assert_same(*(torch.autograd.grad(sum(result).sum(), x) for result in (got, want)))


def test_gradients_of_observables(backend, rng):
    def circuit(c, matrix):
        scramble(range(3))
        hamiltonian = qml.Hamiltonian(c, [X(0) @ Y(1), Z(2), Z(0) @ Z(1)])
        hermitian = qml.Hermitian(matrix + matrix.T, 1)
        return qml.expval(hamiltonian), qml.expval(qml.s_prod(c[0], hamiltonian + X(2))), qml.expval(hermitian)

    assert_gradients_match_differences(circuit, rng.normal(size=3), rng.normal(size=(2, 2)))


def test_coefficients_updated_in_place_are_read_again():
    scale = torch.tensor(1.0, dtype=torch.float64, requires_grad=True)
    observable = qml.s_prod(scale, Z(0)) + Z(1)
    circuit = ours(lambda: qml.expval(observable))
    for value in (2.0, 5.0):
        scale.data.fill_(value)
        assert_same((circuit(), torch.autograd.grad(circuit(), scale)), (value + 1, 1.0))


def test_entropy_of_a_product_state_is_zero_with_a_finite_gradient():
    def circuit(x):
        qml.AngleEmbedding(x, range(4))
        return qml.vn_entropy([0, 1])

    x = torch.tensor([0.0, 0.3, 1.0, 2.0], requires_grad=True)
    entropy = ours(circuit)(x)
    assert_same((entropy, torch.autograd.grad(entropy, x)), (0.0, np.zeros(4)), 1e-4)


def feed_forward(postselect, reset):
    def circuit(x):
        qml.AngleEmbedding(x, range(3), "Y")
        qml.CNOT([0, 1])
        first = qml.measure(0, reset=reset, postselect=postselect)
        qml.cond(first, qml.RX, qml.RY)(x[..., 0], 2)
        qml.CRY(0.8, [2, 0])
        second = qml.measure(1, postselect=postselect)
        qml.cond(first & second, qml.H)(2)
        return qml.expval(Z(0) @ X(2)), qml.expval(first + 2 * second), qml.var(second), qml.probs(op=[second, first])

    return circuit


@pytest.mark.parametrize("rows", [(), (2,)])
@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize("postselect", [None, 0, 1])
def test_mid_circuit_measurements(postselect, reset, rows, rng):
    assert_gradients_match(feed_forward(postselect, reset), rng.normal(size=(*rows, 3)))


def test_deferral_needs_no_spare_wires_on_the_device(rng):
    circuit, x = feed_forward(None, reset=True), rng.normal(size=3)
    assert_same(ours(circuit, 3)(x), theirs(circuit)(x))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_impossible_postselection_gives_nan_and_not_noise(dtype):
    def circuit():
        qml.RX(0.7, 0)
        qml.CNOT([0, 1])
        qml.RX(0.3, 2)
        qml.CNOT([0, 1])
        qml.RX(-0.7, 0)
        qml.measure(0, postselect=1)
        return qml.expval(Z(2))

    assert np.isnan(ours(circuit, options={"c_dtype": dtype})())


def test_many_postselections_do_not_underflow():
    def circuit():
        for _ in range(60):
            qml.RY(0.1, 0)
            qml.Projector([1], 0)
            qml.X(0)
        return qml.state()

    assert_same(ours(circuit, options={"c_dtype": "complex64"})(), np.array([1.0, 0.0]), 1e-5)


@pytest.mark.parametrize("wires", [None, 3])
def test_snapshots(wires):
    def circuit(x):
        qml.RY(x, 1)
        qml.Snapshot()
        qml.CNOT([1, 0])
        qml.Snapshot("mean", qml.expval(Z(0)))
        qml.H(0)
        qml.Snapshot("mean", qml.expval(Z(0)))
        return qml.probs([0])

    got, want = (qml.snapshots(make(circuit, wires))(np.array([0.3, 0.9])) for make in (ours, theirs))
    assert list(got) == list(want)
    assert_same(list(got.values()), list(want.values()))
    assert_matches(circuit, 0.3, wires=wires)


def test_tracker():
    circuit = ours(measuring(MEASUREMENTS["probs"]))
    with qml.Tracker(circuit.device) as tracker:
        circuit(np.ones((5, 4)))
        qml.set_shots(circuit, 10)(np.ones(4))
    assert [tracker.totals[key] for key in ("batches", "executions", "shots")] == [2, 6, 10]
