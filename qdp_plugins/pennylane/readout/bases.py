"""Turns states into the eigenbasis of what is measured."""

from torch import Tensor

from qdp_plugins.core.execution import compute_states
from qdp_plugins.core.target import Target
from qdp_plugins.pennylane.translation.binding import bind
from qdp_plugins.pennylane.translation.description import Description, Wires


def rotated(states: Tensor, gates: Description, wires: Wires, target: Target) -> Tensor:
    if not gates.structure.instructions:
        return states
    return compute_states(bind(gates.starting_from(states, wires), wires, len(states), target.device), target)
