"""Every kind of operation, against default.qubit and exact to the global phase."""

import numpy as np
import pennylane as qml
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qdp_plugins.pennylane.translation import templates
from qdp_plugins.program.traversal import walk
from tests.pennylane.comparing import (
    assert_gradients_match,
    assert_gradients_match_differences,
    assert_matches,
    assert_same,
    job_of,
    ours,
    random_state,
    random_unitary,
    scramble,
    theirs,
)

PHASES = [qml.GlobalPhase, qml.CPhaseShift00, qml.CPhaseShift01, qml.CPhaseShift10]
NAMED = [*templates.NAMED, *PHASES, qml.MultiRZ, qml.PauliRot, qml.OrbitalRotation]
WRAPPERS = {
    "plain": lambda op, spare: op,
    "adjoint": lambda op, spare: qml.adjoint(op),
    "controlled": lambda op, spare: qml.ctrl(op, spare[:1], [0]),
    "both": lambda op, spare: qml.adjoint(qml.ctrl(qml.adjoint(qml.adjoint(op)), spare[:2], [1, 0])),
}


def named(kind, angles, wires):
    if kind is qml.PauliRot:
        return kind(angles[0], "YIXZ", wires[:4])
    return kind(*(angles[k] for k in range(kind.num_params)), wires=wires[: kind.num_wires or 3])


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("kind", NAMED, ids=lambda kind: kind.__name__)
def test_named_gates(kind, wrapper, rng):
    start = random_state(rng, 64)

    def circuit(angles):
        qml.StatePrep(start, range(6))
        WRAPPERS[wrapper](named(kind, angles, [4, 0, 5, 2]), [3, 1])
        return qml.state()

    if kind.num_params:
        assert_gradients_match_differences(circuit, rng.normal(size=3))
    else:
        assert_matches(circuit, [])


def random_circuit(seed, count, rows, gates=14):
    """Named gates and templates, with shared, per-row and constant parameters, on shuffled labels."""
    labels = ["a", 3, "q", 0, 7, "z"][:count]
    kinds = [k for k in NAMED if (k.num_wires or 4) <= count and k not in (qml.IsingXY, qml.SISWAP, qml.GlobalPhase)]

    def circuit(x, w):
        rng = np.random.default_rng(seed)
        qml.AngleEmbedding(x[..., :count], labels, "Y")
        for _ in range(gates):
            wires = [labels[k] for k in rng.permutation(count)]
            kind = kinds[rng.integers(len(kinds))]
            angles = [(x[..., k], w[0, k % count, 0], 0.1 * k)[rng.integers(3)] for k in rng.integers(6, size=3)]
            angles = angles if kind.num_params == 1 else [w[1, 0, k] for k in range(3)]
            match rng.integers(8):
                case 0:
                    qml.StronglyEntanglingLayers(w, wires)
                case 1:
                    qml.QFT(wires[: rng.integers(1, count + 1)])
                case 2:
                    qml.adjoint(qml.IQPEmbedding(x[..., :count], wires))
                case _:
                    named(kind, angles, wires)
        last = labels[-1]
        return qml.state(), qml.expval(qml.Z(last)), qml.expval(qml.X("a") @ qml.Y(last)), qml.probs([last, "a"])

    rng = np.random.default_rng(seed)
    return circuit, rng.normal(size=(*rows, 6)), rng.normal(size=(2, count, 3)), labels


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.integers(2, 6), st.sampled_from([(), (1,), (3,), (6,)]))
def test_random_circuits(seed, count, rows):
    circuit, x, w, labels = random_circuit(seed, count, rows)
    assert_gradients_match(circuit, x, w, wires=labels)


@pytest.mark.parametrize(("seed", "count"), [(0, 3), (1, 6)])
def test_random_circuits_on_both_backends(backend, small_tiles, seed, count):
    circuit, x, w, labels = random_circuit(seed, count, (2,), gates=6)
    assert_gradients_match(circuit, x, w, wires=labels)


