"""Rewrites a sweep's gates for the least arithmetic: real rotations, between merged diagonals.

Gates are rewritten as the user wrote them. Euler angles computed from a matrix would have no derivative at the poles.
"""

import cmath
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from qdp_plugins.layers import Angle, Term
from qdp_plugins.layers.bits import combine, transposed
from qdp_plugins.planning.fused import Chain, Spin
from qdp_plugins.planning.fusion import AXES, merged, quaternion
from qdp_plugins.planning.steps import Diagonal, Gates, Hadamards, Move, Rotations, TileStep

# About the multiply-adds for each amplitude, forward and backward together.
ROTATION_COST = 10
GATE_COST = 30
SHARED_DIAGONAL_COST = 30
PER_ROW_DIAGONAL_COST = 120

QUARTER_TURN, QUARTER_TURN_BACK = Angle(math.pi / 2), Angle(-math.pi / 2)


class _Euler(NamedTuple):
    """A chain as Z rotations, an RY, more Z rotations, and so on."""

    about_z: list[list[Angle]]  # one list more than there are RYs
    about_y: list[Angle]
    diagonals: int  # a mask of the lists of Z rotations that are not empty
    per_row: int  # and of those that depend on the row


def lowered(steps: Iterable[TileStep], tile: int, rewrites: bool) -> list[TileStep]:
    """The same steps in cheaper ones, for a tile with this mask of qubits. Without `rewrites`, they only merge."""
    result: list[TileStep] = []
    for step in steps:
        for part in _as_rotations(step.chains) if rewrites and isinstance(step, Gates) else [step]:
            _append(result, part)
    settled = (_settled(step, tile) if isinstance(step, Diagonal) else step for step in result)
    return [step for step in settled if not isinstance(step, Diagonal) or step.terms]


def _append(steps: list[TileStep], step: TileStep) -> None:
    last = steps[-1] if steps else None
    if isinstance(step, Diagonal) and isinstance(last, Diagonal):
        steps[-1] = Diagonal(last.terms + step.terms)
    elif isinstance(step, Move) and isinstance(last, Move):
        steps[-1] = Move(step.destination.after(last.destination))
    elif isinstance(step, Hadamards) and isinstance(last, Hadamards) and not step.mask & last.mask:
        steps[-1] = Hadamards(step.mask | last.mask)
    elif isinstance(step, Diagonal) and isinstance(last, Move) and len(steps) > 1 and isinstance(steps[-2], Diagonal):
        rows, flipped = transposed(last.destination.columns), last.destination.offset
        pulled_back = (
            Term(combine(rows, mask), -angle if (mask & flipped).bit_count() & 1 else angle)
            for mask, angle in step.terms
        )
        steps[-2] = Diagonal((*steps[-2].terms, *pulled_back))
    else:
        steps.append(step)


def _settled(diagonal: Diagonal, tile: int) -> Diagonal:
    terms = merged(diagonal.terms)
    return Diagonal(terms, not any(mask & ~tile or angle.per_row for mask, angle in terms))


def _as_rotations(chains: dict[int, Chain]) -> list[TileStep]:
    """The shorter chains become real rotations. The others stay general gates, where that is cheaper."""
    eulers = {qubit: _euler(chain) for qubit, chain in chains.items()}
    lengths = sorted({len(euler.about_y) for euler in eulers.values()})
    choices = [{q: euler for q, euler in eulers.items() if len(euler.about_y) <= most} for most in lengths]
    choices.append({qubit: euler for qubit, euler in eulers.items() if not euler.diagonals})
    chosen = min(choices, key=lambda real: _cost(real.values()) + GATE_COST * (len(chains) - len(real)))
    if not chosen:
        return [Gates(chains)]

    rounds = max([len(euler.about_y) for euler in chosen.values()])
    terms: list[list[Term]] = [[] for _ in range(rounds + 1)]
    angles: list[dict[int, Angle]] = [{} for _ in range(rounds + 1)]
    for qubit, euler in chosen.items():
        for k, some in enumerate(euler.about_z):
            terms[k] += [Term(1 << qubit, angle) for angle in some]
        for k, angle in enumerate(euler.about_y):
            angles[k][qubit] = angle
    general = Gates({qubit: chain for qubit, chain in chains.items() if qubit not in chosen})
    steps: list[TileStep] = []
    for k in range(rounds + 1):  # the general gates go inside, so that both outer diagonals can merge
        parts = Diagonal(tuple(terms[k])), Rotations(angles[k]), general if k == 0 else Gates({})
        steps += [part for part in parts if part[0]]
    return steps


def _cost(eulers: Iterable[_Euler]) -> float:
    rotations = rounds = diagonals = per_row = 0
    for euler in eulers:
        rotations, rounds = rotations + len(euler.about_y), max(rounds, len(euler.about_y))
        diagonals, per_row = diagonals | euler.diagonals, per_row | euler.per_row
    outer = 1 | 1 << rounds  # the first and the last diagonal are usually shared with a neighbouring stage
    shared, own = (mask.bit_count() - (mask & outer).bit_count() / 2 for mask in (diagonals ^ per_row, per_row))
    return ROTATION_COST * rotations + SHARED_DIAGONAL_COST * shared + PER_ROW_DIAGONAL_COST * own


def _euler(chain: Chain) -> _Euler:
    about_z: list[list[Angle]] = [[]]
    about_y: list[Angle] = []
    per_row = 0
    for spin in chain:
        if spin.axis == AXES["Z"]:
            about_z[-1].append(spin.angle)
            per_row |= spin.angle.per_row << len(about_y)
            continue
        if spin.axis == AXES["Y"]:
            before, tilt, after = None, spin.angle, None
        elif spin.axis == AXES["X"]:
            before, tilt, after = QUARTER_TURN, spin.angle, QUARTER_TURN_BACK
        else:
            before, tilt, after = _constant_euler(spin)
        about_z[-1] += [before] if before else []
        about_y.append(tilt)
        about_z.append([after] if after else [])
    return _Euler(about_z, about_y, sum([1 << k for k, angles in enumerate(about_z) if angles]), per_row)


@lru_cache(maxsize=256)
def _constant_euler(spin: Spin) -> tuple[Angle | None, Angle, Angle | None]:
    """Only fixed gates have other axes, so these angles need no derivative."""
    w, x, y, z = quaternion(spin)
    if not x and not z:
        return None, Angle(2 * math.atan2(y, w)), None
    top, bottom = cmath.phase(complex(w, -z)), cmath.phase(complex(y, -x))
    return Angle(-top - bottom), Angle(2 * math.atan2(math.hypot(x, y), math.hypot(w, z))), Angle(bottom - top)
