"""Seeded circuits that mix noise, mid-circuit measurement, batches, light cones, shots and gradients."""

import os
import random

import jax
import numpy as np
import pennylane as qml
import pytest
import torch
from jax.experimental import enable_x64

from qdp_plugins.simulation import preparation

WIRES, ROWS, WEIGHTS = 4, 6, 4
SEEDS = range(int(os.environ.get("QDP_FUZZ_SEEDS", 6)))
ROTATIONS = [qml.RX, qml.RY, qml.RZ, qml.PhaseShift]
COUPLINGS = [qml.CRX, qml.CRY, qml.IsingZZ, qml.IsingXX, qml.SingleExcitation, qml.ControlledPhaseShift]
CHANNELS = [qml.AmplitudeDamping, qml.DepolarizingChannel, qml.PhaseDamping, qml.BitFlip]
MEASUREMENTS = [
    lambda: qml.expval(qml.Z(0)),
    lambda: qml.expval(qml.X(1) @ qml.Y(2) + 0.5 * qml.Z(3)),
    lambda: qml.probs([3, 2]),
    lambda: qml.var(qml.X(0) + qml.Z(1)),
    lambda: qml.purity([1]),
]


def random_circuit(seed, exact=True):
    """Odd seeds have noise, and two in three measure on the way."""

    def circuit(x, w):
        pick, outcomes = random.Random(seed), []

        def angle():
            return pick.choice([w[pick.randrange(WEIGHTS)], w[0] * x[..., pick.randrange(WIRES)], 0.7])

        qml.AngleEmbedding(x, range(WIRES), "Y")
        for kind in pick.choices("rrccxxu" + "nn" * (seed % 2) + "mii" * bool(seed % 3), k=14):
            first = pick.randrange(WIRES)
            pair = [first, first + 1 if first + 1 < WIRES else first - 1]
            if kind == "c":
                pick.choice(COUPLINGS)(angle(), pair)
            elif kind == "x":
                pick.choice([qml.CNOT, qml.CZ, qml.SWAP])(pair)
            elif kind == "u":
                qml.QubitUnitary(qml.CRot.compute_matrix(0.3, 1.1, pick.random()), pair)
            elif kind == "n":
                pick.choice(CHANNELS)(pick.choice([0.2, qml.math.sin(w[1]) ** 2 / 2]), first)
            elif kind == "m" and len(outcomes) < 2:
                outcomes.append(qml.measure(first, reset=pick.random() < 0.5))
            elif kind == "i" and outcomes:
                qml.cond(pick.choice([outcomes[-1], outcomes[0] == 0]), pick.choice(ROTATIONS))(angle(), first)
            else:
                pick.choice(ROTATIONS)(angle(), first)
        wanted = MEASUREMENTS[: pick.randint(2, 4 + exact)]
        return [measure() for measure in wanted] + [qml.expval(outcome) for outcome in outcomes[:1]]

    return circuit


def inputs(seed):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(ROWS, WIRES)), rng.normal(size=WEIGHTS)


def table(results):
    return qml.math.concatenate([qml.math.reshape(result, (ROWS, -1)) for result in results], axis=1)


def stock(circuit, x, w):
    node = qml.defer_measurements(qml.QNode(circuit, qml.device("default.mixed")))
    return np.stack([np.hstack(node(row, w)) for row in x])


def ours(circuit, **options):
    return qml.QNode(circuit, qml.device("qdp.gpu", seed=0), **options)


def results_and_gradients(interface, circuit, x, w):
    def loss(x, w):
        return qml.math.sum(qml.math.sin(table(ours(circuit)(x, w))))

    if interface == "torch":
        x, w = (torch.tensor(array, requires_grad=True) for array in (x, w))
        return table(ours(circuit)(x, w)).detach(), torch.autograd.grad(loss(x, w), (x, w), materialize_grads=True)
    if interface == "autograd":
        return table(ours(circuit)(x, w)), qml.grad(loss)(qml.numpy.array(x), qml.numpy.array(w))
    with enable_x64():
        return jax.jit(lambda x, w: (table(ours(circuit)(x, w)), jax.grad(loss, (0, 1))(x, w)))(x, w)


def check(seed, interface):
    circuit, (x, w), (dx, dw), step = random_circuit(seed), inputs(seed), inputs(seed + 1000), 1e-5
    results, (by_x, by_w) = results_and_gradients(interface, circuit, x, w)
    np.testing.assert_allclose(np.asarray(results)[:2], stock(circuit, x[:2], w), atol=1e-9)
    up, down = (np.sin(table(ours(circuit)(x + h * dx, w + h * dw))).sum() for h in (step, -step))
    slope = np.vdot(np.asarray(by_x), dx) + np.vdot(np.asarray(by_w), dw)
    np.testing.assert_allclose(slope, (up - down) / (2 * step), atol=1e-7)


@pytest.mark.parametrize("interface", ["torch", "autograd", "jax"])
@pytest.mark.parametrize("seed", SEEDS)
def test_each_interface(seed, interface):
    check(seed, interface)


@pytest.mark.parametrize("route", ["cones", "contraction"])
@pytest.mark.parametrize("seed", SEEDS)
def test_each_route(seed, route, force, monkeypatch):
    monkeypatch.setattr(preparation, "NARROW_BITS", 0)
    force(route)
    check(seed + 100, ["torch", "autograd"][seed // 2 % 2])


@pytest.mark.parametrize("seed", SEEDS[2::3])
def test_each_backend(seed, backend):
    circuit, (x, w) = random_circuit(seed + 198), inputs(seed)
    tensors = [torch.tensor(array, requires_grad=True) for array in (x[:1], w)]
    results = torch.cat([result.flatten() for result in ours(circuit)(*tensors)])
    np.testing.assert_allclose(results.detach().cpu(), stock(circuit, x[:1], w)[0], atol=1e-9)
    up, down = (stock(circuit, x[:1], w + h).sum() for h in (1e-5, -1e-5))
    (gradient,) = torch.autograd.grad(results.sum(), tensors[1])
    np.testing.assert_allclose(gradient.sum(), (up - down) / 2e-5, atol=1e-7)


@pytest.mark.parametrize("shots", [12, 20_000], ids=["trajectories", "exact"])
@pytest.mark.parametrize("seed", SEEDS)
def test_shots(seed, shots):
    circuit, (x, w), copies = random_circuit(seed + 300, exact=False), inputs(seed), 24_000 // shots
    results = qml.set_shots(ours(circuit), shots)(np.repeat(x[:1], copies, 0), w)
    expected = qml.defer_measurements(qml.QNode(circuit, qml.device("default.mixed")))(x[0], w)
    tape = qml.tape.make_qscript(circuit)(x[0], w)
    for result, mean, measurement in zip(results, expected, tape.measurements):
        bias = 1 - isinstance(measurement, qml.measurements.VarianceMP) / shots
        np.testing.assert_allclose(result.mean(0), bias * mean, atol=0.06)
