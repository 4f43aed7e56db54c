"""QdpLayer against TorchLayer on default.qubit: replayed where it can be, and never frozen."""

import argparse
import copy
import pickle
import random
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from torch.testing import assert_close

from qdp_plugins.pennylane import QdpEmbedding, QdpLayer

N = 3
WIRES = range(N)
SHAPES = {"w": (2, N, 3), "b": 1}
COST = qml.Hamiltonian([0.5, -1.2], [qml.X(0) @ qml.Z(1), qml.Y(2)])


def every_z():
    return [qml.expval(qml.Z(wire)) for wire in WIRES]


def templates(inputs, w, b):
    qml.AngleEmbedding(inputs, WIRES, "Y")
    qml.StronglyEntanglingLayers(w, WIRES)
    qml.RX(b, 0)
    return every_z()


def gate_by_gate(inputs, w, b):
    for layer in w:
        for wire in WIRES:
            qml.RY(inputs[..., wire], wire)
            qml.Rot(*layer[wire], wire)
            qml.CNOT([wire, (wire + 1) % N])
    qml.RX(0.4, 1)
    qml.RX(b, 0)
    return every_z()


def arithmetic(inputs, w, b):
    for k in range(2):
        for wire in WIRES:
            qml.RY(w[k, wire, 0] * torch.atan(inputs[..., wire]) + np.pi * w[k, wire, 1], wire)
            qml.IsingXX(1 - inputs[..., wire] ** 2 * b, [wire, (wire + 1) % N])
    return [qml.expval(qml.Z(wire)) for wire in (1, 0, 1)]


def in_place(inputs, w, b):
    angles = torch.zeros(N, dtype=w.dtype)
    for wire in WIRES:
        angles[wire] += w[0, wire].sum() * b
    qml.AngleEmbedding(inputs * torch.tensor([1.0, 2.0, 3.0]), WIRES)
    qml.AngleEmbedding(angles, WIRES, "Y")
    return qml.probs([2, 0])


def amplitudes(inputs, w, b):
    qml.AmplitudeEmbedding(inputs + b, [0, 1], pad_with=0.3)
    qml.BasicEntanglerLayers(w[..., 0], WIRES)
    return qml.expval(COST)


def as_tuple(inputs, w, b):
    QdpEmbedding(inputs, WIRES, "zz-feature-map")
    qml.adjoint(qml.StronglyEntanglingLayers)(w, WIRES)
    qml.ctrl(qml.RY, 0)(b, 1)
    return qml.expval(b * qml.X(0)), qml.var(qml.Z(1))


def dynamic(inputs, w, b):
    qml.IQPEmbedding(inputs, WIRES)
    qml.cond(qml.measure(0), qml.Rot)(*w[0, 0], 1)
    qml.RY(b, 2)
    return [qml.expval(qml.X(1)), qml.probs([1, 2])]


def layers(function, shapes=SHAPES, transform=lambda node: node, **options):
    """Ours and the reference, with the same weights."""
    ours = QdpLayer(transform(qml.QNode(function, qml.device("qdp.gpu", **options))), shapes).double()
    theirs = qml.qnn.TorchLayer(qml.QNode(function, qml.device("default.qubit")), shapes).double()
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def features(*rows):
    return torch.randn(*rows, N, dtype=torch.float64, requires_grad=True)


def step(layer, x, *others):
    result = layer(x)
    seed = torch.arange(1.0, 1 + result.numel(), dtype=result.dtype).sin().reshape(result.shape)
    return result, torch.autograd.grad(result, [x, *layer.parameters(), *others], seed, materialize_grads=True)


def compare(ours, theirs, *rows, others=(), calls=2):
    for _ in range(calls):
        x = features(*rows)
        assert_close(step(ours, x, *others), step(theirs, x, *others))
        with torch.no_grad():
            for one, other in zip(ours.parameters(), theirs.parameters()):
                other.copy_(one.normal_())


