"""The interpreter accepts code that the compiler refuses, so every kernel is also compiled for real GPUs."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

# The least in each family.
SHARED_KIB = {"sm_75": 64, "sm_80": 99, "sm_89": 99, "sm_90": 227, "gfx942": 64, "gfx1100": 64}
KERNELS = {
    *("forward_sweep", "backward_sweep", "prepare", "pull_gates", "product", "dense", "overlaps"),
    *("one_hot", "normalise", "sum_squares"),
}
EACH_KERNEL_ONCE = [
    *(f"{name} torch.float32" for name in ("every kind 14", "angle 12", "amplitude 16", "basis 16")),
    *("gram iqp-embedding 12", "gram angle"),
]


def compile_for(gpu, workloads, root, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.triton.ahead_of_time", gpu, *workloads]
    run = subprocess.run(command, env=environment | variables, cwd=root, capture_output=True, text=True, timeout=900)
    assert run.returncode == 0 and "Traceback" not in run.stderr, run.stderr[:3000] + run.stderr[-3000:]
    return [json.loads(line) for line in run.stdout.splitlines()]


def test_threads_can_meet_an_empty_cache_together(request, tmp_path):
    compiled = compile_for("sm_90", ["in threads"], request.config.rootpath, TRITON_CACHE_DIR=str(tmp_path))
    assert {variant["kernel"] for variant in compiled} >= {"product", "normalise", "forward_sweep", "backward_sweep"}


def assert_sound(compiled, gpu):
    assert not [variant for variant in compiled if variant["workload"].startswith("other circuits")]
    for variant in compiled:
        assert variant["shared"] <= SHARED_KIB[gpu] << 10, variant
        # A tile that Triton has laid out badly shows as a flood of spills and instructions.
        assert variant["spilled"] <= 512 and variant["instructions"] < 20_000, variant


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_every_variant_compiles(precision, request):
    compiled = compile_for("sm_90", [precision], request.config.rootpath)
    assert {variant["kernel"] for variant in compiled} >= KERNELS
    assert_sound(compiled, "sm_90")
    for variant in compiled:
        if variant["workload"].startswith("training"):
            assert variant["in advance"], variant
        if precision == "float64" and variant["kernel"] != "one_hot":
            assert not variant["float32"], variant


@pytest.mark.parametrize("gpu", [gpu for gpu in SHARED_KIB if gpu != "sm_90"])
def test_the_kernels_compile_for_other_gpus(gpu, request):
    compiled = compile_for(gpu, EACH_KERNEL_ONCE, request.config.rootpath)
    assert {variant["kernel"] for variant in compiled} >= KERNELS - {"overlaps"} | {"state_overlaps"}
    assert_sound(compiled, gpu)
