"""Angles from the values that their slots name, chains of them into gates, and the chain rule back. All in float64."""

import math
from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.common import (
    COLUMN,
    COS,
    SIN,
    SLOPE,
    TORQUE,
    TURNS,
    add_to_rows,
    from_rows,
    read,
    report_bad_row,
)
from qdp_plugins.backends.numba.kernels.simd import Complex, Kind, Span, Value, branch, where
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import REGIONS, Work
from qdp_plugins.planning.tables import PER_ROW

POISON_VECTORS = 2  # `angles` starts with one for shared angles and one for the others: 0, or NaN after a bad angle


class AngleList(NamedTuple):
    entries: int
    count: int
    columns: int  # of the per-row values
    poison: int
    wanted: int  # the kinds of slot whose gradients are


class AngleEntry(NamedTuple):
    place: int  # in `angles`
    first: int  # slots
    second: int
    scale: float  # to half the angle, in turns
    shift: float
    is_rotation: int  # only these need a cosine and a sine


class ChainList(NamedTuple):
    entries: int
    count: int


class ChainEntry(NamedTuple):
    place: int
    links: int
    count: int


class Link(NamedTuple):
    angle: int
    x: float
    y: float
    z: float


ANGLE_WORDS, CHAIN_WORDS, LINK_WORDS = len(AngleEntry._fields), len(ChainEntry._fields), len(Link._fields)


