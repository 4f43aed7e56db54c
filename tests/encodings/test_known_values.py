"""Small inputs with values worked out by formula, and gradients against finite differences."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import qdp_plugins as qdp
from tests.encodings.samples import SMOOTH, distance, sample

KNOWN = [
    ([np.pi / 2, np.pi], "phase", {}, [0.5, 0.5j, -0.5, -0.5j]),
    ([np.pi / 2, np.pi], "phase", {"bit_order": "big"}, [0.5, -0.5, 0.5j, -0.5j]),
    ([0.5, 0.25], "angle", {}, [0.850301, 0.464521, 0.217117, 0.118612]),
    (np.array([150, 200], np.uint8), "amplitude", {}, [0.6, 0.8]),
    (np.array([3e-30, 4e-30], np.float32), "amplitude", {}, [0.6, 0.8]),
    (np.array([3e30, 4e30], np.float32), "amplitude", {}, [0.6, 0.8]),
    (np.array([3e4, 4e4], np.float16), "amplitude", {}, [0.6, 0.8]),
    ([1, 2, -2], "amplitude", {}, [1 / 3, 2 / 3, -2 / 3, 0]),
    ([[1, 0], [1, 1]], "basis", {}, [[0, 1, 0, 0], [0, 0, 0, 1]]),
    ([[1, 0]], "basis", {"bit_order": "big"}, [[0, 0, 1, 0]]),
    ([1, 0], "basis", {"num_qubits": 2}, [[0, 1, 0, 0], [1, 0, 0, 0]]),
    ([[2], [3]], "basis", {"num_qubits": 2}, [[0, 0, 1, 0], [0, 0, 0, 1]]),
    (2, "basis", {"num_qubits": 2}, [0, 0, 1, 0]),
    (
        [0.3, 0.7],
        "iqp-embedding",
        {},
        [0.411251 - 0.284381j, 0.476923 + 0.150147j, 0.497745 - 0.047429j, 0.461498 + 0.192404j],
    ),
    (
        [0.3, 0.7],
        "zz-feature-map",
        {"reps": 1},
        [0.5, -0.166204 + 0.471568j, -0.454078 + 0.209317j, -0.208073 + 0.454649j],
    ),
    (
        [0.3, 0.7, 0.21],
        "iqp",
        {},
        [0.768300 + 0.468838j, 0.114122 - 0.146730j, 0.209369 - 0.321078j, -0.091790 - 0.001030j],
    ),
]


@pytest.mark.parametrize(("x", "name", "options", "expected"), KNOWN)
def test_known_states(backend, x, name, options, expected):
    assert distance(qdp.encode(x, name, **options), np.array(expected)) < 2e-6


@pytest.mark.parametrize(
    ("x", "observable", "expected"),
    [
        ([3, 4], np.diag([1, -1]), [0.3072, -0.2304]),
        ([0.6, 0.8], np.diag([1, -1]), [1.536, -1.152]),
        ([1, 0, 0, 0], np.kron([[0, 1], [1, 0]], np.eye(2)), [0, 0, 2, 0]),
        ([3e200, 4e200], np.diag([1, -1]), [0.3072e-200, -0.2304e-200]),
    ],
)
def test_amplitude_gradients_go_through_the_norm(backend, x, observable, expected):
    x = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    state = qdp.encode(x, "amplitude").cpu()
    torch.vdot(state, torch.tensor(observable + 0j) @ state).real.backward()
    assert_close(x.grad, torch.tensor(expected, dtype=torch.float64), rtol=1e-12, atol=0)


DIFFERENTIATED = [
    *((name, {}) for name in SMOOTH),
    ("angle-embedding", {"rotation": "Z", "num_qubits": 4}),
    ("iqp-embedding", {"n_repeats": 2, "pattern": [(0, 2), (2, 0)]}),
    ("zz-feature-map", {"reps": 0}),
    ("zz-feature-map", {"data_map_func": lambda x: np.prod(np.sin(x)), "bit_order": "big"}),
    ("pauli-feature-map", {"paulis": ["Y", "XZY"]}),
]


def loss_of(name, **options):
    def loss(x):
        parts = torch.view_as_real(qdp.encode(x, name, **options).cpu()).double()
        return (parts * torch.arange(parts.numel()).view(parts.shape).cos()).sum()

    return loss


@pytest.mark.parametrize(("name", "options"), DIFFERENTIATED)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float64, 1e-6)])
def test_gradients_equal_finite_differences(backend, monkeypatch, name, options, dtype, tolerance):
    x, loss = torch.from_numpy(sample(name)).to(dtype).requires_grad_(), loss_of(name, **options)
    loss(x).backward()
    monkeypatch.setenv("QDP_BACKEND", "torch")
    steps = 1e-6 * torch.eye(x.numel(), dtype=torch.float64).view(-1, *x.shape)
    slopes = torch.stack([(loss(x.detach() + step) - loss(x.detach() - step)) / 2e-6 for step in steps])
    assert x.grad.dtype is dtype
    assert_close(x.grad.double(), slopes.view(x.shape), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(("name", "options"), DIFFERENTIATED)
def test_second_derivatives_equal_finite_differences(name, options):
    x = torch.from_numpy(sample(name, rows=1)).requires_grad_()
    assert torch.autograd.gradgradcheck(loss_of(name, **options), [x], fast_mode=True, nondet_tol=1e-12)


def test_complex_amplitudes_are_differentiable_twice(backend):
    x = torch.tensor([[1 + 2j, -1j, 0.5]], dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(loss_of("amplitude"), [x], fast_mode=True)
    assert torch.autograd.gradgradcheck(loss_of("amplitude"), [x], fast_mode=True)


@pytest.mark.parametrize(("name", "options"), DIFFERENTIATED)
def test_per_sample_gradients_under_vmap(name, options):
    x, loss = torch.from_numpy(sample(name, rows=3)).requires_grad_(), loss_of(name, **options)
    expected = sum(torch.autograd.grad(loss(row), x)[0] for row in x)
    assert_close(torch.vmap(torch.func.grad(loss), in_dims=1)(x.T), expected)
