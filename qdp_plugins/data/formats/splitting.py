"""Splits a text file into columns of text, a block of lines at a time. pyarrow is the parser."""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import compress, islice, repeat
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


class TextFile(NamedTuple):
    name: str
    open_bytes: Callable[[], AbstractContextManager[IO[bytes]]]
    text_encoding: str
    skip_lines: int
    delimiter: str = ","  # a space stands for any run of spaces and tabs
    quote: str = '"'
    is_arff: bool = False  # there % starts a comment, and a backslash escapes a quote
    width: int = 0  # 0 until it is known, and then that of the longest row

    @contextmanager
    def open(self) -> Iterator[IO[str]]:
        encoding = re.sub("^utf-8$", "utf-8-sig", codecs.lookup(self.text_encoding).name)
        try:
            with self.open_bytes() as stream, io.TextIOWrapper(stream, encoding) as text:
                next(islice(text, self.skip_lines, self.skip_lines), None)
                yield text
        except UnicodeError as error:
            remedy = "Save it as UTF-8, or name the set, as in text_encoding='cp1252' or text_encoding='utf-16'."
            raise DataError(f"{self.name} is not in the expected character set ({error}). {remedy}") from error

    def head(self, count: int) -> tuple[list[int], list[list[str]]]:
        """The lines and the values of the first rows."""
        with self.open() as text:
            lines, found = [], 0
            while found < count and (line := text.readline()):
                lines.append(line)
                found += line.strip()[:1] not in ("", "%")
            split = self._split(lines, text, self.skip_lines, [])
        rows = islice(zip(*(texts.to_pylist() for texts in split.texts)), count)
        lengths = (split.uneven[k].found if k in split.uneven else None for k in range(len(split.lines)))
        return split.lines.tolist(), [[cell.strip() for cell in row[:n]] for row, n in zip(rows, lengths)]

    def split(self, positions: Sequence[int]) -> Generator[Split]:
        before, bare = self.skip_lines, " \t\n" + self.delimiter
        with self.open() as text:
            while block := text.read(piece_bytes(self.width)) + text.readline():
                if block[block.rfind("\n", 0, -1) + 1 :].strip(bare) and (texts := self._if_regular(block, positions)):
                    yield Split(texts, np.arange(before, before := before + len(texts[0])) + 1, {})
                    continue
                lines = io.StringIO(block).readlines()
                # Lines of bare delimiters are rows of nulls, except at the file's end, where spreadsheets leave them.
                while not lines[-1].strip(bare) and (line := text.readline()):
                    lines.append(line)
                while lines and not lines[-1].strip(bare):
                    lines.pop()
                if len((split := self._split(lines, text, before, positions)).lines):
                    yield split
                before += len(lines)

    def _if_regular(self, block: str, positions: Sequence[int]) -> list[pa.Array] | None:
        """Most blocks have one whole row on each line, and need no look at single lines."""
        gap, marks = self.delimiter, ["%", "'", '"'] if self.is_arff else ["  ", "\t"] * (self.delimiter == " ")
        well_quoted = r'^(("([^"\n]|"")*"|[^"{0}\n]*)[{0}\n])*$'.format(f"\\x{ord(gap):02x}")
        if self.width > 1 and not any(mark in block for mark in marks):
            with suppress(pa.ArrowInvalid):
                evened = block.replace(gap + "\n", "\n") if block[-2:-1] == gap else block
                if '"' not in block or pc.match_substring_regex(block, well_quoted).as_py():
                    texts = self._parse(evened, self.width, positions)
                    return texts if len(texts[0]) == block.count("\n") else None
        return None

    def _split(self, lines: list[str], rest: IO[str], before: int, positions: Sequence[int]) -> Split:
        """Evens the rows out, since pyarrow takes no others. `lines` grows if a quoted value runs on into `rest`."""
        gap, numbers, records, lengths = self.delimiter, *self._records(lines, rest, before)
        width, uneven = self.width or int(lengths.max(initial=1)), {}
        for row in np.flatnonzero(lengths != width).tolist():
            record = records[row].rstrip(" " + gap).removesuffix(gap + '""')
            used = lengths[row] - records[row].count(gap, len(record))  # empty values may end a line
            records[row] = gap * (width - 1) if used > width else record + gap * (width - used)
            if used > width or lengths[row] < width:
                uneven[row] = Uneven(None, int(lengths[row]), width)
        texts = self._parse("\n".join([*(records or [gap * (width - 1)]), ""]), width, positions)
        if records and len(texts[0]) != len(records):
            raise DataError(f"{self.name}, line {numbers[0]} or later: a quote is out of place. Correct it.")
        return Split(texts, numbers, uneven)

    def _parse(self, text: str, width: int, positions: Sequence[int]) -> list[pa.Array]:
        data, names, wanted = text.encode(), list(map(str, range(width))), list(map(str, positions or range(width)))
        marks = {"delimiter": self.delimiter, "quote_char": self.quote, "escape_char": self.is_arff and "\\"}
        reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names)
        parsing = pyarrow.csv.ParseOptions(**marks, ignore_empty_lines=width > 1)
        typing = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted)
        table = pyarrow.csv.read_csv(pa.BufferReader(data), reading, parsing, typing)
        return [texts.chunk(0) if texts.num_chunks == 1 else texts.combine_chunks() for texts in table.columns]

    def _records(self, lines: list[str], rest: IO[str], before: int) -> tuple[np.ndarray, list[str], np.ndarray]:
        """The line, the text and the length of each row, with no space where pyarrow would keep it."""
        quote, gap, everything = self.quote, re.escape(self.delimiter), "".join(lines)
        quoted = rf"{quote}(?:[^{quote}\\]|\\.)*+{quote}" if self.is_arff else '"(?:[^"]++|"")*+"'
        if self.is_arff:
            lines = ["" if line.lstrip().startswith("%") else line for line in lines]
        elif quote in everything:
            value = rf'(?: *{quoted} *?|(?! *")[^{gap}\n]*+)'
            self._join_quoted(lines, rest, before, re.compile(rf"{value}(?:{gap}{value})*\s*"))
        records = list(map(str.strip, lines, repeat(" \n" if self.delimiter == "\t" else " \t\n")))
        kept = np.flatnonzero(np.fromiter(map(bool, records), bool, len(records)))
        records, opening = list(compress(records, records)), re.compile(rf"(^|{gap}) *({quoted})")
        if self.delimiter == " " and ("  " in everything or "\t" in everything):
            records = list(map(" ".join, map(re.compile(rf"{quoted}|\S+").findall, records)))
        elif f" {quote}" in everything:
            records = list(map(opening.sub, repeat(r"\1\2"), records))
        bare = map(re.compile(f"(?<![^{gap}]){quoted}").sub, repeat(""), records) if quote in everything else records
        return before + 1 + kept, records, np.fromiter(map(str.count, bare, repeat(self.delimiter)), int) + 1

    def _join_quoted(self, lines: list[str], rest: IO[str], before: int, row: re.Pattern[str]) -> None:
        """Moves the further lines of a quoted value onto its first, and leaves them blank."""
        for first, line in enumerate(lines):
            if '"' in line and not row.fullmatch(line):
                for k in range(first + 1, first + MOST_LINES):
                    lines.extend([rest.readline()] if k == len(lines) else ())
                    line, lines[first], lines[k] = lines[k], lines[first] + lines[k], ""
                    if '"' in line and row.fullmatch(lines[first]):
                        break
                else:
                    raise DataError(f"{self.name}, line {before + first + 1}: a quote is out of place. Correct it.")
