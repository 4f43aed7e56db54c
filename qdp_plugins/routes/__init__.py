"""Exact ways to measure a circuit without holding its whole state, and the choice of the cheapest."""