TEMPLATES = {
    "angle": (lambda w, x: qml.AngleEmbedding(x, w, "Z"), lambda n: [(max(1, n - 1),)]),
    "iqp": (lambda w, x: qml.IQPEmbedding(x, w, 2), lambda n: [(n,)]),
    "iqp pattern": (lambda w, x: qml.IQPEmbedding(x, w, 1, [w[:-3:-1]] * 2 * (len(w) > 1)), lambda n: [(n,)]),
    "qaoa": (lambda w, x, t: qml.QAOAEmbedding(x, t, w, "X"), lambda n: [(1,), qml.QAOAEmbedding.shape(2, n)]),
    "entangling": (lambda w, t: qml.StronglyEntanglingLayers(t, w), lambda n: [(4, n, 3)]),
    "entangling cz": (lambda w, t: qml.StronglyEntanglingLayers(t, w, imprimitive=qml.CZ), lambda n: [(2, n, 3)]),
    "entangling cy": (lambda w, t: qml.StronglyEntanglingLayers(t, w, imprimitive=qml.CY), lambda n: [(1, n, 3)]),
    "basic": (lambda w, t: qml.BasicEntanglerLayers(t, w, qml.RY), lambda n: [(2, n)]),
}


@pytest.mark.parametrize("rows", [(), (2,)])
@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("name", TEMPLATES)
def test_templates(name, count, rows, rng):
    template, shapes = TEMPLATES[name]

    def circuit(*parameters):
        scramble(range(5))
        template([3, 0, 4, 1][:count], *parameters)
        qml.adjoint(template([2, 1, 0, 4][:count], *parameters))
        return qml.state()

    assert_gradients_match(circuit, *(rng.normal(size=(*rows, *shape)) for shape in shapes(count)))


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_simplified_two_design(count, rng):
    def circuit(initial, weights):
        qml.SimplifiedTwoDesign(initial, weights, range(count))
        return qml.state()

    assert_gradients_match(circuit, rng.normal(size=count), rng.normal(size=(2, count - 1, 2)))


U = random_unitary(np.random.default_rng(2), 4)
OTHERS = {
    "qft": lambda t: qml.QFT([4, 1, 2]),
    "inverse qft": lambda t: qml.adjoint(qml.QFT([0, 5, 3, 1])),
    "controlled qft": lambda t: qml.ctrl(qml.QFT([4, 1]), 0),
    "many controls": lambda t: qml.MultiControlledX(range(6), [1, 0, 0, 1, 1]),
    "many controls on a rotation": lambda t: qml.ctrl(qml.RY(t[0], 2), [0, 1, 3, 4, 5], [1, 0, 0, 1, 1]),
    "many controls on a phase": lambda t: qml.ctrl(qml.GlobalPhase(t[0]), [0, 1, 3, 4, 5]),
    "controlled template": lambda t: qml.ctrl(qml.BasicEntanglerLayers(t[None], [1, 2, 3]), 5),
    "controlled bits": lambda t: qml.ctrl(qml.BasisState(np.array([1, 0, 1]), [1, 2, 3]), 5),
    "bits": lambda t: qml.BasisEmbedding(6, [4, 0, 2]),
    "matrix": lambda t: qml.QubitUnitary(U, [3, 1]),
    "sparse matrix": lambda t: qml.QubitUnitary(scipy.sparse.csr_matrix(U), [3, 1]),
    "matrix that is not unitary": lambda t: qml.QubitUnitary(U * [1, 0.5, 0, 2], [3, 1]),
    "controlled matrix": lambda t: qml.ControlledQubitUnitary(U, [5, 0, 3, 1], control_values=[0, 1]),
    "diagonal": lambda t: qml.DiagonalQubitUnitary(qml.math.exp(1j * t[:2]), 2),
    "special unitary": lambda t: qml.SpecialUnitary(t, 2),
    "power": lambda t: qml.pow(qml.RX(t[0], 1), 3),
    "root": lambda t: qml.pow(qml.SWAP([0, 3]), 0.3),
    "product": lambda t: qml.prod(qml.RX(t[0], 1), qml.CNOT([1, 2]), qml.RY(t[1], 1)),
    "exponential": lambda t: qml.exp(qml.X(0) @ qml.Y(2), 1j * t[0]),
    "real exponential": lambda t: qml.exp(qml.X(0) + qml.Y(2), 0.3 * t[0]),
    "evolution": lambda t: qml.evolve(qml.X(0) @ qml.Z(4), t[0]),
    "evolution of a sum": lambda t: qml.evolve(qml.X(0) + qml.Z(0) @ qml.Y(1), t[0]),
    "trotter": lambda t: qml.ApproxTimeEvolution(qml.X(0) + qml.Z(0) @ qml.Y(1), t[0], 2),
    "trotter product": lambda t: qml.TrotterProduct(0.4 * qml.X(0) + qml.Z(0) @ qml.Y(1), t[0], order=2),
    "commuting words": lambda t: qml.evolve(0.3 * qml.X(0) @ qml.X(1) + qml.Z(1) @ qml.Z(0) + 0.2 * qml.I(4), t[0]),
    "trotter with an identity": lambda t: qml.ctrl(
        qml.ApproxTimeEvolution(0.3 * qml.X(0) + qml.Y(0) + qml.I(1), t[0], 2), 3
    ),
    "singles and doubles": lambda t: qml.AllSinglesDoubles(
        t, [4, 1, 0, 2], np.array([1, 1, 0, 0]), [[4, 0], [1, 2]], [[4, 1, 0, 2]]
    ),
    "uccsd": lambda t: qml.UCCSD(
        t, range(5), [[0, 1, 2], [1, 2, 3, 4]], [[[0, 1], [2, 3, 4]]], np.array([1, 0, 1, 0, 0])
    ),
    "kupccgsd": lambda t: qml.kUpCCGSD(t[[0, 1, 2, 1, 0, 2]][None], range(4), init_state=np.array([1, 1, 0, 0])),
    "fabric": lambda t: qml.GateFabric(t[None, None, :2], range(4), np.array([1, 1, 0, 0]), include_pi=True),
    "particle conserving": lambda t: qml.ParticleConservingU2(t[None], [3, 1], np.array([1, 0])),
    "fermionic single": lambda t: qml.FermionicSingleExcitation(t[0], [4, 2, 0]),
    "fermionic double": lambda t: qml.FermionicDoubleExcitation(t[0], [5, 1], [3, 2, 0]),
    "arbitrary state": lambda t: qml.ArbitraryStatePreparation(t[:2], [3]),
    "grover": lambda t: qml.GroverOperator(range(5)),
    "permutation": lambda t: qml.Permute([2, 0, 1], range(3)),
    "barrier": lambda t: qml.Barrier(range(2)),
}


