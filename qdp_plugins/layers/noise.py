"""Noise, as it stands among layers until a pass doubles them all into a density matrix's."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Superoperator:
    """A channel that preserves the trace, applied where control j equals bit j of `control_value`.

    The operand is [rows or 1, 4^k, 4^k]. It acts on the entries of a density matrix, listed by row + 2^k * column.
    """

    targets: tuple[int, ...]
    operand: int
    controls: tuple[int, ...] = ()
    control_value: int = 0
