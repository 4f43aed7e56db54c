"""A table under construction: its records, the regions of memory that they name, and about how long they take."""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple

from qdp_plugins.backends.numba.compiler import number_of
from qdp_plugins.backends.numba.kernels.driver import HEADER_WORDS
from qdp_plugins.backends.numba.kernels.work import REGIONS, Variant, lanes_of
from qdp_plugins.planning.tables import Table

ITEM_BYTES = {"float32": 4, "float64": 8, "int64": 8}


class Array(NamedTuple):
    """One of the caller's contiguous arrays, as rows of reals or of indices."""

    dtype: str
    width: int
    by_row: bool  # or else one row serves all
    is_complex: bool = False

    @property
    def stride(self) -> int:
        return self.width * self.by_row


class Home(Enum):
    CALLER = auto()
    WORKER = auto()
    SLAB = auto()  # one for each slab in progress
    PART = auto()  # one for each part; if it is by row, then only for those that share a slab
    ALL_PARTS = auto()  # all the copies of an earlier region


class Need(NamedTuple):
    """A region, before the number of rows settles where it lies."""

    home: Home
    size: int  # in bytes
    by_row: bool = False  # whether that is for each row
    source: int = 0  # which of the caller's buffers it is, or which region's copies


class Code(Table):
    def __init__(self, real: str) -> None:
        super().__init__(HEADER_WORDS)
        self.real, self.lanes = real, lanes_of(real)
        self.lane_bits, self.vector_bytes = self.lanes.bit_length() - 1, self.lanes * ITEM_BYTES[real]
        self.regions = [Need(Home.WORKER, 0)] * len(REGIONS)
        self.opening: list[int] = []
        self.phases: list[list[int]] = []
        self.closing: list[int] = []
        self.cycles_by_group = 0  # of tiles, through all phases
        self.cycles_by_row = 0

    def record(self, kernel: Callable[..., None], words: Iterable[int], variant: Variant = 0) -> int:
        start = len(self.words)
        self.words.append(number_of(kernel, self.real, variant))
        self.words += words
        return start

    def listed(self, records: list[int]) -> int:
        return self.add([len(records), *records])

    def region(self, need: Need, name: str | None = None) -> int:
        if name is None:
            self.regions.append(need)
            return len(self.regions) - 1
        self.regions[REGIONS.index(name)] = need
        return REGIONS.index(name)

    def buffer(self, number: int, array: Array, name: str | None = None) -> int:
        return self.region(Need(Home.CALLER, array.width * ITEM_BYTES[array.dtype], array.by_row, number), name)

    def reserve(self, name: str, size: int) -> None:
        """At least so many bytes in one of a worker's own regions."""
        self.region(Need(Home.WORKER, max(size, self.regions[REGIONS.index(name)].size)), name)