@pytest.mark.parametrize("name", OTHERS)
def test_other_operations(name, rng):
    def circuit(t):
        scramble(range(6))
        qml.RX(t[2], 3)
        OTHERS[name](t)
        return qml.state()

    assert_gradients_match_differences(circuit, rng.normal(size=3))


def test_wide_operations_are_decomposed():
    def circuit():
        qml.BasicEntanglerLayers(np.ones((1, 14)), range(14))
        qml.GroverOperator(range(14))
        return qml.state()

    assert_matches(circuit)


def test_gradient_of_a_batch_of_matrices(rng):
    def circuit(matrices, t):
        qml.RY(t, 0)
        qml.QubitUnitary(matrices, [1, 0])
        qml.adjoint(qml.QubitUnitary(matrices[0], [2, 1]))
        return qml.expval(qml.Z(1)), qml.probs([0, 2])

    assert_gradients_match(circuit, random_state(rng, 3, 4, 4), np.array(0.4))


@pytest.mark.parametrize("rows", [(), (3,)])
@pytest.mark.parametrize("place", ["first", "fresh", "late", "adjoint", "controlled"])
def test_amplitudes_anywhere(place, rows, rng):
    def circuit(x):
        if place != "first":
            scramble([1, 3] if place == "fresh" else range(4))
        load = qml.AmplitudeEmbedding(x, [2, 0], normalize=True)
        if place in ("adjoint", "controlled"):
            qml.adjoint(load) if place == "adjoint" else qml.ctrl(load, 3)
        qml.CRX(0.3, [0, 1])
        return qml.state()

    assert_gradients_match(circuit, 2 * random_state(rng, *rows, 4), wires=4)


def test_sparse_amplitudes():
    def circuit():
        qml.StatePrep(scipy.sparse.csr_matrix([0, 0.6, 0, 0.8]), [1, 0])
        return qml.state()

    assert_same(ours(circuit, 2)(), np.array([0, 0, 0.6, 0.8]))


@pytest.mark.parametrize("device_wires", [None, ["b", 2, 0, "a", 1]])
@pytest.mark.parametrize("wires", [[1, 0], [2, 0], ["a", "b"], [0, "a"]])
def test_wire_order(wires, device_wires):
    def circuit():
        qml.RY(0.4, wires[0])
        qml.CRX(0.9, wires)
        return qml.state(), qml.probs(), qml.expval(qml.Z(2))

    assert_matches(circuit, wires=device_wires)


