"""The one place where kernels start."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

# Threads take turns. Triton's interpreter keeps its program id in a global, and its compiler calls ast.parse, which
# in Python 3.11 fails if a garbage collection lets a second thread in.
_TURN = threading.RLock()


def launch(kernel: Any, programs: int, device: torch.device, *arguments: Any, **options: Any) -> None:
    """Runs on the device's current stream. The grid has one axis, the only one that takes more than 65,535.

    With no programs, this only compiles the kernel.
    """
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            launch(kernel, programs, device, *arguments, **options)
    elif not programs:
        kernel.run(*arguments, grid=(1,), warmup=True, enable_fp_fusion=True, **options)
    else:
        with _TURN, np.errstate(all="ignore") if device.type == "cpu" else nullcontext():
            kernel[(programs,)](*arguments, enable_fp_fusion=True, **options)


@contextmanager
def compiling() -> Iterator[Callable[[Callable[[], None]], None]]:
    """For launches of no programs. Gives a function that starts some of them in another thread."""

    def meanwhile(launches: Callable[[], None]) -> None:
        thread = threading.Thread(target=launches)
        thread.start()
        cleanup.callback(thread.join)

    with _TURN, ExitStack() as cleanup:
        if gc.isenabled():
            gc.disable()
            cleanup.callback(gc.enable)
        yield meanwhile


@cache
def gpu_of(device: torch.device) -> GPUTarget:
    """What Triton compiles for. Its interpreter counts as an A100."""
    if triton.knobs.runtime.interpret:
        return GPUTarget("cuda", 80, 32)
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        return triton.runtime.driver.active.get_current_target()


def warps(threads: int, device: torch.device) -> int:
    return max(1, threads // gpu_of(device).warp_size)


def two_programs_resident(device: torch.device) -> dict[str, int]:
    """Left alone, ptxas takes 160 to 190 registers for a sweep, and one program of 256 threads fills an SM."""
    return {"maxnreg": 128} if gpu_of(device).backend == "cuda" else {}


def blocks(count: int, size: int) -> int:
    return -(-count // size)
