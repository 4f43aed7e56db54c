"""The `qdp.gpu` device, and any encoding as a PennyLane template."""

from qdp_plugins.extras import require

require("pennylane", "pennylane")

from qdp_plugins.pennylane.device import QdpDevice  # noqa: E402
from qdp_plugins.pennylane.embedding import QdpEmbedding  # noqa: E402
from qdp_plugins.pennylane.layer import QdpLayer  # noqa: E402

__all__ = ["QdpDevice", "QdpEmbedding", "QdpLayer"]
