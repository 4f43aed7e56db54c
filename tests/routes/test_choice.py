"""The route that is taken when none is forced, against closed forms."""

import math

import pytest
import torch
from torch.testing import assert_close

from qdp_plugins.layers import Angle, Flip, Permute, Word, gates
from qdp_plugins.routes import Query, choice, choose_route
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.memory import TooLargeError
from qdp_plugins.runtime.target import CPU, resolve_target
from tests.routes.circuits import brickwork, each_z, ladder, tilted


def angles(n, rows=3):
    return (0.2 * torch.rand(rows, n, dtype=torch.float64, generator=torch.Generator().manual_seed(n))).requires_grad_()


def answers(query, x):
    return choose_route(query, len(x)).run(Numbers(len(x), x), resolve_target())


def assert_same(got, want, x):
    got = got.cpu()
    assert_close((got, torch.autograd.grad(got.square().sum(), x)), (want, torch.autograd.grad(want.square().sum(), x)))


def test_narrow_circuits_are_not_even_read(monkeypatch):
    monkeypatch.setattr(choice, "Parts", None)
    for n, rows in [(4, 10**6), (8, 256), (12, 4), (15, 1)]:
        assert choose_route(Query(n, brickwork(n, 1), each_z(n)), rows, CPU) is None


def test_a_deep_circuit_stays_one_state():
    assert choose_route(Query(16, brickwork(16, 24), each_z(16)), 64, CPU) is None


def test_a_product_state_of_a_thousand_qubits():
    x, everything = angles(1000), Word(0, (1 << 1000) - 1)
    got = answers(Query(1000, (tilted(1000),), (*each_z(1000), everything)), x).expectations
    assert_same(got, torch.cat([x.cos(), x.cos().prod(1, keepdim=True)], 1), x)


@pytest.mark.parametrize("stride", [1, 77])
def test_a_cnot_ladder_however_its_qubits_are_numbered(stride):
    n, x = 300, angles(300)
    layers = tuple(gates.relabel([tilted(n), ladder(n)], lambda k: k * stride % n))
    words = tuple(Word(0, 1 << k * stride % n) for k in range(n))
    assert_same(answers(Query(n, layers, words), x).expectations, x.cos().cumprod(1), x)


def test_swaps_only_rename_qubits():
    n, x = 100, angles(100)
    rolls = [gates.swap(k, k + 1) for k in range(n - 1)] * 30
    assert_same(answers(Query(n, (tilted(n), *rolls), each_z(n)), x).expectations, x.cos().roll(-30, 1), x)


def test_a_tree_of_cnots():
    n, x = 256, angles(256)
    levels = [Permute(tuple(Flip(k, k + 2**level) for k in range(0, n, 2 << level))) for level in range(8)]
    assert_same(answers(Query(n, (tilted(n), *levels), (Word(0, 1),)), x).expectations[:, 0], x.cos().prod(1), x)


def test_a_star_of_controlled_phases():
    n, x = 80, angles(80)
    layers = (tilted(n), *(gates.phase_shift([40, k], Angle(math.pi)) for k in range(n) if k != 40))
    got = answers(Query(n, layers, (Word(1 << 40, 0),)), x).expectations[:, 0]
    assert_same(got, x[:, 40].tan() * x.cos().prod(1), x)


def test_the_joint_state_of_far_ends_of_a_ghz_state():
    n = 150
    query = Query(n, (gates.hadamards([0]), ladder(n)), (Word((1 << n) - 1, 0),), ((149, 0, 70),), ((0, 149),))
    expectations, (marginal,), (reduced,) = answers(query, angles(n, rows=1))
    assert_close(expectations.item(), 1.0)
    assert_close(marginal[0].tolist(), [0.5, *[0.0] * 6, 0.5])
    assert_close(reduced[0].cpu(), torch.tensor([0.5, 0, 0, 0.5], dtype=torch.complex128).diag())


def test_a_refusal_gives_the_widest_cone_and_a_remedy_that_fits():
    with pytest.raises(TooLargeError, match=r"cone has 100 of the 100 qubits.*Use fewer layers.*approximate"):
        choose_route(Query(100, brickwork(100, 60), each_z(100)))

    side, n = 30, 900
    couplings = [[k, k + step] for k in range(n) for step in (1, side) if k + step < n]
    layers = (tilted(n), *(gates.phase_shift(pair, Angle(1.0)) for pair in couplings), tilted(n))
    assert choose_route(Query(n, layers, each_z(n))) is not None
    with pytest.raises(TooLargeError, match=r"cone has 900 of the 900 qubits.*use local observables"):
        choose_route(Query(n, layers, (Word(0, (1 << n) - 1),)))
