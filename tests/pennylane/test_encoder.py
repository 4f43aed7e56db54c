"""PennyLane functions as encodings, however they index their features."""

import math

import numpy as np
import pennylane as qml
import pytest
import torch

import qdp_plugins as qdp
from qdp_plugins.pennylane import QdpEmbedding
from qdp_plugins.pennylane.encoder import bind_function
from tests.pennylane.comparing import assert_same, loss, theirs

MIX = np.arange(9.0).reshape(3, 3) / 9


def by_column(column):
    def function(x):
        for k in range(3):
            qml.RY(column(x, k), k)
        qml.IsingZZ(column(x, 0) * column(x, 2), [0, 1])
        qml.RX(0.4, 1)

    return function


FUNCTIONS = {
    "one row": by_column(lambda x, k: x[k]),
    "ellipsis": by_column(lambda x, k: x[..., k]),
    "scaled by the row's largest": by_column(lambda x, k: x[k] / x.max()),
    "qml.math": by_column(lambda x, k: qml.math.sin(x[k])),
    "template": lambda x: qml.IQPEmbedding(x, range(len(x))),
    "loop": lambda x: [qml.RX(value, k) for k, value in enumerate(x)],
    "amplitudes": lambda x: qml.AmplitudeEmbedding(x, range(3), pad_with=0.5),
    "ours": lambda x: (QdpEmbedding(x, [2, 0], "amplitude"), QdpEmbedding(x[:2], [1, 2], "zz-feature-map")),
    "matrix": lambda x: qml.SpecialUnitary(x, 2),
    "ignores its features": lambda x: qml.H(2),
}
NUMPY_FUNCTIONS = {
    "ufunc": by_column(lambda x, k: np.arctan(x[k])),
    "matrix product": lambda x: qml.AngleEmbedding(MIX @ x, range(3)),
    "math": by_column(lambda x, k: math.cos(x[k])),
    "branch in an angle": by_column(lambda x, k: 0.3 if x[k] > 0 else 1.1),
    "reduction": by_column(lambda x, k: np.sum(x[::-1].copy()[:2]) * x.astype(np.float32).round()[k]),
    "bits": lambda x: qml.BasisEmbedding(x > 0, range(3)),
    "list": lambda x: qml.AngleEmbedding([x[2], x[0], x[1]], range(3)),
}


def row_by_row(function, x, *weights):
    def circuit(row):
        function(row, *weights)
        return qml.state()

    return qml.math.stack([theirs(circuit, 3)(row) for row in x])


@pytest.mark.parametrize("rows", [1, 3, 4])
@pytest.mark.parametrize("name", FUNCTIONS | NUMPY_FUNCTIONS)
def test_states(name, rows, rng):
    function, x = (FUNCTIONS | NUMPY_FUNCTIONS)[name], rng.normal(size=(rows, 3))
    assert_same(qdp.encode(x, function), row_by_row(function, x))


@pytest.mark.parametrize("name", [*list(FUNCTIONS)[:-1], "ufunc", "matrix product"])
def test_gradients_of_features(name, rng):
    x = torch.tensor(rng.normal(size=(3, 3)), requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: loss(qdp.encode(x, (FUNCTIONS | NUMPY_FUNCTIONS)[name]).cpu()), x, fast_mode=True, nondet_tol=1e-12
    )


def test_a_gradient_is_never_dropped_in_silence():
    x = torch.ones(2, 3, requires_grad=True)
    with pytest.raises(ValueError, match="no gradient"):
        qdp.encode(x, NUMPY_FUNCTIONS["math"])
    with torch.no_grad():
        assert qdp.encode(x, NUMPY_FUNCTIONS["math"]).shape == (2, 8)


def test_functions_written_for_a_batch(rng):
    x = rng.normal(size=(3, 3))
    assert_same(qdp.encode(x, by_column(lambda x, k: x[:, k])), row_by_row(FUNCTIONS["one row"], x))


def test_weights(backend, rng):
    def function(x, w):
        qml.AngleEmbedding(x * w[0, 0], range(3))
        qml.StronglyEntanglingLayers(w, range(3))

    x, w = (torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in [(3, 3), (1, 3, 3)])
    got, want = qdp.encode(x, function, weights=w).cpu(), row_by_row(function, x, w)
    assert_same(got, want)
    assert_same(*(torch.autograd.grad(loss(states), (x, w)) for states in (got, want)))
    assert_same(qdp.encode(x, function, weights=w.detach().numpy()), want)


