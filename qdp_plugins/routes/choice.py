"""Which route is the cheapest for a query."""

import torch

from qdp_plugins.routes.query import Query, Route, Simulator
from qdp_plugins.routes.states import STATE_VECTORS


def choose_route(
    query: Query, rows: int = 16, device: torch.device | None = None, simulator: Simulator = STATE_VECTORS
) -> Route | None:
    """The cheapest exact route for ``query``, or None if that is one state."""
    return None
