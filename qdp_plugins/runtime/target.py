"""Where and how precisely a circuit runs."""

import os
import sys
import warnings
from collections.abc import Hashable
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, cast

import torch

from qdp_plugins.backends import Backend
from qdp_plugins.extras import is_installed
from qdp_plugins.torch_modes import is_forked_from_cuda

BACKENDS = ("triton", "numba", "torch")
CPU = torch.device("cpu")
TILE_QUBITS = 12  # the most qubits that a tile has: one Triton program holds it in registers


class Target(NamedTuple):
    dtype: torch.dtype  # complex64 or complex128
    device: torch.device
    backend_name: str
    tile_qubits: int

    @property
    def backend(self) -> Backend:
        return _backend(self.backend_name)


@cache
def _backend(name: str) -> Backend:
    return cast(Backend, import_module(f"qdp_plugins.backends.{name}"))


def resolve_target(*tensors: torch.Tensor, dtype: Any = None, device: Any = None, backend: str | None = None) -> Target:
    """The widest of the tensors sets the precision, and one on a GPU sets the device, unless these are given."""
    if dtype is None:
        single = tensors and all(tensor.dtype in _SINGLE for tensor in tensors)
        dtype = torch.complex64 if single else torch.complex128
    if device is None:
        device = next((tensor.device for tensor in tensors if tensor.is_cuda), None) or default_device()
    else:
        device = as_device(device)
    return Target(as_complex_dtype(dtype), device, backend or choose_backend(device)[0], TILE_QUBITS)


_SINGLE = {torch.float16, torch.bfloat16, torch.float32, torch.complex32, torch.complex64}
_COMPLEX = {"complex64": torch.complex64, "complex128": torch.complex128, "complex": torch.complex128}


def as_complex_dtype(dtype: Any) -> torch.dtype:
    """From torch's, NumPy's or JAX's dtype, or from its name."""
    if dtype is torch.complex64 or dtype is torch.complex128:
        return dtype
    name = getattr(dtype, "__name__", str(dtype))
    if name not in _COMPLEX:
        raise ValueError(f"States are complex64 or complex128, got {name}. Pass one of those two.")
    return _COMPLEX[name]


def circumstances() -> Hashable:
    """All that can change a target between two calls with the same arguments. Asking costs less than resolving."""
    return os.environ.get("QDP_BACKEND"), TILE_QUBITS, default_device()


def default_device() -> torch.device:
    """The current GPU, if there is one. A process forked from one that has used CUDA cannot use it."""
    if _has_gpu() and not is_forked_from_cuda():
        return torch.device("cuda", torch.cuda.current_device())
    return CPU


def as_device(device: Any) -> torch.device:
    try:
        device = torch.device(device)
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"Unknown device {device!r}. Use 'cpu', 'cuda' or 'cuda:N'.") from error
    if device.type != "cuda":
        return CPU if device.type == "cpu" else device
    if (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"Device '{device}' was asked for, but torch sees {torch.cuda.device_count()} GPUs. "
            "Leave the device out to use the best one present."
        )
    return torch.device("cuda", torch.cuda.current_device()) if device.index is None else device


@cache
def _has_gpu() -> bool:
    return torch.cuda.is_available()


def choose_backend(device: torch.device) -> tuple[str, str]:
    """The backend's name, and the reason for it."""
    _prepare_for_fork()
    asked = os.environ.get("QDP_BACKEND")
    if asked and asked not in BACKENDS:
        raise ValueError(f"QDP_BACKEND is {asked!r}. Set it to 'triton', 'numba' or 'torch', or unset it.")
    if asked:
        if reason := obstacle(asked, device):
            raise ValueError(f"QDP_BACKEND asks for {asked.title()}, but {reason}. Unset it to use another backend.")
        return asked, "QDP_BACKEND asks for it"
    reason = triton_obstacle(device)
    if reason is None:
        return "triton", "the data is on a GPU" if device.type == "cuda" else "TRITON_INTERPRET=1 runs it on the CPU"
    if device.type == "cuda":
        _warn_of_fallback(reason)
    if device.type != "cpu":
        return "torch", reason
    return ("torch", missing) if (missing := _numba_obstacle()) else ("numba", reason)


@cache
def _prepare_for_fork() -> None:
    """Torch in a forked child would wait for ever for the OpenMP threads that our calls have started in its parent."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def obstacle(backend: str, device: torch.device) -> str | None:
    """Why the backend cannot run on this device, if it cannot."""
    if backend == "numba":
        return _numba_obstacle() if device.type == "cpu" else "the device is not the CPU"
    return triton_obstacle(device) if backend == "triton" else None


@cache
def _numba_obstacle() -> str | None:
    try:
        numba = import_module("numba")
    except (ImportError, OSError) as error:  # llvmlite raises the second for a library that does not load
        return f"Numba cannot be imported ({error})"
    return "NUMBA_DISABLE_JIT is set" if numba.config.DISABLE_JIT else None


def triton_obstacle(device: torch.device) -> str | None:
    """Why the Triton kernels cannot run on this device, if they cannot."""
    interpreted = device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if device.type != "cuda" and not interpreted:
        return "the device is not a GPU" if _has_gpu() else "torch sees no GPU"
    return _probe(device)


@cache
def _probe(device: torch.device) -> str | None:
    if not is_installed("triton"):
        return "Triton is not installed"
    if device.type != "cuda":
        return None
    try:
        return import_module("qdp_plugins.backends.triton.probe").obstacle(device)
    except ImportError as error:
        return f"Triton cannot be imported ({error})"


@cache
def _warn_of_fallback(reason: str) -> None:
    warnings.warn(
        f"qdp_plugins runs its slower torch backend on the GPU, because {reason}. "
        "Set QDP_BACKEND=torch to choose it without this warning.",
        RuntimeWarning,
        stacklevel=2,
    )
