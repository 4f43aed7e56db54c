"""A query's measurements as products of parts, each of which lies in one light cone."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from qdp_plugins.layers import Load, Word
from qdp_plugins.passes.actions import to_actions
from qdp_plugins.passes.cones import Cone, LightCones
from qdp_plugins.routes.query import Query


class Part(NamedTuple):
    field: Literal["words", "marginals", "reduced"]  # of a query
    measurement: Word | tuple[int, ...]


class Parts:
    def __init__(self, query: Query) -> None:
        self.query = query
        # A state that is loaded as it is scales every result by its squared norm, and otherwise stays in its cones.
        self.scaled_by = [layer.operand for layer in query.layers if _is_unscaled(layer)]
        layers = (replace(layer, kind="normalise") if _is_unscaled(layer) else layer for layer in query.layers)  # type: ignore[type-var, call-arg]
        self.light_cones = LightCones(query.num_qubits, to_actions(layers), query.measured)
        self.in_cone: defaultdict[Cone, list[Part]] = defaultdict(list)
        self._seen: set[Part] = set()
        operators = iter(query.operators)
        self.words = [self._split("words", word, next(operators)) for word in query.words]
        self.marginals = [self._split("marginals", qubits, next(operators)) for qubits in query.marginals]
        self.reduced = [self._split("reduced", qubits, next(operators)) for qubits in query.reduced]

    def _split(
        self, field: Literal["words", "marginals", "reduced"], measurement: Sequence[int], operator: Word
    ) -> list[Part]:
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
    fields: Mapping[str, list] = {"words": [], "marginals": [], "reduced": []}
    for field, measurement in parts:
        fields[field].append(measurement)
    return Query(0, (), *map(tuple, fields.values()))


def _is_unscaled(layer: object) -> bool:
    return isinstance(layer, Load) and layer.kind == "as-is"
