"""The backend in Triton kernels: the default on a GPU."""

from torch import device

from qdp_plugins.backends.triton.cache import ensure_writable_cache
from qdp_plugins.backends.triton.dense import dense
from qdp_plugins.backends.triton.gram import product_gram, state_gram
from qdp_plugins.backends.triton.load import normalise, one_hot
from qdp_plugins.backends.triton.paulis import Paulis
from qdp_plugins.backends.triton.program import Program

__all__ = ["Paulis", "Program", "dense", "normalise", "one_hot", "product_gram", "scratch_states", "state_gram"]

ensure_writable_cache()


def scratch_states(num_qubits: int, rows: int, device: device) -> int:
    return 0
