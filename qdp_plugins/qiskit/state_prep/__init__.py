"""QdpStatePrep: the `gate`, its `definitions` in Qiskit's own gates, and the `names` that it is saved under."""

from qdp_plugins.qiskit.state_prep.gate import QdpStatePrep, is_unbound

__all__ = ["QdpStatePrep", "is_unbound"]
