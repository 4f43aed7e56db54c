"""How a text file is written: its delimiter, header and decimal mark. What stays ambiguous is an error."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, zip_longest

import pyarrow as pa
import pyarrow.compute as pc

from qdp_plugins.data.columns import NULLS, NUMBER
from qdp_plugins.data.table import DataError, Request

_NUMERIC = re.compile(r"\W*(\d|inf(inity)?$|true$|false$)", re.IGNORECASE)  # also a number that is badly written
_FRACTION = r"(?i)^[+-]?\d*[{}]\d+(e[+-]?\d+)?$"
_THOUSANDS = r"^[+-]?[1-9]\d?\d?[{}]\d\d\d$"


def find_delimiter(lines: Sequence[str], decimal: str | None) -> str:
    """A sample with a ragged row or a title has no consistent delimiter. Its first line or lower half then decides."""
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|", " "]  # commas and spaces also occur inside values
    lines = [line.strip(" \r\n") for line in lines]
    usual = "\t;|" if decimal == "," and '"' not in lines[-1] else "\t;,|"
    spaced = [" ".join(line.split()) for line in lines]
    lower = slice(len(lines) // 2, None)
    samples = (lines, usual), (lines[:1], usual), (spaced, " "), (lines[lower], usual), (spaced[lower], " ")
    for sample, candidates in samples:
        with suppress(csv.Error):
            return sniffer.sniff("\n".join(sample), candidates).delimiter
    return ";" if decimal == "," else ","


def looks_numeric(cell: str) -> bool:
    return bool(_NUMERIC.match(cell))


def is_fraction(cell: str) -> bool:
    return bool(re.match(_FRACTION.format(".,"), cell))


def table_start(rows: Sequence[Sequence[str]]) -> int:
    """The row where the table seems to start. It is not the first if that is shorter than a header or all below it."""
    lengths = [max((k + 1 for k, cell in enumerate(row) if cell), default=0) for row in rows]
    has_numbers = [any(map(looks_numeric, row)) for row in rows]
    longest = lengths.index(max(lengths))
    is_header = not has_numbers[longest] and any(has_numbers[longest:]) and min(lengths[longest:][:2]) > lengths[0]
    return longest if is_header or (len(rows) > 2 and min(lengths[1:]) > len(rows[0])) else 0


def has_header(name: str, rows: Sequence[Sequence[str]], request: Request) -> bool:
    if request.header is not None:
        return request.header
    first, below = rows[0], rows[1:]
    if any(isinstance(key, str) and not re.fullmatch(r"[-\d:]+", key) for key in request.keys):
        return True  # a column is asked for by name
    numeric = {k for row in below for k, cell in enumerate(row) if looks_numeric(cell)}
    numbers = [cell for cell in first if looks_numeric(cell)]
    words = {k for k, cell in enumerate(first) if cell not in NULLS and not looks_numeric(cell)}
    if not numbers:
        return bool(words & numeric if numeric else words)
    counts = numbers == [str(k) for k in range(len(numbers))]  # as pandas names columns that have no names
    if counts and first[0] == "":
        return True
    under = [list(filter(looks_numeric, cells)) for top, *cells in zip_longest(*rows, fillvalue="") if top.isdecimal()]
    stands_out = len(under) == len(numbers) and any(len(cells) > 2 and all(map(is_fraction, cells)) for cells in under)
    are_names = not any(map(NUMBER.fullmatch, numbers)) and any(map(NUMBER.fullmatch, chain(*below)))  # as in 400nm
    if counts or stands_out or are_names or words & numeric:
        raise DataError(
            f"{name}: the first line, {', '.join(first):.60}, could be column names or data. "
            "Pass header=True or header=False."
        )
    return False


def find_decimal(name: str, blocks: Iterable[pa.Array], delimiter: str) -> str:
    """Reads on until a value shows the mark. 1,234 shows nothing, and nor does 1.234 between semicolons."""
    doubtful = None
    for texts in blocks:
        votes = {}
        for mark in ".,":
            fractions = texts.filter(pc.match_substring_regex(texts, _FRACTION.format(mark)))
            unclear = fractions.filter(pc.match_substring_regex(fractions, _THOUSANDS.format(mark)))
            unclear = unclear if mark == "," or delimiter == ";" else unclear[:0]
            votes[mark] = len(fractions) - len(unclear)
            doubtful = doubtful or (unclear[0].as_py() if len(unclear) else None)
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
        if delimiter == "," and not doubtful:
            break
    if doubtful:
        mark = "," if "," in doubtful else "."
        raise DataError(
            f"{name}: {doubtful!r} could be a fraction or a number in the thousands. "
            f"Pass decimal='{mark}' for a fraction, or save the file without thousands separators."
        )
    return "."