def is_replayed(layer, x):
    layer.qnode._tape = None
    layer(x)
    return layer.qnode._tape is None and layer.obstacle is None


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("rows", [(), (1,), (N,), (2, 2)])
@pytest.mark.parametrize("function", [templates, gate_by_gate, arithmetic, in_place, amplitudes, as_tuple, dynamic])
def test_replays_what_a_torch_layer_computes(function, rows):
    ours, theirs = layers(function)
    compare(ours, theirs, *rows)
    assert is_replayed(ours, features(*rows)), ours.obstacle


@pytest.mark.parametrize("seed", range(12))
def test_random_indexing_and_arithmetic(seed):
    choose = random.Random(seed).choice
    moves = [lambda t: t, lambda t: t.flip(-1), lambda t: t[..., [2, 0, 0]], lambda t: t.roll(1, -1), torch.tanh]
    moves += [lambda t: t.flip(0), lambda t: torch.cat([t[..., 1:], 2 * t[..., :1]], -1)]
    sums = [lambda x, w: x, lambda x, w: w, lambda x, w: x * w, lambda x, w: (x - w).sin() / 2]
    plan = [(choose(moves[:3] * 4 + moves), choose(WIRES), choose(range(18)), choose(sums)) for _ in range(24)]

    def circuit(inputs, w, b):
        for k, (move, column, entry, combine) in enumerate(plan):
            angle = combine(move(inputs)[..., column], w.mT.flatten()[entry])
            (qml.CRY if k % 2 else qml.IsingXX)(angle, [k % N, (k + 1) % N])
        return every_z()

    ours, theirs = layers(circuit)
    rows = choose([(), (N,), (4,)])
    compare(ours, theirs, *rows)
    assert is_replayed(ours, features(*rows)), ours.obstacle


@pytest.mark.parametrize(("function", "most"), [(templates, 1), (gate_by_gate, 1), (arithmetic, 18)])
def test_gates_do_not_cost_a_torch_call_each(function, most):
    ours, _ = layers(function)
    ours(features(4))
    (transcript,) = ours._replayer.scene()[0]._known.values()
    assert len(transcript.lines) <= most


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, seed: seed)


READINGS = {
    "branch": lambda x, w: w[0] if x.sum() > 0 else w[1],
    "number": lambda x, w: float(x.detach().sum()) * w[0],
    "list": lambda x, w: max(w.tolist()),
    "numpy": lambda x, w: np.sin(x.detach().numpy()).sum(),
    "mask": lambda x, w: w[0] * len(x[x > 0]),
    "slice": lambda x, w: w[0] * len(w[: x.argmax() % N]),
    "text": lambda x, w: w[0] * str(x).count("-"),
    "function": lambda x, w: StraightThrough.apply(3 * w[0]),
    "wrapped": lambda x, w: torch.nn.Parameter(x, requires_grad=False).sum(),
}


@pytest.mark.parametrize("name", READINGS)
def test_a_circuit_that_reads_values_is_never_frozen(name):
    reading = READINGS[name]

    def circuit(inputs, w, b):
        qml.RY(reading(inputs, w[0, 0]), 0)
        qml.RY(inputs[..., 0], 0)
        return every_z()

    ours, theirs = layers(circuit)
    compare(ours, theirs, 2, calls=6)
    assert ours.obstacle.startswith("The circuit")


SCALE = 1.0


@dataclass(eq=False)
class Options:
    scale: float = 1.0
    unrelated: object = None


class Slotted:
    __slots__ = ("scale",)


class Inherited:
    scale = 1.0


def scaled_by_global():
    return SCALE


