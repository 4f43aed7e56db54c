"""A kernel for qiskit-machine-learning that encodes each row once."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from qiskit.quantum_info import Statevector
from qiskit_machine_learning.kernels import TrainableFidelityStatevectorKernel
from qiskit_machine_learning.utils import algorithm_globals

from qdp_plugins.encodings import check_features
from qdp_plugins.encodings.options import count, one_of
from qdp_plugins.gram_matrices import REAL_KINDS, Gram, keeping_for, settled_gamma
from qdp_plugins.qiskit.encoder import bind_circuit, read_values
from qdp_plugins.qiskit.readout.outcomes import own_qubits
from qdp_plugins.qiskit.readout.overlaps import overlaps, projected_distances
from qdp_plugins.qiskit.translation.circuit import Scanned
from qdp_plugins.qiskit.translation.noise import Noise, require_noise_model
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.target import CPU, Target, resolve_target
from qdp_plugins.simulation import Settings

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel


class QdpKernel(TrainableFidelityStatevectorKernel):
    """A drop-in for `FidelityStatevectorKernel`, and with `training_parameters` for its trainable form.

    It takes their arguments, and `kind` ("fidelity" or "projected"), `gamma`, `dtype` and `device` as `qdp.gram` does.
    It keeps the training rows' states within a bound of its own, so `cache_size` and `auto_clear_cache` change nothing.
    With a `statevector_type` of your own, the stock code runs.

    With Aer's `noise_model`, an entry is tr(rho sigma) of the two noisy states, as a perfect swap test would measure.
    """

    _kind, _gamma, _noise_model = "fidelity", 1.0, None  # for kernels that were pickled without them

    def __init__(
        self,
        *,
        kind: str = "fidelity",
        gamma: float | None = None,
        noise_model: "NoiseModel | None" = None,
        dtype: Any = None,
        device: Any = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self._kind, self._gamma = one_of("kind", kind, REAL_KINDS), settled_gamma(kind, gamma)
        self._noise_model, self._dtype, self._device = noise_model, dtype, device
        require_noise_model(noise_model)
        if noise_model is not None and self._statevector_type is not Statevector:
            raise ValueError("A noisy state is no statevector_type. Leave that or noise_model out.")
        if self._shots is not None:
            count("shots", self._shots, least=1)
        if kind != "fidelity" and (self._shots is not None or self._statevector_type is not Statevector):
            raise ValueError(f"shots and statevector_type belong to fidelities, but kind is {kind!r}. Leave them out.")

    def evaluate(self, x_vec: Any, y_vec: Any = None) -> np.ndarray:
        """[rows of x, rows of y] in float64."""
        if self._statevector_type is not Statevector:
            return super().evaluate(x_vec, y_vec)
        x, y = self._validate_input(x_vec, y_vec)
        symmetric = y is None or np.array_equal(x, y)
        sides = [as_tensor(side) for side in ([x] if symmetric else [x, y])]
        for side in sides:
            check_features(side)
        target = resolve_target(*sides, dtype=self._dtype, device=self._device)
        sides = [side.to(target.device) for side in sides]
        compute = self._pure if self._noise_model is None else self._noisy
        matrix = compute(sides, target).double().numpy(force=True)
        return matrix if self._shots is None else self._sampled(matrix, self._shots, symmetric)

    def _pure(self, sides: list[torch.Tensor], target: Target) -> torch.Tensor:
        first, *second = (bind_circuit(self.feature_map, side, None, None, **self._roles()) for side in sides)
        with keeping_for(self):
            return Gram(first, second[0] if second else None, target, CPU, self._kind, self._gamma).compute()

    def _noisy(self, sides: list[torch.Tensor], target: Target) -> torch.Tensor:
        assert self._noise_model is not None
        circuit, qubits = Scanned(self.feature_map, Noise(self._noise_model)), own_qubits(self.feature_map)
        values = [read_values(circuit, side, **self._roles()) for side in sides]
        settings = Settings(target.dtype, target.device)
        if self._kind == "fidelity":
            return overlaps(circuit, qubits, values, settings)
        return torch.exp(-self._gamma * projected_distances(circuit, qubits, values, settings))

    def _roles(self) -> dict[str, Any]:
        """The feature map's inputs and weights, as `qdp.encode` takes them."""
        if not self.num_training_parameters:
            return {"inputs": None, "weights": None}
        self._check_trainable_parameters()
        trained, parameters = dict(zip(self.training_parameters, self.parameter_values)), self.feature_map.parameters
        return {
            "inputs": [parameter for parameter in parameters if parameter not in trained],
            "weights": [trained[parameter] for parameter in parameters if parameter in trained],
        }

    def _sampled(self, exact: np.ndarray, shots: int, symmetric: bool) -> np.ndarray:
        """Each entry is the chance of success in `shots` trials, as for a compute-uncompute circuit."""
        matrix = algorithm_globals.random.binomial(shots, exact) / shots
        if not symmetric:
            return matrix
        if self.enforce_psd:
            values, vectors = np.linalg.eigh(matrix, "U")
            matrix = vectors * values.clip(min=0) @ vectors.T
        return np.triu(matrix) + np.triu(matrix, 1).T
