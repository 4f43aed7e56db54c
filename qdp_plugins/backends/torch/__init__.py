"""The backend in plain torch operations: the others' twin, the route to higher derivatives, and the fallback."""

from qdp_plugins.backends.torch.gram import product_gram, state_gram
from qdp_plugins.backends.torch.paulis import Paulis
from qdp_plugins.backends.torch.program import program_for

__all__ = ["Paulis", "product_gram", "program_for", "state_gram"]
