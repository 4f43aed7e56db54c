"""Gradients of kernel matrices, against finite differences and closed forms."""

import math
from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from torch.autograd import gradcheck, gradgradcheck

import qdp_plugins as qdp
from qdp_plugins.gram_matrices import KINDS, comparison


def leaf(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).requires_grad_()


@pytest.fixture(params=["one tile", "tiles", "blocks"])
def cut(request, tile_rows, monkeypatch):
    torch.manual_seed(0)
    if request.param == "tiles":
        tile_rows(2)
    if request.param == "blocks":
        monkeypatch.setattr(comparison, "CPU_BLOCK", (2, 100))
        monkeypatch.setattr(comparison, "GPU_BLOCK", (2, 100))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("encoding", "width"), [("iqp-z", 7), ("angle", 5), ("iqp-embedding", 2), ("amplitude", 3)])
def test_features(cut, encoding, width, kind):
    gram = partial(qdp.gram, encoding=encoding, kind=kind)
    x, y = leaf(3, width), leaf(4, width, seed=1)
    assert gradcheck(gram, [x], fast_mode=True, nondet_tol=1e-12)
    assert gradcheck(gram, [x, y], fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ["phase", "iqp-embedding"])
def test_second_derivatives(cut, encoding, kind):
    assert gradgradcheck(
        partial(qdp.gram, encoding=encoding, kind=kind), [leaf(3, 2)], fast_mode=True, nondet_tol=1e-12
    )


def test_complex_features(cut):
    gram = partial(qdp.gram, encoding="amplitude", kind="overlap")
    assert gradcheck(gram, [leaf(3, 2, dtype=torch.complex128)], nondet_tol=1e-12)


def test_equal_sides_keep_their_own_gradients():
    assert gradcheck(partial(qdp.gram, encoding="iqp-embedding"), [leaf(2, 2), leaf(2, 2)], nondet_tol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_of_a_qiskit_circuit(cut, kind):
    feature_map = zz_feature_map(2)
    circuit = real_amplitudes(2, reps=1).compose(feature_map)

    def gram(x, weights):
        return qdp.gram(x, encoding=circuit, inputs=feature_map.parameters, weights=weights, kind=kind)

    assert gradcheck(gram, [leaf(3, 2), leaf(4, seed=1)], fast_mode=True, nondet_tol=1e-12)


def scaled(x, weights):
    for k in range(2):
        qml.RY(weights[k] * x[..., k], k)
    qml.CNOT([0, 1])


def test_weights_that_a_function_closes_over(cut):
    x = leaf(3, 2).detach().numpy()
    assert gradcheck(lambda w: qdp.gram(x, encoding=lambda row: scaled(row, w)), [leaf(2)], nondet_tol=1e-12)


def test_alignment_trains():
    x = np.random.default_rng(0).normal(size=(30, 2))
    labels = torch.tensor(np.sign(x[:, 0]))  # the second feature is noise
    weights = torch.ones(2, dtype=torch.float64, requires_grad=True)
    optimiser, alignments = torch.optim.Adam([weights], lr=0.1), []
    for _ in range(20):
        matrix = qdp.gram(x, encoding=scaled, weights=weights)
        alignments.append(labels @ matrix @ labels / (len(x) * matrix.norm()))
        optimiser.zero_grad()
        (-alignments[-1]).backward()
        optimiser.step()
    assert alignments[-1] > alignments[0] + 0.05
    assert abs(weights[1]) < 0.5 < weights[0]


@pytest.mark.parametrize("encoding", ["angle", "iqp-embedding"])
def test_single_precision_on_each_backend(backend, tile_rows, encoding):
    tile_rows(2)
    single = leaf(3, 3, dtype=torch.float32)
    double = single.detach().double().requires_grad_()
    for x in single, double:
        qdp.gram(x, encoding=encoding).square().sum().backward()
    torch.testing.assert_close(single.grad.double(), double.grad, rtol=0, atol=1e-5)


def test_second_derivatives_on_each_backend(backend, tile_rows):
    def curvature(x):
        (grad,) = torch.autograd.grad(qdp.gram(x, encoding="iqp-embedding").sum(), x, create_graph=True)
        return torch.autograd.grad(grad.square().sum(), x)

    want = curvature(leaf(2, 2))
    tile_rows(1)
    torch.testing.assert_close(curvature(leaf(2, 2)), want)


def test_784_features():
    x = (0.02 * leaf(50, 784)).detach().requires_grad_()
    seed, saved = leaf(50, 50).detach(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        matrix = qdp.gram(x, encoding="angle")
    assert max(saved) <= 4 * x.numel()  # nothing for each pair of rows and qubit
    want = torch.autograd.grad((x[:, None] - x).cos().prod(2).square(), x, seed)
    torch.testing.assert_close(torch.autograd.grad(matrix, x, seed), want, rtol=0, atol=1e-12)


def test_an_orthogonal_qubit_has_a_gradient():
    x = torch.tensor([[0.0] * 7, [math.pi / 2] + [0.0] * 6], dtype=torch.float64, requires_grad=True)
    qdp.gram(x, encoding="angle", kind="overlap")[0, 1].real.backward()
    np.testing.assert_allclose(x.grad, [[1] + [0] * 6, [-1] + [0] * 6], atol=1e-14)


@pytest.mark.parametrize("encoding", ["phase", "iqp-embedding"])
def test_torch_func(cut, encoding):
    gram, batches = partial(qdp.gram, encoding=encoding), leaf(2, 3, 2).detach()
    torch.testing.assert_close(torch.func.vmap(gram)(batches), torch.stack([gram(x) for x in batches]))
    jacobians = torch.stack([torch.autograd.functional.jacobian(gram, x) for x in batches])
    torch.testing.assert_close(torch.func.jacrev(gram)(batches[0]), jacobians[0])
    grads = torch.func.vmap(torch.func.grad(lambda x: gram(x).sum()))(batches)
    torch.testing.assert_close(grads, jacobians.sum((1, 2)))


def test_the_result_may_change_in_place(cut):
    def ridged(x):
        matrix = qdp.gram(x, encoding="iqp-embedding")
        matrix.diagonal().add_(0.1)
        return matrix.mul_(2)

    assert gradcheck(ridged, [leaf(3, 2)], fast_mode=True, nondet_tol=1e-12)


def test_zero_rows_have_a_gradient():
    x = leaf(2, 3)
    qdp.gram(x, x[:0], encoding="angle").sum().backward()
    assert torch.equal(x.grad, torch.zeros_like(x))
