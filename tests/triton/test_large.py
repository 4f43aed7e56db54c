"""What only a GPU can show."""

import gc

import pytest
import torch
from torch.testing import assert_close

import qdp_plugins as qdp
from qdp_plugins import caches
from qdp_plugins.runtime import memory

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

NAMES = ["amplitude", "basis", "angle", "iqp-z", "iqp", "zz-feature-map"]


def features(name, rows, n):
    generator = torch.Generator().manual_seed(n)
    if name == "basis":
        return torch.randint(1 << n, (rows,), generator=generator).cuda()
    width = {"amplitude": min(1 << n, 5000), "iqp": n * (n + 1) // 2}.get(name, n)
    return torch.rand(rows, width, generator=generator).cuda()


def on_cpu(x, name, n):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QDP_BACKEND", "torch")
        return qdp.encode(x.cpu(), name, n, device="cpu", dtype=torch.complex128)


def worst_error(states, expected):
    return (states.cpu() - expected).norm(dim=-1).max().item()


def needs_gib(size):
    torch.cuda.empty_cache()
    if memory.available(torch.device("cuda", 0)) < size << 30:
        pytest.skip(f"needs {size} GiB of GPU memory")


@pytest.mark.parametrize(("n", "rows"), [(3, 70_001), (12, (1 << 19) + 3), (20, 2051)])
@pytest.mark.parametrize("name", NAMES)
def test_many_rows_and_more_than_2_to_31_elements(name, n, rows):
    needs_gib(1 + (8 * rows << n >> 30) * 2)
    x, picked = features(name, rows, n), [0, rows // 2, rows - 1]
    states = qdp.encode(x, name, n, dtype=torch.complex64)
    assert worst_error(states[picked], on_cpu(x[picked], name, n)) < 2e-6


def test_one_state_of_32_qubits():
    needs_gib(34)
    x = features("angle", 1, 32)[0]
    indices = torch.tensor([0, (1 << 31) + 5, (1 << 32) - 1], device="cuda")
    bits = indices[:, None] >> torch.arange(32, device="cuda") & 1
    expected = torch.where(bits == 1, x.double().sin(), x.double().cos()).prod(1)
    assert_close(qdp.encode(x, "angle")[indices].real.double(), expected, rtol=1e-5, atol=0)
    # With no pair terms, "iqp" takes the sweeps to the product state "iqp-z".
    expected = qdp.encode(x, "iqp-z")[:64].clone()
    assert_close(qdp.encode(torch.cat([x, x.new_zeros(496)]), "iqp")[:64], expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("name", NAMES)
def test_a_side_stream_with_strided_input_under_tf32_and_autocast(backend, monkeypatch, name):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    x = features(name, 64, 14)
    expected, stream = on_cpu(x, name, 14), torch.cuda.Stream()
    with torch.cuda.stream(stream), torch.autocast("cuda"):
        torch.cuda._sleep(50_000_000)  # a kernel on any other stream would read the input too early
        strided = torch.stack([x, x], -1)[..., 0]
        states = qdp.encode(strided, name, 14, dtype=torch.complex64, validate=False)
    stream.synchronize()
    assert worst_error(states, expected) < 2e-6


@pytest.mark.parametrize("name", NAMES)
def test_no_memory_beyond_the_output(name):
    x = features(name, 256, 16)
    qdp.encode(x, name, 16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    size = qdp.encode(x, name, 16).nbytes
    assert torch.cuda.max_memory_allocated() - before < 1.01 * size


def test_work_goes_on_after_running_out_of_memory():
    x = features("angle", 4, 10)
    with pytest.raises(ValueError, match="GiB"):
        qdp.encode(features("angle", 1024, 30), "angle")
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(1 << 42, device="cuda")
    assert worst_error(qdp.encode(x, "angle"), on_cpu(x, "angle", 10)) < 2e-6


def test_a_captured_training_step_outlives_its_plan():
    """A capture fails on any call that waits for the GPU."""
    qml = pytest.importorskip("pennylane")

    @qml.qnode(qml.device("qdp.gpu", wires=8, validate=False))
    def model(x, weights):
        qml.AngleEmbedding(x, range(8))
        qml.RX(0.3, 0)
        qml.StronglyEntanglingLayers(weights, range(8))
        return qml.expval(0.5 * qml.Z(0) + qml.X(1))

    def step():
        return torch.autograd.grad(model(x, weights).sum(), weights)[0]

    x, weights = features("angle", 64, 8), torch.rand(2, 8, 3, device="cuda", requires_grad=True)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    caches.empty_caches()
    gc.collect()
    litter = [torch.full((64,), -1, device="cuda") for _ in range(1000)]  # over any table that was freed
    x.mul_(2)
    graph.replay()
    assert_close(captured, step())
    del litter
