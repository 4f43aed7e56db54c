"""The README's first screen on the Triton kernels, at their real sizes."""

import pytest
import torch
from torch.testing import assert_close

import qdp_plugins as qdp
from qdp_plugins.cli import main

pytestmark = pytest.mark.usefixtures("on_triton")
ROWS = 256 if torch.cuda.is_available() else 2


def test_the_training_step():
    qml = pytest.importorskip("pennylane")

    def model(x, weights):
        qml.AngleEmbedding(x, wires=range(8))
        qml.StronglyEntanglingLayers(weights, wires=range(8))
        return qml.expval(qml.Z(0))

    def step(device, x, weights):
        values = qml.QNode(model, qml.device(device, wires=8))(x, weights.requires_grad_())
        return values.float(), torch.autograd.grad(values.mean(), weights)[0].float()

    generator = torch.Generator().manual_seed(0)
    x, weights = torch.rand(ROWS, 8, generator=generator), torch.rand(4, 8, 3, generator=generator)
    expected = step("default.qubit", x.double(), weights.double())
    assert_close(step("qdp.gpu", x, weights), expected, rtol=0, atol=2e-6)


def test_a_gram_matrix(monkeypatch):
    x = torch.rand(2 * ROWS, 8, generator=torch.Generator().manual_seed(0)) / 8
    matrix = qdp.gram(x, encoding="zz-feature-map")
    monkeypatch.setenv("QDP_BACKEND", "torch")
    states = qdp.encode(x.double(), "zz-feature-map").cpu()
    assert_close(matrix.double(), (states.conj() @ states.T).abs().square(), rtol=0, atol=3e-6)


def test_qdp_check(capsys):
    pytest.importorskip("pennylane")
    assert main(["check"]) == 0
    assert "triton" in capsys.readouterr().out
