"""States written straight from data, onto the lowest qubits, and that data's gradient. The variant is its dtype."""

import math
from typing import NamedTuple

from numba.extending import register_jitable

from qdp_plugins.backends.numba.kernels.common import data, portion, read, reals, report_bad_row
from qdp_plugins.backends.numba.kernels.simd import Kind, Span, Value
from qdp_plugins.backends.numba.kernels.unrolled import unrolled
from qdp_plugins.backends.numba.kernels.work import Work

CHUNK = 32  # numbers whose squares add up side by side
SMALLEST, LARGEST, RESCALE = 1e-280, 1e280, 2.0**600  # outside these, a sum of squares is taken again at another scale


class Source(NamedTuple):
    data: int  # regions
    states: int
    stride: int  # the data's, in reals, or 0 if the rows share it
    width: int  # in reals; for indices, how many there are to choose from
    size: int  # a state's, in reals
    is_complex: int = 0
    normalises: int = 0
    gradient: int = 0  # a region. In the backward pass, `states` is the cotangent's.


@unrolled
def _no_squares(array: Span) -> Value:
    return array.address.emitter.constant(0, Kind("float64", CHUNK))


@unrolled
def _add_squares(array: Span, at: Value, scale: Value, sums: Value) -> Value:
    chunk = array.load(at, CHUNK) * scale
    return sums + chunk * chunk


@unrolled
def _total(sums: Value) -> Value:
    return sums.total()


@register_jitable(_nrt=False)
def _scales(array: Span, first: int, width: int) -> tuple[float, float]:
    """Two factors that take the row to norm 1, where their product might overflow. NaN if it is zero or not finite."""
    scale = 1.0
    while True:
        sums, whole = _no_squares(array), width - width % CHUNK
        for k in range(0, whole, CHUNK):
            sums = _add_squares(array, first + k, scale, sums)
        total = _total(sums)
        for k in range(whole, width):
            total += (array[first + k] * scale) * (array[first + k] * scale)
        if scale != 1.0 or SMALLEST < total < LARGEST:
            return scale, (1 / math.sqrt(total) if 0 < total < math.inf else math.nan)
        scale = RESCALE if total < 1 else 1 / RESCALE


def write_amplitudes(work: Work, at: int) -> None:
    step = read(Source, work.table, at)
    array, states = data(work, step.data), reals(work, step.states)
    first, end = portion(work, work.rows)
    for row in range(first, end):
        source, target, scale, inverse = row * step.stride, row * step.size, 1.0, 1.0
        if step.normalises:
            scale, inverse = _scales(array, source, step.width)
            if inverse != inverse:
                report_bad_row(work)
        if step.is_complex:
            for k in range(step.width):
                states[target + k] = array[source + k] * scale * inverse
        else:
            for k in range(step.width):
                states[target + 2 * k], states[target + 2 * k + 1] = array[source + k] * scale * inverse, 0.0
        for k in range(step.width << 1 - step.is_complex, step.size):
            states[target + k] = 0.0


def pull_amplitudes(work: Work, at: int) -> None:
    """One gradient for each row, even where the rows share their data."""
    step = read(Source, work.table, at)
    array, cotangent, gradient = data(work, step.data), reals(work, step.states), data(work, step.gradient)
    first, end = portion(work, work.rows)
    for row in range(first, end):
        source, start, gap = row * step.stride, row * step.size, 2 - step.is_complex
        scale, inverse, along = 1.0, 1.0, 0.0
        if step.normalises:
            scale, inverse = _scales(array, source, step.width)
            for k in range(step.width):
                along += array[source + k] * scale * inverse * cotangent[start + gap * k]
        for k in range(step.width):
            across = cotangent[start + gap * k] - (
                array[source + k] * scale * inverse * along if step.normalises else 0
            )
            gradient[row * step.width + k] = across * inverse * scale


def write_basis_states(work: Work, at: int) -> None:
    step = read(Source, work.table, at)
    array, states = data(work, step.data), reals(work, step.states)
    first, end = portion(work, work.rows)
    for row in range(first, end):
        for k in range(row * step.size, (row + 1) * step.size):
            states[k] = 0.0
        index = array[row * step.stride]
        if 0 <= index < step.width and int(index) == index:
            states[row * step.size + 2 * int(index)] = 1.0
        else:
            states[row * step.size] = math.nan
            report_bad_row(work)
