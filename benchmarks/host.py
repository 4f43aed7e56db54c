"""What the Triton backend costs the host, measured with no GPU: `python -m benchmarks.host`.

Each first call has a fresh process, and compiles for sm_90. Calls go through Triton's Python, and stop short of the
driver's launcher.
"""

import os
import tempfile
from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from typing import Any
from unittest import mock

import pennylane as qml
import torch
import triton

import qdp_plugins as qdp
from benchmarks import encode, training
from benchmarks.harness import median_ms, timed
from qdp_plugins.pennylane import QdpLayer
from tests.triton.ahead_of_time import GPUS, AbsentDriver


def layer_step(n: int, rows: int) -> Callable[[], Any]:
    x, weights = training.inputs(n, rows)
    device = qml.device("qdp.gpu", wires=n, torch_device="cpu", validate=False)
    templates = training.templates
    node = qml.QNode(lambda inputs, weights: templates(inputs, weights), device)
    layer = QdpLayer(node, {"weights": tuple(weights.shape)})
    return lambda: torch.autograd.grad(layer(x).sum(), layer.weights)


def calls() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for n, rows in [(4, 32), (8, 256), (12, 256), (16, 4)]:
        device = qml.device("qdp.gpu", wires=n, torch_device="cpu", validate=False)
        found[f"Training step {n}x{rows}"] = training.step(
            qml.QNode(training.templates, device), *training.inputs(n, rows)
        )
    found["QdpLayer step 12x256"] = layer_step(12, 256)
    idle = qml.QNode(training.templates, training.IdleDevice(4))
    found["Do-nothing device 4x32"] = training.step(idle, *training.inputs(4, 32))
    for name in ("amplitude", "basis", "angle", "iqp"):
        x = encode.features(name, 8, 64, torch.float32)
        found[f"Encode {name} 8x64"] = partial(qdp.encode, x, name, 8, dtype=torch.complex64, validate=False)
    return found


def first_and_warm(name: str, cache: str) -> tuple[float, float]:
    """In milliseconds. Run it in a fresh process."""
    triton.runtime.driver.set_active(AbsentDriver(GPUS["sm_90"]))
    with (
        mock.patch.dict(os.environ, TRITON_CACHE_DIR=cache, QDP_BACKEND="triton"),
        mock.patch("qdp_plugins.runtime.target.triton_obstacle", lambda device: None),
    ):
        call = calls()[name]
        return timed(call)[0], median_ms(call, 0.5)


def main() -> None:
    print("| Call | First, empty cache, s | First, full cache, s | Warm, µs |\n|---|---|---|---|")
    with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in calls():
            with tempfile.TemporaryDirectory() as cache:
                (empty, _), (full, warm) = (pool.apply(first_and_warm, [name, cache]) for _ in range(2))
            print(f"| {name} | {empty / 1e3:.1f} | {full / 1e3:.1f} | {1e3 * warm:.0f} |", flush=True)


if __name__ == "__main__":
    main()
