"""Which columns are the features. Without `columns=`, whatever might be an index or a label stops the reading."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from qdp_plugins.data.table import SAMPLE_ROWS, TEXT, Column, DataError, Key, NoSuchColumnError, Request, Table

NULLS = ("", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)|true|false", re.IGNORECASE)
_PANDAS_ID = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")  # pandas' names for an index that had none
_ID = re.compile(r"(?i:(.*[ _.-])?(id|idx|index)|row([ _.]?(names?|number|num))?|level_\d+)|.*[a-z]I[dD]")
LABEL_NAME = re.compile(r"(.*[ _.-])?(labels?|targets?|class)|category|outcome|y", re.IGNORECASE)


def choose(name: str, columns: Sequence[Column], request: Request) -> tuple[dict[int, Column], int | None]:
    """The features by position, and the label's position."""
    finder = _Finder(name, columns)
    labels = finder.find([] if request.label is None else [request.label])
    if len(labels) > 1:
        raise DataError(f"{name}: the label must be one column, got {request.label!r}.")
    excluded = set(finder.find(request.exclude))
    aside = {k for k, column in enumerate(columns) if column.role or _PANDAS_ID.fullmatch(column.name or "")}
    aside.update(labels)  # a range leaves these out, whereas a single key means what it says
    if request.columns is None:
        chosen = [k for k in range(len(columns)) if k not in excluded and k not in aside]
        _refuse_doubt(name, columns, chosen if len(chosen) > 1 else [])
    else:
        found = ((k, isinstance(finder.parsed(key), slice)) for key in request.columns for k in finder.find([key]))
        chosen = [k for k, in_range in found if k not in excluded and not (in_range and k in aside)]
    if not chosen:
        raise DataError(f"{name}: no column is left for the features. {finder.listing}")
    if len(set(chosen)) < len(chosen):
        raise DataError(f"{name}: columns names a column twice, in {list(request.columns or ())}. List each once.")
    for k in (k for k in chosen if columns[k].dtype == TEXT):
        texts = {row: text for row, value in enumerate(columns[k].sample) if (text := str(value).strip()) not in NULLS}
        if texts and not any(map(NUMBER.fullmatch, texts.values())):
            key, row = _key(columns, k), min(texts)
            remedy = f"If this column is no feature, pass label={key} or exclude={key}."
            remedy += " Or try delimiter=' ' or format='libsvm'." * bool(re.match(r"[-\d.]+( +|:)[-\d]", texts[row]))
            raise DataError(f"{name}, row {row}, column {key}: {texts[row]!r:.60} is not a number. {remedy}")
    if like := request.like:
        chosen = _in_order(name, columns, chosen, like)
        for k, column in [*zip(chosen, like.features.values()), *zip(labels, filter(None, [like.label]))]:
            if column.name and k not in finder.positions.get(_folded(column.name), [k]):
                remedy = "Give columns by name, not by position."
                raise DataError(f"{name} has column {column.name!r} in another place than {like.name}. {remedy}")
    return {k: columns[k] for k in chosen}, labels[0] if labels else None


