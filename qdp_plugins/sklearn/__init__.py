"""Quantum kernels for scikit-learn."""

from qdp_plugins.extras import require

require("sklearn", "sklearn")

from qdp_plugins.sklearn.kernel import QuantumKernel  # noqa: E402

__all__ = ["QuantumKernel"]
