"""Whole circuits through a QNode: training steps with and without noise, the QFT, embeddings, shots and first calls."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from benchmarks.harness import DEVICE, ON_GPU, Case, Rival

LAYERS = 4
LIGHTNING = "lightning.gpu" if ON_GPU else "lightning.qubit"
LIGHTNING_ROWS = 2  # it runs one row at a time, so a few are timed and scaled
Model = Callable[[Tensor, Tensor], Any]  # of [rows, qubits] features and [layers, qubits, 3] weights


def every_z(count: int) -> list[Any]:
    return [qml.expval(qml.Z(wire)) for wire in range(count)]


def templates(x: Tensor, w: Tensor) -> Any:
    qml.AngleEmbedding(x, range(w.shape[1]), "Y")
    qml.StronglyEntanglingLayers(w, range(w.shape[1]))
    return every_z(w.shape[1])


def gate_by_gate(x: Tensor, w: Tensor) -> Any:
    count = w.shape[1]
    for wire in range(count):
        qml.RY(x[..., wire], wire)
    for layer in w:
        for wire, angles in enumerate(layer):
            qml.Rot(*angles, wire)
        for wire in range(count):
            qml.CNOT([wire, (wire + 1) % count])
    return every_z(count)


def reuploading(x: Tensor, w: Tensor) -> Any:
    for layer in w:
        qml.AngleEmbedding(x, range(w.shape[1]), "Y")
        qml.StronglyEntanglingLayers(layer[None], range(w.shape[1]))
    return every_z(w.shape[1])


def convolutional(x: Tensor, w: Tensor) -> Any:
    wires = list(range(w.shape[1]))
    qml.AngleEmbedding(x, wires, "Y")
    for layer in w:
        for first, second in [*zip(wires[::2], wires[1::2]), *zip(wires[1::2], wires[2::2])]:
            qml.U3(*layer[0], first)
            qml.U3(*layer[1], second)
            for gate, angle in zip((qml.IsingXX, qml.IsingYY, qml.IsingZZ), layer[2]):
                gate(angle, [first, second])
        for kept, dropped in zip(wires[::2], wires[1::2]):
            qml.CRY(layer[3, 0], [dropped, kept])
        wires = wires[::2]
    return every_z(1)


def hamiltonian(count: int) -> Model:
    rng = np.random.default_rng(0)
    words = [
        qml.prod(*((qml.X, qml.Y, qml.Z)[rng.integers(3)](int(wire)) for wire in rng.permutation(count)[:3]))
        for _ in range(100)
    ]
    observable = qml.Hamiltonian(rng.normal(size=100), words)

    def model(x: Tensor, w: Tensor) -> Any:
        qml.AngleEmbedding(x, range(count), "Y")
        qml.StronglyEntanglingLayers(w, range(count))
        return [qml.expval(observable)]

    return model


def inputs(count: int, rows: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(0)
    x, w = (torch.randn(shape, generator=generator).to(DEVICE) for shape in [(rows, count), (LAYERS, count, 3)])
    return x, w.requires_grad_()


def qnode(
    function: Callable[..., Any], name: str, count: int | None, shots: int | None = None, trains: bool = True
) -> Any:
    """On each device at its best settings."""
    if name == LIGHTNING:
        settings = {"diff_method": "adjoint", "device_vjp": True} if trains else {"diff_method": None}
        return qml.QNode(function, qml.device(name, wires=count, c_dtype=np.complex64), shots=shots, **settings)
    node = qml.QNode(function, qml.device(name, wires=count), shots=shots)
    if name == "qdp.gpu" or not ON_GPU:
        return node

    def on_the_gpu(*arguments: Any) -> Any:
        with torch.device(DEVICE):  # default.qubit makes its constants on torch's default device
            return node(*arguments)

    return on_the_gpu


def step(node: Callable[..., Any], x: Tensor, w: Tensor, with_gradient: bool = True) -> Callable[[], Any]:
    """Forward and backward. A peer that runs only some of the rows has another gradient, so it leaves it out."""

    def call() -> tuple[Tensor, ...]:
        outputs = torch.stack(node(x, w), 1)
        gradient = torch.autograd.grad(outputs.sum(), w)
        return (outputs, *gradient) if with_gradient else (outputs,)

    return call


class IdleDevice(qml.devices.Device):
    """Simulates nothing, which leaves the time that PennyLane and autograd take on any device."""

    class Nothing(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Tensor, w: Tensor) -> tuple[Tensor, ...]:
            ctx.shape = w.shape
            return torch.empty_like(x).unbind(1)

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
            return None, gradients[0].new_empty(ctx.shape)

    def supports_derivatives(self, execution_config: Any = None, circuit: Any = None) -> bool:
        return True

    def setup_execution_config(self, config: Any = None, circuit: Any = None) -> Any:
        return replace(config, gradient_method="backprop", use_device_gradient=True)

    def execute(self, circuits: Any, execution_config: Any = None) -> Any:
        return tuple(self.Nothing.apply(*tape.get_parameters(trainable_only=False)) for tape in circuits)


def tensorcircuit_step(x: Tensor, w: Tensor) -> Callable[[], Any]:
    """The model of `templates`, compiled by JAX."""
    import jax
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex64")
    tc.set_contractor("plain" if x.shape[1] > 8 else "greedy")
    count = x.shape[1]

    def one_row(features: Any, weights: Any) -> Any:
        circuit = tc.Circuit(count)
        for wire in range(count):
            circuit.ry(wire, theta=features[wire])
        for layer in range(LAYERS):
            for wire in range(count):
                phi, theta, omega = weights[layer, wire]
                matrix = tc.gates.rz(theta=omega).tensor @ tc.gates.ry(theta=theta).tensor
                circuit.any(wire, unitary=matrix @ tc.gates.rz(theta=phi).tensor)
            for wire in range(count):
                circuit.cnot(wire, (wire + layer % (count - 1) + 1) % count)
        state = circuit.state()
        weights = state.real**2 + state.imag**2
        halves = [weights.reshape(1 << wire, 2, -1).sum((0, 2)) for wire in range(count)]
        return jax.numpy.stack([half[0] - half[1] for half in halves])

    def total(weights: Any, features: Any) -> Any:
        outputs = jax.vmap(one_row, (0, None))(features, weights)
        return outputs.sum(), outputs

    compiled = jax.jit(jax.grad(total, has_aux=True))
    arrays = [jax.numpy.asarray(tensor.numpy(force=True)) for tensor in (w, x)]
    return lambda: jax.block_until_ready(compiled(*arrays))[::-1]


def training(work: str, model: Model, count: int, rows: int, target: float | None, *others: Rival) -> Case:
    x, w = inputs(count, rows)
    few = min(rows, LIGHTNING_ROWS)
    rivals = [
        Rival("default.qubit", lambda: step(qnode(model, "default.qubit", count), x, w), target),
        Rival(LIGHTNING, lambda: step(qnode(model, LIGHTNING, count), x[:few], w, False), target, rows / few),
    ]
    return Case(work, f"{count}x{rows}", step(qnode(model, "qdp.gpu", count), x, w), [*rivals, *others], 1e-3)


def training_steps() -> Iterator[Case]:
    if ON_GPU:  # qubits, rows, and the targets against PennyLane's devices and against TensorCircuit-NG
        sizes = [(4, 32, 20, None), (8, 256, 20, 2), (10, 100, None, None)]
        sizes += [(*size, 100, 15) for size in [(12, 256), (12, 4096), (16, 64), (20, 16), (24, 2)]]
    else:
        sizes = [(4, 32, 5, None), (8, 256, 5, 5), (10, 100, 5, 0), (12, 256, 80, 40), (16, 16, 5, 0), (18, 2, 30, 0)]
    for count, rows, target, against_jax in sizes:
        x, w = inputs(count, rows)
        others = []
        if against_jax != 0:  # its compilation takes most of this suite's time, so some sizes go without it
            others.append(
                Rival("TensorCircuit-NG", partial(tensorcircuit_step, x, w), against_jax, needs="tensorcircuit")
            )
        if count <= 8:
            idle = partial(step, qml.QNode(templates, IdleDevice(count)), x, w)
            others.append(Rival("do-nothing device", idle, 1 / 1.3 if ON_GPU else None, compare=False))
        yield training("Training step", templates, count, rows, target, *others)


def other_models() -> Iterator[Case]:
    for count, rows in [(4, 8), (12, 256 if ON_GPU else 32)]:
        yield training("Gate by gate", gate_by_gate, count, rows, 1)
        yield training("Re-uploading", reuploading, count, rows, 1)
        yield training("Convolutional", convolutional, count, rows, 20 if count == 12 else 1)
        yield training("100-term Hamiltonian", hamiltonian(count), count, rows, 1)


def noisy(x: Tensor, w: Tensor) -> Any:
    qml.AngleEmbedding(x, range(w.shape[1]), "Y")
    for layer in w:
        qml.StronglyEntanglingLayers(layer[None], range(w.shape[1]))
        for wire in range(w.shape[1]):
            qml.DepolarizingChannel(0.01, wire)
            qml.AmplitudeDamping(0.02, wire)
    return every_z(w.shape[1])


def noisy_steps() -> Iterator[Case]:
    for count, rows, target in [(5, 32, 10), (7, 32, 30)]:
        x, w = inputs(count, rows)
        peer = Rival("default.mixed", partial(step, qnode(noisy, "default.mixed", count), x, w), target)
        yield Case("Noisy training step", f"{count}x{rows}", step(qnode(noisy, "qdp.gpu", count), x, w), [peer], 1e-3)


def steps_with_shots() -> Iterator[Case]:
    """By parameter shift. The two sides draw their own shots, so they agree only within that noise."""
    x, w = inputs(4, 32)
    peer = Rival("default.qubit", partial(step, qnode(templates, "default.qubit", 4, 1000), x, w))
    yield Case("Training step, 1,000 shots", "4x32", step(qnode(templates, "qdp.gpu", 4, 1000), x, w), [peer], 0.4)


def forward(work: str, function: Any, count: int, x: Tensor, target: float | None, shots: int | None = None) -> Case:
    def call(name: str, rows: int) -> Callable[[], Any]:
        return partial(qnode(function, name, count, shots, trains=False), x[:rows])

    few = min(len(x), LIGHTNING_ROWS)
    rivals = [
        Rival("default.qubit", partial(call, "default.qubit", len(x)), target),
        Rival(LIGHTNING, partial(call, LIGHTNING, few), target, len(x) / few),
    ]
    return Case(work, f"{count}x{len(x)}", call("qdp.gpu", len(x)), rivals, 0.3 if shots else 1e-4)


def fourier_transforms() -> Iterator[Case]:
    def transform(state: Tensor) -> Any:
        wires = range(state.shape[1].bit_length() - 1)
        qml.StatePrep(state, wires)
        qml.QFT(wires)
        return qml.state()

    for count in (20, 24, 28) if ON_GPU else (13, 20):
        state = torch.randn(1, 1 << count, dtype=torch.complex64, device=DEVICE) / 2 ** (count / 2)
        case = forward("QFT", transform, count, state, 2 if ON_GPU else None)
        bare = Rival("torch.fft", partial(partial, torch.fft.ifft, state, norm="ortho"), 0.9 if ON_GPU else None)
        default, lightning = case.rivals
        yield replace(case, rivals=[lightning, bare] if count > 20 else [default, lightning, bare])


def embeddings() -> Iterator[Case]:
    def iqp(x: Tensor) -> Any:
        qml.IQPEmbedding(x, range(x.shape[-1]), n_repeats=2)
        return qml.state()

    def sampled(x: Tensor) -> Any:
        qml.IQPEmbedding(x, range(x.shape[-1]), n_repeats=2)
        return qml.probs([0, 1])

    for count, rows in [(12, 16384), (16, 1024), (20, 64)] if ON_GPU else [(8, 64), (12, 256), (16, 16)]:
        yield forward("IQPEmbedding", iqp, count, inputs(count, rows)[0], 50 if ON_GPU else 250 if count > 8 else 10)
    yield forward("10,000 shots", sampled, 12, inputs(12, 64)[0], None, shots=10_000)


def first_calls() -> Iterator[Case]:
    """Each call builds a circuit that has not been planned. The very first also compiles or loads the kernels."""
    count, rows = (12, 256) if ON_GPU else (4, 32)
    x, w = inputs(count, rows)
    labels = map(str, itertools.count())

    def ours() -> Any:
        fresh_wires = dict(zip(range(count), labels))
        return step(qml.map_wires(qnode(templates, "qdp.gpu", None), fresh_wires), x, w)()

    rival = Rival("TensorCircuit-NG", lambda: lambda: tensorcircuit_step(x, w)(), 10, needs="tensorcircuit")
    yield Case("First call", f"{count}x{rows}", ours, [rival], 1e-3)


def cases() -> Iterator[Case]:
    groups = first_calls, training_steps, other_models, noisy_steps, steps_with_shots, fourier_transforms, embeddings
    for group in groups:
        yield from group()
