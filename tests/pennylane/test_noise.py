"""Channels and mid-circuit measurements, against default.mixed and finite differences."""

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from jax.experimental import enable_x64
from pennylane.exceptions import DeviceError
from pennylane.ops.channel import __qubit_channels__

from tests.pennylane.comparing import assert_same, loss, ours, random_state, random_unitary, scramble, theirs
from tests.pennylane.test_measurements import HERMITIAN
from tests.pennylane.test_special_values import GRADIENTS, differences

X, Y, Z = qml.X, qml.Y, qml.Z
KRAUS = list(random_unitary(np.random.default_rng(0), 12)[:, :4].reshape(3, 4, 4))
CHANNELS = {  # each from a strength between 0 and 1, and two wires
    "AmplitudeDamping": lambda p, w: qml.AmplitudeDamping(p, w[0]),
    "GeneralizedAmplitudeDamping": lambda p, w: qml.GeneralizedAmplitudeDamping(p, 0.3 + p / 2, w[0]),
    "PhaseDamping": lambda p, w: qml.PhaseDamping(p, w[0]),
    "DepolarizingChannel": lambda p, w: qml.DepolarizingChannel(p, w[0]),
    "BitFlip": lambda p, w: qml.BitFlip(p, w[0]),
    "PhaseFlip": lambda p, w: qml.PhaseFlip(p, w[0]),
    "ResetError": lambda p, w: qml.ResetError(p / 2, p / 3, w[0]),
    "PauliError": lambda p, w: qml.PauliError("YX", p, w[:2]),
    "QubitChannel": lambda p, w: qml.QubitChannel(KRAUS, w[:2]),
    "ThermalRelaxationError": lambda p, w: qml.ThermalRelaxationError(p, 1 + p, 0.9 + p / 2, p, w[0]),
    "slow dephasing": lambda p, w: qml.ThermalRelaxationError(0.2, 1 + p, 1.9 + p, p, w[0]),
    "equal times": lambda p, w: qml.ThermalRelaxationError(0.2, 1.0, 0.6 + p, 0.5, w[0]),
}


def mixed(circuit, wires=3):
    return theirs(circuit, wires, "default.mixed")


def test_every_channel_is_listed():
    assert __qubit_channels__ <= CHANNELS.keys()


def with_channel(name):
    def circuit(t):
        scramble(range(3))
        qml.RY(t[1], 2)
        CHANNELS[name](t[0], [2, 0])
        qml.CRX(t[1], [2, 1])
        return qml.state()

    return circuit


