"""Layers under torch's compiler, exporters, transforms and wrappers."""

import io
import subprocess
import sys
from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.func import functional_call, grad, jacfwd, jacrev, vmap
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from qdp_plugins.pennylane import QdpLayer
from tests.host_traffic import HostTraffic
from tests.pennylane.test_layer import (
    READINGS,
    SHAPES,
    Dressed,
    amplitudes,
    arithmetic,
    compare,
    features,
    gate_by_gate,
    in_place,
    is_replayed,
    layers,
    scaled,
    step,
    templates,
)
from tests.tracing import jit_trace

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(model, **options):
    return torch.compile(model, **{"backend": "aot_eager", "fullgraph": True, **options})


def branching(inputs, w, b):
    qml.RY(READINGS["branch"](inputs, w[0, 0]), 0)
    qml.RY(inputs[..., 0], 0)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize("function", [templates, arithmetic, amplitudes, in_place])
def test_compiles_whole_for_any_rows(function):
    ours, theirs = layers(function)
    counter = CompileCounterWithBackend("aot_eager")
    model = compiled(ours, backend=counter)
    for rows in (4, 5, 6):
        compare(model, theirs, rows)
    assert counter.frame_count <= (3 if function is amplitudes else 2)  # PennyLane pads with a list for each row
    compare(ours, theirs, 4)


def test_compiled_layers_follow_their_surroundings():
    options = {"angle": 0.1}
    ours, theirs = layers(scaled(lambda: options["angle"]))
    model = compiled(ours)
    for options["angle"] in (0.1, 0.9, 0.1):
        compare(model, theirs, 2)


def test_compiled_layers_train_other_modules_in_the_circuit():
    ours, theirs = Dressed(QdpLayer, "qdp.gpu").double(), Dressed(qml.qnn.TorchLayer, "default.qubit").double()
    theirs.load_state_dict(ours.state_dict())
    compare(compiled(ours.eval()), theirs.eval(), 4)


ANGLE = 0.0


@pytest.mark.parametrize("place", ["attribute", "tensor", "buffer", "global", "closure", "list", "dict", "array"])
def test_what_compiled_code_sets_reaches_the_circuit_at_once(place):
    owner, number, listed, options, array = torch.nn.Module(), 0.0, [0.0], {"angle": 0.0}, np.zeros(1)
    owner.angle = 0.0
    owner.register_buffer("kept", torch.zeros(()))
    getters = {"buffer": lambda: owner.kept, "global": lambda: ANGLE, "closure": lambda: number}
    getters |= {"list": lambda: listed[0], "dict": lambda: options["angle"], "array": lambda: array[0]}
    ours, theirs = layers(scaled(getters.get(place, lambda: owner.angle)))

    def model(x, angle):
        global ANGLE
        nonlocal number
        if place in ("attribute", "tensor"):
            owner.angle = angle if place == "attribute" else angle * x.sum()
        elif place == "buffer":
            owner.kept = angle * x.sum()
        elif place == "global":
            ANGLE = angle
        elif place == "closure":
            number = angle
        elif place == "list":
            listed[0] = angle
        elif place == "dict":
            options["angle"] = angle
        else:
            array[0] = angle
        return ours(x)

    for angle in (0.4, 1.1):
        x = features(2).detach()
        assert_close(compiled(model, fullgraph=False)(x, angle), theirs(x))


def test_a_branching_circuit_runs_outside_the_graph():
    ours, theirs = layers(branching)
    compare(compiled(ours, fullgraph=False), theirs, 2, calls=6)
    torch.compiler.reset()
    with pytest.raises(Exception, match="cannot be replayed"):
        compiled(ours)(features(2))


def test_the_compiler_stays_out_of_the_device():
    from torch._dynamo.convert_frame import input_codes

    layer = qml.qnn.TorchLayer(qml.QNode(scaled(lambda: 0.2), qml.device("qdp.gpu")), SHAPES).double()
    compare(compiled(layer, backend="eager", fullgraph=False), layer, 2, calls=1)
    files = {code().co_filename.rpartition("/qdp_plugins/")[2] for code in input_codes.seen if code()}
    assert {file for file in files if file[0] not in "/<"} <= {"pennylane/device.py", "torch_modes.py"}


def exported(model, x):
    file = io.BytesIO()
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]), file)
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def traced(model, x):
    return jit_trace(model, x)


@pytest.mark.parametrize("turned", [exported, traced])
@pytest.mark.parametrize("kind", [QdpLayer, qml.qnn.TorchLayer])
@pytest.mark.parametrize("function", [templates, gate_by_gate])
def test_a_graph_as_the_first_call(function, kind, turned):
    from qdp_plugins import caches

    caches.empty_caches()
    layer, theirs = kind(qml.QNode(function, qml.device("qdp.gpu")), SHAPES).double(), layers(function)[1]
    theirs.load_state_dict(layer.state_dict())
    graph, x = turned(layer, features(4)), features(4)
    assert_close(step(layer, x), step(theirs, x))
    count = None if kind is QdpLayer else 1  # a TorchLayer's weights are exported as constants, on any device
    assert_close(step(graph, x)[1][:count], step(theirs, x)[1][:count])
    assert_close(graph(x[:2]), theirs(x[:2]))
    compare(*layers(function), 4)


