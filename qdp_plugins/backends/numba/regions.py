"""The regions that a pass reads and writes: the caller's buffers, states of its own, and sums."""

from enum import IntEnum
from typing import NamedTuple

from qdp_plugins.backends import FIRST_OPERAND, PER_ROW, SHARED
from qdp_plugins.backends.numba.code import ITEM_BYTES, Array, Code, Home, Need
from qdp_plugins.backends.numba.kernels import sums


class Buffer(IntEnum):
    """The caller's buffers, after one for each of `Numbers.flat`. A forward pass has only the first three."""

    START = 0  # the state that comes in
    FINAL = 1
    EXPECTATIONS = COTANGENT = 2  # forward, and backward
    WEIGHTS = 3
    START_AGAIN = 4  # where the walk back ends, for the caller to carry on
    START_COTANGENT = 5
    GRADIENTS = 6  # again one for each of `Numbers.flat`


class Port(NamedTuple):
    """A region that holds an array, or the sums that will be written to it."""

    region: int
    array: Array


class Regions:
    def __init__(self, code: Code, num_qubits: int, arrays: tuple[Array | None, ...]) -> None:
        self.code, self.arrays, self.state = code, arrays, Array(code.real, 2 << num_qubits, by_row=True)
        self._own: list[int] = []
        self._free: list[int] = []
        self._row_totals: list[tuple[sums.Total, str]] = []
        for place, name in (PER_ROW, "per_row"), (SHARED, "shared"):
            if array := arrays[place]:
                code.buffer(place, array, name)

    def operand(self, k: int) -> Port:
        array = self.arrays[FIRST_OPERAND + k]
        assert array is not None
        return Port(self.code.buffer(FIRST_OPERAND + k, array), array)

    def given(self, buffer: int, array: Array | None = None) -> int:
        """One of the caller's, by default for states."""
        return self.code.buffer(len(self.arrays) + buffer, array or self.state)

    def take(self) -> int:
        """For a slab of states."""
        if not self._free:
            self._own.append(self.code.region(Need(Home.SLAB, self.state.width * ITEM_BYTES[self.code.real], True)))
            self._free.append(self._own[-1])
        return self._free.pop()

    def is_own(self, region: int | None) -> bool:
        return region in self._own

    def release(self, region: int | None) -> None:
        if region is not None and region in self._own:
            self._free.append(region)

    def total(self, buffer: int, array: Array, name: str | None = None) -> Port:
        """Sums that start at zero, and end up in the caller's buffer."""
        code = self.code
        own = code.region(Need(Home.PART, 8 * array.width, array.by_row), name)
        copies = code.region(Need(Home.ALL_PARTS, 0, source=own))
        total = sums.Total(own, copies, self.given(buffer, array), array.width, array.by_row)
        if array.by_row:
            self._row_totals.append((total, array.dtype))
        else:
            code.opening.append(code.record(sums.clear_sums, total))
            code.closing.append(code.record(sums.write_sums, total, array.dtype))
        return Port(own, array)

    def finish(self) -> None:
        """Each slab clears the sums of its rows before all else, and writes them last."""
        code, totals = self.code, self._row_totals
        if totals:
            first, *rest = code.phases or [[]]
            clearing = [code.record(sums.clear_sums, total) for total, _ in totals]
            code.phases = [clearing + first, *rest, [code.record(sums.write_sums, *total) for total in totals]]
