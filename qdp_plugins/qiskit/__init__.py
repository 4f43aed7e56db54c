"""Qiskit's side. Names load on first use, so only those that need qiskit-machine-learning ask for it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qdp_plugins.extras import is_installed, require

require("qiskit", "qiskit")

if TYPE_CHECKING:
    from qdp_plugins.qiskit.aer import QdpInitializePass
    from qdp_plugins.qiskit.backend import QdpBackend
    from qdp_plugins.qiskit.estimator import QdpEstimator
    from qdp_plugins.qiskit.gradients import QdpEstimatorGradient, QdpSamplerGradient
    from qdp_plugins.qiskit.kernel import QdpKernel
    from qdp_plugins.qiskit.module import QdpModule
    from qdp_plugins.qiskit.sampler import QdpSampler
    from qdp_plugins.qiskit.state_prep import QdpStatePrep
    from qdp_plugins.qiskit.states import statevector

__all__ = [
    "QdpBackend",
    "QdpEstimator",
    "QdpEstimatorGradient",
    "QdpInitializePass",
    "QdpKernel",
    "QdpModule",
    "QdpSampler",
    "QdpSamplerGradient",
    "QdpStatePrep",
    "statevector",
]

_HOMES = {
    "QdpBackend": "backend",
    "QdpEstimator": "estimator",
    "QdpEstimatorGradient": "gradients",
    "QdpInitializePass": "aer",
    "QdpKernel": "kernel",
    "QdpModule": "module",
    "QdpSampler": "sampler",
    "QdpSamplerGradient": "gradients",
    "QdpStatePrep": "state_prep",
    "statevector": "states",
}
_NEED_ML = ("gradients", "kernel")
if not is_installed("qiskit_machine_learning"):  # so that `import *` and help() work without it
    __all__ = [name for name in __all__ if _HOMES[name] not in _NEED_ML]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _HOMES[name] in _NEED_ML:
        require("qiskit_machine_learning", "qiskit-ml")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
