"""The one place where kernels start."""

import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from qdp_plugins.backends.tensors import untraced

# Threads take turns. Triton's interpreter keeps its program id in a global, and its compiler calls ast.parse, which
# in Python 3.11 fails if a garbage collection lets a second thread in.
_TURN = threading.RLock()


def launch(kernel: Any, programs: int, device: torch.device, *arguments: Any, **options: Any) -> Any:
    """Runs on the device's current stream. The grid has one axis, the only one that takes more than 65,535.

    With no programs, this only compiles the kernel. It returns the compiled kernel, or None in the interpreter.
    """
    if device.type == "cuda" and device.index != torch.cuda.current_device():
        with torch.cuda.device(device):
            return launch(kernel, programs, device, *arguments, **options)
    if not programs:
        return kernel.run(*arguments, grid=(1,), warmup=True, enable_fp_fusion=True, **options)
    with _TURN, np.errstate(all="ignore") if device.type == "cpu" else nullcontext():
        return kernel[(programs,)](*arguments, enable_fp_fusion=True, **options)


class Kernel:
    """`launch` without Triton's look at every argument, which takes longer than the launch itself.

    On AMD, Triton also specialises on the tensors' sizes, so there it looks each time.
    """

    def __init__(self, kernel: Any, constants: tuple[Any, ...], device: torch.device, **options: int) -> None:
        self.kernel, self.constants, self.device, self.options = kernel, constants, device, options
        self.compiled: dict[Hashable, Any] = {}
        self.is_direct = gpu_of(device).backend == "cuda" and not triton.knobs.runtime.interpret
        self.has_neighbours = device.type == "cuda" and torch.cuda.device_count() > 1

    def is_compiled(self, variant: Hashable) -> bool:
        return variant in self.compiled

    def __call__(self, programs: int, variant: Hashable, *arguments: Any) -> None:
        """`variant` holds all that Triton would compile for: the dtypes, and any argument's `specialisation`."""
        compiled = self.compiled.get(variant) if self.is_direct and programs else None
        if compiled is None or (self.has_neighbours and self.device.index != torch.cuda.current_device()):
            arguments += self.constants
            self.compiled[variant] = launch(self.kernel, programs, self.device, *arguments, **self.options)
        else:
            compiled[programs, 1, 1](*arguments, *self.constants)


_kernels: dict[Hashable, Kernel] = {}


def kernel_for(kernel: Any, constants: tuple[Any, ...], device: torch.device, **options: int) -> Kernel:
    """One for all programs. The key is the plain function, since hashing a kernel parses its source out of turn."""
    key = kernel.fn, constants, device, *options.items()
    return _kernels.get(key) or _kernels.setdefault(key, Kernel(kernel, constants, device, **options))


def specialisation(*integers: int) -> tuple[tuple[bool, bool, bool], ...]:
    """What Triton notes of an integer or an address, unless the kernel says not to."""
    return tuple([(each == 1, each % 16 == 0, each < 1 << 31) for each in integers])


@cache
def unused(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For a pointer that a launch does not follow, so that each kernel keeps one signature."""
    with untraced():
        return torch.empty(2, dtype=dtype, device=device)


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
