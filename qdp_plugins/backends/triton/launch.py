"""The one place where kernels start."""

import threading
from typing import Any

import numpy as np
import torch

_INTERPRETER = threading.Lock()  # Triton's interpreter keeps its program id in a global


def launch(kernel: Any, programs: int, device: torch.device, *arguments: Any, **options: Any) -> None:
    """Runs on the device's current stream. The grid has one axis, the only one that takes more than 65,535."""
    if device.type == "cpu":
        with _INTERPRETER, np.errstate(all="ignore"):
            kernel[(programs,)](*arguments, **options)
    elif device.index == torch.cuda.current_device():
        kernel[(programs,)](*arguments, enable_fp_fusion=True, **options)
    else:
        with torch.cuda.device(device):
            launch(kernel, programs, device, *arguments, **options)


def warps(threads: int) -> int:
    return max(1, threads // (64 if torch.version.hip else 32))


def two_programs_resident() -> dict[str, int]:
    """Left alone, ptxas takes 160 to 190 registers for a sweep, and one program of 256 threads fills an SM."""
    return {} if torch.version.hip else {"maxnreg": 128}


def blocks(count: int, size: int) -> int:
    return -(-count // size)
