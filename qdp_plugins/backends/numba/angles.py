"""The records that make a sweep's angles and chains ready, and that hand their gradients back."""

from collections.abc import Sequence

from qdp_plugins.backends.numba.code import Array, Code
from qdp_plugins.backends.numba.kernels import angles as kernels
from qdp_plugins.backends.numba.kernels.common import ANGLE_VECTORS, CHAIN_VECTORS
from qdp_plugins.layers import Angle, Slot
from qdp_plugins.planning.fused import Chain
from qdp_plugins.planning.tables import HALF_TURNS, bits_of, slot_words


class Angles:
    """Each list here is a pair: what the rows share, which is done once, and what is done for each group of tiles."""

    def __init__(self, code: Code, per_row: Array | None, shared: Array | None) -> None:
        self.code, self.arrays = code, (shared, per_row)
        self.size = kernels.POISON_VECTORS
        self.places: dict[tuple[float, tuple[Slot, ...], float, bool], int] = {}
        self.angles: tuple[list[int], list[int]] = [], []
        self.chains: tuple[list[int], list[int]] = [], []

    @property
    def any_per_row(self) -> bool:
        return bool(self.angles[True])

    def place(self, angle: Angle, is_rotation: bool = True) -> int:
        key = angle.scale, angle.slots, angle.shift, is_rotation
        if (place := self.places.get(key)) is None:
            place = self.places[key] = self.size
            self.size += ANGLE_VECTORS
            for column, per_row in angle.slots:
                if (array := self.arrays[per_row]) is None or not 0 <= column < array.width:
                    raise ValueError(f"An angle reads {Slot(column, per_row)}, which the circuit's values lack.")
            first, second = slot_words(angle)
            scale, shift = bits_of(angle.scale * HALF_TURNS), bits_of(angle.shift)
            self.angles[angle.per_row].extend((place, first, second, scale, shift, is_rotation))  # `kernels.AngleEntry`
        return place

    def chain(self, chain: Chain) -> int:
        words, per_row = list[int](), False
        for (x, y, z), angle in chain:  # as `kernels.Link`
            words += self.place(angle), bits_of(x), bits_of(y), bits_of(z)
            per_row |= angle.per_row
        place = self.size
        self.size += CHAIN_VECTORS
        self.chains[per_row].extend(kernels.ChainEntry(place, self.code.add(words), len(chain)))
        return place

    def records(self, per_row: bool, wanted: int) -> tuple[Sequence[int], Sequence[int]]:
        """Those that go before the steps, and those that go after. `wanted` has the kinds of slot that are."""
        code, (shared, rows), angles, chains = self.code, self.arrays, self.angles[per_row], self.chains[per_row]
        code.reserve("angles", self.size * code.lanes * 8)
        code.cycles_by_group += per_row * 15 * (len(angles) + len(chains))
        fallback = rows or shared or Array(code.real, 0, False)
        dtypes, columns = ((rows or fallback).dtype, (shared or fallback).dtype), rows.stride if rows else 0
        listed = kernels.AngleList(code.add(angles), len(angles) // kernels.ANGLE_WORDS, columns, per_row, wanted)
        before = [code.record(kernels.evaluate_angles, listed, dtypes)]
        after = [code.record(kernels.deposit_angles, listed, dtypes)] if wanted and angles else []
        if chains:
            chained = kernels.ChainList(code.add(chains), len(chains) // kernels.CHAIN_WORDS)
            before.append(code.record(kernels.multiply_chains, chained))
            after[:0] = [code.record(kernels.pull_chains, chained)] if wanted else []
        return before, after
