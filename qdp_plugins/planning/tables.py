"""One int64 table of records, which is how a schedule reaches a compiled kernel. Each kernel describes its own."""

import math
import struct
from collections.abc import Iterable
from functools import lru_cache

from qdp_plugins.layers import Angle

SHARED, PER_ROW = 1, 2  # a slot is 4 * column + one of these, or 0 for no slot
HALF_TURNS = 0.25 / math.pi  # from an angle in radians to half of it in turns

_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("q")


@lru_cache(maxsize=64)  # most scales and axes are among a few
def bits_of(real: float) -> int:
    return _WORD.unpack(_DOUBLE.pack(real))[0]


def slot_words(angle: Angle) -> list[int]:
    """Always two."""
    if not angle.slots:
        return [0, 0]
    return [*[4 * column + (PER_ROW if per_row else SHARED) for column, per_row in angle.slots], 0, 0][:2]


class Table:
    def __init__(self, reserved: int = 0) -> None:
        self.words = [0] * reserved

    def add(self, words: Iterable[int]) -> int:
        """Returns where they start."""
        start = len(self.words)
        self.words += words
        return start