@pytest.mark.parametrize("turned", [exported, traced])
def test_a_graph_refuses_to_freeze_a_branch(turned):
    with pytest.raises(RuntimeError, match="would freeze"):
        turned(layers(branching)[0], features(4))


def test_an_exported_layer_runs_in_another_process(tmp_path):
    (ours, theirs), x = layers(amplitudes), features(2).detach()
    torch.export.save(torch.export.export(ours, (x,)), tmp_path / "layer.pt2")
    script = f"""
import torch, qdp_plugins.simulation
print(*torch.export.load({str(tmp_path / "layer.pt2")!r}).module()(torch.tensor({x.tolist()}, dtype=float)).tolist())
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert list(map(float, printed.split())) == pytest.approx(theirs(x).tolist())


@pytest.mark.parametrize("function", [templates, arithmetic, amplitudes])
def test_per_sample_gradients_as_the_first_call(function):
    (ours, theirs), x = layers(function), features(4).detach()
    weights = {name: weight.detach() for name, weight in ours.named_parameters()}
    expected = [torch.autograd.grad(theirs(row).square().sum(), [theirs.w, theirs.b]) for row in x]
    for _ in range(2):
        found = vmap(grad(lambda w, row: functional_call(ours, w, row).square().sum()), (None, 0))(weights, x)
        assert_close(list(found.values()), list(map(torch.stack, zip(*expected))))
    assert ours.obstacle is None
    compare(ours, theirs, 4)


@pytest.mark.parametrize("function", [templates, amplitudes, in_place])
def test_forward_mode_and_second_derivatives(function):
    (ours, theirs), x = layers(function), features(2).detach()
    expected = torch.autograd.functional.jacobian(theirs, x)
    assert_close([jacfwd(ours)(x), jacrev(ours)(x)], [expected] * 2)
    assert_close(torch.autograd.functional.jacobian(ours, x, vectorize=True), expected)
    with torch.autograd.forward_ad.dual_level():
        dual = ours(torch.autograd.forward_ad.make_dual(x, x))
        assert_close(torch.autograd.forward_ad.unpack_dual(dual).tangent, torch.tensordot(expected, x, 2))
    expected = torch.autograd.functional.hessian(lambda x: theirs(x).square().sum(), x)
    for hessian in (torch.func.hessian, lambda f: jacfwd(jacfwd(f)), lambda f: jacrev(jacfwd(f))):
        assert_close(hessian(lambda x: ours(x).square().sum())(x), expected)
    assert_close(torch.autograd.functional.hessian(lambda x: ours(x).square().sum(), x), expected)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")])
def test_a_first_call_in_another_mode(mode):
    def circuit(inputs, w, b):
        return templates(inputs * torch.arange(3), w, b)

    (ours, theirs), x = layers(circuit), features(2).detach()
    with mode():
        assert_close([ours(x), ours(x)], [theirs(x)] * 2)
    with torch.no_grad():
        assert_close(ours(x), theirs(x))
    compare(ours, theirs, 2)


def with_dropout(inputs, w, b):
    return arithmetic(torch.nn.functional.dropout(inputs), w, b)


@pytest.mark.parametrize("function", [arithmetic, with_dropout, branching])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_first_call_in_a_checkpoint(function, reentrant):
    (ours, theirs), x = layers(function), features(4)
    for model in (partial(checkpoint, ours, use_reentrant=reentrant), theirs):
        torch.manual_seed(1)
        model(x).square().sum().backward()
    assert_close(ours.w.grad, theirs.w.grad)


def test_opacus_gets_each_samples_gradient():
    opacus = pytest.importorskip("opacus")
    (ours, theirs), x = layers(templates), features(4)
    opacus.GradSampleModule(torch.nn.Sequential(ours), loss_reduction="sum")(x).square().sum().backward()
    assert_close(
        ours.w.grad_sample, torch.stack([torch.autograd.grad(theirs(r).square().sum(), theirs.w)[0] for r in x])
    )


def test_distributed_data_parallel():
    ours, theirs = layers(gate_by_gate)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        model = torch.nn.parallel.DistributedDataParallel(ours)
        for _ in range(3):
            x = features(4)
            model(x).square().sum().backward()
            theirs(x).square().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_close([ours.w.grad, ours.b.grad], [theirs.w.grad, theirs.b.grad])
    assert is_replayed(ours, x)


@pytest.mark.parametrize("function", [templates, gate_by_gate, arithmetic, amplitudes])
def test_a_warm_step_needs_nothing_of_the_host(function, monkeypatch):
    monkeypatch.setenv("QDP_BACKEND", "torch")
    layer, x = layers(function, validate=False)[0].to("meta"), features(4).detach().to("meta").requires_grad_()
    for _ in range(2):
        layer(x).sum().backward()
    with HostTraffic():
        layer(x).sum().backward()
    assert layer.obstacle is None
    assert layer.w.grad.is_meta
