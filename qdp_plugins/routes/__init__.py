"""Exact ways to measure a circuit without holding its whole state, and the choice of the cheapest."""

from qdp_plugins.routes.choice import choose_overlaps, choose_route
from qdp_plugins.routes.query import Answers, Query, Route, Simulator

__all__ = ["Answers", "Query", "Route", "Simulator", "choose_overlaps", "choose_route"]
