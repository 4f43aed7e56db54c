"""Turns states into the eigenbasis of what is measured."""

from torch import Tensor

from qdp_plugins.bridges.torch.execution import compute_states
from qdp_plugins.pennylane.translation.binding import bind
from qdp_plugins.pennylane.translation.description import Description, Wires
from qdp_plugins.runtime.target import Target


def rotated(states: Tensor, gates: Description, wires: Wires, target: Target) -> Tensor:
    if not gates.structure.instructions:
        return states
    return compute_states(bind(gates.starting_from(states, wires), wires, len(states), target.device), target)
