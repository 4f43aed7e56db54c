"""The plain route: one state vector for each row."""

from typing import Any

from torch import Tensor

from qdp_plugins.bridges.torch.execution import measure_in_chunks
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.routes.query import Answers, Query, Simulator
from qdp_plugins.runtime.circuit import Circuit, Numbers
from qdp_plugins.runtime.readings import density_matrix, probabilities
from qdp_plugins.runtime.target import Target


class StateRoute:
    def __init__(self, query: Query) -> None:
        self.query = query
        self.plan = make_plan(query.num_qubits, query.layers, query.words, bool(query.marginals or query.reduced))

    def run(self, numbers: Numbers, target: Target) -> Answers:
        return Answers.of(self.query, measure_in_chunks(Circuit(self.plan, *numbers), target, self._read))

    def _read(self, outcome: Any) -> list[Tensor]:
        return Answers(
            outcome.expectations,
            [probabilities(outcome.states, qubits) for qubits in self.query.marginals],
            [density_matrix(outcome.states, qubits) for qubits in self.query.reduced],
        ).tensors


STATE_VECTORS = Simulator(StateRoute)