def surroundings():
    """Each is a way to get a number, and a way to change it."""
    number, listed, array, tensor, members = 1.0, [[1.0]], np.ones(2), torch.ones(()), {1.0}
    options, slotted, inherited, space = Options(unrelated=iter(())), Slotted(), Inherited(), argparse.Namespace(a=1.0)
    slotted.scale, operator = 1.0, qml.RX(np.ones(1), 0)

    def set_number(value):
        nonlocal number
        number = value

    def with_default(value=1.0, *, extra=0.0):
        return value + extra

    return {
        "global": (scaled_by_global, lambda value: globals().update(SCALE=value)),
        "closure": (lambda: number, set_number),
        "list": (lambda: listed[0][0], lambda value: listed[0].__setitem__(0, value)),
        "longer list": (lambda: sum(listed[0]), lambda value: listed[0].append(value)),
        "set": (lambda: max(members), lambda value: (members.clear(), members.add(value))),
        "array": (lambda: array[1], array.fill),
        "tensor": (lambda: tensor.double(), tensor.fill_),
        "attribute": (lambda: options.scale, partial(setattr, options, "scale")),
        "getattr": (lambda: getattr(space, "A".lower()), partial(setattr, space, "a")),
        "slot": (lambda: slotted.scale, partial(setattr, slotted, "scale")),
        "shadowed": (lambda: inherited.scale, partial(setattr, inherited, "scale")),
        "class": (lambda: inherited.scale, partial(setattr, Inherited, "scale")),
        "default": (partial(with_default), lambda value: with_default.__kwdefaults__.update(extra=value)),
        "operator": (lambda: operator.data[0][0], operator.data[0].fill),
    }


def scaled(get):
    def circuit(inputs, w, b):
        qml.RY(inputs[..., 0] + b, 0)
        qml.RY(get(), 0)
        return every_z()

    return circuit


@pytest.mark.parametrize("name", surroundings())
def test_changes_around_the_circuit_are_followed(name):
    get, change = surroundings()[name]
    ours, theirs = layers(scaled(get))
    for value in (0.3, 0.7):
        compare(ours, theirs, 2)
        assert is_replayed(ours, features(2)), ours.obstacle
        change(value)
    compare(ours, theirs, 2)


def sources_of_change():
    generator, counter, log = np.random.default_rng(0), iter(range(100)), []
    return {
        "numpy": lambda: np.random.rand(),
        "fresh generator": lambda: np.random.default_rng().random(),
        "generator": lambda: generator.random(),
        "random": lambda: random.random(),
        "clock": lambda: time.perf_counter(),
        "iterator": lambda: next(counter),
        "log": lambda: log.append(0) or len(log),
        "torch number": lambda: torch.rand(()).item(),
        "torch": lambda: torch.rand(()),
        "template": lambda: qml.RandomLayers(np.arange(8.0)[None], WIRES, seed=None) and 0.0,
    }


@pytest.mark.parametrize("name", sources_of_change())
def test_what_changes_by_itself_is_never_frozen(name):
    ours, x = layers(scaled(sources_of_change()[name]))[0], features(1)
    assert len({tuple(ours(x).flatten().tolist()) for _ in range(12)}) > 8
    assert (ours.obstacle is None) == (name == "torch")


class Dressed(torch.nn.Module):
    """Its circuit is a method that calls other modules."""

    def __init__(self, kind, device):
        super().__init__()
        self.before, self.dropout, self.steps = torch.nn.Linear(N, N), torch.nn.Dropout(0.3), 0
        self.offset = torch.nn.Parameter(torch.randn(N))
        self.layer = kind(qml.QNode(self.circuit, qml.device(device)), {"w": (1, N, 3)})

    def circuit(self, inputs, w):
        qml.AngleEmbedding(self.dropout(self.before(inputs)) + self.offset, WIRES)
        qml.StronglyEntanglingLayers(w, WIRES)
        return every_z()

    def forward(self, x):
        self.steps += 1
        return self.layer(x)


def test_other_modules_inside_the_circuit_train_and_switch_modes():
    ours, theirs = Dressed(QdpLayer, "qdp.gpu").double(), Dressed(qml.qnn.TorchLayer, "default.qubit").double()
    for seed, is_training in enumerate([True, True, False, False, True]):
        ours.offset = torch.nn.Parameter(ours.offset.detach() + 1)
        theirs.load_state_dict(ours.state_dict())
        x, found = features(4), []
        for model in (ours, theirs):
            torch.manual_seed(seed)
            found.append(step(model.train(is_training), x))
        assert_close(*found)
    assert is_replayed(ours.layer, x), ours.layer.obstacle


def test_a_global_that_was_once_the_input_stays_itself():
    first = features(2)
    ours, theirs = layers(scaled(lambda: first[:, 1]))
    ours(first)
    compare(ours, theirs, 2, others=[first])


