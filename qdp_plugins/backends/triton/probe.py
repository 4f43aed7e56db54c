"""Whether Triton works on a GPU. It needs a recent card, and builds its launcher with a C compiler and Python.h."""

import os
import shutil
import sysconfig
from pathlib import Path

import torch

from qdp_plugins.backends.tensors import untraced
from qdp_plugins.backends.triton.kernels.probe import count
from qdp_plugins.backends.triton.launch import launch

OLDEST_NVIDIA = (7, 0)  # earlier cards lack the atomics that Triton emits


def obstacle(device: torch.device) -> str | None:
    """Why the kernels cannot run there, if they cannot. Only a real launch meets everything that they need."""
    if not torch.version.hip and (capability := torch.cuda.get_device_capability(device)) < OLDEST_NVIDIA:
        return "Triton needs compute capability {}.{}, and this GPU has {}.{}".format(*OLDEST_NVIDIA, *capability)
    try:
        _launch_once(device)
    except torch.OutOfMemoryError:
        raise  # that says nothing about later calls
    except Exception as error:
        summary = " ".join(str(error).split())[:300]
        return _missing_tool() or f"Triton failed to run a test kernel ({type(error).__name__}: {summary})"
    return None


def _launch_once(device: torch.device) -> None:
    with untraced():
        launch(count, 1, device, torch.zeros(1, dtype=torch.float64, device=device))


def _missing_tool() -> str | None:
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton needs a C compiler to launch kernels, and neither gcc nor clang is on the PATH"
    if not Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists():
        version = sysconfig.get_python_version()
        return f"Triton needs Python.h to launch kernels, and it is missing (on Ubuntu, install python{version}-dev)"
    return None
