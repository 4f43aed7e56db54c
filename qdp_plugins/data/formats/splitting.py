"""Splits a text file into columns of text, a block of lines at a time.

pyarrow is the parser, but it takes only rows of one length and does not number them. So a block goes to it directly if
each line is such a row. In any other block, the rows are first found, numbered and padded here.
"""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from qdp_plugins.data.table import DataError, Uneven, piece_bytes

MOST_LINES = 1000  # of one quoted value


class Split(NamedTuple):
    texts: list[pa.Array]  # of each column asked for
    lines: np.ndarray  # where each row starts, from 1
    uneven: dict[int, Uneven]


class Syntax:
    """A space as the delimiter stands for any run of spaces and tabs. ARFF has % comments and backslash escapes."""

    def __init__(self, delimiter: str = ",", quote: str = '"', is_arff: bool = False) -> None:
        self.delimiter, self.quote, self.is_arff = delimiter, quote, is_arff
        self.padding = " \n" if delimiter == "\t" else " \t\n"
        gap = rf"\x{ord(delimiter):02x}"
        quoted = rf"{quote}(?:[^{quote}\\]|\\.)*+{quote}" if is_arff else '"(?:[^"]++|"")*+"'
        value = rf"(?: *{quoted} *?|(?! *{quote})[^{gap}\n]*+)"
        self.whole_row = re.compile(rf"{value}(?:{gap}{value})*\s*")
        self._quoted_value = re.compile(rf"(?<![^{gap}]) *({quoted})")
        self._word = re.compile(rf"{quoted}|\S+")
        self._plainly_quoted = rf"^(({quote}[^{quote}\n]*{quote}|[^{quote}{gap}\n]*)[{gap}\n])*$"

    def is_plain(self, block: str) -> bool:
        """Whether no line needs tidying, and no quote does more than enclose a value on its line."""
        marks = ["  ", "\t", "\n "] * (self.delimiter == " ") + ["%", "\\"] * self.is_arff
        if any(mark in block for mark in marks) or block[0] == " ":
            return False
        return self.quote not in block or pc.match_substring_regex(block, self._plainly_quoted).as_py()

    def tidied(self, row: str) -> str:
        """Without the spaces that pyarrow would take for delimiters, or for the start of an unquoted value."""
        if self.delimiter == " ":
            return " ".join(self._word.findall(row) if self.quote in row else row.split())
        row = row.strip(self.padding)
        return "".join(self._quoted_value.split(row)) if " " + self.quote in row else row

    def length(self, row: str) -> int:
        unquoted = self._quoted_value.sub("", row) if self.quote in row else row
        return unquoted.count(self.delimiter) + 1

    def parse(self, text: str, width: int, positions: Sequence[int]) -> list[pa.Array]:
        data, names, wanted = text.encode(), list(map(str, range(width))), list(map(str, positions))
        marks = {"delimiter": self.delimiter, "quote_char": self.quote, "escape_char": self.is_arff and "\\"}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            pyarrow.csv.ParseOptions(**marks, ignore_empty_lines=width > 1),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted),
        )
        return [texts.chunk(0) if texts.num_chunks == 1 else texts.combine_chunks() for texts in table.columns]