REORDERED = {  # default.qubit decomposes other operations than we do, and each can change the order of first use
    "adjoint": lambda w: qml.adjoint(qml.AngleEmbedding([0.3, 0.9, 1.7], w)),
    "product": lambda w: qml.prod(qml.RY(0.3, w[0]), qml.RY(0.9, w[1]), qml.RY(1.7, w[2])),
    "late bits": lambda w: (qml.RY(0.3, w[0]), qml.BasisState(np.array([0, 1]), w[1:]), qml.RY(0.4, w[1])),
    "late amplitudes": lambda w: (qml.RY(0.3, w[0]), qml.StatePrep(np.array([0.6, 0.8, 0, 0]), w[1:])),
    "batch": lambda w: qml.adjoint(qml.IQPEmbedding(np.array([[0.3, 0.9, 1.7], [1, 2, 3]]), w)),
}


@pytest.mark.parametrize("wires", [[1, 2, 3], ["a", "b", "c"]])
@pytest.mark.parametrize("case", REORDERED)
def test_wire_order_after_decomposition(case, wires):
    def circuit():
        REORDERED[case](wires)
        return qml.state(), qml.probs()

    assert_matches(circuit, wires=None)


@pytest.mark.parametrize("wires", [[0, 1, 2], [3, 1, 2]])
def test_samples_of_all_wires_leave_out_those_that_deferral_adds(wires):
    def circuit():
        qml.adjoint(qml.AngleEmbedding([np.pi, 0, np.pi], wires))
        qml.measure(wires[0], reset=True)
        return qml.sample(), qml.counts()

    (samples, counts), (expected, expected_counts) = (
        qml.QNode(circuit, qml.device(name), shots=3)() for name in ("qdp.gpu", "default.qubit")
    )
    assert samples.tolist() == expected.tolist() and counts == expected_counts


def test_idle_wires_cost_nothing():
    def circuit():
        qml.RX(0.5, 77)
        return qml.expval(qml.Z(77))

    assert_same(ours(circuit, 100)(), np.cos(0.5))


def test_allocated_wires():
    def circuit():
        qml.H(0)
        with qml.allocate(1, restored=True) as spare:
            qml.CNOT([0, spare[0]])
            qml.RZ(0.7, spare[0])
            qml.CNOT([0, spare[0]])
        return qml.expval(qml.X(0))

    assert_same([ours(circuit, wires)() for wires in (None, 2)], [np.cos(0.7)] * 2)


def test_one_structure_takes_new_numbers():
    def circuit(a, b):
        qml.AngleEmbedding(a, [0, 1])
        qml.CNOT([0, 1])
        qml.AngleEmbedding(b, [0, 1], "Y")
        return qml.state()

    a, b = torch.rand(2, 3, 2, dtype=torch.float64)
    for arguments in [(a, a), (a, b), (a[0], b), (b, a[0].numpy()), (a[:1], b[:1]), (a[0], a[1])]:
        assert_same(ours(circuit)(*arguments), theirs(circuit)(*arguments))


def test_graph_decomposition():
    def circuit():
        scramble(range(4))
        qml.ctrl(qml.QFT([0, 1, 2]), 3)
        qml.Permute([2, 0, 1], range(3))
        return qml.state()

    want = theirs(circuit)()
    qml.decomposition.enable_graph()
    try:
        assert_same(ours(circuit)(), want)
    finally:
        qml.decomposition.disable_graph()


def test_a_subclass_of_a_controlled_gate_means_its_own_matrix():
    class Turned(qml.CRX):
        compute_matrix = staticmethod(qml.CRY.compute_matrix)

    def circuit(angle):
        scramble(range(3))
        Turned(angle, [2, 0])
        return qml.state()

    assert_gradients_match(circuit, np.array(0.7))


@pytest.mark.parametrize("used", [[1], [1, 2]], ids=["fresh wires", "a used wire"])
def test_mottonen_preparation(rng, used):
    def circuit(amplitudes):
        scramble(used)
        qml.MottonenStatePreparation(amplitudes, [2, 0])
        return qml.state()

    assert_gradients_match(circuit, random_state(rng, 4), wires=3)


@pytest.mark.parametrize(
    "unitary",
    [
        lambda: qml.evolve(qml.X(0) + qml.Z(0) @ qml.Y(1), 0.3),
        lambda: qml.exp(qml.prod(*map(qml.X, range(7))), 0.3j),
        lambda: qml.RX(0.3, 0) @ qml.CNOT([0, 1]),
    ],
    ids=["evolution", "wide exponential", "product"],
)
def test_a_high_power_is_one_gate(unitary):
    def circuit():
        scramble(range(8))
        qml.ctrl(qml.pow(unitary(), 1024), 7)
        return qml.state()

    assert_matches(circuit)
    assert len(list(walk(job_of(qml.ctrl(qml.pow(unitary(), 1024), 7)).program.operations))) < 6
