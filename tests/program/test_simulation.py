"""Programs against a slow simulator that follows every value of the classical bits."""

import random

import numpy as np
import pytest
import torch

from qdp_plugins.layers import Angle, Fourier, Word
from qdp_plugins.layers.gates import hadamards
from qdp_plugins.passes.deferral import deferred
from qdp_plugins.program import Inputs, Program
from qdp_plugins.program.emitter import emit
from qdp_plugins.program.matrices import classify
from qdp_plugins.program.measurements import (
    Expectations,
    Explicit,
    PauliSum,
    Probabilities,
    Product,
    Purity,
    ReducedState,
    State,
    Sum,
    Variance,
)
from qdp_plugins.program.operations import (
    Apply,
    Channel,
    Condition,
    Constant,
    Controlled,
    If,
    Inverse,
    Measure,
    Reset,
    While,
)
from qdp_plugins.simulation import Settings, draw, preparation, sampling, simulate
from qdp_plugins.simulation.density import DensityRoute
from tests.program.reference import BITS, PAULIS, evolve, random_kraus, random_operations, unitary_of, widened

N = 3
KINDS = ["mri", "mmriip", "cd", "mrice", "mmeei", "mpc"]
EVERYTHING = Probabilities(tuple(range(N)), tuple(range(BITS)))


def mixtures(operations, values):
    return [evolve(operations, N, row, values[1:]) for row in values[0]]


def joint(mixture):
    table = np.array([mixture[bits].diagonal().real if bits in mixture else np.zeros(1 << N) for bits in range(8)])
    return table.ravel() / table.sum()


def is_possible(found):
    return all(sum(rho.trace().real for rho in mixture.values()) > 1e-3 for mixture in found)


@pytest.mark.parametrize("recycle", [False, True])
@pytest.mark.parametrize("kinds", KINDS)
def test_exact_results_of_random_programs(kinds, recycle, monkeypatch):
    def static(program):
        result = deferred(program, recycle)
        return preparation._static(result)

    monkeypatch.setattr(preparation, "made_static", static)
    checked = 0
    for seed in range(14):
        operations, inputs, values = random_operations(seed, N, kinds, 10)
        columns, matrix = tuple(inputs.coefficients(2)), Explicit("matrix", (2,), (inputs.operand("observable", 2),))
        observable = Sum((PauliSum((Word(1, 3), Word(4, 0)), columns), Product((matrix, PauliSum((Word(0, 1),))))))
        wanted = (Expectations((observable,)), Variance(observable), ReducedState((2, 0)), Purity((1,)))
        programs = [Program(N, operations, each, inputs.declared()) for each in (wanted, (EVERYTHING,))]
        if not is_possible(found := mixtures(operations, values)) or max(static(p).bits for p in programs) > 16:
            continue
        values += [np.array([0.7, -1.3]), PAULIS["x"] + 2 * PAULIS["y"]]
        (means, variance, reduced, purity), (chances,) = (simulate(program, values) for program in programs)
        x, y, z = ([widened(PAULIS[letter], [qubit], N) for qubit in range(N)] for letter in "xyz")
        dense = 0.7 * y[0] @ z[1] - 1.3 * x[2] + (x[2] + 2 * y[2]) @ z[0]
        for row, mixture in enumerate(found):
            rho = sum(mixture.values())
            rho, cube = rho / rho.trace(), (rho / rho.trace()).reshape([2] * 6)
            mean = np.trace(rho @ dense).real
            np.testing.assert_allclose(
                [means[row, 0], variance[row] + mean**2], [mean, np.trace(rho @ dense @ dense).real], atol=1e-11
            )
            np.testing.assert_allclose(reduced[row], np.einsum("abcdbf->cafd", cube).reshape(4, 4), atol=1e-11)
            np.testing.assert_allclose(purity[row], (abs(np.einsum("abcaec->be", cube)) ** 2).sum(), atol=1e-11)
            np.testing.assert_allclose(chances[row], joint(mixture), atol=1e-11)
        checked += 1
    assert checked >= 5


