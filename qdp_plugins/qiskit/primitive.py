"""What the estimator and the sampler share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import torch
from qiskit.circuit import QuantumCircuit
from qiskit.providers import BackendV2
from qiskit.transpiler import Target

from qdp_plugins.qiskit.translation.circuit import Scanned
from qdp_plugins.qiskit.translation.noise import Noise, noise_model_of, require_noise_model
from qdp_plugins.runtime.target import as_complex_dtype, as_device
from qdp_plugins.simulation import Settings

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel


def double_settings(dtype: Any, device: Any, name_row: Callable[[int], object] = int) -> Settings:
    """Qiskit computes in double precision unless it is told otherwise."""
    precision = torch.complex128 if dtype is None else as_complex_dtype(dtype)
    return Settings(precision, None if device is None else as_device(device), name_row=name_row)


class Primitive:
    noise_model: "NoiseModel | None" = None
    target: Target | None = None  # of the backend that the noise model came from

    def __init__(self, noise_model: "NoiseModel | None", dtype: Any, device: Any) -> None:
        require_noise_model(noise_model)
        double_settings(dtype, device)  # refuses bad ones now
        self.noise_model, self.dtype, self.device = noise_model, dtype, device

    @classmethod
    def from_backend(cls, backend: BackendV2, **options: Any) -> Self:
        """With the backend's noise. Transpile circuits for the backend first: only its own gates have noise."""
        primitive = cls(noise_model=noise_model_of(backend), **options)
        primitive.target = backend.target
        return primitive

    @property
    def options(self) -> Self:
        """Where sQUlearn reads and sets `default_precision` and `default_shots`, as on the backend primitives."""
        return self

    @property
    def backend(self) -> BackendV2:
        """One with the same noise and gates, to transpile for."""
        from qdp_plugins.qiskit.backend import QdpBackend

        return QdpBackend(noise_model=self.noise_model, target=self.target, dtype=self.dtype, device=self.device)

    def scanned(self, circuit: QuantumCircuit) -> Scanned:
        return Scanned(circuit, None if self.noise_model is None else Noise(self.noise_model, self.target))

    def settings(self, name_row: Callable[[int], object]) -> Settings:
        return double_settings(self.dtype, self.device, name_row)
