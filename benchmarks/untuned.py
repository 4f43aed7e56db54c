"""What nothing was tuned for: odd sizes, other precisions and interfaces, per-row weights, depth, noise, feedback."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from benchmarks.harness import DEVICE, Case, Rival
from benchmarks.training import LAYERS, LIGHTNING, every_z, forward, inputs, qnode, step, templates, training

TWICE = 2  # the least that we want against any peer


def against_default(work: str, x: Tensor, w: Tensor, model: Any = templates, peer: str = "default.qubit") -> Case:
    rows, count = x.shape
    rival = Rival(peer, partial(step, qnode(model, peer, count), x, w), TWICE)
    return Case(work, f"{count}x{rows}", step(qnode(model, "qdp.gpu", count), x, w), [rival], 1e-3)


def weights(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(DEVICE).requires_grad_()


def per_row_weights(x: Tensor, w: Tensor) -> Any:
    wires = range(x.shape[1])
    qml.AngleEmbedding(x, wires, "Y")
    for layer in w.unbind(1):
        for wire in wires:
            qml.Rot(*layer[:, wire].T, wire)
        for wire in wires[:-1]:
            qml.CNOT([wire, wire + 1])
    return every_z(len(wires))


def in_autograd(count: int, rows: int) -> Case:
    x, w = (tensor.double().numpy(force=True) for tensor in inputs(count, rows))

    def gradient(name: str, rows: int) -> Callable[[], Any]:
        node = qnode(templates, name, count)
        return partial(qml.grad(lambda w: qml.math.sum(qml.math.stack(node(x[:rows], w)))), qml.numpy.array(w))

    rivals = [
        Rival("default.qubit", partial(gradient, "default.qubit", rows), TWICE),
        Rival(LIGHTNING, partial(gradient, LIGHTNING, 2), TWICE, rows / 2, compare=False),
    ]
    return Case("Training step, autograd", f"{count}x{rows}", gradient("qdp.gpu", rows), rivals)


def in_numpy(count: int, rows: int) -> Case:
    x, w = (tensor.double().numpy(force=True) for tensor in inputs(count, rows))

    def model(x: np.ndarray) -> Any:
        qml.AngleEmbedding(x, range(count))
        qml.StronglyEntanglingLayers(w, range(count))
        return qml.probs([0, 1, 2])

    return forward("NumPy in and out", model, count, x, TWICE)


def noisy_chain(count: int, x: Tensor, w: Tensor) -> Any:
    """Two layers, so that the first wire's result is the same on a chain of 4 wires as on any longer one."""
    qml.AngleEmbedding(x[:, :count], range(count), "Y")
    for start, layer in enumerate(w[:2]):
        for wire in range(count):
            qml.Rot(*layer[wire], wire)
        for wire in range(1 - start, count - 1, 2):
            qml.CNOT([wire, wire + 1])
        for wire in range(count):
            qml.DepolarizingChannel(0.01, wire)
    return every_z(count)


def noisy_and_wide(count: int, rows: int, peer_count: int = 6) -> Case:
    """No peer holds this, so the peer runs only the first few wires, which favours it."""
    x, w = inputs(count, rows)

    def first_wire(name: str, count: int) -> Callable[[], Any]:
        call = step(qnode(partial(noisy_chain, count), name, count), x, w)
        return lambda: call()[0][:, 0]

    rival = Rival(f"default.mixed on {peer_count} of the wires", partial(first_wire, "default.mixed", peer_count))
    return Case("Noisy training step, wide", f"{count}x{rows}", first_wire("qdp.gpu", count), [rival])


def feedback(x: Tensor, w: Tensor) -> Any:
    count = w.shape[1]
    qml.AngleEmbedding(x, range(count), "Y")
    for layer in w:
        qml.StronglyEntanglingLayers(layer[None], range(count))
        qml.cond(qml.measure(0, reset=True), qml.RY)(layer[0, 0], 1)
    return every_z(count)


def with_feedback(count: int, rows: int) -> Iterator[Case]:
    x, w = inputs(count, rows)
    rival = Rival("default.qubit", partial(step, qnode(feedback, "default.qubit", None), x, w), TWICE)
    ours = step(qnode(feedback, "qdp.gpu", count), x, w)
    yield Case("Mid-circuit measurements", f"{count}x{rows}", ours, [rival], 1e-3)

    def sampled(name: str, method: str | None = None) -> Callable[[], Any]:
        node = qml.QNode(feedback, qml.device(name), shots=4000, mcm_method=method)
        return lambda: 1 + np.array(node(x[0].numpy(force=True), w.numpy(force=True)))

    methods = "tree-traversal", "deferred"
    rivals = [Rival(f"default.qubit, {each}", partial(sampled, "default.qubit", each), TWICE) for each in methods]
    yield Case("Mid-circuit measurements, 4,000 shots", f"{count}x1", sampled("qdp.gpu"), rivals, 0.15)


def cases() -> Iterator[Case]:
    for count, rows in [(7, 77), (13, 19)]:
        yield training("Training step, odd sizes", templates, count, rows, TWICE)
    x, w = inputs(11, 50)
    yield against_default("Training step, complex128", x.double(), w.detach().double().requires_grad_())
    yield against_default("Per-row weights", inputs(9, 60)[0], weights(60, LAYERS, 9, 3), per_row_weights)
    yield against_default("Training step, 100 layers", inputs(6, 20)[0], weights(100, 6, 3))
    yield in_autograd(7, 40)
    yield in_numpy(9, 100)
    yield noisy_and_wide(40, 32)
    yield from with_feedback(6, 16)
