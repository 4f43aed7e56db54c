"""CSV and TSV files. pyarrow splits regular blocks of lines, and the csv module those with odd rows in them."""

import csv
import gzip
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, compress, islice, repeat
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from qdp_plugins.data.columns import choose
from qdp_plugins.data.formats import dialect
from qdp_plugins.data.formats.cells import FLOAT, INTEGER, narrowest, parse
from qdp_plugins.data.table import (
    SAMPLE_ROWS,
    TEXT,
    Column,
    DataError,
    Part,
    Piece,
    Request,
    Table,
    Uneven,
    piece_bytes,
)


def open_text(path: Path, request: Request, like: Table | None) -> Table:
    file, columns = _inspect(path, request)
    features, label = choose(str(path), columns, request, like)
    used = [*features, *([] if label is None else [label])]
    with closing(file.texts(used)) as blocks:
        decimal = request.decimal or dialect.find_decimal(str(path), blocks, file.delimiter)
    # Types are settled for the whole file first, since a column of integers may turn to fractions on its last line.
    is_whole = request.keep_integers and file.narrowest(list(features), decimal, FLOAT) == INTEGER
    dtype = INTEGER if is_whole else FLOAT
    label_dtype = TEXT if label is None else file.narrowest([label], decimal, TEXT)
    part = Part(0, None, partial(file.pieces, list(features), dtype, label, label_dtype, decimal))
    return Table(
        str(path),
        {k: column._replace(dtype=dtype) for k, column in features.items()},
        None if label is None else columns[label]._replace(dtype=label_dtype),
        [part] if columns[0].sample else [],
    )


def _inspect(path: Path, request: Request) -> tuple["_File", list[Column]]:
    file = _File(path, request.text_encoding, request.skip_lines)
    with file.open() as text:
        lines = list(islice(filter(str.strip, text), SAMPLE_ROWS + 1))
    if not lines:
        raise DataError(f"{path} is empty. Write it again, or leave it out.")
    file = file._replace(delimiter=request.delimiter or dialect.find_delimiter(lines, request.decimal))
    with file.open() as text:
        records = list(islice(file.records(text, file.skip_lines), SAMPLE_ROWS + 1))
    first_line, last_line, _ = records[0]
    rows = [[cell.strip() for cell in cells] for _, _, cells in records]
    lengths = {len(row) for row in rows[1:]}
    if rows[0][0] == "#" and file.delimiter == " " and lengths != {len(rows[0])}:
        del rows[0][0]  # np.savetxt's mark, split off by the space after it
    if request.header and len(rows[0]) > 1 and lengths == {len(rows[0]) + 1} and any(row[-1] for row in rows[1:]):
        rows[0].insert(0, "")  # R's write.table has no name above the row names
    if start := dialect.table_start(rows):
        raise DataError(
            f"{path}: line {first_line} has fewer values than the rows below it. If the table starts further down, "
            f"skip the lines above it, as in skip_lines={records[start][0] - 1}. "
            "If it only lacks a name for the row names, pass header=True. "
            f"If {file.delimiter!r} does not separate the values, say what does, as in delimiter=';'."
        )
    names: Sequence[str | None] = [None] * len(rows[0])
    if dialect.has_header(str(path), rows, request):
        rows[0][0] = rows[0][0].removeprefix("# ")  # as np.savetxt writes it
        names, file = rows.pop(0), file._replace(skip_lines=last_line)
    columns = [Column(name, TEXT, 1, [row[k] for row in rows if k < len(row)]) for k, name in enumerate(names)]
    while len(columns) > 1 and rows and not columns[-1].name and not any(columns[-1].sample):
        columns.pop()  # a delimiter ends each line
    if names[0] == "" and not any(dialect.is_fraction(cell) for cell in columns[0].sample):
        columns[0] = columns[0]._replace(is_index=True)  # as pandas and R write theirs
    return file._replace(width=len(columns), padded_width=len(rows[-1] if rows else names)), columns


class _Block(NamedTuple):
    texts: list[pa.Array]  # of each column asked for
    lines: np.ndarray
    uneven: dict[int, Uneven]


