"""Small circuits that are easy to get silently wrong, to crash on, or to spend too much memory on."""

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane.exceptions import DeviceError, WireError

import qdp_plugins as qdp
from qdp_plugins.pennylane import QdpEmbedding
from tests.pennylane.comparing import assert_matches, assert_same, loss, ours, random_state, scramble, theirs

X, Y, Z = qml.X, qml.Y, qml.Z


@pytest.mark.parametrize("overwritten", ["features", "weights"])
def test_encode_differentiates_at_the_values_that_were_passed(overwritten, rng):
    def function(x, w):
        qml.AngleEmbedding(w, range(2), "Y")
        qml.CNOT([0, 1])
        qml.AngleEmbedding(x, range(2))
        qml.QFT(range(2))

    def gradient(refill):
        x, w = np.arange(6.0).reshape(3, 2), np.array([0.3, 0.8])
        buffer, trained = (x, w) if overwritten == "features" else (w, x)
        trained = torch.tensor(trained, requires_grad=True)
        x, w = (buffer, trained) if overwritten == "features" else (trained, buffer)
        states = qdp.encode(x, function, weights=w)
        if refill:
            buffer[:] = 0
        return torch.autograd.grad(loss(states.cpu()), trained)

    assert_same(gradient(refill=True), gradient(refill=False))


NOT_HERMITIAN = {
    "commutator": lambda: qml.commutator(X(0), Y(0)),
    "product": lambda: X(0) @ Y(0),
    "coefficient": lambda: qml.s_prod(torch.tensor(1 + 2j), Z(0)),
    "gate": lambda: qml.S(0),
    "sum": lambda: Z(0) + 1j * qml.Hermitian(np.diag([1.0, 2]), 0),
}


@pytest.mark.parametrize("shots", [None, 10])
@pytest.mark.parametrize("statistic", [qml.expval, qml.var])
@pytest.mark.parametrize("name", NOT_HERMITIAN)
def test_an_observable_that_is_not_hermitian_is_refused(name, statistic, shots):
    def circuit():
        qml.RX(0.7, 0)
        return statistic(NOT_HERMITIAN[name]())

    with pytest.raises((DeviceError, ValueError), match="Hermitian"):
        qml.set_shots(ours(circuit), shots)()


def test_the_variance_of_many_terms_keeps_few_states(rng):
    words = {"".join(letters) for letters in rng.choice(list("IXYZ"), (300, 6))}
    hamiltonian = qml.dot(rng.normal(size=len(words)), list(map(qml.pauli.string_to_pauli_word, sorted(words))))

    def circuit(x):
        qml.AngleEmbedding(x, range(6))
        return qml.var(hamiltonian)

    x, kept = torch.tensor(rng.normal(size=(64, 6)), requires_grad=True), {}
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.setdefault(id(t), t), lambda t: t):
        result = ours(circuit)(x)
    assert sum({t.data_ptr(): t.nbytes for t in kept.values()}.values()) < 12 * 64 * 64 * 16
    states = theirs(lambda: (qml.AngleEmbedding(x, range(6)), qml.state())[1])()
    kets = states @ torch.tensor(qml.matrix(hamiltonian, range(6))).T
    want = (kets.conj() * kets).real.sum(1) - (states.conj() * kets).real.sum(1) ** 2
    assert_same(*((value, torch.autograd.grad(value.sum(), x)) for value in (result, want)), 1e-8)


@pytest.mark.parametrize("settings", [{}, {"diff_method": "parameter-shift"}, {"shots": 10}], ids=str)
def test_a_slice_of_a_result_can_be_changed_in_place(settings):
    def circuit(t):
        qml.RY(t, 0)
        qml.CRY(t, [0, 1])
        return qml.probs([0, 1])

    def gradient(make):
        t = torch.tensor(np.pi if "shots" in settings else 0.7, dtype=torch.float64, requires_grad=True)
        probs = make(circuit, **settings)(t)
        head = probs[:2]
        head *= 3
        return probs, torch.autograd.grad(probs[:3].sum(), t)

    assert_same(gradient(ours)[: 2 - ("shots" in settings)], gradient(theirs)[: 2 - ("shots" in settings)])


@pytest.mark.parametrize("options", [{"normalize": True}, {"pad_with": 0.0}], ids=str)
def test_rows_of_norm_one_are_differentiated_through_the_norm(options):
    circuit = ours(lambda x: (qml.AmplitudeEmbedding(x, 0, **options), qml.expval(Z(0)))[1])
    assert_same(qml.grad(circuit)(qml.numpy.array([0.6, 0.8])), np.array([1.536, -1.152]))


def test_the_eigenbasis_of_a_trainable_observable_is_refused():
    matrix = torch.tensor([[1.0, 2], [2, 0]], requires_grad=True)
    with pytest.raises(DeviceError, match="eigenbasis"), pytest.warns(UserWarning, match="Hermitian"):
        ours(lambda: qml.probs(op=qml.Hermitian(matrix, 0)))()


def test_probabilities_of_the_identity_leave_out_idle_wires():
    assert_matches(lambda: (qml.RX(0.3, 1), qml.RY(0.9, 0), qml.probs(op=qml.I()))[-1], wires=4)


def test_a_state_of_no_wires():
    assert_matches(lambda: (qml.GlobalPhase(0.3), qml.state())[-1])


def test_a_traced_wire_is_no_label():
    with pytest.raises(WireError, match="traced"):
        jax.jit(ours(lambda wire: (qml.X(wire), qml.probs([0]))[-1]))(0)


def test_a_controlled_product_with_a_batch_of_one():
    def circuit(x):
        qml.H(0)
        qml.ctrl(qml.RY(0.4, 1) @ qml.RX(x, 1), 0)
        return qml.state()

    assert_same(ours(circuit)(np.array([0.3])), theirs(circuit)(0.3)[None])


@pytest.mark.parametrize("kind", [qml.MottonenStatePreparation, qml.StatePrep, qml.MultiplexerStatePreparation])
def test_a_preparation_inverted_twice_on_a_used_wire(kind, rng):
    state = random_state(rng, 4)

    def circuit():
        scramble([0, 2])
        qml.adjoint(qml.adjoint(kind(state, [0, 1])))
        return qml.state()

    assert_matches(circuit, wires=3)


@pytest.mark.parametrize("name", ["angle", "zz-feature-map", "amplitude", "basis"])
def test_a_numpy_batch_beside_torch_weights_on_another_device(name, rng):
    def circuit(x, w):
        QdpEmbedding(x, range(2), name)
        qml.BasicEntanglerLayers(w, range(2))
        return qml.probs([0, 1])

    x, w = rng.integers(1, 4, size=3) if name == "basis" else rng.normal(size=(3, 2)), torch.ones(1, 2).double()
    assert_same(theirs(circuit)(x, w), ours(circuit)(x, w))


@pytest.mark.parametrize(
    ("circuit", "shots"),
    [
        (lambda: qml.classical_shadow(range(20)), 10**7),
        (lambda: qml.shadow_expval(qml.prod(*map(X, range(20)))), 10**7),
        (lambda: (qml.pow(qml.QFT(range(16)), 0.5), qml.state())[1], None),
        (lambda: (qml.evolve(X(0) + qml.prod(*map(Z, range(18))), 0.5), qml.state())[1], None),
    ],
    ids=["shadow", "shadow expval", "root", "evolution"],
)
def test_what_cannot_fit_is_refused_before_it_is_allocated(circuit, shots):
    with pytest.raises(ValueError, match="GiB"):
        qml.set_shots(ours(circuit), shots)()
