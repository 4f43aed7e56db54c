"""The backend in compiled CPU kernels: the default without a GPU."""

from qdp_plugins.backends.numba.paulis import Paulis
from qdp_plugins.backends.numba.program import program_for
from qdp_plugins.backends.torch.gram import product_gram, state_gram

__all__ = ["Paulis", "product_gram", "program_for", "state_gram"]