class _Finder:
    """A key is a name, a position or a slice. The command line gives the last two as text: '3' and '0:4'."""

    def __init__(self, name: str, columns: Sequence[Column]) -> None:
        # pandas stores its index after the last column, where it must not be the one that -1 finds.
        count = max((k + 1 for k, column in enumerate(columns) if column.role != "index"), default=0)
        self.name, self.everything = name, range(count)
        self.positions: dict[str, list[int]] = {}
        for k, column in enumerate(columns):
            if column.name is not None:
                self.positions.setdefault(_folded(column.name), []).append(k)
        self.names = [column.name for column in columns]
        shown = ", ".join(map(repr, self.names[:12])) + (", ..." if len(columns) > 12 else "")
        self.listing = f"Its columns are {shown}." if self.positions else f"It has {len(columns)} unnamed columns."
        self.numbered = any(text.isdecimal() and found != [int(text)] for text, found in self.positions.items())

    def find(self, keys: Iterable[Key]) -> list[int]:
        return [k for key in keys for k in self._find(self.parsed(key))]

    def parsed(self, key: Key) -> Key:
        if not isinstance(key, str) or _folded(key) in self.positions:
            return key
        if bounds := re.fullmatch(r"(-?\d+)?:(-?\d+)?", key):
            return slice(*(bound and int(bound) for bound in bounds.groups()))
        return int(key) if re.fullmatch(r"-\d+" if self.numbered else r"-?\d+", key) else key

    def _find(self, key: Key) -> Sequence[int]:
        if isinstance(key, slice):
            return self.everything[key]
        if isinstance(key, int):
            if self.positions.get(str(key), [key]) != [key]:
                remedy = f"Pass '{key}' for the name, or slice({key}, {key + 1}) for the position."
                raise DataError(f"{self.name}: {key} is the name of one column and the position of another. {remedy}")
            found = [self.everything[key]] if -len(self.everything) <= key < len(self.everything) else []
        else:
            found = self.positions.get(_folded(key), [])
            found = [k for k in found if self.names[k] == key] or found
        if not found:
            raise NoSuchColumnError(f"{self.name} has no column {key!r}. {self.listing}")
        if len(found) > 1:
            raise DataError(f"{self.name} has {len(found)} columns named {key!r}. Give positions instead: {found}.")
        return found


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _refuse_doubt(name: str, columns: Sequence[Column], chosen: list[int]) -> None:
    names = {(column.name or "").lower() for column in columns}
    for k in chosen:
        column, key = columns[k], _key(columns, k)
        is_coordinate = (column.name or "").lower() == "y" and "x" in names
        if LABEL_NAME.fullmatch(column.name or "") and not is_coordinate:
            doubt = "is named like a label"
        elif column.name == "" or _ID.fullmatch(column.name or ""):
            doubt = "is named like an ID"
        elif k == chosen[0] and _tells_rows_apart(column, [columns[other] for other in chosen[1:]], k):
            doubt = "has integers that tell the rows apart, like an ID"
        else:
            continue
        raise DataError(f"{name}: column {key} {doubt}. Pass label={key} or exclude={key}, or columns=':' to keep it.")
    if wide := [_key(columns, k) for k in chosen if columns[k].width > 1]:
        choices = f"{wide[0]} alone, or all of {', '.join(_key(columns, k) for k in chosen[:12])}"
        raise DataError(f"{name}: the features could be {choices}. Say which, as in columns={wide[0]}.")


def _key(columns: Sequence[Column], position: int) -> str:
    return repr(columns[position].name or position)


def _tells_rows_apart(column: Column, others: Sequence[Column], position: int) -> bool:
    """As a count of the rows does, the index of a shuffled table, or long codes."""
    values = _integers(column)
    is_long = len(values) >= (5 if column.name else 3)
    if is_long and values[0] in (0, 1) and values == list(range(values[0], values[0] + len(values))):
        return True
    if position == 0 and len(set(values)) >= SAMPLE_ROWS and not any(map(_integers, others)):
        return True
    return column.name is None and _has_codes(column) and not any(map(_has_codes, others))


def _integers(column: Column) -> list[int]:
    """Its sample, if that has only unsigned integers."""
    texts = _spelled(column)
    return list(map(int, texts)) if all(re.fullmatch(r"\d{1,99}", text) for text in texts) else []


def _has_codes(column: Column) -> bool:
    codes = {text for text in _spelled(column) if re.fullmatch(r"\d{7,}(\.0)?", text)}
    return len(codes) >= 5 and 2 * len(codes) > len(column.sample)


def _spelled(column: Column) -> list[str]:
    """np.savetxt writes an integer as 1.000e+00."""
    texts = [str(value).strip() for value in column.sample]
    return [f"{float(text):.17g}" if re.fullmatch(r"\d\.\d+e\+\d+", text) else text for text in texts]


def _in_order(name: str, columns: Sequence[Column], chosen: list[int], like: Table) -> list[int]:
    """Files are matched by name where they have names, since their columns may come in any order."""
    ours, theirs = [columns[k].name or "" for k in chosen], [column.name or "" for column in like.features.values()]
    if ours == theirs or min(len(ours), len(theirs)) < 2 or not all(ours + theirs):
        return chosen
    positions = dict(zip(map(_folded, ours), chosen))
    if sorted(positions) != sorted(map(_folded, theirs)) or len(positions) < len(ours):
        odd = sorted(set(ours) ^ set(theirs))[:6]
        remedy = f"Name the features that all files share, as in columns={theirs[0]!r}."
        raise DataError(f"{name} and {like.name} differ in the columns {odd}. {remedy}")
    return [positions[_folded(text)] for text in theirs]
