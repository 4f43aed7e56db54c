"""Which route is the cheapest for a query."""

from qdp_plugins.routes.query import Query, Route


def choose_route(query: Query) -> Route | None:
    """The cheapest exact route for ``query``, or None if that is one state vector."""
    return None
