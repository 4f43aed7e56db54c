"""The backend in plain torch operations: the default without a GPU."""

from qdp_plugins.backends.torch.chunks import scratch_states
from qdp_plugins.backends.torch.dense import dense
from qdp_plugins.backends.torch.gram import product_gram, state_gram
from qdp_plugins.backends.torch.load import normalise, one_hot
from qdp_plugins.backends.torch.paulis import Paulis
from qdp_plugins.backends.torch.program import Program

__all__ = ["Paulis", "Program", "dense", "normalise", "one_hot", "product_gram", "scratch_states", "state_gram"]
