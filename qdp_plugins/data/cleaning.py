"""Checks each piece on the host, where a bad value still has a file, a row and a column."""

from typing import Any, NamedTuple

import numpy as np

from qdp_plugins.data.columns import NULLS
from qdp_plugins.data.rows import Rows
from qdp_plugins.data.table import TEXT, Cells, DataError, Piece, Table
from qdp_plugins.encodings import Encoding
from qdp_plugins.encodings.rows import rules
from qdp_plugins.runtime.arrays import as_tensor

POLICIES = ("reject", "fill", "skip")


class Cleaned(NamedTuple):
    rows: Rows
    filled: int  # values
    skipped: int  # rows


class Cleaner(NamedTuple):
    dtype: np.dtype
    label_dtype: np.dtype | None
    nulls: str
    fill_value: float
    encoding: Encoding | None  # whose rules the rows must also meet

    def clean(self, piece: Piece, table: Table, first_row: int, origin: int) -> Cleaned:
        features = _side_by_side([cells.values for cells in piece.features]).astype(self.dtype, copy=False)
        labels = None if piece.labels is None else piece.labels.values.astype(self.label_dtype, copy=False)
        labels = labels[:, 0] if labels is not None and labels.shape[1] == 1 else labels
        rows = Rows(features, labels, np.arange(origin + first_row, origin + first_row + len(features)))
        faults = _Faults(piece, table, first_row)
        if not faults.exist:
            self._check_rules(features, faults)
            return Cleaned(rows, 0, 0)

        unfit = faults.unfit_rows(filling=self.nulls == "fill")
        if self.nulls == "fill":
            rows = rows._replace(features=np.where(faults.features, self.dtype.type(self.fill_value), features))
        stop = int(unfit.argmax()) if self.nulls != "skip" and unfit.any() else len(unfit)
        kept = np.flatnonzero(~unfit[:stop])
        self._check_rules(rows.features[kept], faults, kept)
        if stop < len(unfit):
            raise faults.error(stop, filling=self.nulls == "fill")
        filled = int(faults.features.sum()) if self.nulls == "fill" else 0
        return Cleaned(rows.take(kept), filled, rows.size - len(kept))

    def _check_rules(self, features: np.ndarray, faults: "_Faults", numbers: np.ndarray | None = None) -> None:
        if self.encoding is None or not self.encoding.loads_data:
            return
        numbers = np.arange(len(features)) if numbers is None else numbers
        if self.encoding.takes_amplitudes:  # wide rows, so those with something in them are let through at once
            suspects = np.flatnonzero(features[:, features.shape[1] // 2] == 0)
            suspects = suspects[~(features[suspects] != 0).any(1)]
            features, numbers = features[suspects], numbers[suspects]
        if not len(features):
            return
        for bad, rule, remedy in rules(as_tensor(features.real).double(), self.encoding):
            if bad.any():
                row, column = bad.nonzero()[0].tolist()
                whole_row = bad.shape[1] < features.shape[1] or self.encoding.takes_amplitudes
                found = "only zeros" if whole_row else features[row, column].item()
                place = faults.place(int(numbers[row]), None if whole_row else faults.table.describe(column))
                raise DataError(f"{place}: {rule}, but this row has {found}. {remedy}")


class _Faults:
    """The cells of a piece that hold no finite number, and the words for them."""

    def __init__(self, piece: Piece, table: Table, first_row: int) -> None:
        self.piece, self.table, self.first_row = piece, table, first_row
        everything = [*piece.features, *([] if piece.labels is None else [piece.labels])]
        self.exist = bool(piece.uneven) or not all(map(_is_sound, everything))
        if self.exist:
            self.features = _side_by_side([_bad(cells) for cells in piece.features])
            self.labels = None if piece.labels is None else _bad(piece.labels)

    def unfit_rows(self, filling: bool) -> np.ndarray:
        """Filling makes up neither a label nor room for a surplus value."""
        unfit = np.zeros(len(self.features), bool) if filling else np.asarray(self.features.any(1))
        unfit[[row for row, uneven in self.piece.uneven.items() if not self._can_pad(row, filling)]] = True
        return unfit if self.labels is None else unfit | self.labels.any(1)

    def _can_pad(self, row: int, filling: bool) -> bool:
        uneven = self.piece.uneven[row]
        return filling and uneven.found < uneven.expected and bool(self.features[row].any())

    def place(self, row: int, column: str | None) -> str:
        line = "" if self.piece.lines is None else f" (line {self.piece.lines[row]})"
        return f"{self.table.name}, row {self.first_row + row}{line}" + (f", {column}" if column else "")

    def error(self, row: int, filling: bool) -> DataError:
        feature = int(self.features[row].argmax())
        if uneven := self.piece.uneven.get(row):
            column = None if uneven.column is None else f"column {uneven.column!r}"
            if column is None and uneven.found < uneven.expected and self.features[row].any():
                column = self.table.describe(feature)
            found = f"the row has {uneven.found} values, where {uneven.expected} are expected"
            can_fill = self._can_pad(row, True) and not filling
        elif self.features[row].any() and not filling:
            column, found, can_fill = self.table.describe(feature), _shown(self.piece.features, row, feature), True
        else:
            assert self.piece.labels and self.labels is not None and self.table.label
            column = "the label" if self.table.label.name is None else f"column {self.table.label.name!r}"
            found, can_fill = _shown([self.piece.labels], row, int(self.labels[row].argmax())), False
        remedy = "nulls='skip' or nulls='fill'" if can_fill else "nulls='skip'"
        return DataError(f"{self.place(row, column)}: {found}. Correct it, or pass {remedy}.")


def _side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate([array.T for array in arrays]).T


def _is_sound(cells: Cells) -> bool:
    is_whole = cells.missing is None or not cells.missing.any()
    return is_whole and (cells.values.dtype.kind not in "fc" or bool(np.isfinite(cells.values).all()))


def _bad(cells: Cells) -> np.ndarray:
    if cells.values.dtype.kind not in "fc":
        return np.zeros(cells.values.shape, bool) if cells.missing is None else cells.missing
    bad = ~np.isfinite(cells.values)
    return bad if cells.missing is None else bad | cells.missing


def _shown(columns: list[Cells], row: int, column: int) -> str:
    for cells in columns:
        if column < cells.values.shape[1]:
            break
        column -= cells.values.shape[1]
    value: Any = cells.values[row, column]
    text = None if cells.texts is None else cells.texts[row, column]
    if cells.values.dtype != TEXT and np.isinf(value):
        return f"{value} is not finite"
    if not text or text in NULLS:
        return "the value is missing (null or NaN)"
    has_marks = text.lstrip("+-").replace(",", "").replace(".", "").isdecimal()
    return f"{text!r:.60} is not a number" + (" (use one decimal mark, and none for thousands)" if has_marks else "")