def cis(radians: Value, quarters: Value) -> Complex:
    """exp(i (radians + quarters * pi / 2)): Taylor's series, for at most an eighth of a turn."""
    square, degree = radians * radians, 9 if radians.kind.bits == 32 else 17
    series = []
    for top in (degree - 1, degree):
        total = 0.0
        for power in range(top, 1, -2):
            total = square * (total + (-1) ** (power // 2) / math.factorial(power))
        series.append(total)
    cos, sin, is_odd, is_opposite = 1 + series[0], radians + radians * series[1], quarters & 1 != 0, quarters & 2 != 0
    cos, sin = where(is_odd, -sin, cos), where(is_odd, cos, sin)
    return Complex(where(is_opposite, -cos, cos), where(is_opposite, -sin, sin))


def _factor(work: Work, step: AngleList, slot: Value, shift: Value) -> Value:
    """The variant is the dtypes of the per-row and the shared values."""
    per_row, shared = map(work.region, map(REGIONS.index, ("per_row", "shared")), map(Kind, work.flavour.variant))

    def value() -> Value:
        return shift + branch(
            slot & PER_ROW != 0,
            lambda: from_rows(work, per_row, step.columns, slot >> 2).to(work.wide),
            lambda: shared[slot >> 2].to(work.wide),
        )

    return branch(slot != 0, value, lambda: slot.emitter.constant(1, work.wide))


@unrolled
def _evaluate(work: Work, step: AngleList, angle: AngleEntry) -> None:
    angles = work.angles
    turns = angle.scale * _factor(work, step, angle.first, angle.shift) * _factor(work, step, angle.second, angle.shift)
    turns = _rounded_off(turns)
    angles[angle.place + TURNS], angles[angle.place + SLOPE] = turns, 0
    angles[step.poison] += turns - turns

    def trigonometry() -> None:
        quarters = (4 * turns).intrinsic("rint")
        radians = (turns - quarters * 0.25) * math.tau
        angles[angle.place + COS], angles[angle.place + SIN] = cis(radians, quarters.to(Kind("int32", work.lanes)))

    branch(angle.is_rotation != 0, trigonometry, lambda: None)


def _rounded_off(turns: Value) -> Value:
    return turns - turns.intrinsic("rint")


def evaluate_angles(work: Work, at: int) -> None:
    table = work.table
    step = read(AngleList, table, at)
    work.angles[step.poison] = 0.0
    for k in range(step.count):
        _evaluate(work, step, read(AngleEntry, table, step.entries + k * ANGLE_WORDS))


@unrolled
def _deposit(work: Work, step: AngleList, angle: AngleEntry, is_second: Value) -> None:
    slot, other = where(is_second != 0, angle.second, angle.first), where(is_second != 0, angle.first, angle.second)

    def add() -> None:
        amount = work.angles[angle.place + SLOPE] * (angle.scale * math.tau) * _factor(work, step, other, angle.shift)

        def to_shared() -> None:
            work.shared_sums[slot >> 2] += amount.total()

        branch(
            slot & PER_ROW != 0, lambda: add_to_rows(work, work.row_sums, step.columns, slot >> 2, amount), to_shared
        )

    branch(slot & step.wanted != 0, add, lambda: None)


def deposit_angles(work: Work, at: int) -> None:
    table = work.table
    step = read(AngleList, table, at)
    for k in range(step.count):
        angle = read(AngleEntry, table, step.entries + k * ANGLE_WORDS)
        for is_second in range(2 if angle.second else 1):
            _deposit(work, step, angle, is_second)
        work.angles[angle.place + SLOPE] = 0.0


class Spoil(NamedTuple):
    start: int
    count: int


@unrolled
def _is_poisoned(angles: Span) -> Value:
    return (angles[0] + angles[1] != 0).any()


@unrolled
def _poison(work: Work, at: Value) -> None:
    work.tiles[at] += work.angles[0] + work.angles[1]


def spoil(work: Work, at: int) -> None:
    """An angle that is not finite makes its whole row NaN, whichever amplitudes its gate would touch."""
    if _is_poisoned(work.angles):
        report_bad_row(work)
        step = read(Spoil, work.table, at)
        for k in range(step.start, step.start + step.count):
            _poison(work, k)


@unrolled
def column(angles: Span, chain: Value) -> tuple[Complex, Complex]:
    """p and q of the chain's gate [[p, -q*], [q, p*]]."""
    parts = [angles[chain + COLUMN + k] for k in range(4)]
    return Complex(*parts[:2]), Complex(*parts[2:])


@unrolled
def _identity(work: Work) -> tuple[Complex, Complex]:
    one, nothing = (work.address.emitter.constant(number, work.wide) for number in (1, 0))
    return Complex(one, nothing), Complex(nothing, nothing)


@unrolled
def _turned(angles: Span, link: Link, gate: tuple[Complex, Complex]) -> tuple[Complex, Complex]:
    cos, sin, (p, q) = angles[link.angle + COS], angles[link.angle + SIN], gate
    same, cross = Complex(cos, sin * -link.z), Complex(sin * link.y, sin * -link.x)
    return (same * p).plus(-cross.conj(), q), (cross * p).plus(same.conj(), q)


@unrolled
def _keep(angles: Span, chain: Value, gate: tuple[Complex, Complex]) -> None:
    for k, part in enumerate([*gate[0], *gate[1], 0, 0, 0]):
        angles[chain + COLUMN + k] = part


def multiply_chains(work: Work, at: int) -> None:
    table, angles = work.table, work.angles
    step = read(ChainList, table, at)
    for k in range(step.count):
        chain, gate = read(ChainEntry, table, step.entries + k * CHAIN_WORDS), _identity(work)
        for j in range(chain.count):
            gate = _turned(angles, read(Link, table, chain.links + j * LINK_WORDS), gate)
        _keep(angles, chain.place, gate)


@unrolled
def _taken_torque(angles: Span, chain: Value) -> list[Value]:
    torque = [angles[chain + TORQUE + k] for k in range(3)]
    for k in range(3):
        angles[chain + TORQUE + k] = 0
    return torque


@unrolled
def _turned_back(angles: Span, link: Link, torque: tuple[Value, Value, Value]) -> list[Value]:
    """Takes the link's share of the torque, and turns the rest back by Rodrigues' formula."""
    axis, c, s = link[1:], angles[link.angle + COS], angles[link.angle + SIN]
    along = torque[0] * axis[0] + torque[1] * axis[1] + torque[2] * axis[2]
    angles[link.angle + SLOPE] += along
    cos, sin, kept = c * c - s * s, 2 * c * s, 2 * s * s * along
    crossed = [axis[k - 2] * torque[k - 1] - axis[k - 1] * torque[k - 2] for k in range(3)]
    return [cos * torque[k] - sin * crossed[k] + kept * axis[k] for k in range(3)]


def pull_chains(work: Work, at: int) -> None:
    """A torque is Im <cotangent|X, Y, Z|state> after the gate: a vector that turns with the state."""
    table, angles = work.table, work.angles
    step = read(ChainList, table, at)
    for k in range(step.count):
        chain = read(ChainEntry, table, step.entries + k * CHAIN_WORDS)
        torque = _taken_torque(angles, chain.place)
        for j in range(chain.count):
            torque = _turned_back(angles, read(Link, table, chain.links + (chain.count - 1 - j) * LINK_WORDS), torque)