@pytest.mark.parametrize("by_trajectories", [False, True])
@pytest.mark.parametrize("kinds", KINDS)
def test_shots_of_random_programs(kinds, by_trajectories, monkeypatch):
    monkeypatch.setattr(sampling, "_prefers_trajectories", lambda *_: by_trajectories)
    for seed in range(5):
        operations, inputs, values = random_operations(seed, N, kinds, 8)
        if not is_possible(found := mixtures(operations, values)):
            continue
        program = Program(N, operations, (EVERYTHING,), inputs.declared())
        ((outcomes, bits),), _, kept = draw(program, values, 20_000, np.random.default_rng(seed), Settings())
        spelled = (outcomes + (bits.long() << torch.arange(N, N + BITS, device=bits.device)).sum(2)).cpu()
        for row, mixture in enumerate(found):
            drawn = spelled[row] if kept is None else spelled[row, kept[row].cpu()]
            assert abs(len(drawn) / 20_000 - sum(rho.trace().real for rho in mixture.values())) < 0.02
            for some in (drawn, drawn[: len(drawn) // 4]):  # any part of the shots is a fair sample
                counts, expected = np.bincount(some, minlength=64), joint(mixture) * len(some)
                assert (abs(counts - expected) <= 5 * np.sqrt(expected.clip(min=0)) + 3 * (expected > 1e-9)).all()


@pytest.mark.parametrize("kinds", ["cd", "mric"])
def test_gradients_through_noise(kinds, backend):
    operations, inputs, values = random_operations(1, 2, kinds, 6)
    program = Program(2, operations, (Probabilities((1, 0)),), inputs.declared())
    tensors = [torch.tensor(value, requires_grad=True) for value in values]
    assert torch.autograd.gradcheck(
        lambda *given: simulate(program, given, Settings(validate=False))[0], tensors, fast_mode=True
    )


def test_forty_measurements_of_one_qubit_add_one_qubit():
    operations = []
    for bit in range(40):
        flip = If(Condition((bit,), frozenset([1])), (Apply("x", (1,)),))
        operations += [Apply("ry", (0,), (Angle(0.3),)), Measure(0, bit), Reset(0), flip]
    program = Program(2, tuple(operations), (Expectations((PauliSum((Word(0, 2),)),)),))
    assert preparation.made_static(program).deferred.program.num_qubits == 3
    np.testing.assert_allclose(simulate(program, [])[0], [np.cos(0.3) ** 40])


def test_a_while_loop_repeats_until_success_and_has_a_limit():
    def looping(*body):
        return Program(2, (While(Condition((0,), frozenset([0])), (*body, Measure(0, 0))),), (Probabilities((0, 1)),))

    rng, program = np.random.default_rng(0), looping(Apply("h", (0,)), Apply("x", (1,)))
    outcomes = draw(program, [], 9000, rng, Settings()).samples[0].outcomes
    assert set(outcomes.flatten().tolist()) == {1, 3} and abs((outcomes == 3).sum() - 6000) < 200  # an odd count
    with pytest.raises(ValueError, match="needs shots"):
        simulate(program, [])
    with pytest.raises(ValueError, match="1,000 times"):
        draw(looping(), [], 1, rng, Settings())


@pytest.mark.parametrize("gate", ["x", "y", "z", "h", "rx", "ry", "rz", "cx", "global_phase"])
@pytest.mark.parametrize("count", [2, 6])
def test_any_number_of_controls(gate, count):
    pick, inputs, n = random.Random(count), Inputs(), count + 2
    angles, row = inputs.angles((n + 1,)), np.random.default_rng(0).normal(size=n + 1)
    qubits = {"cx": (1, 0), "global_phase": ()}.get(gate, (0,))
    body = Apply(gate, qubits, (angles[n],) if gate[0] in "rg" else ())
    controlled = Controlled((body,), tuple(range(2, n)), tuple(pick.randrange(2) for _ in range(count)))
    start = [Apply("ry", (qubit,), (angles[qubit],)) for qubit in range(n)]
    state = np.linalg.multi_dot([unitary_of(op, n, row) for op in start])[:, 0]
    matrix = unitary_of(controlled, n, row)
    for last, expected in ((controlled, matrix @ state), (Inverse((controlled,)), matrix.conj().T @ state)):
        program = Program(n, (*start, last), (State(tuple(range(n))),), inputs.declared())
        np.testing.assert_allclose(simulate(program, [row])[0], expected, atol=1e-13)


@pytest.mark.parametrize("inverse", [False, True])
def test_the_fourier_transform_as_gates(inverse):
    size, state = 8, np.eye(8)[0] + 0j
    for name, qubits, angle in emit([hadamards([1]), Fourier((0, 1, 2), inverse)], []):
        if name == "multi_rz":
            state = state * np.exp(-0.5j * angle * np.prod([1 - 2 * (np.arange(size) >> q & 1) for q in qubits], 0))
        else:
            state = unitary_of(Apply(name, qubits, () if angle is None else (Angle(angle),)), 3, []) @ state
    start = np.array([1, 0, 1, 0, 0, 0, 0, 0]) / 2**0.5
    np.testing.assert_allclose(state, (np.fft.fft if inverse else np.fft.ifft)(start, norm="ortho"), atol=1e-14)


def test_a_constant_unitary_on_one_qubit_becomes_angles():
    rng, inputs = np.random.default_rng(0), Inputs()
    gate = Apply("phased_u", (0,), tuple(inputs.angle() for _ in range(4)))
    program = Program(1, (Apply("ry", (0,), (Angle(1.0),)), gate), (State((0,)),), inputs.declared())
    for matrix in [*PAULIS.values(), np.eye(2), -1j * np.eye(2), *(random_kraus(rng, 2, 1)[0] for _ in range(9))]:
        kind, angles = classify(matrix)
        assert kind == "phased_u"
        np.testing.assert_allclose(simulate(program, angles)[0], matrix @ [np.cos(0.5), np.sin(0.5)], atol=1e-14)
    assert classify(np.diag([1, 1 + 1e-9])).kind == classify(torch.eye(2)).kind == "general"


def test_a_channel_that_loses_probability_is_named():
    inputs = Inputs()
    channel = Channel((0,), inputs.operand("kraus", name="Leak"))
    with pytest.raises(ValueError, match="'Leak' does not preserve the trace"):
        simulate(Program(1, (channel,), (Probabilities((0,)),), inputs.declared()), [0.9 * np.eye(2)[None]])


@pytest.mark.parametrize("noisy_start", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_batch_whose_operators_are_moved_back_equals_its_rows(seed, noisy_start, monkeypatch):
    operations, inputs, values = random_operations(seed, N, "cd", 14)
    features, rng = inputs.angles((N,)), np.random.default_rng(seed)
    start = [
        op
        for q in range(N)
        for op in (Apply("rx", (q,), (features[q],)), Channel((q,), Constant(random_kraus(rng, 2))))
    ]
    start += [Apply("crz", (0, 1), (features[2],))] * noisy_start
    words = PauliSum((Word(1, 3),)), PauliSum((Word(0, 4), Word(6, 2)))
    program = Program(N, (*start, *operations), (Expectations(words), Probabilities((2, 0))), inputs.declared())
    weights, x = (torch.tensor(array, requires_grad=True) for array in (values[0][0], rng.normal(size=(40, N))))

    def results_and_gradients(rows):
        results = torch.cat(simulate(program, [weights, *values[1:], x[rows]]), 1)[:2]
        return results, *torch.autograd.grad(results.sin().sum(), (weights, x))

    expected = results_and_gradients(slice(2))
    monkeypatch.setattr(DensityRoute, "_read", None)
    torch.testing.assert_close(results_and_gradients(slice(None)), expected, atol=1e-12, rtol=0)
