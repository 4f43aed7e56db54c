"""The state that Load layers start a circuit in, by itself."""

from collections.abc import Sequence

from torch import Tensor

from qdp_plugins.backends.loading import Loading, Writers
from qdp_plugins.layers import Load
from qdp_plugins.runtime.arrays import as_floats
from qdp_plugins.runtime.target import Target


def initial_state(loads: Sequence[Load], operands: Sequence[Tensor], num_qubits: int, target: Target) -> Tensor:
    """[rows or 1, 2^n], with every other qubit in |0>, in operations that autograd follows."""
    read = {load.operand for load in loads}
    moved = [as_floats(operand.to(target.device)) if k in read else operand for k, operand in enumerate(operands)]
    return Loading(loads, num_qubits, target.dtype, Writers()).state(moved)
