"""Kernel matrices: each row is encoded, and the states are multiplied tile by tile."""

from qdp_plugins.core.gram.kinds import KINDS
from qdp_plugins.core.gram.matrix import Gram
from qdp_plugins.core.gram.ranks import RankError, Ranks

__all__ = ["KINDS", "Gram", "RankError", "Ranks"]