@enable_x64()
@pytest.mark.parametrize("interface", GRADIENTS)
@pytest.mark.parametrize("name", CHANNELS)
def test_values_and_gradients_of_each_channel(name, interface):
    circuit, t = with_channel(name), np.array([0.4, 0.9])
    assert_same(ours(circuit, 3)(t), mixed(circuit)(t), 1e-7)
    got = GRADIENTS[interface](lambda t: loss(ours(circuit, 3)(t)), t)
    assert_same(got, differences(lambda t: loss(mixed(circuit)(t)), t), 1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", list(CHANNELS)[:-1])
def test_a_strength_trains_from_zero(name, dtype):
    def cost(p):
        return loss(mixed(with_channel(name))([p, 0.9]))

    t = torch.tensor([0.0, 0.9], dtype=dtype, requires_grad=True)
    (got,) = torch.autograd.grad(loss(ours(with_channel(name), 3)(t)), t)
    assert_same(got[0], (4 * cost(1e-4) - cost(2e-4) - 3 * cost(0.0)) / 2e-4, 2e-5 if dtype is torch.float64 else 1e-3)


def random_circuit(seed, count):
    def circuit(x, t):
        rng = np.random.default_rng(seed)
        qml.AngleEmbedding(x, range(count))
        for _ in range(5):
            wires = rng.permutation(count).tolist()
            (qml.CRY, qml.IsingXX, qml.SingleExcitation)[rng.integers(3)](t[1 + rng.integers(2)], wires[:2])
            qml.Rot(t[1], 0.3, t[2], wires[0])
            # The last three have no inverse.
            rng.choice([*CHANNELS.values()])(t[0] if rng.integers(2) else 0.25, wires[::-1])
            [
                lambda w: None,
                lambda w: qml.AmplitudeDamping(1.0, w),
                lambda w: qml.DepolarizingChannel(0.75, w),
                lambda w: qml.PhaseFlip(0.5, w),
            ][rng.integers(4)](wires[0])
        return (
            qml.expval(Z(0) @ X(1) + 0.3 * Y(0)),
            qml.expval(qml.Hermitian(HERMITIAN, [1, 0])),
            qml.var(X(0) + Z(1)),
            qml.probs([1, 0]),
            qml.probs(op=Y(1)),
            qml.density_matrix([count - 1, 0]),
            qml.purity([0, 1]),
        )

    return circuit


@pytest.mark.parametrize(("seed", "count"), [(0, 2), (1, 3)])
def test_random_noisy_circuits_on_each_backend(backend, seed, count):
    test_random_noisy_circuits(seed, count)


@pytest.mark.parametrize(("seed", "count"), [(seed, 2 + seed % 4) for seed in range(2, 10)])
def test_random_noisy_circuits(seed, count):
    rng, circuit = np.random.default_rng(seed), random_circuit(seed, count)
    x, t = rng.normal(size=(2, count)), np.array([0.3, *rng.normal(size=2)])
    steps = rng.normal(size=x.shape), rng.normal(size=3)
    tensors = [torch.tensor(array, requires_grad=True) for array in (x, t)]
    results = ours(circuit, count)(*tensors)
    assert_same(results, mixed(circuit, count)(x, t), 1e-7)
    slope = sum((g.numpy() * step).sum() for g, step in zip(torch.autograd.grad(loss(results), tensors), steps))
    ahead, behind = (loss(mixed(circuit, count)(x + h * steps[0], t + h * steps[1])) for h in (1e-5, -1e-5))
    assert_same(slope, (ahead - behind) / 2e-5, 1e-6)


def test_entropies_of_a_mixed_state():
    def circuit():
        scramble(range(3))
        qml.DepolarizingChannel(0.3, 0)
        return qml.vn_entropy([0, 1]), qml.vn_entropy(range(3), 2), qml.mutual_info([0], [1, 2]), qml.purity(range(3))

    assert_same(ours(circuit, 3)(), mixed(circuit)(), 1e-7)


@pytest.mark.parametrize("rows", [(), (2,)])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_density_matrix_as_input(is_late, rows, rng):
    def circuit(root):
        if is_late:
            scramble(range(3))
        square = root @ qml.math.conj(qml.math.swapaxes(root, -1, -2))
        qml.QubitDensityMatrix(square / qml.math.einsum("...ii", square)[..., None, None], [2, 0])
        qml.CRX(0.7, [0, 1])
        return qml.state()

    root = random_state(rng, *rows, 4, 4)
    want = np.stack([mixed(circuit)(each) for each in root]) if rows else mixed(circuit)(root)
    assert_same(ours(circuit, 3)(root), want)
    assert torch.autograd.gradcheck(
        lambda r: loss(ours(circuit, 3)(r)), torch.tensor(root, requires_grad=True), fast_mode=True
    )


def test_a_batch_of_strengths():
    circuit, strengths = with_channel("GeneralizedAmplitudeDamping"), torch.tensor([0.1, 0.5, 0.9]).double()
    assert_same(ours(circuit, 3)([strengths, 0.9]), np.stack([mixed(circuit)([p.item(), 0.9]) for p in strengths]))


def noise_model(strength):
    def after_rotations(op, **_):
        qml.AmplitudeDamping(strength, op.wires)

    gates = {qml.noise.op_in([qml.RX, qml.RY]): after_rotations}
    gates[qml.noise.op_eq(qml.CNOT)] = lambda op, **_: qml.PauliError("XZ", 0.05, op.wires)
    return qml.NoiseModel(gates, {qml.noise.meas_eq(qml.expval): qml.noise.partial_wires(qml.BitFlip, 0.1)})


def layered(x, w):
    qml.AngleEmbedding(x, range(3))
    qml.BasicEntanglerLayers(w, range(3), qml.RY)
    return qml.expval(Z(0)), qml.probs([1, 2])


def test_a_noise_model_with_a_trainable_strength(rng):
    def gradients(qnode):
        x, w, p = (torch.tensor(array, requires_grad=True) for array in arrays)
        results = qml.add_noise(qnode, noise_model(p))(x, w)
        return results, torch.autograd.grad(loss(results), (x, w, p))

    arrays = rng.normal(size=(4, 3)), rng.normal(size=(2, 3)), np.array(0.2)
    assert_same(gradients(ours(layered, 3)), gradients(mixed(layered)), 1e-6)


def test_noise_added_to_the_device(rng):
    x, w = rng.normal(size=3), rng.normal(size=(2, 3))
    devices = (qml.add_noise(qml.device(name, wires=3), noise_model(0.2)) for name in ("qdp.gpu", "default.mixed"))
    assert_same(*(qml.QNode(layered, device)(x, w) for device in devices), 1e-7)


@enable_x64()
def test_a_strength_under_jit():
    circuit, t = with_channel("DepolarizingChannel"), np.array([0.4, 0.9])
    assert_same(jax.jit(ours(circuit, 3))(t), mixed(circuit)(t), 1e-7)
    with pytest.raises(Exception, match="DepolarizingChannel"):
        jax.jit(ours(circuit, 3))(t + 1).block_until_ready()


def feed_forward(measure):
    def circuit(x):
        qml.AngleEmbedding(x, range(2), "Y")
        qml.BitFlip(0.2, 0)
        first = qml.measure(0, reset=True)
        qml.cond(first, qml.RX)(0.8, 1)
        qml.AmplitudeDamping(0.3, 1)
        qml.CRY(1.1, [1, 0])
        return measure(first)

    return circuit


@pytest.mark.parametrize("shots", [None, 30_000])
def test_noise_with_mid_circuit_measurements(shots, rng):
    circuit = feed_forward(lambda m: (qml.expval(Z(0) @ X(1)), qml.probs([0, 1]), qml.expval(m)))
    x = rng.normal(size=(2, 2))
    assert_same(ours(circuit, 2, {"seed": 0}, shots=shots)(x), mixed(circuit)(x), 0.03 if shots else 1e-7)


def test_a_channel_under_a_condition():
    def circuit():
        qml.RY(1.0, 0)
        qml.cond(qml.measure(0), qml.BitFlip)(0.3, 1)
        return qml.probs([1])

    assert_same(ours(circuit)()[1], 0.3 * np.sin(0.5) ** 2)


def test_forty_exact_measurements_of_one_wire():
    def circuit(angle):
        for _ in range(40):
            qml.RY(angle, 0)
            qml.cond(qml.measure(0, reset=True), qml.X)(1)
        return qml.expval(Z(1))

    angle = torch.tensor(0.2, dtype=torch.float64, requires_grad=True)
    got, want = ours(circuit, 2)(angle), angle.cos() ** 40
    assert_same(*((value, torch.autograd.grad(value, angle)) for value in (got, want)))


def test_shots_past_the_width_of_a_density_matrix():
    def circuit():
        qml.H(0)
        for wire in range(15):
            qml.CNOT([wire, wire + 1])
        qml.BitFlip(0.25, 7)
        return qml.sample()

    bits = ours(circuit, 16, {"seed": 0}, shots=400)()
    assert (np.delete(bits, 7, 1) == bits[:, :1]).all() and 70 < (bits[:, 7] != bits[:, 0]).sum() < 130


def test_a_shadow_of_a_noisy_state():
    def circuit():
        qml.RY(1.0, 0)
        qml.PhaseFlip(0.25, 0)
        return qml.shadow_expval(X(0))

    assert_same(ours(circuit, 1, {"seed": 0}, shots=5000)(), 0.5 * np.sin(1.0), 0.08)


class Leaky(qml.operation.Channel):
    @staticmethod
    def compute_kraus_matrices(p):
        return [p * np.eye(2)]


@pytest.mark.parametrize(
    ("operation", "error", "message"),
    [
        (lambda: qml.BitFlip(1.5, 0), ValueError, r"BitFlip got 1.5.*\[0,1\]"),
        (lambda: qml.AmplitudeDamping(torch.tensor(-0.1), 0), ValueError, "AmplitudeDamping got -0.1"),
        (lambda: qml.PhaseFlip(np.array([0.1, 2.0]), 0), ValueError, "PhaseFlip got 2"),
        (lambda: qml.DepolarizingChannel(np.nan, 0), ValueError, "DepolarizingChannel got nan"),
        (lambda: qml.ResetError(0.7, 0.7, 0), ValueError, "ResetError got 0.7, 0.7"),
        (lambda: qml.ThermalRelaxationError(0.1, 1.0, 3.0, 0.1, 0), ValueError, "ThermalRelaxationError.*2 . t1"),
        (lambda: Leaky(0.5, 0), ValueError, "'Leaky' does not preserve the trace"),
        (lambda: qml.QubitDensityMatrix(np.eye(2), 0), ValueError, "QubitDensityMatrix.*trace of 1"),
        (lambda: qml.QubitDensityMatrix(np.eye(4) / 4, 0), ValueError, "QubitDensityMatrix"),
        (lambda: qml.ctrl(qml.BitFlip(0.1, 0), 1), DeviceError, "BitFlip is not unitary"),
        (lambda: qml.TritFlip(0.1, 0.1, 0.1, 0), DeviceError, "TritFlip"),
        (lambda: qml.PauliError("X" * 18, 0.1, range(18)), ValueError, "PauliError.*GiB"),
    ],
)
def test_bad_channels(operation, error, message):
    with pytest.raises(error, match=message):
        ours(lambda: (operation(), qml.expval(Z(0)))[1])()
