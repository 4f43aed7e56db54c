"""Compiles the kernels for a GPU that is not here, exactly as the launchers ask for them, and describes the result.

python -m tests.triton.ahead_of_time sm_90 [texts, one of which a workload's name must have]
"""

import collections
import gc
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from qdp_plugins.api.binding import bind
from qdp_plugins.api.encode import encode_on
from qdp_plugins.bridges.torch.execution import execute
from qdp_plugins.bridges.torch.paulis import apply_words
from qdp_plugins.gram_matrices import Gram
from qdp_plugins.layers import Angle, Dense, Exchange, Flip, Permute, Word, gates
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import resolve_target

GPUS = {
    "sm_75": GPUTarget("cuda", 75, 32),
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_89": GPUTarget("cuda", 89, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
    "gfx1100": GPUTarget("hip", "gfx1100", 32),
}


def on_triton(dtype):
    return resolve_target(dtype=dtype.to_complex(), device="cpu", backend="triton")


def encoding(name, width, n, dtype, rows=3):
    x = torch.ones(rows, width, dtype=dtype)
    encode_on(on_triton(dtype if dtype != torch.int64 else torch.float64), x, name, n, None, False, {})


def training(n, dtype, rows=3, depth=2, words=(), extra=()):
    layers = [gates.rotations("X", range(n), map(Angle.at, range(n))), *extra]
    for _ in range(depth):
        layers.append(gates.rotations("Y", range(n), (Angle.at(q, per_row=False) for q in range(n))))
        layers.append(Permute(tuple(Flip((q + 1) % n, q) for q in range(n))))
    x, weights = torch.ones(rows, n, dtype=dtype), torch.ones(n, dtype=dtype, requires_grad=True)
    circuit = Circuit(
        make_plan(n, layers, words or [Word(0, 1)], states=False), rows, x, weights, (torch.eye(2)[None],)
    )
    execute(circuit, on_triton(dtype)).expectations.sum().backward()


def other_circuits(dtype):
    """Of widths that have been seen, so they must compile nothing."""
    training(11, dtype, rows=16, depth=5, words=[Word(0, 5), Word(0, 9)], extra=[gates.phase_shift([0, 3], gates.PI)])
    training(13, dtype, rows=1, depth=1)


def every_kind(n, dtype):
    """Of step in a sweep, and a matrix between sweeps."""
    own = Angle.at(0)
    extra = [gates.phase_shift([0, 1], own), Exchange("Y", (0, 1), 1, 2, own), Dense((1,), 0)]
    training(n, dtype, words=[Word(3, 1)], extra=[*extra, Dense((0,), 0, unitary=False)])


def coefficients(dtype):
    weights, states = torch.ones(1, 1, dtype=dtype, requires_grad=True), torch.ones(1, 8, dtype=dtype.to_complex())
    apply_words([Word(3, 1)], weights, states, on_triton(dtype)).real.sum().backward()


def gram(name, n, rows=(3,), kind="fidelity"):
    """With the shared memory of each GPU's smallest relative."""
    arch = triton.runtime.driver.active.get_current_target().arch
    shared = {80: 99, 89: 99, 90: 227}.get(arch, 64) << 10
    with mock.patch("qdp_plugins.backends.triton.gram.shared_memory", lambda _: shared):
        target = on_triton(torch.float32)
        x, *y = (bind(torch.ones(count, n), name, None, None, {})[0] for count in rows)
        Gram(x, y[0] if y else None, target, target.device, kind, validate=False).compute()


def in_threads():
    """Each garbage collection lets another thread run, as it may wherever a library has a callback or a finaliser."""
    gc.set_threshold(50, 1000, 1000)
    gc.callbacks.append(lambda phase, info: time.sleep(1e-4))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: encoding(name, 8, 8, torch.float32), ("angle", "amplitude", "iqp-embedding") * 2))
    training(4, torch.float32)


def workloads():
    for dtype in (torch.float32, torch.float64):
        for n in (3, 8, 11, 12, 14, 20) if dtype is torch.float32 else (3, 11, 14):
            yield f"training {n} {dtype}", partial(training, n, dtype)
        yield f"other circuits {dtype}", partial(other_circuits, dtype)
        yield f"every kind 14 {dtype}", partial(every_kind, 14, dtype)
        yield f"coefficients {dtype}", partial(coefficients, dtype)
        for n in (1, 5, 8, 12, 20):
            yield f"angle {n} {dtype}", partial(encoding, "angle", n, n, dtype)
        for n in (1, 6, 13, 16):
            yield f"amplitude {n} {dtype}", partial(encoding, "amplitude", 1 << n, n, dtype)
            yield f"basis {n} {dtype}", partial(encoding, "basis", 1, n, dtype)
        for n in (5, 14):
            yield f"complex amplitude {n} {dtype}", partial(encoding, "amplitude", (1 << n) - 3, n, dtype.to_complex())
    for name, n in (("iqp-embedding", 3), ("iqp-embedding", 12), ("iqp-embedding", 14), ("angle", 784)):
        yield f"gram {name} {n} float32", partial(gram, name, n)
        yield f"other circuits, gram {name} {n} float32", partial(gram, name, n, rows=(1, 1024), kind="overlap")
    yield "basis of integers float64", partial(encoding, "basis", 1, 12, torch.int64)
    yield "in threads", in_threads


class AbsentDriver:
    """Kernels compile and load for this GPU, and launching one does nothing."""

    def __init__(self, gpu):
        self.utils = self
        self.get_current_target = lambda: gpu
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0
        self.get_device_properties = lambda device: {"max_shared_mem": 227 << 10}
        self.load_binary = lambda name, *binary: (name, name, 0, 0, 1024)
        self.unload_module = lambda module: None
        self.launcher_cls = lambda source, metadata: lambda *arguments: None


def machine_code(kernel):
    if "cubin" not in kernel.asm:
        code = kernel.asm["amdgcn"]
        registers, spilled = (re.search(rf"\.{key}:\s+(\d+)", code)[1] for key in ("vgpr_count", "vgpr_spill_count"))
        return int(registers), 4 * int(spilled), re.findall(r"^\t([vsd]\w+|global\w+)", code, re.M)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
        code = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, file.name], text=True)
    registers, spilled = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    return int(registers), int(spilled), re.findall(r"/\*[0-9a-f]{4,5}\*/\s+(?:@!?U?P\d\s+)?([A-Z0-9]+)", code)


def main(gpu, *only):
    triton.runtime.driver.set_active(AbsentDriver(GPUS[gpu]))
    run, seen = triton.JITFunction.run, set()

    def compile_only(self, *arguments, warmup, **options):
        start = time.perf_counter()
        kernel = run(self, *arguments, warmup=True, **options)
        seconds = time.perf_counter() - start
        if kernel.hash not in seen:
            seen.add(kernel.hash)
            registers, spilled, instructions = machine_code(kernel)
            facts = {"workload": name, "kernel": kernel.name, "seconds": round(seconds, 1), "registers": registers}
            facts |= {"spilled": spilled, "shared": kernel.metadata.shared, "float32": "f32" in kernel.asm["ttir"]}
            facts |= {"instructions": len(instructions), "mix": dict(collections.Counter(instructions).most_common(8))}
            print(json.dumps(facts | {"in advance": warmup}) + "\n", end="", flush=True)  # one write, for threads

    triton.JITFunction.run = compile_only
    for name, workload in workloads():
        if any(text in name for text in only or [""]):
            workload()


if __name__ == "__main__":
    main(*sys.argv[1:])
