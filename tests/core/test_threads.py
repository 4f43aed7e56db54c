"""The CPU kernels' threads."""

import _thread
import os
import threading
from concurrent.futures import wait

import pytest
import torch

from qdp_plugins.bridges.torch.execution import execute
from qdp_plugins.layers import Angle, Flip, Permute, Word, gates
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import resolve_target
from tests.core.processes import python

pytest.importorskip("numba")

from qdp_plugins.backends.numba import threads

TARGET = resolve_target(dtype=torch.complex64, device="cpu", backend="numba")


def model(n, rows, depth=3):
    ring = Permute(tuple(Flip((q + 1) % n, q) for q in range(n)))
    layers = [gates.rotations("X", range(n), map(Angle.at, range(n)))]
    layers += [ring, gates.rotations("Y", range(n), [Angle.at(q, False) for q in range(n)])] * depth
    plan = make_plan(n, layers, [Word(0, 1), Word(3, 1)], states=False)

    def step():
        generator = torch.Generator().manual_seed(0)
        leaves = [torch.rand(shape, generator=generator, requires_grad=True) for shape in [(rows, n), n]]
        expectations = execute(Circuit(plan, rows, *leaves), TARGET).expectations
        return expectations, *torch.autograd.grad(expectations, leaves, torch.ones(rows, 2))

    return step


@pytest.fixture
def helpers(monkeypatch):
    """The work that is handed to other threads."""
    submitted, pool = [], threads._pool()
    submit = pool.submit
    monkeypatch.setattr(pool, "submit", lambda *call: submitted.append(submit(*call)) or submitted[-1])
    before = torch.get_num_threads()
    yield submitted
    torch.set_num_threads(before)


@pytest.mark.parametrize(("n", "rows"), [(3, 50_000), (11, 200), (18, 1)])
def test_threads_follow_torch_and_never_change_a_bit(helpers, n, rows):
    step, results = model(n, rows), []
    for count in (1, 2, 5):
        torch.set_num_threads(count)
        results.append(step())
        assert bool(helpers) == (count > 1)
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_small_calls_stay_in_the_caller_s_thread(helpers):
    torch.set_num_threads(4)
    model(4, 32)()
    assert not helpers


def test_a_call_never_waits_for_threads_that_cannot_run(helpers):
    """As on a machine whose cores are all busy."""
    torch.set_num_threads(4)
    step, busy = model(11, 200), threading.Event()
    expected = step()
    blockers = [threads._pool().submit(busy.wait, 60) for _ in range(os.cpu_count())]
    helpers.clear()
    try:
        torch.testing.assert_close(step(), expected, rtol=0, atol=0)
        assert helpers and all(each.cancelled() for each in helpers) and not any(each.done() for each in blockers)
    finally:
        busy.set()


@pytest.mark.parametrize("count", [1, 3])
def test_ctrl_c_stops_a_long_call(helpers, monkeypatch, count):
    """The timer is Python, so this also shows that the kernels release the GIL."""
    torch.set_num_threads(count)
    model(12, 16)()
    step, share_out, finished = model(12, 40_000, depth=100), threads.share_out, []

    def interrupted(*arguments):
        threading.Timer(0.05, _thread.interrupt_main).start()
        finished.append(share_out(*arguments))

    monkeypatch.setattr(threads, "share_out", interrupted)
    with pytest.raises(KeyboardInterrupt):
        step()
    assert not finished and not wait(helpers, timeout=5).not_done


FORKED = """
import multiprocessing, pennylane as qml, torch

@qml.qnode(qml.device("qdp.gpu", wires=12, torch_device="cpu"))
def circuit(x):
    qml.IQPEmbedding(x, range(12), n_repeats=2)
    return qml.probs(wires=[0, 5])

def run(seed):
    return circuit(torch.rand(64, 12, generator=torch.Generator().manual_seed(seed))).tolist()

torch.set_num_threads(2)
expected = [run(seed) for seed in range(3)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    torch.testing.assert_close(pool.map_async(run, range(3)).get(120), expected, rtol=0, atol=1e-6)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It needs fork.")
def test_a_used_qnode_runs_in_a_forked_pool():
    pytest.importorskip("pennylane")
    python("-c", FORKED)
