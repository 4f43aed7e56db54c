"""The order of the walk back. State k is the one that goes into step k.

A unitary step is undone from the state that it made. A lossy one needs the state that went in, which is computed again
from a checkpoint. About twice the square root of the number of lossy steps are then held at once.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Visit(NamedTuple):
    step: int
    backward: bool
    reads: int  # a state's number
    frees: bool  # whether no later visit reads that state
    makes: int | None  # the state that it must leave behind for a later visit


def retrace(lossy: Sequence[bool], given: int, room: int = 0) -> list[Visit]:
    """From state 0 and the `given` one, which is the final state, or else 0 again.

    If there is `room` for all the lossy steps' states, none is computed twice.
    """
    marks = [k for k, loses in enumerate(lossy) if loses]
    checkpoints = marks[:: 1 if len(marks) <= room else math.isqrt(len(marks) - 1) + 1]
    held, order = {0, given}, []
    for k in reversed(range(len(lossy))):
        reads = k if lossy[k] else k + 1
        if reads not in held:
            start = max(j for j in held if j < reads)
            nearest = max((j for j in checkpoints if j <= reads), default=0)
            held.update(j for j in checkpoints if j < reads)
            held.update(j for j in marks if nearest < j < reads)
            order += [(j, False, j) for j in range(start, reads)]
        order.append((k, True, reads))
        held.add(k)

    needed, visits = set[int](), []
    for step, backward, reads in reversed(order):
        made = (None if lossy[step] else step) if backward else step + 1
        visits.append(Visit(step, backward, reads, reads not in needed, made if made in needed else None))
        needed = needed - {made} | {reads}
    return visits[::-1]


def most_held(visits: Sequence[Visit]) -> int:
    """How many states wait for a later visit at the peak."""
    held: set[int] = set()
    most = 0
    for visit in visits:
        held = held - {visit.reads} if visit.frees else held
        most = max(most, len(held))
        held = held if visit.makes is None else held | {visit.makes}
    return most
