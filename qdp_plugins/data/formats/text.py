"""CSV files, ARFF files and Excel workbooks: each finds its columns, and one reader does the rest."""

import csv
import io
import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qdp_plugins.data.columns import LABEL_NAME, NUMBER, choose
from qdp_plugins.data.files import File
from qdp_plugins.data.formats import dialect
from qdp_plugins.data.formats.cells import FLOAT, INTEGER, narrowest, parse
from qdp_plugins.data.formats.splitting import Syntax, TextFile
from qdp_plugins.data.table import SAMPLE_ROWS, TEXT, Column, DataError, Part, Piece, Pieces, Request, Table
from qdp_plugins.extras import require

_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(\S)""", re.IGNORECASE)
MOST_CLASSES = 1 << 16  # more different numbers than this are measurements, however they are spelled


def open_csv(file: File, request: Request) -> Table:
    return _open_text(TextFile(file.name, file.open, request.text_encoding, request.skip_lines), request)


def open_arff(file: File, request: Request) -> Table:
    """SciPy's reader would drop a row's surplus values without a word, and takes no string attribute."""
    text_file = TextFile(file.name, file.open, request.text_encoding, 0)
    with text_file.open() as text:
        header = list(takewhile(lambda line: not line.lstrip().lower().startswith("@data"), text))
        start = "".join(line for line in text.readlines(1 << 16) if not line.lstrip().startswith("%")).lstrip()
    attributes = [match for line in header if (match := _ATTRIBUTE.match(line))]
    if not attributes or not start or start[0] == "{":
        raise DataError(f"{file.name} has no @attribute or no rows, or sparse ones. Save it as dense ARFF or libsvm.")
    quote = re.findall("['\"]", start + "".join(match.string[match.start(4) :] for match in attributes) + "'")[0]
    syntax = Syntax("," if "," in start else " ", quote, is_arff=True)
    text_file = text_file._replace(skip_lines=len(header) + 1, syntax=syntax)
    columns = _columns_of([match[1] or match[2] or match[3] for match in attributes], text_file.head(SAMPLE_ROWS)[1])
    # The format does not mark its label. By custom it is named like one, or is the last; some sets have it first.
    ends = [k for k in (-1, 0) if attributes[k][4] == "{"]  # those that list their classes
    named = [k for k, column in enumerate(columns) if LABEL_NAME.fullmatch(column.name or "")]
    if ends == [0] and not named and request.label is None and not request.columns:
        raise DataError(f"{file.name}: the label could be the first column or the last. Pass label=0 or label=-1.")
    if named or -1 in ends or request.label is None:
        label = named[-1] if named else -1
        columns[label] = columns[label]._replace(role="label")
    return _table_of(text_file, columns, replace(request, decimal="."))


def open_excel(file: File, request: Request) -> Table:
    require("python_calamine", "excel")
    from python_calamine import CalamineWorkbook

    with file.open() as stream:
        book = CalamineWorkbook.from_filelike(stream)
    names = [name for name in book.sheet_names if request.sheet in (None, name)]
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    if len(sheets) > 1:  # those with no number are notes
        sheets = [s for s in sheets if any(NUMBER.fullmatch(str(c)) for row in s.to_python(nrows=99) for c in row)]
    if len(sheets) != 1:
        listing = f"Its sheets are {book.sheet_names}. Name the one with the rows, as in sheet={book.sheet_names[0]!r}."
        raise DataError(f"{file.name} has {len(sheets)} sheets of numbers to read. {listing}")
    # Lines count as the sheet's rows do, and an empty row is a blank line. Excel stores integers as floats.
    text, rows = io.StringIO(), [*[[]] * (sheets[0].start or (0, 0))[0], *sheets[0].to_python()]
    rows = [[repr(c).removesuffix(".0") if isinstance(c, float) else str(c) for c in row] for row in rows]
    csv.writer(text).writerows(row if any(row) or len(row) == 1 else [] for row in rows)
    text_file = TextFile(file.name, partial(io.BytesIO, text.getvalue().encode()), "utf-8", request.skip_lines)
    return _open_text(text_file, replace(request, delimiter=","))


def _open_text(file: TextFile, request: Request) -> Table:
    with file.open() as text:
        lines = list(islice(filter(str.strip, text), SAMPLE_ROWS + 1))
    if not lines:
        raise DataError(f"{file.name} is empty. Write it again, or leave it out.")
    delimiter = request.delimiter or dialect.find_delimiter(lines, request.decimal)
    file = file._replace(syntax=Syntax(delimiter))
    numbers, rows = file.head(SAMPLE_ROWS + 1)
    lengths = {len(row) for row in rows[1:]}
    if rows[0][0] == "#" and delimiter == " " and lengths != {len(rows[0])}:
        del rows[0][0]  # np.savetxt's mark, split off by the space after it
    if request.header and len(rows[0]) > 1 and lengths == {len(rows[0]) + 1} and any(row[-1] for row in rows[1:]):
        rows[0].insert(0, "")  # R's write.table has no name above the row names
    if start := dialect.table_start(rows):
        raise DataError(
            f"{file.name}: line {numbers[0]} has fewer values than the rows below it. If the table starts further "
            f"down, skip the lines above it, as in skip_lines={numbers[start] - 1}. "
            "If it only lacks a name for the row names, pass header=True. "
            f"If {delimiter!r} does not separate the values, say what does, as in delimiter=';'."
        )
    names: Sequence[str | None] = [None] * len(rows[0])
    if dialect.has_header(file.name, rows, request):
        rows[0][0] = rows[0][0].removeprefix("# ")  # as np.savetxt writes it
        names, file = rows.pop(0), file._replace(skip_lines=numbers[min(1, len(rows))] - 1)
    elif delimiter == "," and not (request.delimiter or request.decimal or request.keys):
        dialect.refuse_decimal_commas(file.name, rows)
    columns = _columns_of(names, rows)
    while len(columns) > 1 and rows and not columns[-1].name and not any(columns[-1].sample):
        columns.pop()  # a delimiter ends each line
    if names[0] == "" and not any(map(dialect.is_fraction, columns[0].sample)):
        columns[0] = columns[0]._replace(role="index")  # as pandas and R write theirs
    return _table_of(file, columns, request)


def _columns_of(names: Sequence[str | None], rows: list[list[str]]) -> list[Column]:
    return [Column(name, TEXT, 1, [row[k] for row in rows if k < len(row)]) for k, name in enumerate(names)]


def _table_of(file: TextFile, columns: list[Column], request: Request) -> Table:
    """Types are settled for the whole file first, since a column of integers may turn to fractions on its last line."""
    file, (features, label) = file._replace(width=len(columns)), choose(file.name, columns, request)
    if not columns[0].sample:
        return Table(file.name, features, None if label is None else columns[label], [])
    with closing(_texts(file, used := [*features, *([] if label is None else [label])])) as blocks:
        head = pa.array([text for k in used for text in columns[k].sample], pa.string())  # which mostly settles it
        decimal = request.decimal or dialect.find_decimal(file.name, chain([head], blocks), file.syntax.delimiter)
    with closing(_texts(file, list(features))) as blocks:
        is_whole = request.keep_integers and all(narrowest(texts, decimal) == INTEGER for texts in blocks)
    dtype = INTEGER if is_whole else FLOAT
    typed = None if label is None else _label(file, label, columns[label].name, decimal, request)
    part = Part(0, None, partial(_pieces, file, used, dtype, typed, decimal))
    return Table(file.name, {k: column._replace(dtype=dtype) for k, column in features.items()}, typed, [part])


def _texts(file: TextFile, positions: list[int]) -> Generator[pa.Array]:
    return (pc.utf8_trim_whitespace(pa.concat_arrays(split.texts)) for split in file.split(positions))


def _label(file: TextFile, position: int, name: str | None, decimal: str, request: Request) -> Column:
    dtypes, spellings = {TEXT if request.text_labels else INTEGER}, set[str]()
    with closing(_texts(file, [position])) as blocks:
        while TEXT not in dtypes and (texts := next(blocks, None)) is not None:
            dtypes.add(narrowest(texts := texts.unique(), decimal))
            spellings.update(texts[: max(0, MOST_CLASSES + 1 - len(spellings))].to_pylist())
    return Column(name, np.result_type(*dtypes), 1, list(spellings) if len(spellings) <= MOST_CLASSES else ())


def _pieces(file: TextFile, positions: list[int], dtype: np.dtype, label: Column | None, decimal: str) -> Pieces:
    """The label's position, if there is one, follows the features'."""
    missing = "?" if file.syntax.is_arff else ""
    for texts, lines, uneven in file.split(positions):
        labels = None if label is None else parse(texts.pop(), label.dtype, decimal, missing)[:, None]
        values = parse(pa.concat_arrays(texts), dtype, decimal).reshape(len(texts), -1).T
        yield Piece(values, labels, uneven, dict(enumerate(texts)), lines)
