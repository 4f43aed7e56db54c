"""Steps of PennyLane's own optimisers, which differentiate by autograd: VQE and natural gradient."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml

from benchmarks.harness import Case, Rival
from benchmarks.training import LIGHTNING

QUBITS, LAYERS = 4, 3


def ising_energy() -> Callable[[Any], Any]:
    """Of a ring in a transverse field, after layers of RY, RZ and CZ."""
    terms = [qml.Z(wire) @ qml.Z((wire + 1) % QUBITS) for wire in range(QUBITS)] + list(map(qml.X, range(QUBITS)))
    hamiltonian = qml.Hamiltonian([-1.0] * QUBITS + [-0.7] * QUBITS, terms)

    def circuit(angles: Any) -> Any:
        for layer in range(LAYERS):
            for gate, own in zip((qml.RY, qml.RZ), angles[layer]):
                for wire in range(QUBITS):
                    gate(own[wire], wire)
            for wire in range(QUBITS - 1):
                qml.CZ([wire, wire + 1])
        return qml.expval(hamiltonian)

    return circuit


def case(work: str, optimiser: Any) -> Case:
    angles = qml.numpy.array(np.random.default_rng(0).normal(size=(LAYERS, 2, QUBITS)))

    def step(name: str) -> Callable[[], Any]:
        own = {"diff_method": "adjoint", "device_vjp": True} if name == LIGHTNING else {}
        device, options = qml.device(name, wires=QUBITS), {}
        if isinstance(optimiser, qml.QNGOptimizer):  # lightning's adjoint method refuses the metric's circuits
            options["metric_tensor_fn"] = qml.metric_tensor(qml.QNode(ising_energy(), device), approx="block-diag")
        return partial(optimiser.step, qml.QNode(ising_energy(), device, **own), angles, **options)

    rivals = [Rival(name, partial(step, name), 1) for name in (LIGHTNING, "default.qubit")]
    return Case(work, f"{QUBITS}x1", step("qdp.gpu"), rivals, 1e-8)


def cases() -> Iterator[Case]:
    yield case("VQE", qml.GradientDescentOptimizer())
    yield case("Natural gradient", qml.QNGOptimizer(lam=0.01))
