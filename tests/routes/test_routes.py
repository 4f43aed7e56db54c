"""Each route, forced, against one explicit matrix per gate."""

import pytest
import torch
from torch.testing import assert_close

from qdp_plugins.routes import Query, choose_route, chunks
from qdp_plugins.routes.contraction import ContractionRoute
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.target import resolve_target
from tests.routes.circuits import brickwork, each_z, local_circuit, random_query, reference_answers

ROUTES = ["cones", "contraction"]


def flat(answers):
    return torch.cat([(torch.stack([t.real, t.imag], 1) if t.is_complex() else t).flatten(1) for t in answers], 1)


def both_ways(seed, n, rows, dtype=torch.complex128):
    layers, tensors, finished = local_circuit(seed, n, rows)
    query = random_query(seed, n, layers)
    route = choose_route(query, rows)

    def ours(per_row, shared, *raw):
        return flat(
            route.run(Numbers(rows, per_row, shared, finished(*raw)), resolve_target(dtype=dtype)).tensors
        ).cpu()

    def theirs(per_row, shared, *raw):
        return flat(reference_answers(query, Numbers(rows, per_row, shared, finished(*raw))))

    return ours, theirs, tensors


def with_gradients(function, tensors, create_graph=False):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    result = function(*leaves)
    weights = torch.randn(result.shape, dtype=result.dtype, generator=torch.Generator().manual_seed(1))
    loss = (result * weights).sum() + 0 * leaves[0].square().sum()
    grads = torch.autograd.grad(loss, leaves, materialize_grads=True, create_graph=create_graph)
    if create_graph:
        grads = torch.autograd.grad(sum(grad.abs().square().sum() for grad in grads), leaves, materialize_grads=True)
    return result, grads


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("seed", range(40))
def test_values_and_gradients_of_random_circuits(force, route, seed):
    force(route)
    ours, theirs, tensors = both_ways(seed, n=4 + seed % 6, rows=[1, 3, 17][seed % 3])
    assert_close(with_gradients(ours, tensors), with_gradients(theirs, tensors), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("route", ROUTES)
def test_second_derivatives_and_transforms(force, route):
    force(route)
    ours, theirs, tensors = both_ways(5, n=6, rows=2)
    assert_close(with_gradients(ours, tensors, True), with_gradients(theirs, tensors, True))
    assert_close(torch.func.jacrev(ours, (0, 1))(*tensors), torch.func.jacrev(theirs, (0, 1))(*tensors))
    many = torch.stack([tensors[1], 2 * tensors[1]])
    mapped = torch.vmap(lambda shared: ours(tensors[0], shared, *tensors[2:]))(many)
    assert_close(mapped[1], theirs(tensors[0], many[1], *tensors[2:]))


@pytest.mark.parametrize("route", ROUTES)
def test_single_precision_ignores_autocast(force, route):
    force(route)
    ours, theirs, tensors = both_ways(7, n=8, rows=20, dtype=torch.complex64)
    with torch.autocast("cpu", torch.bfloat16):
        result = ours(*tensors)
    assert result.dtype is torch.float32
    assert_close(result.double(), theirs(*tensors), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kept", [True, False])
def test_rows_in_chunks(force, monkeypatch, route, kept):
    force(route)
    ours, theirs, tensors = both_ways(11, n=6, rows=7)
    monkeypatch.setattr(chunks, "CPU_BYTES", 1)
    monkeypatch.setattr(chunks, "GPU_BYTES", 1)
    monkeypatch.setattr(chunks, "FEWEST_ROWS", 3)
    monkeypatch.setattr(chunks, "KEPT_SHARE", 4 if kept else 1 << 50)
    assert_close(with_gradients(ours, tensors), with_gradients(theirs, tensors))


@pytest.mark.parametrize("route", ROUTES)
def test_like_cones_share_a_launch(force, route):
    force(route)
    n, depth = 13, 2
    query = Query(n, brickwork(n, depth), each_z(n), ((0, 6, 12),), ((3,), (5,), (7,)))
    generator = torch.Generator().manual_seed(0)
    numbers = Numbers(2, *(torch.rand(size, dtype=torch.float64, generator=generator) for size in ((2, n), n * depth)))
    answers = choose_route(query, 1000).run(numbers, resolve_target())
    assert_close(flat(answers.tensors).cpu(), flat(reference_answers(query, numbers)))

    launches = choose_route(Query(200, brickwork(200, depth), each_z(200)), 1000).launches
    assert len(launches) <= 3 and max(launch.members for launch in launches) > 20
    assert all(isinstance(launch.route, ContractionRoute) == (route == "contraction") for launch in launches)


@pytest.mark.parametrize("route", ROUTES)
def test_no_rows_bad_rows_and_other_devices(force, route):
    force(route)
    n = 12
    chosen = choose_route(Query(n, brickwork(n, 2), each_z(n), ((0, 5),), ((7, 1),)))
    weights, features = torch.ones(2 * n), torch.ones(3, n)
    empty = chosen.run(Numbers(0, features[:0], weights), resolve_target())
    assert [tensor.shape for tensor in empty.tensors] == [(0, n), (0, 4), (0, 4, 4)]

    features[1, 0] = torch.nan
    spoiled = chosen.run(Numbers(3, features, weights), resolve_target()).expectations.isnan()
    assert spoiled[1, 0] and not spoiled[[0, 2]].any()

    elsewhere = chosen.run(Numbers(3, features, weights), resolve_target(device="meta", backend="torch"))
    assert all(tensor.is_meta for tensor in elsewhere.tensors)


def test_a_result_that_cannot_fit_is_refused():
    for qubits in (39, 60):
        with pytest.raises(memory.TooLargeError, match=rf"2\^{qubits} entries.*fewer qubits"):
            choose_route(Query(60, brickwork(60, 1), marginals=(tuple(range(qubits)),)))
    route, rows = choose_route(Query(60, brickwork(60, 1), marginals=(tuple(range(24)),))), 10**6
    with pytest.raises(memory.TooLargeError, match="Pass fewer rows"):
        route.run(Numbers(rows, torch.ones(1, 60).expand(rows, -1), torch.ones(60)), resolve_target())
