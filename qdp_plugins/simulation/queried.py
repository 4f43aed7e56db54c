"""Reads the measurements from routes, which answer for words, marginals and reduced states without one whole state."""

from collections.abc import Callable, Mapping, Sequence
from typing import NoReturn

import torch
from torch import Tensor

from qdp_plugins.layers import Word
from qdp_plugins.passes.lowering import Lowered, Projection
from qdp_plugins.program.operations import Qubits
from qdp_plugins.routes.query import Answers, Query, Route
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.target import Target
from qdp_plugins.simulation.pure import Measured
from qdp_plugins.simulation.readout import Basis, Found, Readout

IMPOSSIBLE = 1e-14  # a postselected trace that is only rounding


def queries(
    layers: Sequence[Lowered], bases: Mapping[Basis, Sequence[Lowered]], readout: Readout
) -> dict[Basis, Query]:
    """One for each basis. With postselection, the last word of the plain basis is the identity."""
    n, words = readout.num_qubits, tuple(readout.words)
    words += (Word(0, 0),) * any(isinstance(layer, Projection) for layer in layers)
    found = {
        basis: Query(n, (*layers, *bases[basis]), marginals=tuple(marginals))  # type: ignore[arg-type]
        for basis, marginals in readout.marginals.items()
    }
    if words or readout.reduced:
        found[()] = found.get((), Query(n, tuple(layers)))._replace(words=words, reduced=tuple(readout.reduced))  # type: ignore[arg-type]
    return found


class QueriedRun:
    def __init__(self, asked: Mapping[Basis, Query], routes: Mapping[Basis, Route], postselects: bool) -> None:
        self.asked, self.routes, self.postselects = asked, routes, postselects

    def run(
        self, numbers: Numbers, target: Target, read: Callable[[Found], Sequence[Tensor]], spare_states: int = 0
    ) -> Measured:
        # Dividing by a small trace magnifies rounding.
        working = target._replace(dtype=torch.complex128) if self.postselects else target
        answers = {basis: route.run(numbers, working) for basis, route in self.routes.items()}
        if not self.postselects:
            return Measured(read(_Found(self.asked, answers)))
        trace = answers[()].expectations[:, -1:]  # type: ignore[index]
        trace = trace.where(trace > IMPOSSIBLE, torch.nan)
        normalised = {basis: _divided(each, trace, target.dtype) for basis, each in answers.items()}
        return Measured(read(_Found(self.asked, normalised)), trace)


def _divided(answers: Answers, trace: Tensor, dtype: torch.dtype) -> Answers:
    return Answers(
        None if answers.expectations is None else (answers.expectations / trace).to(dtype.to_real()),
        [(marginal / trace).to(dtype.to_real()) for marginal in answers.marginals],
        [(reduced / trace[:, None]).to(dtype) for reduced in answers.reduced],
    )


class _Found:
    def __init__(self, asked: Mapping[Basis, Query], answers: Mapping[Basis, Answers]) -> None:
        self._asked, self._answers = asked, answers

    @property
    def expectations(self) -> Tensor:
        expectations = self._answers[()].expectations
        assert expectations is not None
        return expectations

    def marginal(self, qubits: Qubits, basis: Basis) -> Tensor:
        return self._answers[basis].marginals[self._asked[basis].marginals.index(qubits)]

    def reduced(self, qubits: Qubits) -> Tensor:
        return self._answers[()].reduced[self._asked[()].reduced.index(qubits)]

    def states(self, basis: Basis = ()) -> NoReturn:
        raise AssertionError("A readout that was made for routes asks for no whole state.")
