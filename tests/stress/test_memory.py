"""Memory is flat in steps, in depth and in the number of circuits, and a cap gives a result or a refusal."""

import gc
from pathlib import Path

import pytest
import torch

from qdp_plugins import caches
from qdp_plugins.planning.planner import Plan
from tests.stress import measured
from tests.stress.models import MODELS, Device, Estimator, sample


@pytest.mark.parametrize("kind", MODELS)
def test_steps_leave_nothing_behind(kind):
    model = kind(2, 1)

    def objects_after(seeds):
        for seed in seeds:
            model(*sample(1 + seed % 3, 2, 1, seed))
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(range(10))
    assert objects_after(range(10, 110)) - before < 50


@pytest.mark.parametrize("kind", [Device, Estimator])
def test_long_circuits_do_not_pile_up_in_the_caches(monkeypatch, kind):
    def plans():
        gc.collect()
        return sum(type(thing) is Plan for thing in gc.get_objects())

    monkeypatch.setattr(caches, "GATES_KEPT", 100)
    caches.empty_caches()
    before = plans()
    for depth in range(20, 40):
        kind(2, depth)(*sample(1, 2, depth))
    assert 0 < plans() - before <= 2 * caches.LONGEST_KEPT


@pytest.mark.parametrize("kind", MODELS)
def test_a_circuit_longer_than_the_caches_bound_stays_cached(monkeypatch, kind):
    monkeypatch.setattr(caches, "GATES_KEPT", 1)
    caches.empty_caches()
    model, inputs = kind(2, 9), sample(2, 2, 9)
    model(*inputs)
    monkeypatch.setattr("qdp_plugins.planning.planner.count_plan", lambda gates: pytest.fail("It was planned again."))
    model(*inputs)


on_linux_host = pytest.mark.skipif(
    not Path("/proc/self/clear_refs").exists() or torch.cuda.is_available(), reason="It measures the host's memory."
)


@on_linux_host
def test_memory_is_flat_in_depth(process):
    """The states take 2 MiB, and keeping one for each layer would take 128."""
    shallow, deep = (process(measured.peak_of_training, 14, 8, depth) for depth in (2, 64))
    assert deep - shallow < 64 * measured.MIB


@on_linux_host
@pytest.mark.parametrize(
    ("job", "rows", "qubits", "fits"),
    [
        ("encode", 100, 16, True),
        ("encode", 800, 16, False),
        ("probabilities", 100, 16, True),
        ("probabilities", 400, 16, False),
        ("expectation", 200, 16, True),
        ("gram", 4000, 2, True),
        ("gram", 8000, 2, False),
    ],
)
def test_training_under_a_cap(process, job, rows, qubits, fits):
    assert process(measured.trains_within, 192 * measured.MIB, job, rows, qubits) == fits
