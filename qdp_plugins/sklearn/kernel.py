"""`qdp.gram` as a scikit-learn kernel and transformer."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.gaussian_process.kernels import Kernel
from sklearn.utils.validation import check_is_fitted, validate_data

from qdp_plugins.api.gram import gram
from qdp_plugins.encodings.options import one_of
from qdp_plugins.gram_matrices import REAL_KINDS, keeping_for

FLOATS = [np.float64, np.float32]


# scikit-learn hands a `Kernel` whole matrices, where KernelRidge and KernelPCA call any other callable once per pair.
class QuantumKernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, Kernel):
    """A callable kernel, as in `SVC(kernel=QuantumKernel())`, and a transformer for `kernel="precomputed"`.

    The arguments are those of `qdp.gram`, with `kind` "fidelity" or "projected". Each option of an encoding is a
    parameter of its own, so that a grid search can set it. None leaves an option at the encoding's default.

    Attributes:
        X_fit_: the rows given to `fit`. `transform` returns one column for each.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__  # as an estimator, not as a `Kernel`
    hyperparameters = ()  # none for a Gaussian process to tune

    def __init__(
        self,
        encoding: Any = "angle",
        num_qubits: int | None = None,
        *,
        kind: str = "fidelity",
        gamma: float | None = None,
        dtype: Any = None,
        device: Any = None,
        bit_order: str | None = None,
        reps: int | None = None,
        entanglement: Any = None,
        alpha: float | None = None,
        paulis: Any = None,
        data_map_func: Any = None,
        rotation: str | None = None,
        n_repeats: int | None = None,
        pattern: Any = None,
        inputs: Any = None,
        weights: Any = None,
    ) -> None:
        self.encoding = encoding
        self.num_qubits = num_qubits
        self.kind = kind
        self.gamma = gamma
        self.dtype = dtype
        self.device = device
        self.bit_order = bit_order
        self.reps = reps
        self.entanglement = entanglement
        self.alpha = alpha
        self.paulis = paulis
        self.data_map_func = data_map_func
        self.rotation = rotation
        self.n_repeats = n_repeats
        self.pattern = pattern
        self.inputs = inputs
        self.weights = weights

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """The kernel matrix. For Gaussian processes, `eval_gradient` adds its gradient for no hyperparameters."""
        one_of("kind", self.kind, REAL_KINDS)
        given = {name: value for name, value in self.get_params(deep=False).items() if value is not None}
        with torch.no_grad(), keeping_for(self):
            matrix = gram(X, Y, **given | {"encoding": self.encoding})
        matrix = matrix.numpy(force=True) if isinstance(matrix, torch.Tensor) else matrix
        return (matrix, np.empty((*matrix.shape, 0))) if eval_gradient else matrix

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keeps a copy of the rows, and as many of their states as a memory bound allows."""
        X = validate_data(self, X, dtype=FLOATS, copy=True)
        self(X[:0], X)  # checks the settings and the rows, and compares nothing
        self.X_fit_, self._n_features_out = X, len(X)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """[rows, fitted rows]."""
        check_is_fitted(self, "X_fit_")
        return self(validate_data(self, X, dtype=FLOATS, reset=False), self.X_fit_)

    def diag(self, X: Any) -> np.ndarray:
        return np.ones(len(X))

    def is_stationary(self) -> bool:
        return False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
