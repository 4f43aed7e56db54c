"""The backend in Triton kernels: the default on a GPU."""

from qdp_plugins.backends.triton.cache import ensure_writable_cache
from qdp_plugins.backends.triton.gram import product_gram, state_gram
from qdp_plugins.backends.triton.paulis import Paulis
from qdp_plugins.backends.triton.program import program_for

__all__ = ["Paulis", "product_gram", "program_for", "state_gram"]

ensure_writable_cache()
