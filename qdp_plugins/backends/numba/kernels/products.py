"""A product state, written once and straight to memory, from the states of its low and its high qubits."""

from typing import NamedTuple

from qdp_plugins.backends.numba.kernels.common import portion, read, reals
from qdp_plugins.backends.numba.kernels.simd import Span, Value, vector
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import Work


class Halves(NamedTuple):
    low: int  # regions of states
    high: int
    states: int
    low_qubits: int
    high_qubits: int


@unrolled
def _multiplier(work: Work, high: Span, k: Value) -> tuple[Value, Value]:
    """What multiplies neighbouring real and imaginary parts, as they are and swapped."""
    re, im = high[2 * k], high[2 * k + 1]
    return re.to(work.real), vector([-im, im]).shuffled([0, 1] * (work.lanes // 2))


@unrolled
def _write(low: Span, source: Value, states: Span, target: Value, multiplier: tuple[Value, Value]) -> None:
    same, crossed = multiplier
    parts = low.load(source, same.kind.lanes)
    states.store(target, same * parts + crossed * parts.shuffled(lane ^ 1 for lane in range(same.kind.lanes)))


def write_outer_product(work: Work, at: int) -> None:
    step = read(Halves, work.table, at)
    low, high, states = reals(work, step.low), reals(work, step.high), reals(work, step.states)
    first, end = portion(work, work.rows << step.high_qubits)
    width = 2 << step.low_qubits
    for k in range(first, end):
        multiplier, source = _multiplier(work, high, k), (k >> step.high_qubits) * width
        for j in range(0, width, work.lanes):
            _write(low, source + j, states, k * width + j, multiplier)
