"""A circuit and its measurements as plain data, the same from every framework.

Qubit q is bit q of a state's index. Where a record lists qubits for a matrix, a state or a result, the first is the
lowest bit of that one's own index.
"""

from dataclasses import dataclass

from qdp_plugins.program.inputs import Input, Inputs
from qdp_plugins.program.measurements import Measurement
from qdp_plugins.program.operations import Operation

__all__ = ["Input", "Inputs", "Program"]


@dataclass(frozen=True, eq=False)
class Program:
    """Structure only. An adapter builds one for each structure and keeps it, since later caches go by its identity."""

    num_qubits: int
    operations: tuple[Operation, ...]
    measurements: tuple[Measurement, ...]
    inputs: tuple[Input, ...] = ()  # a run takes one value for each, in this order