@pytest.mark.parametrize("transform", [qml.transforms.merge_rotations, qml.transforms.split_non_commuting])
def test_transforms_are_replayed_or_run(transform):
    compare(*layers(as_tuple, transform=transform), 2, calls=3)


def test_noise_and_a_transform_are_replayed():
    noisy = qml.noise.insert(op=qml.DepolarizingChannel, op_args=0.1, position="end")
    ours, _ = layers(templates, transform=noisy)
    theirs = qml.qnn.TorchLayer(noisy(qml.QNode(templates, qml.device("default.mixed", N))), SHAPES).double()
    theirs.load_state_dict(ours.state_dict())
    compare(ours, theirs, 2)
    assert is_replayed(ours, features(2)), ours.obstacle


def test_the_qnode_and_the_device_can_change():
    (ours, theirs), x = layers(templates, seed=1), features(2)
    ours(x)
    with qml.Tracker(ours.device) as tracker:
        ours(x)
    assert tracker.totals["executions"] == 2
    ours.diff_method = "parameter-shift"
    compare(ours, theirs)
    ours.qnode = qml.set_shots(ours.qnode, 40_000)
    sampled, exact = step(ours, x), step(theirs, x)
    assert not torch.allclose(sampled[0], exact[0])
    assert_close(sampled, exact, atol=0.05, rtol=0)
    assert "shots" in ours.obstacle


def test_bad_rows_are_named_in_every_call():
    def loaded(inputs, w, b):
        qml.AmplitudeEmbedding(inputs, [0, 1])
        qml.RY(b, 0)
        return every_z()

    ours, x = layers(gate_by_gate)[0], features(4).detach()
    ours(x)
    x[2, 1] = np.inf
    with pytest.raises(ValueError, match="row 2 has inf in column 1"):
        ours(x)
    ours = layers(loaded)[0]
    assert_close(ours(torch.eye(4))[:, 1], torch.tensor([1.0, -1, 1, -1]))
    assert is_replayed(ours, torch.eye(4))
    with pytest.raises(ValueError, match="row 0 has norm 2"):
        ours(2 * torch.eye(4))


def test_a_column_that_no_gate_reads_may_be_nan():
    (ours, theirs), x = layers(scaled(lambda: 0.1)), torch.tensor([[0.3, np.nan, 1.0]], dtype=torch.float64)
    assert_close([ours(x), ours(x)], [theirs(x)] * 2)


def test_pickles_hold_arguments_and_weights():
    ours, theirs = layers(templates)
    size = len(pickle.dumps(ours))
    ours(features(500))
    saved = pickle.dumps(ours)
    assert len(saved) < size + 200
    for twin in (pickle.loads(saved), copy.deepcopy(ours)):
        theirs.load_state_dict(twin.state_dict())
        compare(twin, theirs, 2)


@qml.qnode(qml.device("qdp.gpu", torch_device="cpu"))
def decorated(inputs, w, b):
    return templates(inputs, w, b)


def test_a_decorated_qnode_is_pickled_by_its_name():
    ours, x = QdpLayer(decorated, SHAPES), features(2)
    assert_close(pickle.loads(pickle.dumps(ours))(x), ours(x))


def test_arithmetic_that_no_gate_reads_has_no_gradient():
    def circuit(inputs, w, b):
        roots = [(inputs[..., wire % N] ** 2).sqrt().view(-1) for wire in range(6)]
        for root in roots[1:3] + roots[4:]:
            qml.RY(root, 0)
        return every_z()

    (ours, theirs), x = layers(circuit), torch.tensor([[0.0, 0.4, 0.9]], dtype=torch.float64, requires_grad=True)
    assert_close([step(ours, x), step(ours, x)], [step(theirs, x)] * 2)


def test_pennylanes_tools_take_it_for_a_torch_layer():
    (ours, theirs), x = layers(gate_by_gate), features()
    assert qml.draw(ours)(x) == qml.draw(theirs)(x)
    assert qml.specs(ours)(x).resources == qml.specs(theirs)(x).resources
