"""What every format is turned into: a table of parts, each of which can be read on its own, piece by piece."""

import re
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from encodings import search_function as find_codec
from typing import Any, Literal, NamedTuple

import numpy as np

from qdp_plugins.encodings import options as check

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
    format: str | None = None
    nulls: str = "reject"
    fill_value: float = 0
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_lines: int = 0
    text_encoding: str = "utf-8"
    sheet: str | None = None
    vector_is_row: bool = False  # whether a 1-D array is one row, as in `encode`, or one value per row
    batch_size: int = 1
    keep_integers: bool = False  # whether to find out if a text file's features are all integers
    # What the source's other files showed:
    like: "Table | None" = None  # an earlier one, whose columns this one must match
    text_labels: bool = False  # whether labels stay text although they look like numbers
    libsvm_indices: range | None = None

    def __post_init__(self) -> None:
        if self.header is not None and not isinstance(self.header, bool):  # to pandas, 0 means that there is one
            raise ValueError(f"header must be True, False or None, got {self.header!r}.")
        if self.delimiter is not None and not re.fullmatch(r'(?!["\r\n])[\x01-\x7f]', str(self.delimiter)):
            raise ValueError(f"delimiter must be one ASCII character, such as ';', got {self.delimiter!r}.")
        check.one_of("decimal", self.decimal or ".", (".", ","))
        check.one_of("nulls", self.nulls, ("reject", "fill", "skip"))
        check.real("fill_value", self.fill_value)
        check.count("skip_lines", self.skip_lines)
        if not find_codec(str(self.text_encoding).lower()):
            raise ValueError(f"Unknown text_encoding {self.text_encoding!r}. Use a name such as 'cp1252'.")

    @property
    def keys(self) -> list[Key]:
        return [*(self.columns or ()), *self.exclude, *([] if self.label is None else [self.label])]


class Column(NamedTuple):
    name: str | None
    dtype: np.dtype  # TEXT for all that is not stored as numbers
    width: int = 1  # values per row: above 1 for a list column or a matrix
    sample: Sequence[Any] = ()  # its first values; for a label written as text, its different ones
    role: Literal["index", "label", None] = None  # where the file itself says that it is no feature


class Uneven(NamedTuple):
    """A row of the wrong length. Its values are cut or padded to the right one."""

    column: str | None
    found: int
    expected: int


class Piece(NamedTuple):
    features: np.ndarray  # [rows, width], masked or NaN where there is no number
    labels: np.ndarray | None  # likewise
    uneven: Mapping[int, Uneven] = {}  # by row of the piece
    texts: Mapping[int, Sequence[Any]] = {}  # by feature: the column that it was parsed from
    lines: np.ndarray | None = None  # of each row in a text file, from 1


Pieces = Generator[Piece]


class Part(NamedTuple):
    first_row: int
    rows: int | None  # None where only reading tells
    read: Callable[[], Pieces]  # can be pickled, and holds no file open between calls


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
                item = f", item {feature}" if column.width > 1 else ""
                return f"column {position + feature}" if column.name is None else f"column {column.name!r}{item}"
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
