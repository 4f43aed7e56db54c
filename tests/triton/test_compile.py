"""The interpreter accepts code that the compiler refuses, so every kernel is also compiled for real GPUs."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

SHARED_MEMORY = {"sm_80": 99 << 10, "sm_90": 227 << 10, "gfx942": 64 << 10}  # the least in each family
KERNELS = {
    *("forward_sweep", "backward_sweep", "build_gates", "pull_gates", "product", "dense", "overlaps", "weighted"),
    *("one_hot", "normalise", "sum_squares"),
}


def compile_for(gpu, workloads, root, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.triton.ahead_of_time", gpu, workloads]
    run = subprocess.run(command, env=environment | variables, cwd=root, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0 and "Traceback" not in run.stderr, run.stderr[:3000] + run.stderr[-3000:]
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_threads_can_meet_an_empty_cache_together(request, tmp_path):
    compiled = compile_for("sm_90", "in threads", request.config.rootpath, TRITON_CACHE_DIR=str(tmp_path))
    assert {variant["kernel"] for variant in compiled} >= {"product", "normalise", "forward_sweep", "backward_sweep"}


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("gpu", SHARED_MEMORY)
def test_every_variant_compiles(gpu, precision, request):
    compiled = compile_for(gpu, precision, request.config.rootpath)
    assert {variant["kernel"] for variant in compiled} >= KERNELS
    assert not [variant for variant in compiled if variant["workload"].startswith("other circuits")]
    for variant in compiled:
        assert variant["shared"] <= SHARED_MEMORY[gpu], variant
        # A tile that Triton has laid out badly shows as a flood of spills and instructions.
        assert variant["spilled"] <= 512 and variant["instructions"] < 15_000, variant
        if variant["workload"].startswith("training"):
            assert variant["in advance"], variant
        if precision == "float64" and variant["kernel"] != "one_hot":
            assert not variant["float32"], variant
