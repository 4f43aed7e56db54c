"""Small models written as users write them, gate by gate, and a step of training each under `jax.jit`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
from jax import Array

from benchmarks.harness import Case, Rival
from benchmarks.optimisers import LAYERS, QUBITS, ising_energy

ROWS = 32
JITTED = "default.qubit under jax.jit"


class Model(NamedTuple):
    num_qubits: int
    loss: Callable[[Any, Any, Array], Array]  # of a device, the weights and a batch of features
    weights: Any  # their shapes
    features: tuple[int, ...]


def classifier(circuit: Callable[[Any, Array], Any]) -> Callable[[Any, Any, Array], Array]:
    """The circuit is written for one row, and mapped over the batch."""

    def loss(device: Any, weights: Any, x: Array) -> Array:
        outputs = jax.vmap(qml.QNode(circuit, device), (None, 0))(weights, x)
        return jnp.mean((outputs - jnp.sign(x.reshape(len(x), -1)[:, 0])) ** 2)

    return loss


def layered(count: int) -> Model:
    def circuit(w: Array, x: Array) -> Any:
        for wire in range(count):
            qml.RY(x[wire], wire)
        for layer in range(len(w)):
            for wire in range(count):
                qml.Rot(w[layer, wire, 0], w[layer, wire, 1], w[layer, wire, 2], wire)
            for wire in range(count):
                qml.CNOT([wire, (wire + 1) % count])
        return qml.expval(qml.Z(0))

    return Model(count, classifier(circuit), (3, count, 3), (ROWS, count))


def reuploading(count: int = 2) -> Model:
    def circuit(w: dict[str, Array], x: Array) -> Any:
        for scales, shifts in zip(w["scales"], w["shifts"]):
            for wire in range(count):
                qml.Rot(*(scales[wire] * x[wire] + shifts[wire]), wire)
            for wire in range(count - 1):
                qml.CZ([wire, wire + 1])
        return qml.expval(qml.Z(0))

    return Model(count, classifier(circuit), dict.fromkeys(["scales", "shifts"], (4, count, 3)), (ROWS, count, 3))


def dressed(count: int = 4) -> Model:
    """Between two classical layers. PennyLane broadcasts its rows."""

    def circuit(w: Array, angles: Array) -> Any:
        for wire in range(count):
            qml.Hadamard(wire)
            qml.RY(angles[:, wire], wire)
        for layer in w:
            for wire in [*range(0, count - 1, 2), *range(1, count - 1, 2)]:
                qml.CNOT([wire, wire + 1])
            for wire in range(count):
                qml.RY(layer[wire], wire)
        return [qml.expval(qml.Z(wire)) for wire in range(count)]

    def loss(device: Any, w: dict[str, Array], x: Array) -> Array:
        outputs = jnp.stack(qml.QNode(circuit, device)(w["circuit"], jnp.tanh(x @ w["before"]) * np.pi / 2), 1)
        return -jnp.mean(jax.nn.log_softmax(outputs @ w["after"])[:, 0])

    return Model(count, loss, {"before": (8, count), "circuit": (4, count), "after": (count, 2)}, (ROWS, 8))


def tree(count: int = 4) -> Model:
    def circuit(w: Array, x: Array) -> Any:
        qml.AmplitudeEmbedding(x, range(count), normalize=True)
        angles, wires = iter(w), list(range(count))
        while wires[1:]:
            for wire in wires:
                qml.RY(next(angles), wire)
            for kept, dropped in zip(wires[::2], wires[1::2]):
                qml.CNOT([dropped, kept])
            wires = wires[::2]
        qml.RY(next(angles), 0)
        return qml.expval(qml.Z(0))

    return Model(count, classifier(circuit), (2 * count - 1,), (ROWS, 1 << count))


def convolutional(count: int = 6) -> Model:
    """It pools by measuring, and ends in a general gate on the qubits that are left."""

    def circuit(w: dict[str, Array], x: Array) -> Any:
        qml.AmplitudeEmbedding(x, range(count), normalize=True)
        wires = list(range(count))
        for layer in w["layers"]:
            for pair in [*zip(wires[::2], wires[1::2]), *zip(wires[1::2], wires[2::2])]:
                for gate, angle in zip((qml.IsingXX, qml.IsingYY, qml.IsingZZ), layer[:3]):
                    gate(angle, pair)
                qml.U3(*layer[3:6], pair[0])
                qml.U3(*layer[6:9], pair[1])
            for kept, dropped in zip(wires[::2], wires[1::2]):
                qml.cond(qml.measure(dropped), qml.U3)(*layer[9:], kept)
            wires = wires[::2]
        qml.ArbitraryUnitary(w["last"], wires)
        return qml.expval(qml.Z(0))

    return Model(count, classifier(circuit), {"layers": (2, 12), "last": (15,)}, (ROWS, 1 << count))


def born_machine(count: int = 6) -> Model:
    def circuit(w: Array) -> Any:
        for layer in w:
            for wire in range(count):
                qml.RX(layer[wire, 0], wire)
                qml.RZ(layer[wire, 1], wire)
            for wire in range(count):
                qml.CNOT([wire, (wire + 1) % count])
        return qml.probs(range(count))

    def loss(device: Any, w: Array, logits: Array) -> Array:
        return -jnp.sum(jax.nn.softmax(logits) * jnp.log(qml.QNode(circuit, device)(w) + 1e-3))

    return Model(count, loss, (3, count, 2), (1 << count,))


def overlap(count: int = 4) -> Model:
    """Metric learning: the fidelity of a pair of rows under a trainable embedding."""

    def embed(w: Array, x: Array) -> None:
        for layer in w:
            for wire in range(count):
                qml.RX(x[wire], wire)
            for wire in range(count):
                qml.IsingZZ(layer[0, wire], [wire, (wire + 1) % count])
            for wire in range(count):
                qml.RY(layer[1, wire], wire)

    def circuit(w: Array, pair: Array) -> Any:
        embed(w, pair[0])
        qml.adjoint(embed)(w, pair[1])
        return qml.expval(qml.Projector([0] * count, range(count)))

    return Model(count, classifier(circuit), (2, 2, count), (ROWS, 2, count))


def eigensolver() -> Model:
    return Model(QUBITS, lambda device, w, _: qml.QNode(ising_energy(), device)(w), (LAYERS, 2, QUBITS), (1,))


def natural_gradient_step(name: str) -> Callable[[], Any]:
    node, optimiser = qml.QNode(ising_energy(), qml.device(name, wires=QUBITS)), qml.QNGOptimizerQJIT(lam=0.01)
    angles = jnp.array(np.random.default_rng(0).normal(size=(LAYERS, 2, QUBITS)), np.float32)
    step = jax.jit(lambda angles: optimiser.step(node, angles, None)[0])
    return lambda: step(angles).block_until_ready()


def jitted_step(model: Model, name: str) -> Callable[[], Any]:
    """The loss and its gradient."""
    rng = np.random.default_rng(0)
    weights, x = jax.tree.map(
        lambda shape: jnp.array(rng.normal(size=shape), np.float32),
        [model.weights, model.features],
        is_leaf=lambda each: isinstance(each, tuple),
    )
    loss_and_gradient = jax.value_and_grad(partial(model.loss, qml.device(name, wires=model.num_qubits)))
    step = jax.jit(lambda *arrays: tuple(jax.tree.leaves(loss_and_gradient(*arrays))))

    def call() -> tuple[Array, ...]:
        results = step(weights, x)
        results[-1].block_until_ready()
        return results

    return call


def under_jit(work: str, model: Model, target: float = 2) -> Case:
    rival = Rival(JITTED, partial(jitted_step, model, "default.qubit"), target)
    rows = model.features[0] if len(model.features) > 1 else 1
    return Case(work, f"{model.num_qubits}x{rows}", jitted_step(model, "qdp.gpu"), [rival], 1e-3)


def cases() -> Iterator[Case]:
    for count, target in [(3, 2), (6, 5), (9, 10)]:
        yield under_jit("Step under jax.jit", layered(count), target)
    yield under_jit("Re-uploading under jax.jit", reuploading())
    yield under_jit("Dressed circuit under jax.jit", dressed())
    yield under_jit("Tree under jax.jit", tree())
    yield under_jit("QCNN under jax.jit", convolutional())
    yield under_jit("Born machine under jax.jit", born_machine())
    yield under_jit("Overlap under jax.jit", overlap())
    yield under_jit("VQE under jax.jit", eigensolver())
    rival = Rival(JITTED, partial(natural_gradient_step, "default.qubit"), 1)
    yield Case("Natural gradient under jax.jit", f"{QUBITS}x1", natural_gradient_step("qdp.gpu"), [rival], 1e-3)
