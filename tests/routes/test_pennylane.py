"""Wide circuits on the device, against default.qubit and closed forms."""

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

from qdp_plugins.pennylane import QdpEmbedding
from qdp_plugins.runtime.memory import TooLargeError

pytestmark = pytest.mark.filterwarnings("ignore:qdp.gpu found no GPU")


def chain(x, weights):
    n = x.shape[-1]
    qml.AngleEmbedding(x, range(n), "Y")
    for level, angles in enumerate(weights):
        for wire in range(level % 2, n - 1, 2):
            (qml.CRX, qml.IsingXY, qml.IsingZZ)[wire % 3](angles[wire], [wire, wire + 1])
        qml.AngleEmbedding(angles, range(n))


def everything(n):
    energy = qml.dot([0.5, -1.0, 2.0], [qml.X(0) @ qml.Y(1), qml.Z(n // 2), qml.Z(1) @ qml.Z(n - 1)])
    matrix = qml.Hermitian(np.array([[1, 2j], [-2j, 3]]), 4)
    observables = [energy, matrix @ qml.Z(n - 2), qml.Projector([1, 0], [5, 2])]
    return [
        *(measure(observable) for observable in observables for measure in (qml.expval, qml.var)),
        qml.probs([n - 1, 0, 3]),
        qml.probs(op=qml.X(2) @ qml.Y(7)),
        qml.density_matrix([6, 1]),
        qml.purity([3]),
    ]


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()


def with_gradients(device, circuit, *inputs):
    results = [result.cpu() for result in qml.QNode(circuit, qml.device(device))(*inputs)]
    return results, torch.autograd.grad(sum((result + 0.5).abs().square().sum() for result in results), inputs)


@pytest.mark.parametrize("route", ["cones", "contraction"])
def test_every_measurement_on_each_route(force, route):
    def circuit(x, weights):
        chain(x, weights)
        return everything(10)

    force(route)
    inputs = normal(3, 10), normal(2, 10)
    assert_close(with_gradients("qdp.gpu", circuit, *inputs), with_gradients("default.qubit", circuit, *inputs))


def parities(x):
    """Qubit k ends as the parity of the first k + 1."""
    qml.AngleEmbedding(x, range(x.shape[-1]))
    for wire in range(x.shape[-1] - 1):
        qml.CNOT([wire, wire + 1])


def test_gradients_in_each_framework():
    @qml.qnode(qml.device("qdp.gpu"))
    def circuit(x):
        parities(x)
        return qml.expval(qml.Z(59))

    x = np.linspace(0.01, 0.3, 60)
    want = -np.tan(x) * np.cos(x).prod()
    np.testing.assert_allclose(torch.func.grad(circuit)(torch.tensor(x)), want)
    np.testing.assert_allclose(qml.grad(circuit)(qml.numpy.array(x)), want)
    np.testing.assert_allclose(jax.jit(jax.grad(circuit))(jax.numpy.asarray(x)), want, rtol=1e-4)


def test_noise_on_a_long_chain():
    @qml.qnode(qml.device("qdp.gpu"))
    def circuit(x, chance):
        qml.AngleEmbedding(x, range(60))
        for wire in range(59):
            qml.BitFlip(chance, wire)
            qml.CNOT([wire, wire + 1])
        return qml.expval(qml.Z(2)), qml.expval(qml.Z(59))

    x, chance = (0.1 * normal(2, 60)), torch.tensor(0.01, dtype=torch.float64, requires_grad=True)
    got = torch.stack(circuit(x, chance)).cpu()
    want = torch.stack([x[:, :3].cos().prod(1) * (1 - 2 * chance) ** 3, x.cos().prod(1) * (1 - 2 * chance) ** 59])
    assert_close(*((values, torch.autograd.grad(values.sum(), (x, chance))) for values in (got, want)))


def test_shots():
    @qml.set_shots(4000)
    @qml.qnode(qml.device("qdp.gpu", seed=0))
    def circuit():
        parities(np.eye(100)[0] * np.pi / 2)
        return qml.sample(wires=[0, 50, 99]), qml.expval(qml.sum(*(qml.Z(k) @ qml.Z(k + 1) for k in range(5))))

    samples, energy = circuit()
    assert (samples == samples[:, :1]).all() and abs(samples.mean() - 0.5) < 0.04
    assert energy == pytest.approx(5)


def test_a_bad_feature_outside_every_cone_is_still_found():
    @qml.qnode(qml.device("qdp.gpu"))
    def circuit(x):
        parities(x)
        return qml.expval(qml.Z(3))

    x = np.zeros((3, 50))
    x[1, 40] = np.nan
    with pytest.raises(ValueError, match="row 1"):
        circuit(x)


def test_a_deep_wide_circuit_is_refused():
    @qml.qnode(qml.device("qdp.gpu"))
    def circuit():
        qml.StronglyEntanglingLayers(np.ones((8, 50, 3)), range(50))
        return qml.expval(qml.Z(0))

    with pytest.raises(TooLargeError, match=r"widest light cone has 50 of the 50 qubits.*fewer layers"):
        circuit()


@pytest.mark.parametrize("array", [np.array, torch.tensor])
@pytest.mark.parametrize(("count", "form"), [(100, "bits"), (36, "bits"), (36, "indices")])
def test_a_wide_basis_state(count, form, array):
    bits = np.random.default_rng(0).integers(2, size=(3, count))

    @qml.qnode(qml.device("qdp.gpu", torch_device="cpu"))
    def circuit(x):
        QdpEmbedding(array(x), range(count), "basis")
        qml.CNOT([0, count - 1])
        return qml.expval(qml.Z(count - 1)), qml.expval(qml.Z(4))

    x = bits if form == "bits" else bits @ (1 << np.arange(count)[::-1])
    np.testing.assert_allclose(circuit(x), 1 - 2 * np.array([bits[:, 0] ^ bits[:, -1], bits[:, 4]]), atol=1e-6)
    with pytest.raises(ValueError, match="row 0"):
        circuit(-1 - x)
