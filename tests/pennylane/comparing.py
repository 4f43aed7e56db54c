"""Runs a function on our device and on PennyLane's, and compares values and gradients."""

import warnings

import numpy as np
import pennylane as qml
import torch

from qdp_plugins.pennylane.exact import exact_job
from qdp_plugins.pennylane.jobs import Context
from qdp_plugins.pennylane.sampled import sampled_job
from qdp_plugins.simulation import Settings

warnings.filterwarnings("ignore", "qdp.gpu found no GPU")


def ours(function, wires=None, options=None, **settings):
    return qml.QNode(function, qml.device("qdp.gpu", wires=wires, **options or {}), **settings)


def theirs(function, wires=None, name="default.qubit", **settings):
    return qml.QNode(function, qml.device(name, wires=wires), **settings)


def job_of(*operations, measurements=(), shots=None):
    """What the device hands the core."""
    tape = qml.tape.QuantumScript(operations, measurements, shots)
    return (sampled_job if shots else exact_job)(tape, Context(None, Settings(), np.random.default_rng(0)))


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, list | tuple) else [result]


def assert_same(got, want, tolerance=1e-10):
    assert len(leaves(got)) == len(leaves(want))
    for pair in zip(leaves(got), leaves(want)):
        a, b = (part.numpy(force=True) if torch.is_tensor(part) else np.asarray(part) for part in pair)
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=0, equal_nan=False)


def assert_matches(function, *arguments, wires=None, tolerance=1e-10):
    assert_same(ours(function, wires)(*arguments), theirs(function, wires)(*arguments), tolerance)


def loss(result):
    """A real number that depends on every entry of every result, in any interface."""
    total = 0.0
    for leaf in leaves(result):
        weights = np.cos(np.arange(np.prod(leaf.shape, dtype=int)) + 0.3).reshape(leaf.shape)
        weights = qml.math.convert_like(weights, leaf)
        imaginary = qml.math.imag(leaf) if "complex" in qml.math.get_dtype_name(leaf) else 0.0
        total = total + qml.math.sum(weights * qml.math.real(leaf) + weights**2 * imaginary)
    return total


def torch_gradients(qnode, *arrays):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    result = qnode(*tensors)
    return result, torch.autograd.grad(loss(result), tensors, materialize_grads=True)


def assert_gradients_match(function, *arrays, wires=None, tolerance=1e-9):
    got, want = (torch_gradients(make(function, wires), *arrays) for make in (ours, theirs))
    assert_same(got, want, tolerance)


def assert_gradients_match_differences(function, *arrays, wires=None):
    """Along one random direction, with PennyLane's simulator giving the values."""
    rng, reference = np.random.default_rng(0), theirs(function, wires)
    steps = [rng.normal(size=np.shape(array)) for array in arrays]
    result, gradients = torch_gradients(ours(function, wires), *arrays)
    ahead, behind = (loss(reference(*(a + h * s for a, s in zip(arrays, steps)))) for h in (1e-6, -1e-6))
    assert_same(result, reference(*arrays))
    assert_same(sum((g.numpy().real * s).sum() for g, s in zip(gradients, steps)), (ahead - behind) / 2e-6, 2e-7)


def random_state(rng, *shape):
    state = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return state / np.linalg.norm(state, axis=-1, keepdims=True)


def random_unitary(rng, size):
    return np.linalg.qr(random_state(rng, size, size))[0]


def scramble(wires):
    """Leaves an entangled state with no symmetry to hide a mistake."""
    wires = list(wires)
    qml.StronglyEntanglingLayers(np.random.default_rng(1).normal(size=(2, len(wires), 3)), wires)
