"""How a text file is written: its delimiter, header and decimal mark. What stays ambiguous is an error."""

import csv
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from statistics import mode

import pyarrow as pa
import pyarrow.compute as pc

from qdp_plugins.data.columns import NULLS, NUMBER
from qdp_plugins.data.table import DataError, Request

looks_numeric = re.compile(r"(?i)\W*(\d|inf(inity)?$|true$|false$)").match  # also a number that is badly written
_FRACTION = r"(?i)^[+-]?\d*[{}]\d+(e[+-]?\d+)?$"
_THOUSANDS = r"^[+-]?[1-9]\d?\d?[{}]\d\d\d$"
is_fraction = re.compile(_FRACTION.format(".,")).match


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


def table_start(rows: Sequence[Sequence[str]]) -> int:
    """The row where the table seems to start. It is not the first if that is shorter than a header or all below it."""
    lengths = [max((k + 1 for k, cell in enumerate(row) if cell), default=0) for row in rows]
    has_numbers = [any(map(looks_numeric, row)) for row in rows]
    longest = lengths.index(max(lengths))
    is_header = not has_numbers[longest] and any(has_numbers[longest:]) and min(lengths[longest:][:2]) > lengths[0]
    is_title = lengths[0] == 1 < mode(lengths) and rows[0][0] not in NULLS and not looks_numeric(rows[0][0])
    return longest if is_header or is_title or (len(rows) > 2 and min(lengths[1:]) > len(rows[0])) else 0


def has_header(name: str, rows: Sequence[Sequence[str]], request: Request) -> bool:
    if request.header is not None:
        return request.header
    first, below = rows[0], rows[1:]
    if any(isinstance(key, str) and not re.fullmatch(r"[-\d:]+", key) for key in request.keys):
        return True  # a column is asked for by name
    numeric = {k for row in below for k, cell in enumerate(row) if looks_numeric(cell)}
    numbers = [cell for cell in first if looks_numeric(cell)]
    words = {k for k, cell in enumerate(first) if cell not in NULLS and not looks_numeric(cell)}
    # Names differ, have letters, and do not come again among the values, whereas marks for a gap and classes do.
    tops = [first[k] for k in words & numeric]
    are_gaps = len(tops) > 1 == len(set(tops)) or not all(re.search(r"[^\W_]|[%#$°€£]", top) for top in tops)
    recur = any(row != first and first[k] in row[k : k + 1] for k in words for row in below)
    if not numbers and not (tops and (are_gaps or recur or {*first} & {*NULLS[1:]})):
        return bool(tops if numeric else words and "?" not in first)
    counts = bool(numbers) and numbers == list(map(str, range(len(numbers))))
    if counts and first[0] == "":  # as pandas names columns that have no names
        return True
    under = [list(filter(looks_numeric, cells)) for top, *cells in zip_longest(*rows, fillvalue="") if top.isdecimal()]
    stands_out = len(under) == len(numbers) and any(len(cells) > 2 and all(map(is_fraction, cells)) for cells in under)
    are_names = not any(map(NUMBER.fullmatch, numbers)) and any(map(NUMBER.fullmatch, chain(*below)))  # as in 400nm
    if counts or stands_out or are_names or words & numeric:
        remedy = "Pass header=True or header=False."
        raise DataError(f"{name}: the first line, {', '.join(first):.60}, could be column names or data. {remedy}")
    return False


def refuse_decimal_commas(name: str, rows: Sequence[Sequence[str]]) -> None:
    """One column of 0,05 splits into two of integers. Nobody writes those as 05 or as -0."""
    lines = [",".join(row) for row in rows]
    shown = next((line for line in lines if re.search(r"^-0,|,0\d", line)), None)
    if shown and all(re.fullmatch(r"-?\d+(,\d+)?", line) for line in lines):
        raise DataError(f"{name}: {shown!r:.60} could be one number or two. Pass decimal=',' or delimiter=','.")


def find_decimal(name: str, blocks: Iterable[pa.Array], delimiter: str) -> str:
    """Reads on until a value shows the mark. 1,234 shows nothing, and nor does 1.234 between semicolons."""
    doubtful = None
    for number, texts in enumerate(blocks):
        votes = {}
        for mark in ".,":
            marked = texts.filter(pc.match_substring(texts, mark))  # far quicker than the patterns
            fractions = marked.filter(pc.match_substring_regex(marked, _FRACTION.format(mark)))
            unclear = fractions.filter(pc.match_substring_regex(fractions, _THOUSANDS.format(mark)))
            unclear = unclear if mark == "," or delimiter == ";" else unclear[:0]
            votes[mark] = len(fractions) - len(unclear)
            doubtful = doubtful or (unclear[0].as_py() if len(unclear) else None)
        if any(votes.values()):
            return max(votes, key=votes.__getitem__)
        if number and delimiter == "," and not doubtful:
            break
    if doubtful:
        mark = "," if "," in doubtful else "."
        remedy = f"Pass decimal='{mark}' for a fraction, or save the file without thousands separators."
        raise DataError(f"{name}: {doubtful!r} could be a fraction or a number in the thousands. {remedy}")
    return "."
