"""With validate=False, a warm call never waits for the GPU: it uploads nothing, and reads nothing back.

The `meta` device stands in for the GPU. It has no numbers, so a read-back raises.
"""

from collections import Counter
from traceback import extract_stack

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import qdp_plugins as qdp
from qdp_plugins import caches
from qdp_plugins.pennylane import QdpLayer
from qdp_plugins.qiskit import QdpModule
from qdp_plugins.runtime import target


class Uploads(TorchDispatchMode):
    """Counts, by line of ours, the operations that take numbers from the host to the device."""

    def __init__(self):
        super().__init__()
        self.places = Counter()

    def note(self):
        ours = [f"{each.filename}:{each.lineno}" for each in extract_stack() if "qdp_plugins" in each.filename]
        self.places.update(ours[-1:])

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        given = [each for each in tree_leaves([arguments, options]) if isinstance(each, torch.Tensor)]
        is_copy = function.overloadpacket in (torch.ops.aten._to_copy, torch.ops.aten.copy_)
        from_host = any(each.is_cpu and (each.ndim or is_copy) for each in given)
        if from_host and any(isinstance(each, torch.Tensor) and each.is_meta for each in tree_leaves(result)):
            self.note()
        return result


@pytest.fixture(params=["triton", "torch"])
def uploads(request, monkeypatch):
    monkeypatch.setenv("QDP_BACKEND", request.param)
    if request.param == "triton":
        triton = pytest.importorskip("triton")
        monkeypatch.setattr(target, "triton_obstacle", lambda device: None)
        monkeypatch.setattr(triton.KernelInterface, "__getitem__", lambda kernel, grid: lambda *given, **options: None)
        monkeypatch.setattr(triton.JITFunction, "run", lambda *given, **options: None)
    watcher = Uploads()

    def noting(make):
        """For what a dispatch mode does not see."""

        def noted(data, *arguments, **options):
            result = make(data, *arguments, **options)
            if result.is_meta and not getattr(data, "is_meta", False):
                watcher.note()
            return result

        return noted

    for owner, name in ((torch, "tensor"), (torch, "as_tensor"), (torch.Tensor, "to")):
        monkeypatch.setattr(owner, name, noting(getattr(owner, name)))
    yield watcher
    caches.empty_caches()


def leaf(*shape):
    return torch.empty(shape, device="meta", requires_grad=True)


def model(inputs, weights):
    qml.AngleEmbedding(inputs, range(3))
    qml.RX(0.3, 0)
    qml.RY(inputs[..., 1], 2)
    qml.CRY(weights[0, 1, 2], [0, 1])
    qml.QubitUnitary(np.eye(4)[[1, 0, 3, 2]], [2, 0])
    qml.StronglyEntanglingLayers(weights, range(3))
    hamiltonian = qml.dot([0.5, -2.0, 1.0], [qml.Z(0) @ qml.Z(1), qml.X(2), qml.I(0)])
    return qml.expval(hamiltonian), qml.var(hamiltonian), qml.expval(qml.Z(1))


def qnode(function):
    return qml.QNode(function, qml.device("qdp.gpu", wires=3, torch_device="meta", validate=False))


def through_a_qnode():
    node, x, weights = qnode(model), leaf(4, 3), leaf(2, 3, 3)
    return lambda: torch.stack(node(x, weights))


def probabilities():
    def prepared(x):
        qml.BasisState([1, 0, 1], range(3))
        qml.IQPEmbedding(x, range(3))
        return qml.probs([2, 0])

    node, x = qnode(prepared), leaf(4, 3)
    return lambda: node(x)


def through_a_layer():
    layer, x = QdpLayer(qnode(model), {"weights": (2, 3, 3)}).to("meta"), leaf(4, 3)
    return lambda: layer(x)


def through_a_module():
    features, ansatz = zz_feature_map(3), efficient_su2(3, reps=1)
    circuit = features.compose(ansatz)
    circuit.rx(0.3, 1)
    observables = [SparsePauliOp(["ZZI", "IXY", "III"], [0.5, -2, 1]), "ZII"]
    parameters = list(features.parameters)[::-1], list(ansatz.parameters)[::-1]
    module, x = QdpModule(circuit, *parameters, observables, validate=False).to("meta"), leaf(4, 3)
    return lambda: module(x)


def encoding(name):
    x = leaf(4, 4)
    return lambda: lambda: qdp.encode(x, name, device="meta", validate=False).real


def gram():
    x = leaf(4, 3)
    return lambda: qdp.gram(x, encoding="zz-feature-map", device="meta", validate=False)


CALLS = {
    **{make.__name__: make for make in (through_a_qnode, probabilities, through_a_layer, through_a_module, gram)},
    **{name: encoding(name) for name in ("amplitude", "angle", "zz-feature-map")},
}


@pytest.mark.parametrize("name", CALLS)
def test_a_warm_step_uploads_nothing(uploads, name):
    call = CALLS[name]()
    for _ in range(2):
        call().sum().backward()
    uploads.places.clear()
    with uploads:
        call().sum().backward()
    assert not uploads.places


def test_uploads_are_seen(uploads):
    with uploads:
        qdp.encode(torch.ones(2, 3), "angle", device="meta", validate=False)
    assert uploads.places
