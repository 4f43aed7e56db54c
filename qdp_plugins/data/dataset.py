"""All the files of a source as one table of clean rows, with labels from wherever the source keeps them."""

import os
import re
from bisect import bisect
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from qdp_plugins.data.cleaning import Cleaned, Cleaner
from qdp_plugins.data.columns import NUMBER
from qdp_plugins.data.files import find_files
from qdp_plugins.data.formats import open_file, open_memory, snapshot
from qdp_plugins.data.formats.array_files import libsvm_indices
from qdp_plugins.data.formats.arrays import as_values, sliceable
from qdp_plugins.data.rows import ROWS_PER_FILE, Rows
from qdp_plugins.data.table import TEXT, Column, DataError, NoSuchColumnError, Request, Table


class Dataset:
    def __init__(self, source: Any, request: Request, given_labels: Any, find_encoding: Callable[[int], Any]) -> None:
        nulls, fill_value = request.nulls, float(request.fill_value)
        source = list(source) if isinstance(source, Iterator) else source  # as from Path.glob
        _require_one_order(source, given_labels)
        self.files = find_files(source, request.format)
        self.source = copy(source) if self.files else snapshot(source)
        self.folder_labels: dict[int, np.ndarray] = {}  # of each file that has its label in a folder's name
        self.tables = self._open_files(request) if self.files else [open_memory(self.source, request)]
        self.name = self.tables[0].name + (f" and {len(self.tables) - 1} more" if len(self.tables) > 1 else "")
        self.parts = [(k, part) for k, table in enumerate(self.tables) for part in table.parts if part.rows != 0]
        if self.files and not self.parts:
            raise DataError(f"{self.name} has no rows.")
        self.given_labels = None if given_labels is None else self._attach(given_labels)
        tables = [self.tables[k] for k in dict.fromkeys(k for k, _ in self.parts)] or self.tables
        self.width = tables[0].width
        if odd := next((table for table in tables if table.width != self.width), None):
            widths = f"{odd.name} has {odd.width} features per row, but {tables[0].name} has {self.width}"
            raise DataError(f"{widths}. Pass only files of one width.")
        if self.width == 0:
            raise DataError(f"{self.name} has no features.")
        dtype = np.result_type(*{column.dtype for table in tables for column in table.features.values()})
        with np.errstate(all="ignore"):
            stored = np.float64(fill_value).astype(dtype)
        if nulls == "fill" and not (np.isfinite(stored) if dtype.kind in "fc" else stored == fill_value):
            dtype = np.promote_types(dtype, np.float64)
        self.cleaner = Cleaner(dtype, _label_dtype(tables), nulls, fill_value, find_encoding(self.width))
        self.row_bytes = self.width * dtype.itemsize + 8 * (1 + (tables[0].label.width if tables[0].label else 0))
        self.if_empty = f"{self.name} has no rows{' without a bad value' * (nulls == 'skip')}."
        self.known_sizes = [None if nulls == "skip" else part.rows for _, part in self.parts]

    @cached_property
    def sizes(self) -> list[int]:
        """How many rows each part gives. Where the format does not say, or rows are skipped, this reads it."""
        sizes = [size or sum(piece.rows.size for piece in self.read(k)) for k, size in enumerate(self.known_sizes)]
        if self.parts and not any(sizes):
            raise DataError(self.if_empty)
        return sizes

    def read(self, number: int, trusting: bool = False) -> Generator[Cleaned]:
        file, part = self.parts[number]
        row = part.first_row
        with closing(part.read()) as pieces:
            for piece in pieces:
                size = len(piece.features)
                if self.given_labels is not None:
                    piece = piece._replace(labels=as_values(self.given_labels[row : row + size]))
                elif file in self.folder_labels:
                    piece = piece._replace(labels=self.folder_labels[file][None].repeat(size, 0))
                yield self.cleaner.clean(piece, self.tables[file], row, file * ROWS_PER_FILE, trusting)
                row += size

    def no_rows(self) -> Rows:
        label, dtype = self.tables[0].label, self.cleaner.label_dtype
        no_labels = None if label is None else np.empty((0, label.width) if label.width > 1 else 0, dtype)
        return Rows(np.empty((0, self.width), self.cleaner.dtype), no_labels, np.empty(0, np.int64))

    def place(self, origin: int, check: bool = False) -> str:
        """With `check`, a bad value that a trusting read let through in this row's part raises its own error."""
        file, row = divmod(origin, ROWS_PER_FILE)
        if check:
            deque(self.read(bisect([(k, part.first_row) for k, part in self.parts], (file, row)) - 1), maxlen=0)
        return f"{self.tables[file].name}, row {row}"

    def _open_files(self, request: Request) -> list[Table]:
        if len(sparse := [file for file in self.files if file.format == "libsvm"]) > 1:
            request = replace(request, libsvm_indices=libsvm_indices(sparse))
        tables, texts = [], {}
        for k, file in enumerate(self.files):
            try:
                table = open_file(file, request)
            except NoSuchColumnError:
                if (text := _partition_value(file.path, request.label)) is None:
                    raise
                table, texts[k] = open_file(file, replace(request, label=None)), text
            tables.append(table)
            if request.like is None and all(column.name for column in table.features.values()):
                request = replace(request, like=table)
        written = [t.label for t, f in zip(tables, self.files) if t.label and f.format in ("csv", "arff", "excel")]
        kinds = {label.dtype == TEXT for label in written}
        if False in kinds and (True in kinds or _would_merge(text for label in written for text in label.sample)):
            return self._open_files(replace(request, text_labels=True))
        self.folder_labels = dict(zip(texts, _typed(list(texts.values()))))
        for k, label in self.folder_labels.items():
            tables[k] = tables[k]._replace(label=Column(str(request.label), label.dtype))
        return tables

    def _attach(self, given: Any) -> Any:
        """Takes an array of labels, or a file of them, as one more column."""
        if len(self.tables) > 1:
            raise ValueError("An array of labels goes with one file or array. For several files, name a column.")
        if isinstance(given, str | os.PathLike):
            stored = Dataset(given, Request(keep_integers=True), None, lambda width: None)
            given = np.concatenate([piece.rows.features for k in range(len(stored.parts)) for piece in stored.read(k)])
        given = sliceable(given)
        rows = sum(part.rows or sum(len(piece.features) for piece in part.read()) for _, part in self.parts)
        if given.shape[:1] != (rows,):
            rule = f"label must be one column's name or position, or an array with an entry for each of the {rows} rows"
            raise ValueError(f"{rule}; got shape {list(given.shape)}.")
        head = as_values(given[:1])
        self.tables[0] = self.tables[0]._replace(label=Column(None, head.dtype, head.shape[1]))
        return given


