"""The sweep kernels' own corners, against the plain reference."""

import math

import pytest
import torch
from torch.testing import assert_close

from qdp_plugins.bridges.torch.execution import execute
from qdp_plugins.bridges.torch.paulis import apply_words
from qdp_plugins.layers import Angle, Dense, Exchange, Flip, Permute, Phase, Term, Word, gates
from qdp_plugins.planning import schedule
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import resolve_target
from tests.core.reference import apply_word, expectations, simulate

pytestmark = pytest.mark.usefixtures("on_triton")


def random(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def layer(axis, n, per_row=False, first=0):
    return gates.rotations(axis, range(n), (Angle.at(first + q, per_row) for q in range(n)))


def ring(n):
    return Permute(tuple(Flip((q + 1) % n, q) for q in range(n)))


def assert_matches(n, layers, words, tensors, dtype=torch.complex64):
    """In the states and the expectations, and in the gradients of a mixture of both."""
    leaves, rows = [tensor.requires_grad_() for tensor in tensors], len(tensors[0])
    circuit = Circuit(make_plan(n, layers, words), rows, *leaves[:2], tuple(leaves[2:]))
    ours = execute(circuit, resolve_target(dtype=dtype))
    states = simulate(n, layers, rows, *leaves[:2], leaves[2:])
    bound, bra = 2e-6 if dtype is torch.complex64 else 1e-12, random(1 << n, dtype=torch.complex128) / 2 ** (n / 2)

    def gradients(states, values):
        loss = (states.cpu() * bra).real.sum() + (values.cpu() * random(len(words))).mean(1).sum()
        return torch.autograd.grad(loss, leaves, materialize_grads=True)

    assert (ours.states.cpu() - states).norm(dim=1).max() < bound
    assert_close(ours.expectations.cpu().double(), expectations(states, words), rtol=0, atol=bound)
    assert_close(gradients(*ours), gradients(states, expectations(states, words)), rtol=0, atol=bound)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_full_size_rotations_at_their_poles(dtype):
    """A half turn has no tangent, and a product state with such a factor has amplitudes of 0."""
    poles = torch.tensor([math.pi, -math.pi, 3 * math.pi, math.pi + 1e-7, 0, 2 * math.pi], dtype=torch.float64)
    x = torch.stack([torch.full((10,), math.pi, dtype=torch.float64), poles.repeat(2)[:10]])
    layers = [layer("Y", 10, True), ring(10), layer("Y", 10), ring(10), layer("Y", 10, True)]
    assert_matches(10, layers, [Word(0, 5), Word(0, 2)], [x, random(10)], dtype)


@pytest.mark.parametrize("n", [12, 13])
def test_full_size_steps_of_every_kind(n):
    if n > 12 and pytest.importorskip("triton").knobs.runtime.interpret:
        pytest.skip("the interpreter takes half a minute, and other tests give it wide states of small tiles")
    last, shared = n - 1, Angle.at(0, per_row=False)
    layers = [
        *(layer("X", n, True), ring(n), layer("Z", n), layer("Y", n, first=n), ring(n)),
        Phase((Term(3 | 1 << last, Angle.at(1)), Term(6, shared))),
        gates.hadamards([0, 4, last]),
        Exchange("Y", (0, 5, 7, last), 3, 12, shared),
        Exchange("X", (last, 2), 1, 3, Angle.at(2)),
        *(gates.rotations(axis, [1], [Angle.at(k)]) for k, axis in enumerate("XZYX")),
        Dense((8, 1), 0, (last,), 1),
        Dense((3,), 1, adjoint=True),
    ]
    matrices = [torch.linalg.qr(random(1, size, size, dtype=torch.complex128)).Q for size in (4, 2)]
    words = [Word(0, 1 << last), Word(3, 1), Word(3, 3), Word((1 << n) - 1, 6)]
    assert_matches(n, layers, words, [random(1, n), random(2 * n), *matrices])


def test_a_deep_circuit_takes_several_legs(monkeypatch):
    monkeypatch.setattr("qdp_plugins.backends.triton.legs.MOST_STEPS", 2)
    monkeypatch.setattr(schedule, "MOST_STAGES", 1)
    layers = [layer("Y", 3, True), ring(3), layer("X", 3), ring(3)] * 2
    assert_matches(3, layers, [Word(1, 2)], [random(2, 3), random(3)], torch.complex128)


@pytest.mark.parametrize(
    "spoiled", [layer("Y", 1, True), layer("Z", 1, True), Exchange("Y", (0, 1), 1, 2, Angle.at(0))]
)
def test_a_bad_angle_spoils_its_whole_row_only(spoiled):
    plan = make_plan(3, [gates.hadamards(range(3)), ring(3), gates.hadamards([1]), ring(3), spoiled])
    states = execute(Circuit(plan, 2, torch.tensor([[math.inf], [1.0]])), resolve_target(dtype=torch.complex64)).states
    assert states[0].isnan().all() and not states[1].isnan().any()


def test_a_hamiltonian_applied_to_a_wide_state(device):
    words = [Word(0, 5), Word(1 << 12, 1), Word((1 << 13) - 1, 9), Word(6, 2)]
    states, weights = random(1, 1 << 13, dtype=torch.complex128) / 90, random(1, 4)
    given = states.to(device, copy=True)
    got = apply_words(words, weights, given, resolve_target(dtype=torch.complex128))
    assert_close(got.cpu(), sum(weight * apply_word(word, states) for weight, word in zip(weights[0], words)))
    assert torch.equal(given.cpu(), states)
