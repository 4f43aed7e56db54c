"""From a program and a value for each of its inputs, to the results of its measurements."""

from qdp_plugins.simulation.exact import as_circuit, simulate
from qdp_plugins.simulation.sampling import Draws, Samples, draw
from qdp_plugins.simulation.settings import Settings

__all__ = ["Draws", "Samples", "Settings", "as_circuit", "draw", "simulate"]
