"""`qdp info`: what will run, and with which versions."""

import platform
from argparse import Namespace
from importlib import metadata

import torch

from qdp_plugins.runtime import memory
from qdp_plugins.runtime.target import choose_backend, default_device

PACKAGES = ("numpy", "triton", "pennylane", "qiskit", "qiskit-machine-learning", "scikit-learn", "pyarrow")


def run(arguments: Namespace) -> int:
    device = default_device()
    backend, reason = choose_backend(device)
    gpus = {f"cuda:{k}": torch.cuda.get_device_name(k) for k in range(torch.cuda.device_count())}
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


def _version(package: str) -> str:
    # ROCm and Windows builds of Triton go by other names.
    for name in (package, f"{package}-rocm", f"pytorch-{package}-rocm", f"{package}-windows"):
        for distribution in metadata.distributions(name=name):
            return distribution.version
    return "not installed"
