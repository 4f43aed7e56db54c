"""A worker's memory: a few counters, then the address and size of each region that kernels may touch."""

from dataclasses import dataclass
from typing import NamedTuple

from numba.core import codegen, config

from qdp_plugins.backends.numba.kernels.simd import Kind, Span, Value

FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
VECTOR_BYTES = 64 if "+avx512f" in FEATURES else 32  # on Arm, two registers

COUNTERS = (
    "rows",  # in the slab at hand, which is all that regions of rows show
    "share",  # this call does that share of each round's work, out of so many
    "shares",
    "prepared",  # the sweep whose shared angles and tables are ready
    "bad",  # whether a row was spoilt
)
REGIONS = (
    "table",
    "kernels",  # their addresses, by the number that starts each record
    "tiles",  # amplitudes, as a vector of real parts and then one of imaginary parts
    "cells",  # what a Walsh transform works on
    "angles",
    "phases",  # the tables of shared diagonals
    "matrix",
    "entries",  # where a matrix is not zero
    "lanes",
    "per_row",
    "shared",
    "row_sums",
    "shared_sums",
)
# The vectors in `lanes`. PLAIN and SOURCE are where each tile starts in a slab of states, as written and as read.
ROW, PLAIN, SOURCE, LIVE, LANE, LANE_VECTORS = range(6)


def lanes_of(real: str) -> int:
    return 8 * VECTOR_BYTES // Kind(real).bits


Variant = int | str | tuple[int | str, ...]


class Flavour(NamedTuple):
    """What a kernel is compiled for."""

    real: str
    variant: Variant = 0


@dataclass
class Work:
    address: Value
    flavour: Flavour

    @property
    def lanes(self) -> int:
        return lanes_of(self.flavour.real)

    @property
    def real(self) -> Kind:
        return Kind(self.flavour.real, self.lanes)

    @property
    def wide(self) -> Kind:
        return Kind("float64", self.lanes)

    @property
    def whole(self) -> Kind:
        """Integers as wide as the reals."""
        return Kind(f"int{self.real.bits}", self.lanes)

    @property
    def words(self) -> Span:
        return Span(self.address, self.address.emitter.constant(1 << 62, Kind("int64")), Kind("int64"))

    def region(self, number: Value | int, kind: Kind) -> Span:
        return Span(self.words[len(COUNTERS) + 2 * number], self.words[len(COUNTERS) + 2 * number + 1], kind)

    def __getattr__(self, name: str) -> Span | Value:
        """A counter, or a region as the kind of values that it holds."""
        if name in COUNTERS:
            return self.words[COUNTERS.index(name)]
        integer, double = Kind("int64"), Kind("float64")
        region, kind = {
            "table": ("table", integer),
            "kernels": ("kernels", integer),
            "tiles": ("tiles", self.real),
            "cells": ("cells", self.real),
            "turns": ("cells", self.whole),
            "angles": ("angles", self.wide),
            "phases": ("phases", Kind(self.flavour.real)),
            "matrix": ("matrix", self.real),
            "entries": ("entries", integer),
            "lane_vectors": ("lanes", Kind("int64", self.lanes)),
            "row_sums": ("row_sums", double),
            "shared_sums": ("shared_sums", double),
        }[name]
        return self.region(REGIONS.index(region), kind)

    def each_lane(self, which: Value | int) -> list[Value]:
        """One of the vectors in `lanes`, as scalars."""
        scalars = self.region(REGIONS.index("lanes"), Kind("int64"))
        return [scalars[which * self.lanes + lane] for lane in range(self.lanes)]
