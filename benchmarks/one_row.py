"""Gradient steps of circuits with no batch, written as PennyLane's demos write them, where Python takes the time."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pennylane as qml

from benchmarks.harness import ON_GPU, Case, Rival
from benchmarks.training import LIGHTNING, every_z


def chemistry() -> tuple[Callable[..., Any], int, tuple[int, ...]]:
    """All singles and doubles of H4, whose Hamiltonian has 185 terms."""
    molecule = qml.qchem.Molecule(["H"] * 4, np.array([[0.0, 0.0, 1.6 * k] for k in range(4)]))
    hamiltonian, count = qml.qchem.molecular_hamiltonian(molecule)
    singles, doubles = qml.qchem.excitations(4, count)

    def circuit(angles: Any) -> Any:
        qml.AllSinglesDoubles(angles, range(count), qml.qchem.hf_state(4, count), singles, doubles)
        return qml.expval(hamiltonian)

    return circuit, count, (len(singles) + len(doubles),)


def qaoa() -> tuple[Callable[..., Any], int, tuple[int, ...]]:
    cost, mixer = qml.qaoa.maxcut(nx.random_regular_graph(3, 16, seed=0))

    def circuit(angles: Any) -> Any:
        for wire in range(16):
            qml.H(wire)
        for gamma, beta in angles:
            qml.qaoa.cost_layer(gamma, cost)
            qml.qaoa.mixer_layer(beta, mixer)
        return qml.expval(cost)

    return circuit, 16, (4, 2)


def layers() -> tuple[Callable[..., Any], int, tuple[int, ...]]:
    def circuit(weights: Any) -> Any:
        qml.StronglyEntanglingLayers(weights, range(4))
        return every_z(1)[0]

    return circuit, 4, (2, 4, 3)


def case(work: str, model: Callable[[], Any], target: float, method: str | None = None) -> Case:
    circuit, count, shape = model()
    angles = qml.numpy.array(np.random.default_rng(0).normal(size=shape))

    def step(name: str) -> Callable[[], Any]:
        own = {"diff_method": "adjoint", "device_vjp": True} if name == LIGHTNING else {}
        node = qml.QNode(circuit, qml.device(name, wires=count), **{"diff_method": method} if method else own)
        return partial(qml.grad(node), angles)

    rivals = [Rival(name, partial(step, name), None if ON_GPU else target) for name in (LIGHTNING, "default.qubit")]
    return Case(work, f"{count}x1", step("qdp.gpu"), rivals, 1e-8)


def cases() -> Iterator[Case]:
    yield case("Chemistry ansatz", chemistry, 2)
    yield case("QAOA", qaoa, 10)
    yield case("Parameter shift", layers, 2, "parameter-shift")
