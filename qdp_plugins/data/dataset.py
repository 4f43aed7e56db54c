"""All the files of a source as one table of clean rows."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from qdp_plugins.data.cleaning import Cleaned, Cleaner
from qdp_plugins.data.columns import NUMBER
from qdp_plugins.data.formats import open_file, open_memory
from qdp_plugins.data.formats.arrays import as_cells, sliceable
from qdp_plugins.data.formats.files import find_files, partition_value
from qdp_plugins.data.rows import ROWS_PER_FILE, Rows
from qdp_plugins.data.table import TEXT, Cells, Column, DataError, NoSuchColumnError, Request, Table
from qdp_plugins.encodings import Encoding


class Dataset:
    def __init__(
        self,
        source: Any,
        request: Request,
        given_labels: Any,
        nulls: str,
        fill_value: float,
        find_encoding: Callable[[int], Encoding | None],
    ) -> None:
        source = list(source) if isinstance(source, Iterator) else source  # as from Path.glob
        self.files = find_files(source)
        self.tables = [] if self.files else [open_memory(source, request)]
        self.folder_labels = self._open_files(request)
        self.name = self.tables[0].name + (f" and {len(self.tables) - 1} more" if len(self.tables) > 1 else "")
        self.parts = [(k, part) for k, table in enumerate(self.tables) for part in table.parts if part.rows != 0]
        if self.files and not self.parts:
            raise DataError(f"{self.name} has no rows.")
        tables = [self.tables[k] for k in dict.fromkeys(k for k, _ in self.parts)] or self.tables
        self.width = _common_width(tables)
        self.given_labels = None if given_labels is None else self._attach(given_labels)

        dtype = np.result_type(*{column.dtype for table in tables for column in table.features.values()})
        if nulls == "fill" and not _holds(dtype, fill_value):
            dtype = np.promote_types(dtype, np.float64)
        label_dtype = _label_dtype([self.tables[0]] if self.given_labels is not None else tables)
        self.cleaner = Cleaner(dtype, label_dtype, nulls, fill_value, find_encoding(self.width))

    @property
    def row_bytes(self) -> int:
        label = self.tables[0].label
        return self.width * self.cleaner.dtype.itemsize + 8 * (1 + (label.width if label else 0))

    @property
    def knows_size(self) -> bool:
        return self.cleaner.nulls != "skip" and all(part.rows is not None for _, part in self.parts)

    @cached_property
    def sizes(self) -> list[int]:
        """How many rows each part gives. Where the format does not say, or rows are skipped, this reads it."""
        sizes = [
            sum(cleaned.rows.size for cleaned in self.read(k))
            if part.rows is None or self.cleaner.nulls == "skip"
            else part.rows
            for k, (_, part) in enumerate(self.parts)
        ]
        if self.parts and not any(sizes):
            raise self.no_rows_error()
        return sizes

    def read(self, number: int) -> Generator[Cleaned, None, None]:
        file, part = self.parts[number]
        row = part.first_row
        with closing(part.read()) as pieces:
            for piece in pieces:
                size = len(piece.features[0].values)
                if self.given_labels is not None:
                    piece = piece._replace(labels=as_cells(self.given_labels[row : row + size]))
                elif (label := self.folder_labels.get(file)) is not None:
                    piece = piece._replace(labels=label.map(partial(np.repeat, repeats=size, axis=0)))
                yield self.cleaner.clean(piece, self.tables[file], row, file * ROWS_PER_FILE)
                row += size

    def no_rows(self) -> Rows:
        label, dtype = self.tables[0].label, self.cleaner.label_dtype
        labels = None if label is None else np.empty((0, label.width) if label.width > 1 else 0, dtype)
        return Rows(np.empty((0, self.width), self.cleaner.dtype), labels, np.empty(0, np.int64))

    def no_rows_error(self) -> DataError:
        return DataError(
            f"{self.name} has no rows" + (" without a bad value." if self.cleaner.nulls == "skip" else ".")
        )

    def place(self, origin: int) -> str:
        file, row = divmod(origin, ROWS_PER_FILE)
        return f"{self.tables[file].name}, row {row}"

    def _open_files(self, request: Request) -> dict[int, Cells]:
        """Returns the label of each file that has it in a folder's name, and not in a column."""
        like, texts = None, {}
        for file, path in enumerate(self.files):
            try:
                table = open_file(path, request, like)
            except NoSuchColumnError:
                if (text := partition_value(path, request.label)) is None:
                    raise
                table, texts[file] = open_file(path, replace(request, label=None), like), text
            self.tables.append(table)
            if like is None and all(column.name for column in table.features.values()):
                like = table
        labels = dict(zip(texts, _typed(list(texts.values()))))
        for file, cells in labels.items():
            self.tables[file] = self.tables[file]._replace(label=Column(str(request.label), cells.values.dtype))
        return labels

    def _attach(self, labels: Any) -> Any:
        """Takes an array of labels as one more column."""
        labels = sliceable(labels)
        if len(self.tables) > 1:
            raise ValueError("An array of labels goes with one file or array. For several files, name a column.")
        rows = sum(
            sum(len(piece.features[0].values) for piece in part.read()) if part.rows is None else part.rows
            for _, part in self.parts
        )
        if labels.shape[:1] != (rows,):
            raise ValueError(
                f"label must be one column's name or position, or an array with an entry for each of the {rows} rows; "
                f"got shape {list(labels.shape)}."
            )
        column = Column(None, as_cells(labels[:1]).values.dtype, math.prod(labels.shape[1:]))
        self.tables[0] = self.tables[0]._replace(label=column)
        return labels


def _typed(texts: list[str]) -> list[Cells]:
    """A cell for each text, in the narrowest type that holds them all."""
    values, numbers = np.array(texts, TEXT), [text or "0" for text in texts]
    if all(map(NUMBER.fullmatch, numbers)):
        is_whole = all(text.lstrip("-").isdecimal() for text in numbers)
        with suppress(ValueError, OverflowError):
            values = np.array(numbers).astype(np.int64 if is_whole else np.float64)
    return [Cells(values[k : k + 1, None], np.array([[not text]])) for k, text in enumerate(texts)]


def _common_width(tables: Sequence[Table]) -> int:
    first = tables[0]
    for table in tables:
        if table.width != first.width:
            raise DataError(
                f"{table.name} has {table.width} features per row, but {first.name} has {first.width}. "
                "Pass only files of one width."
            )
    if first.width == 0:
        raise DataError(f"{first.name} has no features.")
    return first.width


def _label_dtype(tables: Sequence[Table]) -> np.dtype | None:
    """Integers become int64, which torch's losses take."""
    labels = {table.name: table.label for table in tables if table.label}
    kinds = {(label.dtype == TEXT, label.width): name for name, label in labels.items()}
    if len(kinds) > 1:
        names = " and ".join(kinds.values())
        raise DataError(f"{names} have labels of different kinds. Use text in all files, or numbers of one width.")
    if not labels:
        return None
    dtype = np.result_type(*{label.dtype for label in labels.values()})
    return np.dtype(np.int64) if dtype.kind in "iu" and dtype != np.uint64 else dtype


def _holds(dtype: np.dtype, value: float) -> bool:
    if dtype.kind in "fc":
        return abs(value) <= float(np.finfo(dtype).max)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return value == int(value) and least <= value <= most
