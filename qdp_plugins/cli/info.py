"""`qdp info`: what will run, and with which versions."""

import platform
import warnings
from argparse import Namespace
from importlib import metadata

import torch

from qdp_plugins.runtime import memory
from qdp_plugins.runtime.target import choose_backend, default_device

PACKAGES = ("numpy", "numba", "triton", "pennylane", "qiskit", "qiskit-machine-learning", "scikit-learn", "pyarrow")


def run(arguments: Namespace) -> int:
    device = default_device()
    with warnings.catch_warnings(action="ignore"):  # the first line gives the reason for a fallback
        backend, reason = choose_backend(device)
    gpus = {f"cuda:{k}": _describe_gpu(k) for k in range(torch.cuda.device_count())}
    facts = {
        "backend": f"{backend}, because {reason}",
        "device": f"{device}, with {memory.available(device) / 2**30:.1f} GiB available",
        **gpus,
        "qdp-plugins": _version("qdp-plugins"),
        "python": platform.python_version(),
        "torch": torch.__version__,
        **{package: _version(package) for package in PACKAGES},
    }
    width = max(map(len, facts))
    for name, fact in facts.items():
        print(f"{name:<{width}}  {fact}")
    return 0


def _describe_gpu(index: int) -> str:
    card = torch.cuda.get_device_properties(index)
    architecture = card.gcnArchName if torch.version.hip else f"sm_{card.major}{card.minor}"
    return f"{card.name} ({architecture}, {card.total_memory / 2**30:.0f} GiB)"


def _version(package: str) -> str:
    # ROCm and Windows builds of Triton go by other names.
    for name in (package, f"{package}-rocm", f"pytorch-{package}-rocm", f"{package}-windows"):
        for distribution in metadata.distributions(name=name):
            return distribution.version
    return "not installed"
