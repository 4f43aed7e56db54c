"""QdpEmbedding, on our device and on PennyLane's."""

import copy
import pickle

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from jax.experimental import enable_x64

import qdp_plugins as qdp
from qdp_plugins.encodings import CATALOGUE
from qdp_plugins.pennylane import QdpEmbedding
from tests.pennylane.comparing import assert_gradients_match, assert_matches, assert_same, loss, ours, scramble, theirs

OPTIONS = {
    "pauli-feature-map": {"paulis": ["Y", "XZ", "ZZZ"], "reps": 1},
    "zz-feature-map": {"data_map_func": lambda x: np.sin(x[0]) * x[-1], "entanglement": [[2, 0]]},
    "iqp-embedding": {"n_repeats": 2, "pattern": [[0, 2]]},
}
DIFFERENTIABLE = [name for name in CATALOGUE if name != "basis"]


def features(name, rng, rows=(2,)):
    return (
        rng.integers(8, size=rows)
        if name == "basis"
        else rng.normal(size=(*rows, 6 if name in ("iqp", "amplitude") else 3))
    )


def embedding(name, wires=(0, 1, 2), before=(), **options):
    def circuit(x):
        if before:
            scramble(before)
        QdpEmbedding(x, wires, name, **OPTIONS.get(name, {}) | options)
        return qml.state()

    return circuit


@pytest.mark.parametrize("rows", [(), (3,)])
@pytest.mark.parametrize("name", CATALOGUE)
def test_states_equal_encode_on_every_device(name, rows, rng):
    x, circuit = features(name, rng, rows), embedding(name)
    want = qdp.encode(x, name, 3, bit_order="big", **OPTIONS.get(name, {}))
    for qnode in (ours(circuit, 3), theirs(circuit, 3), theirs(circuit, 3, "lightning.qubit")):
        assert_same(qnode(x), want)


@pytest.mark.parametrize("before", [[1], [0, 1, 2, 3]], ids=["fresh", "late"])
@pytest.mark.parametrize("name", CATALOGUE)
def test_in_mid_circuit(name, before, rng):
    x = features(name, rng) if name != "amplitude" else rng.normal(size=(2, 8))
    compare = assert_matches if name == "basis" else assert_gradients_match
    compare(embedding(name, [3, 0, 2], before), x, wires=4)


@pytest.mark.parametrize("name", CATALOGUE)
def test_adjoint_and_control(name, rng):
    def circuit(x, y):
        qml.H(3)
        QdpEmbedding(x, range(3), name)
        qml.ctrl(qml.adjoint(QdpEmbedding(y, range(3), name)), 3)
        return qml.state()

    assert_matches(circuit, features(name, rng, ()), features(name, rng, ()), wires=4)


@enable_x64()
@pytest.mark.parametrize("name", ["amplitude", "iqp", "pauli-feature-map"])
def test_gradients_in_each_interface_on_both_devices(name, rng):
    x = torch.tensor(features(name, rng), requires_grad=True)
    (want,) = torch.autograd.grad(loss(qdp.encode(x, name, bit_order="big", **OPTIONS.get(name, {})).cpu()), x)
    for make in (ours, theirs):

        def cost(x, make=make):
            return loss(make(embedding(name), 3)(x))

        assert_same(torch.autograd.grad(cost(x), x), want)
        assert_same(qml.grad(cost)(qml.numpy.array(x.detach().numpy())), want)
        assert_same(jax.jit(jax.grad(cost))(x.detach().numpy()), want)


@pytest.mark.parametrize("name", ["amplitude", "zz-feature-map"])
@pytest.mark.parametrize(("device", "method"), [("qdp.gpu", "parameter-shift"), ("lightning.qubit", "adjoint")])
def test_gradients_through_the_gates(name, device, method):
    def circuit(x):
        QdpEmbedding(x, range(4 if name != "amplitude" else 2), name)
        return qml.expval(qml.X(0) + qml.Y(1))

    x = qml.numpy.array([0.3, 0.9, 0.5, 1.4])
    assert_same(qml.grad(theirs(circuit, 4, device, diff_method=method))(x), qml.grad(ours(circuit))(x))


