"""What all kernels use: records, walks over a tile, and sums by row."""

from collections.abc import Sequence
from typing import TypeVar

from llvmlite import ir

from qdp_plugins.backends.numba.kernels.simd import Complex, Kind, Span, Value, branch, vector, where
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import COUNTERS, LIVE, PLAIN, ROW, Work

Record = TypeVar("Record")

# In `angles`, each angle and each chain has a few vectors. Slopes and torques are the gradients gathered so far.
COS, SIN, TURNS, SLOPE, ANGLE_VECTORS = range(5)  # of half the angle
COLUMN, TORQUE, CHAIN_VECTORS = 0, 4, 7
RUN = 64  # iterations whose gradients add up in the state's precision, before they join a float64 sum


@unrolled
def read(record: type[Record], table: Span, at: Value) -> Record:
    """A named tuple of ints and floats, one word each."""
    floats = Span(table.address, table.size, Kind("float64"))
    kinds = record.__annotations__.values()
    return record(*((floats if kind is float else table)[at + k] for k, kind in enumerate(kinds)))


@unrolled
def stride(table: Span, walk: Value, k: Value) -> Value:
    """What to XOR a position with after visit k. A walk lists directions, and covers their span in Gray's order."""
    return table[walk + (k + 1).intrinsic("cttz", ir.IntType(1)(1))]


def corners(directions: Sequence[Value]) -> list[Value | int]:
    """All XORs of the directions. Bit k of the place in the list says whether direction k is in."""
    result: list[Value | int] = [0]
    for direction in directions:
        result += [direction ^ corner for corner in result]
    return result


@unrolled
def amplitude(tiles: Span, at: Value) -> Complex:
    return Complex(tiles[at], tiles[at + 1])


@unrolled
def put(tiles: Span, at: Value, value: Complex) -> None:
    tiles[at], tiles[at + 1] = value


@unrolled
def zero(work: Work) -> Value:
    return work.address.emitter.constant(0, work.real)


@unrolled
def portion(work: Work, count: Value) -> tuple[Value, Value]:
    """The start and end of this call's share of so many things."""
    return count * work.share // work.shares, count * (work.share + 1) // work.shares


@unrolled
def report_bad_row(work: Work) -> None:
    work.words[COUNTERS.index("bad")] = 1


@unrolled
def reals(work: Work, region: Value) -> Span:
    return work.region(region, Kind(work.flavour.real))


@unrolled
def doubles(work: Work, region: Value) -> Span:
    return work.region(region, Kind("float64"))


@unrolled
def data(work: Work, region: Value) -> Span:
    """For kernels whose variant is the dtype of a caller's array."""
    return work.region(region, Kind(work.flavour.variant))


@unrolled
def matches(work: Work, mask: Value, pattern: Value) -> Value:
    """The lanes whose tiles have this pattern on these outer qubits."""
    return work.lane_vectors[PLAIN] & mask == pattern


def signed(value: Value, indices: Value, mask: Value) -> Value:
    return branch(mask == 0, lambda: value, lambda: where((indices & mask).is_odd(), -value, value))


def live(work: Work, value: Value) -> Value:
    """In float64, and without the spare lanes, which repeat the last tile."""
    return where(work.lane_vectors[LIVE] != 0, value.to(work.wide), 0)


def from_rows(work: Work, array: Span, width: Value, column: Value) -> Value:
    """array[row, column], for each lane's row. With a width of 0, all rows share one."""
    rows = work.each_lane(ROW)
    return branch(
        rows[0] * width == rows[-1] * width,
        lambda: array[rows[0] * width + column].to(Kind(array.kind.element, work.lanes)),
        lambda: vector([array[row * width + column] for row in work.each_lane(ROW)]),
    )


def add_to_rows(work: Work, sums: Span, width: Value, column: Value, value: Value) -> None:
    """The reverse of `from_rows`."""
    rows = work.each_lane(ROW)

    def together() -> None:
        sums[rows[0] * width + column] += value.total()

    def apart() -> None:
        for lane, row in enumerate(work.each_lane(ROW)):
            sums[row * width + column] += value[lane]

    branch(rows[0] * width == rows[-1] * width, together, apart)