class _File(NamedTuple):
    path: Path
    text_encoding: str
    skip_lines: int
    delimiter: str = ","
    width: int = 0
    padded_width: int = 0  # counting the empty values that may end each line

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        opener = gzip.open if self.path.suffix.lower() == ".gz" else open
        with opener(self.path, "rt", encoding=self.text_encoding) as text:
            for _ in islice(text, self.skip_lines):
                pass
            yield text

    @property
    def spaces(self) -> str:
        return " \n" if self.delimiter == "\t" else " \t\n"

    def records(self, lines: Iterable[str], before: int) -> Iterator[tuple[int, int, list[str]]]:
        """The first line, last line and values of each row."""
        lines = (line if line.strip(self.spaces) else "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        first = before + 1
        try:
            for cells in reader:
                if cells:
                    yield first, before + reader.line_num, cells
                first = before + reader.line_num + 1
        except csv.Error as error:
            raise DataError(f"{self.path}, line {first}: a quote is out of place ({error}). Correct it.") from error

    def pieces(
        self, features: list[int], dtype: np.dtype, label: int | None, label_dtype: np.dtype, decimal: str
    ) -> Generator[Piece, None, None]:
        for texts, lines, uneven in self._blocks(features if label is None else [*features, label]):
            labels = None
            if label is not None:
                labels = parse(texts.pop(), label_dtype, decimal).map(lambda array: array[:, None])
            cells = parse(pa.concat_arrays(texts), dtype, decimal)
            yield Piece([cells.map(lambda array: array.reshape(len(features), -1).T)], labels, uneven, lines)

    def texts(self, positions: list[int]) -> Generator[pa.Array, None, None]:
        for block in self._blocks(positions):
            yield pc.utf8_trim_whitespace(pa.concat_arrays(block.texts))

    def narrowest(self, positions: list[int], decimal: str, enough: np.dtype) -> np.dtype:
        """The first of INTEGER, FLOAT and TEXT that holds these columns. The search ends on reaching `enough`."""
        ranks, rank = [INTEGER, FLOAT, TEXT], 0
        with closing(self.texts(positions)) as blocks:
            for texts in blocks:
                rank = max(rank, ranks.index(narrowest(texts, decimal)))
                if rank >= ranks.index(enough):
                    break
        return ranks[rank]

    def _blocks(self, positions: list[int]) -> Iterator[_Block]:
        before = self.skip_lines
        with self.open() as text:
            while lines := self._next_lines(text):
                block = self._split_fast(lines, before, positions)
                if block is None:
                    block, before = self._split_carefully(lines, text, before, positions)
                else:
                    before += len(lines)
                if len(block.lines):
                    yield block

    def _next_lines(self, text: IO[str]) -> list[str]:
        """Lines of bare delimiters are rows of nulls, except at the file's end, where spreadsheets leave them."""
        lines, bare = text.readlines(piece_bytes(self.width)), self.spaces + self.delimiter
        while lines and not lines[-1].strip(bare) and (line := text.readline()):
            lines.append(line)
        while lines and not lines[-1].strip(bare):
            lines.pop()
        return lines

    def _split_fast(self, lines: list[str], before: int, positions: list[int]) -> _Block | None:
        """None unless each line that is not blank is one row of the usual length."""
        kept = np.fromiter(map(bool, map(str.strip, lines, repeat(self.spaces))), bool, len(lines))
        data = "".join(lines if kept.all() else compress(lines, kept)).encode()
        if self.padded_width < self.width or (b'"' in data and (data.count(b'"') % 2 or b' "' in data)):
            return None
        names = list(map(str, range(self.padded_width)))
        wanted = list(dict.fromkeys([*(names[k] for k in positions), *names[self.width :]]))
        try:
            found = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )
        except pa.ArrowInvalid:
            return None
        if found.num_rows != kept.sum() or any(pc.any(pc.not_equal(found[k], "")).as_py() for k in names[self.width :]):
            return None
        return _Block([found[names[k]].combine_chunks() for k in positions], before + 1 + np.flatnonzero(kept), {})

    def _split_carefully(
        self, lines: list[str], rest: IO[str], before: int, positions: list[int]
    ) -> tuple[_Block, int]:
        """Also gives the last line read, since a quoted value may run on into the rest of the file."""
        rows: list[list[str]] = []
        numbers, uneven, last = [], {}, before
        for first, last, cells in self.records(chain(lines, rest), before):
            if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
                uneven[len(rows)] = Uneven(None, len(cells), self.width)
                cells = (cells if len(cells) < self.width else []) + [""] * self.width
            rows.append(cells)
            numbers.append(first)
            if last >= before + len(lines):
                break
        texts = [pa.array([cells[k] for cells in rows], pa.string()) for k in positions]
        return _Block(texts, np.array(numbers), uneven), last
