"""A kernel for qiskit-machine-learning that encodes each row once."""

from typing import Any

import numpy as np
import torch
from qiskit.quantum_info import Statevector
from qiskit_machine_learning.kernels import TrainableFidelityStatevectorKernel
from qiskit_machine_learning.utils import algorithm_globals

from qdp_plugins.encodings import check_features
from qdp_plugins.encodings.options import count, one_of
from qdp_plugins.gram_matrices import REAL_KINDS, Gram, keeping_for, settled_gamma
from qdp_plugins.qiskit.encoder import bind_circuit
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import resolve_target


class QdpKernel(TrainableFidelityStatevectorKernel):
    """A drop-in for `FidelityStatevectorKernel`, and with `training_parameters` for its trainable form.

    It takes their arguments, and `kind` ("fidelity" or "projected"), `gamma`, `dtype` and `device` as `qdp.gram` does.
    It keeps the training rows' states within a bound of its own, so `cache_size` and `auto_clear_cache` change nothing.
    With a `statevector_type` of your own, the stock code runs.
    """

    _kind, _gamma = "fidelity", 1.0  # for kernels that were pickled without them

    def __init__(
        self,
        *,
        kind: str = "fidelity",
        gamma: float | None = None,
        dtype: Any = None,
        device: Any = None,
        **arguments: Any,
    ) -> None:
        super().__init__(**arguments)
        self._kind, self._gamma = one_of("kind", kind, REAL_KINDS), settled_gamma(kind, gamma)
        self._dtype, self._device = dtype, device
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
        circuits = [self._bound(side.to(target.device)) for side in sides]
        job = Gram(
            circuits[0], None if symmetric else circuits[1], target, torch.device("cpu"), self._kind, self._gamma
        )
        with keeping_for(self):
            matrix = job.compute().double().numpy()
        return matrix if self._shots is None else self._sampled(matrix, self._shots, symmetric)

    def _bound(self, features: torch.Tensor) -> Circuit:
        if not self.num_training_parameters:
            return bind_circuit(self.feature_map, features, None, None)
        self._check_trainable_parameters()
        trained = dict(zip(self.training_parameters, self.parameter_values))
        inputs = [parameter for parameter in self.feature_map.parameters if parameter not in trained]
        weights = [trained[parameter] for parameter in self.feature_map.parameters if parameter in trained]
        return bind_circuit(self.feature_map, features, None, None, inputs=inputs, weights=weights)

    def _sampled(self, exact: np.ndarray, shots: int, symmetric: bool) -> np.ndarray:
        """As if each pair's compute-uncompute circuit had run `shots` times."""
        matrix = algorithm_globals.random.binomial(shots, exact) / shots
        if not symmetric:
            return matrix
        if self.enforce_psd:
            values, vectors = np.linalg.eigh(matrix, "U")
            matrix = vectors * values.clip(min=0) @ vectors.T
        return np.triu(matrix) + np.triu(matrix, 1).T
