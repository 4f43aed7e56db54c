"""An encoding takes its catalogue entry and its cross-check recipe, and nothing else."""

from itertools import pairwise

import numpy as np
import pytest
import torch

import qdp_plugins as qdp
from qdp_plugins.api.crosscheck import check_catalogue, checks
from qdp_plugins.api.crosscheck.recipes import RECIPES, Gate, Recipe
from qdp_plugins.cli import main
from qdp_plugins.encodings.catalogue import CATALOGUE, Entry
from qdp_plugins.layers import Flip, Permute
from qdp_plugins.layers.gates import rotations

X = np.random.default_rng(0).uniform(-3, 3, (4, 2))


def ladder(x, scale=1.0):
    turns = rotations("Y", x.qubits, (scale * feature for feature in x))
    return [turns, Permute(tuple(Flip(target, control) for control, target in pairwise(x.qubits)))]


def ladder_gates(x, n, scale=1.0):
    turns = [Gate("ry", (k,), (scale * x[k],)) for k in range(n)]
    return turns + [Gate("cx", (k, k + 1)) for k in range(n - 1)]


def expected(x):
    """For scale=2 on two qubits, with qubit 0 on the high bit."""
    (c0, c1), (s0, s1) = np.cos(x).T, np.sin(x).T
    return np.stack([c0 * c1, c0 * s1, s0 * s1, s0 * c1], 1)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(CATALOGUE, "ladder", Entry(ladder, bit_order="big"))
    monkeypatch.setitem(RECIPES, "ladder", Recipe(ladder_gates, bit_order="big"))


def test_each_entry_has_a_recipe():
    assert list(RECIPES) == list(CATALOGUE)


def test_states_gradients_gram_matrices_and_the_loader():
    states = expected(X)
    assert np.allclose(qdp.encode(X, "ladder", scale=2).cpu(), states, atol=1e-12, rtol=0)
    assert np.allclose(qdp.gram(X, encoding="ladder", scale=2), (states @ states.T) ** 2, atol=1e-12, rtol=0)
    assert np.allclose(torch.cat(list(qdp.StateLoader(X, "ladder", 3, scale=2))).cpu(), states, atol=1e-12, rtol=0)
    assert torch.autograd.gradcheck(lambda x: qdp.encode(x, "ladder"), torch.tensor(X, requires_grad=True))


def test_the_cross_check(monkeypatch):
    assert qdp.crosscheck(X, "ladder", scale=2, states=expected(X)).ok
    assert qdp.crosscheck(X, "ladder", states=expected(X)).causes == ("double angle",)
    monkeypatch.setattr(checks, "CATALOGUE", ["ladder"])
    monkeypatch.setattr(checks, "BACKENDS", ("torch",))
    report = check_catalogue()
    assert report.ok and {comparison.framework for comparison in report.comparisons} == {"pennylane", "qiskit"}


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    for command in ("encode", "gram", "check"):
        assert main([command, "x.npy", "-e", "ladder", "-O", "scale=2"]) == 0
    assert np.allclose(np.load("x.states.npy"), expected(X), atol=1e-12, rtol=0)
    assert main(["encodings"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split() == ["ladder", "scale=1.0"]
