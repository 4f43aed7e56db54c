"""The layer types: a circuit's structure as plain, hashable data. Qubit q is bit q of a state's index."""

from qdp_plugins.layers.angles import Angle, Slot
from qdp_plugins.layers.bits import Affine, mask_of, qubits_of
from qdp_plugins.layers.kinds import (
    Dense,
    Exchange,
    Flip,
    Fourier,
    Gate,
    Layer,
    Load,
    Local,
    Permute,
    Phase,
    Term,
    Word,
)

__all__ = [
    "Affine",
    "Angle",
    "Dense",
    "Exchange",
    "Flip",
    "Fourier",
    "Gate",
    "Layer",
    "Load",
    "Local",
    "Permute",
    "Phase",
    "Slot",
    "Term",
    "Word",
    "mask_of",
    "qubits_of",
]
