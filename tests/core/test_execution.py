import pytest
import torch
from torch.testing import assert_close

from qdp_plugins.bridges.torch.execution import execute, measure_in_chunks, product_factors
from qdp_plugins.encodings import find_encoding
from qdp_plugins.layers import Angle, Flip, Fourier, Permute, Phase, Term, Word, gates
from qdp_plugins.planning import schedule
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.readings import probabilities
from qdp_plugins.runtime.target import resolve_target
from tests.core.comparing import MODES, assert_same, both_ways, gradients
from tests.core.reference import expectations, random_circuit, random_words, simulate


@pytest.mark.parametrize("seed", range(28))
def test_random_circuits_match_in_values_and_gradients(backend, small_tiles, seed):
    assert_same(*both_ways(seed, n=1 + seed % 7, rows=1 + seed % 3, length=2 + seed % 11, mode=MODES[seed % 4]))


@pytest.mark.parametrize("seed", range(8))
def test_wide_fused_circuits_match(backend, small_tiles, seed):
    assert_same(*both_ways(seed, n=6 + seed % 2, rows=1, length=10, mode=MODES[seed % 4], fused_only=True))


@pytest.mark.parametrize("n", [2, 8, 9, 10, 11])
def test_full_size_tiles_match_in_single_precision(backend, n):
    ours, theirs, tensors = both_ways(n, n, 2, 10, MODES[n % 4], torch.complex64)
    singles = [tensor.to(torch.complex64 if tensor.is_complex() else torch.float32) for tensor in tensors]
    assert_same(ours, theirs, singles, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(300))
