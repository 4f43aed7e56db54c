"""What the targets promise of launches and sweeps, counted without running anything."""

from collections import namedtuple

import pytest
import torch

from qdp_plugins import caches
from qdp_plugins.api.encode import encode_on
from qdp_plugins.bridges.torch.execution import execute
from qdp_plugins.layers import Angle, Dense, Exchange, Flip, Permute, Word, gates
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import resolve_target

triton = pytest.importorskip("triton")

from qdp_plugins.backends.triton import launch, product, sweeps  # noqa: E402

Launch = namedtuple("Launch", "name arguments")


@pytest.fixture
def launches(monkeypatch):
    """Each one's kernel and arguments."""
    made = []

    def record(kernel, grid):
        return lambda *arguments, **options: made.append(
            Launch(kernel.fn.__name__, dict(zip(kernel.arg_names, arguments)))
        )

    monkeypatch.setattr(triton.KernelInterface, "__getitem__", record)
    monkeypatch.setattr(triton.JITFunction, "run", lambda *arguments, **options: None)
    monkeypatch.setattr(sweeps, "kernel_for", launch.Kernel)  # these have compiled nothing, and so launch nothing
    monkeypatch.setattr(product, "kernel_for", launch.Kernel)
    caches.empty_caches()
    yield made
    caches.empty_caches()


def on_triton():
    return resolve_target(dtype=torch.complex64, device="cpu", backend="triton")


def step(n, layers, words=(), operands=(), train=True):
    x, weights = torch.ones(1, n), torch.ones(n, requires_grad=train)
    plan = make_plan(
        n, [gates.rotations("X", range(n), map(Angle.at, range(n))), *layers], words or [Word(0, 1)], False
    )
    expectations = execute(Circuit(plan, 1, x, weights, operands), on_triton()).expectations
    if train:
        expectations.sum().backward()


def ring(n):
    return Permute(tuple(Flip((q + 1) % n, q) for q in range(n)))


def trained(axis, n):
    return gates.rotations(axis, range(n), (Angle.at(q, per_row=False) for q in range(n)))


def encode(name, width, n, **options):
    encode_on(on_triton(), torch.ones(1, width), name, n, None, False, options)


@pytest.mark.parametrize("n", [8, 12])
@pytest.mark.parametrize("name", ["amplitude", "basis", "angle", "phase", "iqp-z", "iqp", "zz-feature-map"])
def test_a_narrow_encoding_is_one_launch(launches, name, n):
    encode(name, {"amplitude": 1 << n, "basis": 1, "iqp": n * (n + 1) // 2}.get(name, n), n)
    assert len(launches) == 1


@pytest.mark.parametrize("n", range(13, 21))
def test_a_hadamard_layer_takes_two_sweeps_at_most(launches, n):
    encode("iqp", n * (n + 1) // 2, n)
    assert len(launches) == 2
    launches.clear()
    encode("zz-feature-map", n, n, reps=4)  # the first layer is free, and neighbours share a sweep
    assert len(launches) == 4


def test_a_narrow_training_step_is_five_launches(launches):
    """Whatever gates on two qubits it has, and whatever it measures."""
    joint = [Exchange("Y", (0, 11), 1, 2, Angle.at(0, per_row=False)), Dense((3, 9), 0, (5,), 1)]
    step(12, [ring(12), trained("Z", 12), trained("Y", 12), *joint] * 4, [Word(5, 3)], (torch.eye(4)[None],))
    assert [each.name for each in launches] == ["prepare", "forward_sweep", "prepare", "backward_sweep", "pull_gates"]


def test_many_pauli_words_take_few_passes(launches):
    step(22, [], [Word(x << q, z << q) for x, z in ((1, 0), (1, 1), (0, 1)) for q in range(22)], train=False)
    assert [each.name for each in launches].count("forward_sweep") == 3


def test_the_way_back_ends_at_the_first_trained_gate(launches):
    fixed = [ring(12), gates.rotations("Y", range(12), map(Angle.at, range(12)))] * 5
    step(12, [*fixed, ring(12), trained("Y", 12)])
    steps = {each.name: each.arguments.get("steps") for each in launches}
    assert steps["backward_sweep"] == 6 and steps["forward_sweep"] > 30


def test_evaluating_first_does_not_skip_the_warm_up(launches, monkeypatch):
    compiled = []
    monkeypatch.setattr(
        launch, "launch", lambda kernel, programs, *rest, **options: compiled.append((kernel, programs))
    )
    plan = make_plan(3, [trained("Y", 3), ring(3), trained("Y", 3)], [Word(0, 1)], states=False)
    circuit = Circuit(plan, 1, None, torch.ones(3, requires_grad=True))
    with torch.no_grad():
        execute(circuit, on_triton())
    assert (sweeps.kernels.backward_sweep, 0) not in compiled
    execute(circuit, on_triton())
    assert (sweeps.kernels.backward_sweep, 0) in compiled