def _would_merge(spellings: Iterable[str]) -> bool:
    """Whether two of these labels are one number, as 01 and 1, or 1.1 and 1.10 are. 1, +1 and 1.0 are one label."""
    texts = {re.sub(r"^\+|\.0*$", "", text.replace(",", ".")) for text in spellings if NUMBER.fullmatch(text)}
    texts = {text for text in texts if not text.isalpha() and not text.startswith("-i")}
    numbers = {int(text) if re.fullmatch(r"-?\d{1,99}", text) and text != "-0" else float(text).hex() for text in texts}
    return len(numbers) < len(texts)


def _partition_value(path: str, key: Any) -> str | None:
    """What a folder named key=value says of the file's rows, as Spark and pandas write them. A null is empty."""
    for folder in Path(path).parents:
        name, equals, value = map(unquote, folder.name.partition("="))
        if equals and isinstance(key, str) and name.casefold() == key.casefold():
            return "" if value == "__HIVE_DEFAULT_PARTITION__" else value
    return None


def _typed(texts: list[str]) -> np.ndarray:
    """[texts, 1], in the narrowest type that keeps them apart, and masked where empty."""
    values, numbers = np.array(texts, TEXT), [text or "0" for text in texts]
    if all(map(NUMBER.fullmatch, numbers)) and not _would_merge(texts):
        is_whole = all(text.lstrip("-").isdecimal() for text in numbers)
        with suppress(ValueError, OverflowError):
            values = np.array(numbers).astype(np.int64 if is_whole else np.float64)
    return np.ma.array(values, mask=[not text for text in texts])[:, None]


def _label_dtype(tables: Sequence[Table]) -> np.dtype | None:
    """Integers become int64, which torch's losses take."""
    labels = {table.name: table.label for table in tables if table.label}
    kinds = {(label.dtype == TEXT, label.width): name for name, label in labels.items()}
    if len(kinds) > 1:
        raise DataError(f"{' and '.join(kinds.values())} differ in their kind of label. Use text, or one width.")
    dtype = np.result_type(*{label.dtype for label in labels.values()}) if labels else None
    return np.dtype(np.int64) if dtype is not None and dtype.kind in "iu" and dtype != np.uint64 else dtype


def _require_one_order(source: Any, labels: Any) -> None:
    """Arrays are paired by position, which is wrong where pandas' indexes show that their rows differ."""
    parts = source.values() if isinstance(source, Mapping) else source if isinstance(source, tuple) else [source]
    indexes = [part.index for part in (*parts, labels) if hasattr(part, "iloc")]
    for first, other in ((indexes[0], index) for index in indexes[1:]):
        are_sorted = first.is_monotonic_increasing and other.is_monotonic_increasing
        if len(first) != len(other) or are_sorted or first.equals(other):
            continue
        shared = other.isin(first)  # an index that was reset shares some of its numbers with any other by chance
        was_reset = any(np.array_equal(index, np.arange(len(index))) for index in (first, other))
        if shared.all() if was_reset else shared.any():
            remedy = "Align them, as in labels.loc[frame.index], or pair them by position with labels.to_numpy()."
            raise DataError(f"The pandas objects have their rows in different orders, by their indexes. {remedy}")
