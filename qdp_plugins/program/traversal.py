"""Walks operations, measurements and observables alike. They all give the same names to the same kinds of field."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from qdp_plugins.layers import Word, mask_of, qubits_of
from qdp_plugins.program.measurements import Measurement, Observable
from qdp_plugins.program.operations import Apply, Operation

Part = Operation | Measurement | Observable
SomePart = TypeVar("SomePart", bound=Part)

_QUBIT_LISTS = ("qubits", "controls")
_PART_LISTS = ("body", "otherwise", "basis", "observables")


def walk(parts: Iterable[Part]) -> Iterator[Part]:
    """The parts and all that they hold."""
    for part in parts:
        yield part
        for name in () if type(part) is Apply else part.__dataclass_fields__:
            if name in _PART_LISTS:
                yield from walk(getattr(part, name))
            elif name == "observable":
                yield from walk([getattr(part, name)])


def qubits_in(parts: Iterable[Part]) -> set[int]:
    found: set[int] = set()
    read = 0
    for part in walk(parts):
        for name in part.__dataclass_fields__:
            if name in _QUBIT_LISTS:
                found.update(getattr(part, name))
            elif name == "qubit":
                found.add(getattr(part, name))
            elif name == "words":
                for word in getattr(part, name):
                    read |= word.x | word.z
    return found.union(qubits_of(read))


def moved(part: SomePart, place: Mapping[int, int]) -> SomePart:
    """The same on other qubits."""

    def moved_mask(mask: int) -> int:
        return mask_of(place[qubit] for qubit in qubits_of(mask))

    changes: dict[str, object] = {}
    for name in part.__dataclass_fields__:
        value = getattr(part, name)
        if name in _QUBIT_LISTS:
            changes[name] = tuple([place[qubit] for qubit in value])
        elif name in _PART_LISTS:
            changes[name] = tuple([moved(inner, place) for inner in value])
        elif name == "qubit":
            changes[name] = place[value]
        elif name == "observable":
            changes[name] = moved(value, place)
        elif name == "words":
            changes[name] = tuple([Word(moved_mask(word.x), moved_mask(word.z)) for word in value])
    return replace(part, **changes)  # type: ignore[arg-type]
