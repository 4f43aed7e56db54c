"""A call of `simulate` as one node of a graph that torch traces, exports or compiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import torch
from torch import Tensor

from qdp_plugins.backends import Trail
from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.bridges.torch.operator import Job, as_node
from qdp_plugins.program import Program
from qdp_plugins.simulation.call import Call, find_call
from qdp_plugins.simulation.packing import find_layout
from qdp_plugins.simulation.preparation import find_simulation
from qdp_plugins.simulation.settings import Settings, home_of
from qdp_plugins.torch_modes import above_dispatcher, untraced

USUAL_ROWS = 16  # what a graph plans for while its rows are symbolic


def simulate_as_node(program: Program, values: Sequence[Array], settings: Settings) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    constants = tuple([None if isinstance(value, Tensor) else value for value in values])
    kind = _Simulate
    is_static = all(isinstance(size, int) for tensor in tensors for size in tensor.shape)
    if is_static and torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        with untraced():
            call = find_call(program, values, settings)
        kind = _Train if call.simulation.is_table and call.fits_directly() else kind
    return as_node(kind(program, constants, settings.dtype, settings.device, settings.validate), tensors)


@dataclass(frozen=True, eq=False)
class _Simulate(Job):
    program: Program
    constants: tuple[Array | None, ...]  # the values, with None in each tensor's place
    dtype: torch.dtype | None
    device: torch.device | None
    validate: bool

    def results(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        values = self._values(tensors)
        return self._call(values).results(values)

    def blank(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        values, settings = self._values(tensors), Settings(self.dtype, self.device)
        layout, home = find_layout(self.program, values), home_of(values)
        rows = [values[k].shape[0] for k in layout.batched[:1]]
        with untraced():
            target = settings.target(settings.precision(self.program, values), home)
            planned = next((size if isinstance(size, int) else USUAL_ROWS for size in rows), 1)
            simulation = find_simulation(layout, planned or 1, target.device)
        shapes = [((*rows, *each.shape), each.is_complex) for each in simulation.shapes]
        shapes += [((*(rows or [1]), 1 << simulation.readout.num_qubits), True)] if self.num_kept else []
        dtypes = {True: target.dtype, False: target.dtype.to_real()}
        return [torch.empty(shape, dtype=dtypes[is_complex], device=home) for shape, is_complex in shapes]

    def _call(self, values: Sequence[Array]) -> Call:
        return find_call(self.program, values, Settings(self.dtype, self.device, self.validate))

    def _values(self, tensors: Sequence[Tensor]) -> list[Array]:
        given = iter(tensors)
        return [next(given) if value is None else value for value in self.constants]


@dataclass(frozen=True, eq=False)
class _Train(_Simulate):
    """For a table of expectations. It keeps the final states, so that the backward pass need not run forward again.

    A saved graph may be loaded where its call cannot go directly. What it keeps is then left blank.
    """

    num_kept = 1

    def forward(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        values = self._values(tensors)
        call = self._call(values)
        if not (call.simulation.is_table and call.can_go_directly):
            return [*super().forward(tensors), self.blank(tensors)[-1]]
        with above_dispatcher(), torch.no_grad():
            final, table = call.direct(values).forward(values, call.settings, keep=True)[0]
            assert final is not None and table is not None
            return [table[0] if call.batch is None else table, final]

    def gradients(
        self, tensors: Sequence[Tensor], kept: Sequence[Tensor], seeds: Sequence[Tensor], wanted: Sequence[bool]
    ) -> Sequence[Tensor]:
        values, given = self._values(tensors), iter(wanted)
        call, wants = self._call(values), [value is None and next(given) for value in self.constants]
        if not (call.simulation.is_table and call.can_go_directly):
            return super().gradients(tensors, kept, seeds, wanted)
        with above_dispatcher(), torch.no_grad():
            direct, trail = call.direct(values), Trail(kept[0].contiguous(), None, seeds[0].reshape(call.rows, -1))
            found = compress(direct.backward(values, direct.angles(values), wants, trail), wants)
            pairs = zip(found, compress(tensors, wanted))
            return [torch.zeros_like(like) if each is None else each.to(like.dtype) for each, like in pairs]
