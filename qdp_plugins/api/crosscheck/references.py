"""One row's state as a framework computes it, and how far from it a right answer may lie."""

import math
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.api.crosscheck.recipes import RECIPES, Gate
from qdp_plugins.extras import is_installed

ROUNDING = {torch.complex64: 2e-6, torch.complex128: 1e-12}
PER_RADIAN = 1e-15
SHALLOW = 8  # mixing gates per qubit, beyond which rounding may grow in proportion
FRAMEWORKS = {"pennylane": "big", "qiskit": "little"}  # with their bit orders


class Job(NamedTuple):
    """An encoding as the caller asked for it. `encode` has accepted it."""

    encoding: Any
    num_qubits: int
    bit_order: str | None
    options: Mapping[str, Any]
    like: Tensor | None = None  # has the features' dtype and device, which a user's function may insist on
    angle_scale: float = 1.0  # a deliberate mistake in a named encoding's gates, to test a diagnosis with

    @property
    def name(self) -> str | None:
        return self.encoding if isinstance(self.encoding, str) else None

    @property
    def takes(self) -> str:
        return "angles" if self.name is None else RECIPES[self.name].takes

    def gates(self, row: np.ndarray) -> list[Gate]:
        write = RECIPES[self.encoding].gates
        assert write is not None
        gates = write(row.tolist(), self.num_qubits, **self.options)
        return [gate._replace(angles=tuple(self.angle_scale * angle for angle in gate.angles)) for gate in gates]

    @property
    def label(self) -> str:
        return self.name or repr(getattr(self.encoding, "name", None) or getattr(self.encoding, "__name__", "function"))


class Reference(NamedTuple):
    state: np.ndarray
    radians: float = 0.0  # the sum of the gates' absolute angles
    mixing: int = 0  # the gates that add amplitudes together, as phase gates and CNOTs do not

    def distance(self, state: np.ndarray) -> float:
        """The 2-norm of the difference. It is infinite where either state holds NaN."""
        with np.errstate(all="ignore"):
            distance = float(np.linalg.norm(state - self.state))
        return math.inf if math.isnan(distance) else distance

    def bound(self, dtype: torch.dtype, per_radian: float = PER_RADIAN) -> float:
        depth = self.mixing / math.log2(len(self.state))
        return ROUNDING[dtype] * max(1, depth / SHALLOW) + per_radian * self.radians


def frameworks_for(encoding: Any) -> list[str]:
    """A user's circuit runs in its own framework, and a name in each one that is installed."""
    if isinstance(encoding, getattr(sys.modules.get("qiskit"), "QuantumCircuit", ())):
        return ["qiskit"]
    if callable(encoding):
        return ["pennylane"]
    if installed := [name for name in FRAMEWORKS if is_installed(name)]:
        return installed
    raise ModuleNotFoundError(
        'A cross-check needs PennyLane or Qiskit. Install them with: pip install "qdp-plugins[pennylane,qiskit]"'
    )


def reference(framework: str, job: Job, row: np.ndarray) -> Reference:
    """In the job's bit order."""
    if job.takes == "amplitudes":
        row = _in_range(row)
    result = import_module(f"{__package__}.on_{framework}").simulate(job, row)
    own = FRAMEWORKS[framework]
    default = own if job.name is None else RECIPES[job.name].bit_order
    addressed_directly = job.takes == "amplitudes" or (job.takes == "indices" and len(row) == 1)
    if addressed_directly or (job.bit_order or default) == own:
        return result
    return result._replace(state=reversed_bits(result.state))


def _in_range(amplitudes: np.ndarray) -> np.ndarray:
    """Scaled by a power of two to a norm of 2 or more. The frameworks overflow, and PennyLane skips norms near 1."""
    parts = amplitudes.astype(np.complex128).view(np.float64)
    return np.ldexp(parts, 2 - np.frexp(np.abs(parts).max())[1]).view(np.complex128)


def reversed_bits(state: np.ndarray) -> np.ndarray:
    return state.reshape([2] * (len(state).bit_length() - 1)).T.ravel()


def widened(tensor: Tensor) -> np.ndarray:
    """A copy on the host, in double precision."""
    dtype = torch.complex128 if tensor.is_complex() else torch.float64
    return tensor.detach().to("cpu", dtype, copy=True).numpy(force=True)
