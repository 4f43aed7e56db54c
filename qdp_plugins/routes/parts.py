"""A query's measurements as products of parts, each of which lies in one light cone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from qdp_plugins.layers import Load, Word
from qdp_plugins.passes.actions import without_swaps
from qdp_plugins.passes.cones import Cone, LightCones
from qdp_plugins.routes.query import Query

Field = Literal["words", "marginals", "reduced"]  # of a query


class Part(NamedTuple):
    field: Field
    measurement: Word | tuple[int, ...]


class Parts:
    def __init__(self, query: Query) -> None:
        # A state that is loaded as it is scales every result by its squared norm, and otherwise stays in its cones.
        self.scaled_by: list[int] = []  # the operands of those
        layers = list(query.layers)
        for k, layer in enumerate(layers):
            if isinstance(layer, Load) and layer.kind == "as-is":
                self.scaled_by.append(layer.operand)
                layers[k] = replace(layer, kind="normalise")
        actions, places = without_swaps(layers)
        self.query = query = query.moved(lambda qubit: places.get(qubit, qubit)) if places else query
        self.light_cones = LightCones(query.num_qubits, actions, query.measured)
        self.in_cone: defaultdict[Cone, list[Part]] = defaultdict(list)
        self._seen: set[Part] = set()
        operators = iter(query.operators)
        self.words = [self._split("words", word, next(operators)) for word in query.words]
        self.marginals = [self._split("marginals", qubits, next(operators)) for qubits in query.marginals]
        self.reduced = [self._split("reduced", qubits, next(operators)) for qubits in query.reduced]

    def _split(self, field: Field, measurement: Sequence[int], operator: Word) -> list[Part]:
        parts = []
        for cone in self.light_cones.parts(operator):
            if field == "words":
                part = Part(field, Word(operator.x & cone.qubits, operator.z & cone.qubits))
            else:
                part = Part(field, tuple(qubit for qubit in measurement if cone.qubits >> qubit & 1))
            if part not in self._seen:
                self._seen.add(part)
                self.in_cone[cone].append(part)
            parts.append(part)
        return parts


def as_query(parts: Iterable[Part]) -> Query:
    """With no layers."""
    fields: dict[Field, list[Any]] = {"words": [], "marginals": [], "reduced": []}
    for field, measurement in parts:
        fields[field].append(measurement)
    return Query(0, (), *map(tuple, fields.values()))