@pytest.mark.parametrize("function", [FUNCTIONS["one row"], FUNCTIONS["ours"], *list(NUMPY_FUNCTIONS.values())[:2]])
def test_the_function_is_not_called_for_each_row(function):
    calls = []
    qdp.encode(np.ones((50, 3)), lambda x: (calls.append(x), function(x)))
    assert len(calls) == 1


def test_a_network_in_single_precision(device):
    network = torch.nn.Linear(3, 3).to(device)
    x = torch.rand(4, 3, device=device)
    states = qdp.encode(x, lambda x: qml.AngleEmbedding(network(x), range(3)))
    assert_same(states, qdp.encode(network(x), "angle-embedding"), 1e-6)


def test_large_angles_lose_nothing_in_single_precision(rng):
    x = rng.uniform(0, 255, size=(2, 3)).astype(np.float32)
    assert_same(qdp.encode(x, FUNCTIONS["one row"]), row_by_row(FUNCTIONS["one row"], x.astype(float)), 2e-6)


def test_bit_order_width_and_labels():
    x = np.array([[0.3, 0.8]])
    for wires in ([0, 1], ["b", "a"]):

        def function(x, wires=wires):
            qml.AngleEmbedding(x, wires)

        for order in ("little", "big"):
            want = qdp.encode(x, "angle-embedding", 3, bit_order=order)
            assert_same(qdp.encode(x, function, 3, bit_order=order), want)
    assert qdp.encode(x[:0], function).shape == (0, 4)


def test_one_qubit_gates_make_a_product_at_any_width():
    def function(x):
        for k in range(200):
            qml.H(k), qml.RZ(x[k], k), qml.X(k), qml.T(k), qml.U3(x[k], 0.1, x[0], k)

    assert bind_function(function, torch.rand(2, 200), None, None).plan.is_product


def test_the_features_are_never_modified_and_no_gate_is_queued():
    def function(x):
        x *= 2
        qml.RY(x[0], 0)

    x = np.ones((2, 1))
    with qml.queuing.AnnotatedQueue() as queue:
        assert_same(qdp.encode(x, function), qdp.encode(np.ones((2, 1)), "angle"))
    assert (x == 1).all() and not queue


@pytest.mark.parametrize(
    ("function", "options", "error", "message"),
    [
        (lambda x: qml.X(0) if x[0] > 0 else qml.H(0), {}, ValueError, "row 1 differ"),
        (lambda x: qml.RX(x[0], 3), {"num_qubits": 2}, ValueError, "acts on 4 qubits"),
        (lambda x: qml.RX(x[0], 0), {"reps": 2}, ValueError, "no option 'reps'"),
        (lambda x: qml.RX(x, 0), {}, ValueError, "one state from one row"),
        (lambda x: qml.measure(0), {}, ValueError, "unitary"),
        (lambda x: qml.Projector([0], 0), {}, ValueError, "unitary"),
        (lambda x: None, {}, ValueError, "no gates"),
        (lambda x: qml.RX(x[2], 0), {}, IndexError, "out of bounds"),
        (lambda x, weights: None, {}, TypeError, "weights"),
    ],
)
def test_bad_functions(function, options, error, message):
    with pytest.raises(error, match=message):
        qdp.encode(np.array([[1.0, 2.0], [-1.0, 0.5]]), function, **options)


def test_a_function_may_keep_its_own_tensors_on_the_host():
    """On a GPU the features arrive there, while this layer stays where it is."""
    layer, x = torch.nn.Linear(3, 3), torch.rand(4, 3)

    def function(row):
        qml.AngleEmbedding(layer(row), range(3))
        return qml.state()

    results = qdp.encode(x, function).cpu(), theirs(function)(x)
    assert_same(*((states, torch.autograd.grad(loss(states), layer.weight)) for states in results), 1e-5)


def test_rows_need_not_agree_on_what_only_pennylane_or_rounding_decides():
    """Mottonen's circuit leaves out gates of angle 0, and a computed matrix is unitary only to some digit."""

    def function(row):
        qml.MottonenStatePreparation(row / row.norm(), [0, 1])
        qml.QubitUnitary(qml.RX.compute_matrix(float(row[0])) * (1 + 1e-13 * float(row[1])), 0)
        return qml.state()

    x = torch.tensor([[1.0, 0, 0, 0], [1, 2, 3, 4], [-1, 2, 0, -3]], dtype=torch.float64)
    assert_same(qdp.encode(x, function), torch.stack([theirs(function)(row) for row in x]))
