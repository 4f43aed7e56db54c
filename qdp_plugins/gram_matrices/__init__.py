"""Kernel matrices: each row is encoded, and the states are multiplied tile by tile."""

from qdp_plugins.gram_matrices.kept import keeping_for
from qdp_plugins.gram_matrices.kinds import KINDS, REAL_KINDS, settled_gamma
from qdp_plugins.gram_matrices.matrix import Gram
from qdp_plugins.gram_matrices.ranks import RankError, Ranks

__all__ = ["KINDS", "REAL_KINDS", "Gram", "RankError", "Ranks", "keeping_for", "settled_gamma"]
