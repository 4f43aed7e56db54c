"""The one place where kernels start."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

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


def warps(threads: int) -> int:
    return max(1, threads // (64 if torch.version.hip else 32))


def two_programs_resident() -> dict[str, int]:
    """Left alone, ptxas takes 160 to 190 registers for a sweep, and one program of 256 threads fills an SM."""
    return {} if torch.version.hip else {"maxnreg": 128}


def blocks(count: int, size: int) -> int:
    return -(-count // size)
