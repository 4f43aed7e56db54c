"""Refuses work that cannot fit, before anything is allocated."""

import os
import sys
from functools import cache
from pathlib import Path

import torch

MAX_QUBITS = 40  # 8 TiB a state
SMALL = 1 << 26  # requests under 64 MiB are not worth a system call


class TooLargeError(ValueError, MemoryError):
    """A request that needs more memory than there is."""


def require_width(num_qubits: int) -> None:
    if num_qubits > MAX_QUBITS:
        raise TooLargeError(
            f"A state of {num_qubits} qubits needs at least 2^{num_qubits - 27} GiB of memory. Use fewer qubits "
            f"(at most {MAX_QUBITS}), or amplitude encoding, which packs 2^n features into n qubits."
        )


def fits(size: int, device: torch.device) -> bool:
    if size < SMALL or device.type == "meta":
        return True
    # Asking the driver takes as long as a kernel that fills this much. A full GPU raises torch's own error.
    return (device.type == "cuda" and size < _capacity(device) // 32) or size <= available(device)


def require(size: int, device: torch.device, what: str, remedy: str) -> None:
    if not fits(size, device):
        raise TooLargeError(
            f"{what} needs {size / 2**30:,.2f} GiB on {device}, and {available(device) / 2**30:,.2f} GiB "
            f"is available. {remedy}"
        )


def available(device: torch.device) -> int:
    """Bytes that can still be allocated."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        allocated = torch.cuda.memory_allocated(device)
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
        return min(free + torch.cuda.memory_reserved(device), allowed) - allocated
    if sys.platform == "linux":
        return max(0, min(_linux_headrooms()))
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else sys.maxsize


@cache
def _capacity(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).total_memory


def _linux_headrooms() -> list[int]:
    """What the machine, `ulimit -v` and a container's cgroup each leave."""
    import resource

    headrooms = [1024 * _field(Path("/proc/meminfo"), "MemAvailable:")]
    if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        headrooms.append(limit - 1024 * _field(Path("/proc/self/status"), "VmSize:"))
    cgroup = Path("/sys/fs/cgroup")
    if (cgroup / "memory.max").exists() and (cap := (cgroup / "memory.max").read_text().strip()) != "max":
        headrooms.append(int(cap) - _field(cgroup / "memory.stat", "anon"))
    return headrooms


def _field(file: Path, name: str) -> int:
    words = file.read_text().split()
    return int(words[words.index(name) + 1])
