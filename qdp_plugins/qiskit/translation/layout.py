"""Settles which columns of a lowered circuit differ by row, and fills in those that are computed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.caches import plan_cache
from qdp_plugins.layers import Slot, Word
from qdp_plugins.layers.bits import pick_bits
from qdp_plugins.layers.gates import relabel
from qdp_plugins.planning.planner import Plan, make_plan
from qdp_plugins.qiskit.translation.expressions import evaluate
from qdp_plugins.qiskit.translation.lowering import Bit, Derived, Lowered
from qdp_plugins.qiskit.translation.tables import Constant


class Roles(NamedTuple):
    """Places in `circuit.parameters`: of each column of the per-row values, and of each entry of the shared ones."""

    per_row: tuple[int, ...]
    shared: tuple[int, ...]


class Gather:
    """Reads slots side by side: [rows, slots], or [1, slots] where all rows share them all."""

    def __init__(self, slots: Sequence[Slot]) -> None:
        self.kinds = {slot.per_row for slot in slots}
        # Where both kinds are read, the shared values come after the per-row ones, and are counted from the end.
        self.shared_width = 1 + max((slot.column for slot in slots if not slot.per_row), default=-1)
        offset = self.shared_width if len(self.kinds) == 2 else 0
        places = [slot.column - (0 if slot.per_row else offset) for slot in slots]
        run = range(places[0], places[0] + len(places))
        self.places = slice(run.start, run.stop) if not offset and places == list(run) else Constant(np.array(places))

    def __call__(self, per_row: Tensor, shared: Tensor) -> Tensor:
        if len(self.kinds) == 2:
            source = torch.cat([per_row, shared[: self.shared_width].expand(len(per_row), -1)], 1)
        else:
            source = per_row if True in self.kinds else shared[None]
        return source[:, self.places if isinstance(self.places, slice) else self.places.on(source.device)]


class _Formulas:
    """Derived columns of one shape, so that each step is one torch call for them all."""

    def __init__(self, members: Sequence[Derived], slots: dict[int, Slot]) -> None:
        first, self.part = members[0]
        self.steps, self.dtype = first.steps, torch.complex128 if first.is_complex else torch.float64
        self.leaves = [
            Gather([slots[leaf.column] for leaf in some]) if isinstance(some[0], Slot) else Constant(np.array([some]))
            for some in zip(*(member.formula.leaves for member in members))
        ]

    def __call__(self, per_row: Tensor, shared: Tensor) -> Tensor:
        leaves = [leaf(per_row, shared) if callable(leaf) else leaf.on(shared.device) for leaf in self.leaves]
        result = evaluate(self.steps, [leaf.to(self.dtype) for leaf in leaves])
        if not result.is_complex():
            return torch.zeros_like(result) if self.part == "imag" else result
        if self.part == "angle":
            return result.real.masked_fill(result.imag.abs() > 1e-12 * (1 + result.real.abs()), torch.nan)
        return getattr(result, self.part)


class _Bits:
    """The bits of one basis state. A bad row gets NaN."""

    def __init__(self, members: Sequence[Bit], slots: dict[int, Slot]) -> None:
        self.encoding, columns, _ = members[0]
        self.features = Gather([slots[column] for column in columns])
        self.sizes = Constant(np.array([2.0**member.qubit for member in members]))

    def __call__(self, per_row: Tensor, shared: Tensor) -> Tensor:
        index = self.encoding.data(self.features(per_row, shared).detach()).double()[:, None]
        good = (index >= 0) & (index < 2.0**self.encoding.num_qubits) & (index % 1 == 0)
        return (index // self.sizes.on(index.device) % 2).where(good, torch.nan)


class Layout:
    def __init__(self, lowered: Lowered, roles: Roles) -> None:
        self.lowered = lowered
        shared = (*roles.shared, *range(lowered.first_number, lowered.first_derived))
        self.slots = {column: Slot(k, True) for k, column in enumerate(roles.per_row)}
        self.slots |= {column: Slot(k, False) for k, column in enumerate(shared)}
        self._widths = {True: len(roles.per_row), False: len(shared)}
        self._rounds = [self._place(Derived, _Formulas), self._place(Bit, _Bits)]  # bits may read formulas
        self.gathers = [self.gather(operand.columns + operand.imaginary) for operand in lowered.operands]

    def gather(self, columns: Iterable[int]) -> Any:
        slots = [self.slots[column] for column in columns]
        return Gather(slots) if slots else None

    def _place(self, kind: type, evaluator: type) -> list[tuple[bool, Any]]:
        groups = defaultdict(list)
        for source in self.lowered.derived:
            if isinstance(source, kind):
                groups[any(self.slots[column].per_row for column in source.columns), source.family].append(source)
        for (per_row, _), members in groups.items():
            for member in members:
                self.slots[self.lowered.derived[member]] = Slot(self._widths[per_row], per_row)
                self._widths[per_row] += 1
        return [(per_row, evaluator(members, self.slots)) for (per_row, _), members in groups.items()]

    def complete(self, per_row: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        """Appends the derived columns to [rows, parameters] and to [parameters + numbers]."""
        for groups in filter(None, self._rounds):
            parts = [(by_row, compute(per_row, shared)) for by_row, compute in groups]
            per_row = torch.cat([per_row, *(part for by_row, part in parts if by_row)], 1)
            shared = torch.cat([shared, *(part[0] for by_row, part in parts if not by_row)])
        return per_row, shared


find_layout = plan_cache(Layout)


@plan_cache
def find_plan(layout: Layout, words: tuple[Word, ...], qubits: Sequence[int]) -> Plan:
    """A plan whose qubit k is the circuit's qubits[k]. Without words to measure, it gives the states."""
    place = {qubit: k for k, qubit in enumerate(qubits)}
    layers = relabel(layout.lowered.layers, place.__getitem__, lambda slot: layout.slots[slot.column])
    moved = [Word(pick_bits(word.x, qubits), pick_bits(word.z, qubits)) for word in words]
    return make_plan(len(qubits), layers, moved, states=not words)
