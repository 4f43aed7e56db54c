"""No cache may keep a tensor that was made in inference mode, under a tracer or under a transform."""

import gc

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.circuit.library import real_amplitudes, zz_feature_map
from qiskit.quantum_info import SparsePauliOp
from torch._subclasses import FakeTensor, FakeTensorMode

import qdp_plugins as qdp
from qdp_plugins import caches
from qdp_plugins.pennylane import QdpEmbedding, QdpLayer
from qdp_plugins.qiskit import QdpModule

WIDE = 9  # qubits, from which routes are looked for
COST = qml.Hamiltonian([0.5, -1.2], [qml.X(0) @ qml.Z(1), qml.Y(2)])


def varied(inputs, w):
    QdpEmbedding(inputs, [0, 1], "amplitude")
    QdpEmbedding(inputs * torch.from_numpy(np.arange(3.0)), range(3), "zz-feature-map")
    qml.QFT(range(3))
    qml.QubitUnitary(qml.matrix(qml.SISWAP([0, 1])), [0, 2])
    qml.ctrl(qml.Rot, [0, 1])(*w, 2)
    return [qml.expval(COST), qml.var(COST), qml.probs(op=qml.X(1)), qml.purity([0])]


def noisy(inputs, w):
    qml.AngleEmbedding(inputs, range(3))
    qml.cond(qml.measure(0), qml.RY)(w[0], 1)
    qml.AmplitudeDamping(0.2, 1)
    return qml.expval(COST)


def wide(inputs, w):
    for wire in range(WIDE - 1):
        qml.RY(inputs[..., wire % 3] * w[0], wire)
        qml.CRX(w[1], [wire, wire + 1])
    return [qml.expval(qml.Z(2)), qml.expval(qml.X(WIDE - 1))]


def models(with_kernels):
    found = [QdpLayer(qml.QNode(each, qml.device("qdp.gpu")), {"w": 3}) for each in (varied, noisy, wide)]
    circuit = zz_feature_map(3).compose(real_amplitudes(3, reps=1))
    found.append(QdpModule(circuit, circuit.parameters[:3], None, SparsePauliOp("XZY")))
    found.append(lambda x: qdp.encode(x, "iqp-embedding").real)
    if with_kernels:
        found += [lambda x: qdp.gram(x, encoding="zz-feature-map"), lambda x: qdp.gram(x, x[:1], encoding="angle")]
    return found


def in_inference_mode(model, x):
    with torch.inference_mode():
        model(x)


def in_fake_mode(model, x):
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        model(mode.from_tensor(x))


def under_vmap_of_grad(model, x):
    torch.func.vmap(torch.func.grad(lambda x: model(x).sum()))(x[None])


def in_forward_mode(model, x):
    torch.func.jvp(model, (x,), (x,))


def strange_tensors():
    gc.collect()
    tensors = [each for each in gc.get_objects() if issubclass(type(each), torch.Tensor)]
    return [t for t in tensors if isinstance(t, FakeTensor) or torch.func.debug_unwrap(t) is not t or t.is_inference()]


@pytest.mark.parametrize(("name", "route"), [("numba", "cones"), ("torch", "contraction")])
@pytest.mark.parametrize("first_call", [in_inference_mode, in_fake_mode, under_vmap_of_grad, in_forward_mode])
def test_a_first_call_in_another_mode_leaves_nothing_behind(first_call, name, route, force, monkeypatch, request):
    monkeypatch.setenv("QDP_BACKEND", name)
    force(route)
    x, every = torch.rand(2, 3), models(with_kernels=first_call not in (in_fake_mode, in_forward_mode))

    def steps():
        return [torch.autograd.grad(model(y := x.clone().requires_grad_()).square().sum(), y) for model in every]

    gc.freeze()  # only newer objects are then looked at
    request.addfinalizer(gc.unfreeze)
    for model in every:
        first_call(model, x)
    for model in every[:3]:
        model.qnode._tape = model.qnode._qfunc_output = None  # PennyLane's own memory of the last call
    assert len(strange_tensors()) == 0
    found = steps()
    caches.empty_caches()
    torch.testing.assert_close(found, steps())
