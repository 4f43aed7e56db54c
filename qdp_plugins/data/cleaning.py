"""Checks each piece on the host, where a bad value still has a file, a row and a column."""

from typing import Any, NamedTuple

import numpy as np

from qdp_plugins.data.columns import NULLS
from qdp_plugins.data.rows import Rows
from qdp_plugins.data.table import DataError, Piece, Table
from qdp_plugins.encodings import Encoding
from qdp_plugins.encodings.rows import first_fault
from qdp_plugins.runtime.arrays import as_tensor


class Cleaned(NamedTuple):
    rows: Rows
    filled: int = 0  # values
    skipped: int = 0  # rows


class Cleaner(NamedTuple):
    dtype: np.dtype
    label_dtype: np.dtype | None
    nulls: str
    fill_value: float
    encoding: Encoding | None  # whose rules the rows must also meet

    def clean(self, piece: Piece, table: Table, first_row: int, origin: int, trusting: bool) -> Cleaned:
        """`trusting` leaves it to the encoding to show up a row that is zero or not finite."""
        features, site = np.asarray(piece.features, self.dtype), _Site(piece, table, first_row)
        labels = None if piece.labels is None else np.asarray(piece.labels, self.label_dtype)
        labels = labels[:, 0] if labels is not None and labels.shape[1] == 1 else labels
        rows = Rows(features, labels, np.arange(len(features)) + (origin + first_row))
        if not piece.uneven and _is_sound(piece.features, trusting) and (labels is None or _is_sound(piece.labels)):
            self._check_rules(features[: 0 if trusting else None], np.arange(rows.size), site)
            return Cleaned(rows)

        bad = _bad(piece.features)
        # Filling makes up neither a label nor room for a surplus value.
        hopeless = np.zeros(rows.size, bool) if piece.labels is None else np.asarray(_bad(piece.labels).any(1))
        for row, uneven in piece.uneven.items():
            hopeless[row] |= uneven.found > uneven.expected or not bad[row].any()
        if filling := self.nulls == "fill":
            rows = rows._replace(features=np.where(bad, self.dtype.type(self.fill_value), features))
        unfit = hopeless if filling else hopeless | np.asarray(bad.any(1))
        stop = int(unfit.argmax()) if self.nulls != "skip" and unfit.any() else rows.size
        kept = np.flatnonzero(~unfit[:stop])
        self._check_rules(rows.features[kept], kept, site)
        if stop < rows.size:
            remedy = "nulls='skip'" if hopeless[stop] else "nulls='skip' or nulls='fill'"
            feature = int(bad[stop].argmax()) if bad[stop].any() and not filling else None
            raise DataError(f"{site.fault(stop, feature)}. Correct it, or pass {remedy}.")
        return Cleaned(rows.take(kept), int(bad.sum()) * filling, rows.size - len(kept))

    def _check_rules(self, features: np.ndarray, numbers: np.ndarray, site: "_Site") -> None:
        if self.encoding is None or not self.encoding.loads_data:
            return
        if self.encoding.takes_amplitudes:  # wide rows, so those with something in them are let through at once
            suspects = np.flatnonzero(features[:, features.shape[1] // 2] == 0)
            suspects = suspects[~features[suspects].any(1)]
            features, numbers = features[suspects], numbers[suspects]
        if len(features) and (fault := first_fault(as_tensor(features.real), self.encoding)):
            column = None if self.encoding.takes_amplitudes else site.table.describe(fault.column or 0)
            place = site.place(int(numbers[fault.row]), column)
            raise DataError(f"{place}: {fault.rule}, but this row has {fault.found}. {fault.remedy}")


class _Site(NamedTuple):
    """A piece in its file, and the words for what is wrong with it."""

    piece: Piece
    table: Table
    first_row: int

    def place(self, row: int, column: str | None) -> str:
        line = "" if self.piece.lines is None else f" (line {self.piece.lines[row]})"
        return f"{self.table.name}, row {self.first_row + row}{line}" + (f", {column}" if column else "")

    def fault(self, row: int, feature: int | None) -> str:
        """An uneven row, else the bad feature, else the label."""
        column = None if feature is None else self.table.describe(feature)
        if uneven := self.piece.uneven.get(row):
            column = column if uneven.found < uneven.expected else None
            column = f"column {uneven.column!r}" if uneven.column else column
            return f"{self.place(row, column)}: the row has {uneven.found} values, where {uneven.expected} are expected"
        if feature is None:
            label = self.table.label and self.table.label.name
            return f"{self.place(row, f'column {label!r}' if label else 'the label')}: the value is missing or infinite"
        place, value = self.place(row, column), np.asarray(self.piece.features)[row, feature]
        text = str(self.piece.texts[feature][row]).strip() if feature in self.piece.texts else ""
        if np.isinf(value) or text in NULLS:
            return f"{place}: {f'{value} is not finite' if np.isinf(value) else 'the value is missing (null or NaN)'}"
        has_marks = text.lstrip("+-").replace(",", "").replace(".", "").isdecimal()
        return f"{place}: {text!r:.60} is not a number" + " (use one decimal mark, and none for thousands)" * has_marks


def _is_sound(values: Any, trusting: bool = False) -> bool:
    return not np.ma.is_masked(values) and (trusting or values.dtype.kind not in "fc" or np.isfinite(values).all())


def _bad(values: np.ndarray) -> np.ndarray:
    return np.ma.getmaskarray(values) | (values.dtype.kind in "fc" and ~np.isfinite(np.asarray(values)))
