"""What every format is turned into: a table of parts, each of which can be read on its own, piece by piece."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

PIECE_BYTES = 1 << 21  # of features, read at a time
SAMPLE_ROWS = 20
TEXT = np.dtype(object)

Key = str | int | slice


class DataError(ValueError):
    """A fault in the data, with a message that already says where."""


class NoSuchColumnError(DataError):
    pass


@dataclass(frozen=True)
class Request:
    """What the caller asked of the readers."""

    columns: Sequence[Key] | None = None
    exclude: Sequence[Key] = ()
    label: Key | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_lines: int = 0
    text_encoding: str = "utf-8-sig"
    vector_is_row: bool = False  # whether a 1-D array is one row, as in `encode`, or one value per row
    batch_size: int = 1
    keep_integers: bool = False  # whether to find out if a text file's features are all integers

    @property
    def keys(self) -> list[Key]:
        return [*(self.columns or ()), *self.exclude, *([] if self.label is None else [self.label])]


class Column(NamedTuple):
    name: str | None
    dtype: np.dtype  # TEXT for all that is not stored as numbers
    width: int = 1  # values per row: above 1 for a list column or a matrix
    sample: Sequence[Any] = ()  # its first values
    is_index: bool = False  # the file itself says so


class Cells(NamedTuple):
    """[rows, width] values of one or more columns."""

    values: np.ndarray
    missing: np.ndarray | None = None  # where there is no number. NaN counts as missing without being marked.
    texts: np.ndarray | None = None  # what the file has there, if it has text

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Cells":
        values, missing, texts = (None if array is None else function(array) for array in self)
        return Cells(np.asarray(values), missing, texts)


class Uneven(NamedTuple):
    """A row of the wrong length. Its cells are cut or padded to the right one."""

    column: str | None
    found: int
    expected: int


class Piece(NamedTuple):
    features: list[Cells]  # side by side
    labels: Cells | None
    uneven: Mapping[int, Uneven] = MappingProxyType({})  # by row of the piece
    lines: np.ndarray | None = None  # of each row in a text file, from 1


class Part(NamedTuple):
    first_row: int
    rows: int | None  # None where only reading tells
    read: Callable[[], Generator[Piece, None, None]]  # can be pickled, and holds no file open between calls


class Table(NamedTuple):
    name: str
    features: dict[int, Column]  # by position in the file, in the order asked for
    label: Column | None
    parts: list[Part]

    @property
    def width(self) -> int:
        return sum(column.width for column in self.features.values())

    def describe(self, feature: int) -> str:
        """Where the file keeps a feature."""
        for position, column in self.features.items():
            if feature < column.width:
                if column.name is None:
                    return f"column {position + feature}"
                return f"column {column.name!r}" + (f", item {feature}" if column.width > 1 else "")
            feature -= column.width
        raise IndexError(feature)


def piece_bytes(columns: int) -> int:
    """How much to read at a time. Each column has a fixed cost per piece, so many columns get larger ones."""
    return PIECE_BYTES * min(1 + columns // 128, 16)


def piece_rows(columns: Sequence[Column], batch_size: int) -> int:
    """Whole batches, which need no regrouping, unless a batch is too large to read ahead."""
    row_bytes = max(8, sum(column.width * column.dtype.itemsize for column in columns))
    rows = max(1, piece_bytes(len(columns)) // row_bytes)
    return max(rows - rows % batch_size, batch_size) if batch_size <= 4 * rows else rows