def test_the_planner_keeps_a_circuit_s_meaning(seed):
    ours, theirs, tensors = both_ways(seed, 1 + seed % 5, 2, seed % 30, MODES[seed % 4], fused_only=True)
    assert_close(ours(*tensors), theirs(*tensors), rtol=0, atol=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_deep_circuits_are_cut_into_sweeps(backend, monkeypatch, seed):
    monkeypatch.setattr(schedule, "MOST_STAGES", 2)
    assert_same(*both_ways(seed, 3, 2, 20, MODES[seed], fused_only=True))


@pytest.mark.parametrize("mode", MODES)
def test_finite_differences_confirm_the_gradients(mode):
    ours, _, tensors = both_ways(7, 3, 2, 12, mode, fused_only=True)
    assert torch.autograd.gradcheck(ours, [tensor.requires_grad_() for tensor in tensors], nondet_tol=1e-12)


@pytest.mark.parametrize("seed", range(8))
def test_second_derivatives_are_exact(backend, seed):
    ours, theirs, tensors = both_ways(seed, 3, 2, 8, MODES[seed % 4])

    def squared_gradient(function):
        def result(*leaves):
            loss = function(*leaves).sin().sum() + 0 * leaves[0].sum()
            first = torch.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
            return sum((grad * grad.conj()).real.sum() for grad in first)

        return result

    assert_same(squared_gradient(ours), squared_gradient(theirs), tensors, tolerance=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_torch_func_transforms(backend, small_tiles, seed):
    if backend == "triton" and seed > 1:
        pytest.skip("the interpreter is slow, and transforms reach both backends alike")
    ours, theirs, tensors = both_ways(seed, 2, 2, 8, MODES[seed % 4])
    which = 1 + seed % (len(tensors) - 1)
    stacked = [
        torch.stack([t, t * 1j if t.is_complex() else t * 0.5]) if k == which else t for k, t in enumerate(tensors)
    ]
    dims = tuple(0 if k == which else None for k in range(len(tensors)))

    def transformed(function):
        loss = torch.func.grad(lambda *some: function(*some).sin().sum(), tuple(range(len(tensors))))
        return (
            torch.vmap(function, dims)(*stacked),
            torch.vmap(loss, dims)(*stacked),
            torch.func.jacrev(lambda *two: function(*two, *tensors[2:])[0, :2], (0, 1))(*tensors[:2]),
            torch.func.grad(lambda *some: loss(*some)[1].square().sum(), 1)(*tensors),
        )

    assert_close(transformed(ours), transformed(theirs), rtol=1e-9, atol=1e-9)


def test_pullbacks_outlive_their_transform(backend):
    ours, theirs, (per_row, shared) = both_ways(4, 2, 1, 6, "everything", fused_only=True)

    def third_derivative(function):
        def pulled(inner):
            return lambda w: torch.func.vjp(inner, w)[1](torch.ones((), dtype=w.dtype))[0].sin().sum()

        first = pulled(lambda w: function(per_row, w).sin().sum())
        with torch.no_grad():
            plain = first(shared)
        return plain, pulled(pulled(first))(shared)

    assert_close(third_derivative(ours), third_derivative(theirs))


@pytest.mark.parametrize("mode", MODES)
def test_vectorised_jacobians(backend, mode):
    ours, theirs, tensors = both_ways(4, 2, 2, 6, mode, fused_only=True)
    jacobian = torch.autograd.functional.jacobian
    assert_close(jacobian(ours, tuple(tensors), vectorize=True), jacobian(theirs, tuple(tensors)))


def test_vectorised_hessians():
    ours, theirs, (per_row, shared, *others) = both_ways(4, 2, 2, 6, "paulis", fused_only=True)

    def hessian(function, **options):
        return torch.autograd.functional.hessian(lambda w: function(per_row, w, *others).sin().sum(), shared, **options)

    assert_close(hessian(ours, vectorize=True), hessian(theirs))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("seed", range(3))
def test_forward_mode(seed, mode):
    ours, theirs, tensors = both_ways(seed, 3, 2, 12, mode)
    tangents = tuple(tensor.flip(-1) for tensor in tensors)
    assert_close(*(torch.func.jvp(function, tuple(tensors), tangents) for function in (ours, theirs)))


@pytest.mark.parametrize("mode", MODES)
def test_backward_can_run_twice(backend, small_tiles, mode):
    ours, _, tensors = both_ways(2, 6, 1, 10, mode)
    loss = ours(*(tensor.requires_grad_() for tensor in tensors)).sin().sum()
    first, second = (torch.autograd.grad(loss, tensors, retain_graph=True, allow_unused=True) for _ in range(2))
    assert_close(first, second)


def test_tables_built_in_inference_mode_serve_training_later(backend):
    ours, theirs, tensors = both_ways(5, 3, 2, 8, "everything")
    with torch.inference_mode():
        ours(*tensors)
    assert_same(ours, theirs, tensors)


@pytest.mark.parametrize("states", [False, True])
def test_a_batch_that_does_not_fit_runs_in_chunks(monkeypatch, states):
    layers, tensors = random_circuit(1, 6, 40, 10)
    plan = make_plan(6, layers, random_words(1, 6, diagonal=True), states)
    seen = []

    def measure(outcome):
        seen.append(len(outcome.expectations))
        return [outcome.expectations, *([probabilities(outcome.states, [2])] if states else [])]

    def run(per_row, shared, *operands):
        circuit = Circuit(plan, 40, per_row, shared, operands)
        return torch.cat(list(measure_in_chunks(circuit, resolve_target(), measure)), 1).cpu()

    whole = gradients(run, tensors)
    monkeypatch.setattr(memory, "SMALL", 0)
    monkeypatch.setattr(memory, "fits", lambda size, device: size <= 100_000)
    monkeypatch.setattr(memory, "available", lambda device: 100_000)
    seen.clear()
    assert_close(gradients(run, tensors), whole)
    assert 1 < max(seen) < 40


def test_product_factors_need_no_state_vector():
    x = torch.rand(3, 784, dtype=torch.float64)
    factors = product_factors(find_encoding("angle", 784).bind(x), resolve_target(x)).cpu()
    assert_close(factors, torch.stack([x.cos(), x.sin()], 2) + 0j)


@pytest.mark.parametrize("ending", [Permute((Flip(0, 1),)), Phase((Term(3, Angle(0.7)),))])
def test_a_last_block_whose_gates_all_move_into_the_words(backend, ending):
    layers, words = [gates.rotations("Y", [0, 1], map(Angle.at, [0, 1])), Fourier((0, 1)), ending], [Word(0, 1)]
    plan = make_plan(2, layers, words, states=False)
    assert_same(
        lambda x: execute(Circuit(plan, 3, x), resolve_target(x)).expectations.cpu(),
        lambda x: expectations(simulate(2, layers, 3, x), words),
        [torch.rand(3, 2, dtype=torch.float64)],
    )
