"""Training steps through a QdpLayer, where the host's time decides."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pennylane as qml
import torch
from torch import Tensor

from benchmarks import training
from benchmarks.harness import DEVICE, ON_GPU, Case, Rival
from qdp_plugins.pennylane import QdpLayer


def scaled_features(x: Tensor, w: Tensor) -> Any:
    """Re-uploading with a trainable scale and shift for each feature: arithmetic in every gate."""
    count = w.shape[1]
    for layer in w:
        for wire in range(count):
            qml.RY(layer[wire, 0] * x[..., wire] + layer[wire, 1], wire)
            qml.RZ(layer[wire, 2], wire)
        for wire in range(count - 1):
            qml.CZ([wire, wire + 1])
    return training.every_z(count)


def step(kind: type, device: str, model: training.Model, x: Tensor, w: Tensor) -> Callable[[], Any]:
    node = qml.QNode(lambda inputs, weights: model(inputs, weights), qml.device(device, wires=x.shape[1]))
    layer = kind(node, {"weights": tuple(w.shape)}, {"weights": w.detach().clone()})
    weights = layer.weights

    def call() -> tuple[Tensor, ...]:
        outputs = layer(x)
        return outputs, *torch.autograd.grad(outputs.sum(), weights)

    def on_the_gpu() -> tuple[Tensor, ...]:
        with torch.device(DEVICE):  # default.qubit makes its constants on torch's default device
            return call()

    return on_the_gpu if ON_GPU and device == "default.qubit" else call


def case(work: str, model: training.Model, count: int, rows: int, against_jax: float | None = None) -> Case:
    x, w = training.inputs(count, rows)
    rivals = [
        Rival(f"TorchLayer on {device}", partial(step, qml.qnn.TorchLayer, device, model, x, w))
        for device in ("default.qubit", "qdp.gpu")
    ]
    if against_jax:
        peer = partial(training.tensorcircuit_step, x, w)
        rivals.append(Rival("TensorCircuit-NG", peer, against_jax, needs="tensorcircuit"))
    return Case(work, f"{count}x{rows}", step(QdpLayer, "qdp.gpu", model, x, w), rivals, 1e-3)


def cases() -> Iterator[Case]:
    yield case("QdpLayer step", training.templates, 4, 32, 1 if ON_GPU else 3)
    yield case("QdpLayer step", training.templates, 8, 256, 2 if ON_GPU else 5)
    for count, rows in [(4, 32), (10, 64)]:
        yield case("QdpLayer, gate by gate", training.gate_by_gate, count, rows)
        yield case("QdpLayer, scaled features", scaled_features, count, rows)
        yield case("QdpLayer, convolutional", training.convolutional, count, rows)
