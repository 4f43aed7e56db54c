"""The columns of a circuit's numbers, and what torch computes from them where the kernels cannot."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.constants import constant
from qdp_plugins.layers import Slot
from qdp_plugins.qiskit.translation.expressions import Formula, evaluate


class Roles(NamedTuple):
    """Places in `circuit.parameters`: of each column of the per-row values, and of each entry of the shared ones."""

    per_row: tuple[int, ...]
    shared: tuple[int, ...]


class Columns(NamedTuple):
    """They are numbered in this order."""

    per_row: Tensor  # [rows, parameters]
    shared: Tensor  # [parameters]
    numbers: Tensor  # [numbers], those that stand in the circuit; or [rows, numbers], for several alike circuits


class Formulas:
    """Computes [rows, formulas], or [formulas] if all rows share them. Those of one shape share their torch calls."""

    def __init__(self, formulas: Sequence[Formula], widths: Sequence[int], must_be_real: bool = True) -> None:
        self.must_be_real, starts = must_be_real, [0, *accumulate(widths)]
        part_of = {column: bisect.bisect(starts, column) - 1 for formula in formulas for column in formula.columns}
        self.parts = sorted(set(part_of.values())) or [1]  # the fields of Columns that are read
        offsets = dict(zip(self.parts, accumulate((widths[part] for part in self.parts), initial=0)))
        place = {column: column - starts[part] + offsets[part] for column, part in part_of.items()}

        families = defaultdict(list)
        for k, formula in enumerate(formulas):
            families[formula.steps, tuple(map(type, formula.leaves))].append(k)
        self.families = [
            (
                steps,
                [_stacked(leaves, place) for leaves in zip(*(formulas[k].leaves for k in members))],
                complex in kinds,
            )
            for (steps, kinds), members in families.items()
        ]
        order = np.argsort([k for members in families.values() for k in members])
        self.order = None if (np.diff(order) == 1).all() else order

    def __call__(self, columns: Columns) -> Tensor:
        table, results = _side_by_side([columns[part] for part in self.parts]), []
        for steps, leaves, is_complex in self.families:
            tensors = [_read(leaf, table) for leaf in leaves]
            if len(steps) > 1:
                tensors = [tensor.to(torch.complex128 if is_complex else torch.float64) for tensor in tensors]
            result = evaluate(steps, tensors)
            if result.is_complex() and self.must_be_real:
                result = result.real.masked_fill(result.imag.abs() > 1e-12 * (1 + result.real.abs()), torch.nan)
            results.append(result)
        joined = _side_by_side(results)
        return joined if self.order is None else _read(self.order, joined)


def _stacked(leaves: Sequence[Slot | float | complex], place: dict[int, int]) -> slice | np.ndarray:
    """Places in the table, or constants."""
    places = [place[leaf.column] for leaf in leaves if isinstance(leaf, Slot)]
    if places and places == list(range(places[0], places[0] + len(places))):
        return slice(places[0], places[0] + len(places))
    return np.array(places or leaves)


def _read(leaf: slice | np.ndarray, table: Tensor) -> Tensor:
    if isinstance(leaf, slice):
        return table[..., leaf]
    entries = constant(leaf, None, table.device)
    return table.index_select(-1, entries) if leaf.dtype.kind == "i" else entries


def _side_by_side(parts: Sequence[Tensor]) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    rows = max((part.shape[:-1] for part in parts), key=len)
    return torch.cat([part.expand(*rows, -1) for part in parts], -1)