@pytest.mark.parametrize("make", [ours, theirs])
@pytest.mark.parametrize(
    ("x", "observable", "gradient"),
    [([3, 4], qml.Z, [0.3072, -0.2304]), ([0.6, 0.8], qml.Z, [1.536, -1.152]), ([1, 0, 0, 0], qml.X, [0, 0, 2, 0])],
)
def test_amplitude_gradients_always_go_through_the_norm(make, x, observable, gradient):
    def circuit(x):
        QdpEmbedding(x, range(len(x) // 2), "amplitude")
        return qml.expval(observable(0))

    assert_same(qml.grad(make(circuit))(qml.numpy.array(x, dtype=float)), np.array(gradient))


@pytest.mark.parametrize("make", [ours, theirs])
@pytest.mark.parametrize("x", [np.uint8([150, 200]), np.float32([3e-30, 4e-30]), torch.tensor([3e30, 4e30]), [3j, 4]])
def test_amplitudes_of_any_size_and_type(make, x):
    assert_same(abs(make(embedding("amplitude", [0]))(x)) ** 2, np.array([0.36, 0.64]), 1e-6)


@pytest.mark.parametrize("device", ["qdp.gpu", "default.qubit", "lightning.qubit"])
def test_basis_takes_indices_or_bits(device):
    def indices(x, **options):
        return abs(theirs(embedding("basis", **options), 3, device)(x)).argmax(-1).tolist()

    assert indices(6) == indices([1, 1, 0], bits=True) == 6
    assert indices([1, 1, 0]) == [1, 1, 0]
    assert indices([[1, 1, 0], [0, 0, 1], [0, 1, 1]]) == indices([[6], [1], [3]]) == [6, 1, 3]


@pytest.mark.parametrize("make", [ours, theirs])
@pytest.mark.parametrize(
    ("x", "name", "options", "message"),
    [
        ([1, -1], "basis", {}, "from 0 to 7, but row 1"),
        ([1, 2, 8], "basis", {}, "from 0 to 7, but row 2"),
        (1.5, "basis", {}, "whole number"),
        ([[1, 0, 2]], "basis", {}, "0 or 1"),
        ([[1, 2], [0, 0]], "amplitude", {}, "row 1"),
        ([1.0] * 9, "amplitude", {}, "Use 4 qubits"),
        ([[1, 2, 3], [1, np.nan, 3]], "angle", {}, "row 1"),
        ([1, 2], "angle", {}, "2 features for 3 qubits"),
        ([1j, 2, 3], "angle", {}, "real"),
        ([[1, 2, 3], [1]], "angle", {}, "one length"),
        ([1, 2, 3], "angel", {}, "Use one of"),
        ([1, 2, 3], "angle", {"reps": 2}, "no option"),
        ([1, 2, 3], "angle", {"bit_order": "little"}, "no option"),
    ],
)
def test_bad_input(make, x, name, options, message):
    with pytest.raises(ValueError, match=message):
        make(embedding(name, **options))(x)


def test_a_list_of_tensors_keeps_its_gradients():
    x = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    state = ours(embedding("angle", [0]))([x])
    assert_same(torch.autograd.grad(state[1].real, x), np.cos(0.3))


@pytest.mark.parametrize("name", ["amplitude", "basis", "iqp-embedding"])
def test_it_is_an_ordinary_operator(name, rng):
    op = QdpEmbedding(features(name, rng, ()), ["a", 1, 0], name, **OPTIONS.get(name, {}))
    rebuilt = [
        copy.copy(op),
        copy.deepcopy(op),
        pickle.loads(pickle.dumps(op)),
        qml.pytrees.unflatten(*qml.pytrees.flatten(op)),
        qml.ops.functions.bind_new_parameters(op, op.data),
        qml.map_wires(qml.map_wires(op, {"a": "b"}), {"b": "a"}),
    ]
    for other in rebuilt:
        qml.assert_equal(other, op)
        assert_same(qml.matrix(other), qml.matrix(op))
    assert name in qml.drawer.tape_text(qml.tape.QuantumScript([op]))
