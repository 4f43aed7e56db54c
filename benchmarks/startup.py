"""A process's first training step, with an empty and a full cache of CPU kernels: `python -m benchmarks.startup`."""

import os
import tempfile
from multiprocessing import get_context

from benchmarks import training
from benchmarks.harness import timed


def first_step_seconds(count: int, rows: int) -> float:
    x, w = training.inputs(count, rows)
    return timed(training.step(training.qnode(training.templates, "qdp.gpu", count), x, w))[0] / 1e3


def main() -> None:
    print("| Training step | Empty cache, s | Full cache, s |\n|---|---|---|")
    for size in [(4, 32), (12, 256), (18, 2)]:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["NUMBA_CACHE_DIR"] = folder
            with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
                empty, full = (pool.apply(first_step_seconds, size) for _ in range(2))
        print(f"| {size[0]}x{size[1]} | {empty:.1f} | {full:.1f} |")


if __name__ == "__main__":
    main()