class TextFile(NamedTuple):
    name: str
    open_bytes: Callable[[], AbstractContextManager[IO[bytes]]]
    text_encoding: str
    skip_lines: int
    syntax: Syntax = Syntax()
    width: int = 0  # values per row, once that is known

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        encoding = "utf-8-sig" if codecs.lookup(self.text_encoding).name == "utf-8" else self.text_encoding
        try:
            with self.open_bytes() as stream, io.TextIOWrapper(stream, encoding) as text:
                for _ in islice(text, self.skip_lines):
                    pass
                yield text
        except UnicodeError as error:
            remedy = "Save it as UTF-8, or name the set, as in text_encoding='cp1252' or text_encoding='utf-16'."
            raise DataError(f"{self.name} is not in the expected character set ({error}). {remedy}") from error

    def head(self, count: int) -> tuple[list[int], list[list[str]]]:
        """The lines and the values of the first rows."""
        with self.open() as text:
            rows = dict(islice(self._rows(text, text, self.skip_lines + 1), count))
        lengths = list(map(self.syntax.length, rows.values()))
        texts = self._replace(width=max(lengths))._split_rows(rows, range(max(lengths))).texts
        padded = zip(*(column.to_pylist() for column in texts))
        return list(rows), [[cell.strip() for cell in row[:length]] for row, length in zip(padded, lengths)]

    def split(self, positions: Sequence[int]) -> Generator[Split]:
        line = self.skip_lines + 1
        with self.open() as text:
            while block := self._next_block(text):
                first_line, line = line, line + block.count("\n")
                if split := self._split_plain(block, first_line, positions):
                    yield split
                elif rows := dict(self._rows(io.StringIO(block), text, first_line)):
                    yield self._split_rows(rows, positions)
                    line = max(line, max(rows) + rows[max(rows)].count("\n") + 1)  # a quote may have run on

    def _next_block(self, text: IO[str]) -> str:
        """Lines of bare delimiters are rows of nulls, except at the file's end, where spreadsheets leave them."""
        block, bare = text.read(piece_bytes(self.width)) + text.readline(), " \t\n" + self.syntax.delimiter
        last_line = block[block.rfind("\n", 0, -1) + 1 :]
        while not last_line.strip(bare):
            if not (last_line := text.readline()):
                end = len(block.rstrip(bare))
                return block[: block.index("\n", end) + 1] if end else ""
            block += last_line
        return block if block.endswith("\n") else block + "\n"

    def _split_plain(self, block: str, first_line: int, positions: Sequence[int]) -> Split | None:
        """None unless each line is empty or a whole row. In a single column, a line of spaces would pass for one."""
        if self.width == 1 or not self.syntax.is_plain(block):
            return None
        line_ends = np.flatnonzero(np.frombuffer(block.encode(), np.uint8) == ord("\n"))
        lines = first_line + np.flatnonzero(np.diff(line_ends, prepend=-1) > 1)
        if block.endswith(trailing := self.syntax.delimiter + "\n"):
            block = block.replace(trailing, "\n")
        with suppress(pa.ArrowInvalid):
            texts = self.syntax.parse(block, self.width, positions)
            return Split(texts, lines, {}) if len(texts[0]) == len(lines) > 0 else None
        return None

    def _rows(self, lines: IO[str], rest: IO[str], number: int) -> Iterator[tuple[int, str]]:
        """The line and the tidied text of each row that starts in `lines`. A quoted value may run on into `rest`."""
        syntax = self.syntax
        for line in lines:
            if not (syntax.is_arff and line.lstrip().startswith("%")):
                line = self._closed(line, chain(lines, rest), number) if syntax.quote in line else line
                if row := syntax.tidied(line):
                    yield number, row
            number += line.count("\n")

    def _closed(self, row: str, later_lines: Iterator[str], number: int) -> str:
        """A line, with as many more as close its quotes."""
        if self.syntax.whole_row.fullmatch(row):
            return row
        for line in islice(later_lines, MOST_LINES - 1):
            row += line
            if self.syntax.quote in line and self.syntax.whole_row.fullmatch(row):
                return row
        raise DataError(f"{self.name}, line {number}: a quote is out of place. Correct it.")

    def _split_rows(self, rows: dict[int, str], positions: Sequence[int]) -> Split:
        """A short row is padded, and a long one is emptied, unless its surplus values are all empty."""
        gap, texts, uneven = self.syntax.delimiter, list(rows.values()), {}
        with suppress(pa.ArrowInvalid):
            return Split(self.syntax.parse("\n".join(texts) + "\n", self.width, positions), np.array(list(rows)), {})
        for k, row in enumerate(texts):
            if (length := self.syntax.length(row)) != self.width:
                used = row.rstrip(" " + gap).removesuffix(gap + '""')
                spare = self.width - self.syntax.length(used)
                texts[k] = used + gap * spare if spare >= 0 else gap * (self.width - 1)
                if length < self.width or spare < 0:
                    uneven[k] = Uneven(None, length, self.width)
        return Split(self.syntax.parse("\n".join(texts) + "\n", self.width, positions), np.array(list(rows)), uneven)
