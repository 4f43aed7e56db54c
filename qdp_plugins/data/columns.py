"""Which columns are the features. Without `columns=`, whatever might be an index or a label stops the reading."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise

from qdp_plugins.data.table import SAMPLE_ROWS, TEXT, Column, DataError, Key, NoSuchColumnError, Request, Table

NULLS = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")
NUMBER = re.compile(r"[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf(inity)?)|true|false", re.IGNORECASE)
_WRITTEN_INDEX = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__")  # pandas' names for an index that had none
_INDEX = re.compile(r"(?i:(.*[ _.-])?(id|idx|index)|row([ _.]?(names?|number|num))?|level_\d+)|.*[a-z]I[dD]")
_LABEL = re.compile(r"(.*[ _.-])?(labels?|targets?|class)|category|outcome|y", re.IGNORECASE)


def choose(
    name: str, columns: Sequence[Column], request: Request, like: Table | None
) -> tuple[dict[int, Column], int | None]:
    """The features by position, and the label's position. `like` is the earlier file that this one must match."""
    finder = _Finder(name, columns)
    labels = finder.find([] if request.label is None else [request.label])
    if len(labels) > 1:
        raise DataError(f"{name}: the label must be one column, got {request.label!r}.")
    excluded = set(finder.find(request.exclude))
    others = {*labels, *(k for k, column in enumerate(columns) if _is_index(column))}
    if request.columns is None:
        chosen = [k for k in range(len(columns)) if k not in excluded and k not in others]
        _refuse_doubt(name, columns, chosen)
    else:  # a range leaves out the label and a stored index, and a single key means what it says
        found = ((k, key) for key in request.columns for k in finder.find([key]))
        chosen = [k for k, key in found if k not in excluded and not (k in others and finder.is_range(key))]
    if not chosen:
        raise DataError(f"{name}: no column is left for the features. {finder.listing}")
    if len(set(chosen)) < len(chosen):
        raise DataError(f"{name}: columns names a column twice, in {list(request.columns or ())}. List each once.")
    for k in chosen:
        if columns[k].dtype == TEXT and (text := _only_text(columns[k])):
            key = _key(columns, k)
            raise DataError(
                f"{name}, row {text[0]}, column {key}: {text[1]!r:.60} is not a number. "
                f"If this column is no feature, pass label={key} or exclude={key}."
            )
    if like is not None:
        chosen = _in_order(name, columns, chosen, like)
        for k, column in [*zip(chosen, like.features.values()), *zip(labels, filter(None, [like.label]))]:
            if k not in finder.positions.get(_folded(column.name or ""), [k]) and column.name:
                raise DataError(
                    f"{name} has column {column.name!r} in another place than {like.name}. "
                    "Give columns by name, not by position."
                )
    return {k: columns[k] for k in chosen}, labels[0] if labels else None


class _Finder:
    """A key is a name, a position or a slice. The command line gives the last two as text: '3' and '0:4'."""

    def __init__(self, name: str, columns: Sequence[Column]) -> None:
        # pandas stores its index after the last column, where it must not be the one that -1 finds.
        count = max((k + 1 for k, column in enumerate(columns) if not column.is_index), default=0)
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
        return [k for key in keys for k in self._find(self._parsed(key))]

    def is_range(self, key: Key) -> bool:
        return isinstance(self._parsed(key), slice)

    def _parsed(self, key: Key) -> Key:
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
                raise DataError(
                    f"{self.name}: {key} is the name of one column and the position of another. "
                    f"Pass '{key}' for the name, or slice({key}, {key + 1}) for the position."
                )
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


def _is_index(column: Column) -> bool:
    return column.is_index or bool(_WRITTEN_INDEX.fullmatch(column.name or ""))


def _refuse_doubt(name: str, columns: Sequence[Column], chosen: list[int]) -> None:
    if len(chosen) < 2:
        return
    names = {(column.name or "").lower() for column in columns}
    for k in chosen:
        column, key = columns[k], _key(columns, k)
        is_coordinate = (column.name or "").lower() == "y" and "x" in names
        if _LABEL.fullmatch(column.name or "") and not is_coordinate:
            doubt, remedy = "is named like a label", f"label={key} or exclude={key}"
        elif _INDEX.fullmatch(column.name or ""):
            doubt, remedy = "is named like an index", f"exclude={key}"
        elif k == chosen[0] and _counts_rows(column):
            doubt, remedy = "counts the rows, like an index", f"exclude={key}"
        elif k == 0 and _tells_rows_apart(column, [columns[other] for other in chosen[1:]]):
            doubt, remedy = "has a different integer in each row, like an index", f"exclude={key}"
        elif column.name == "":
            doubt, remedy = "has no name, like an index", f"exclude={key}"
        else:
            continue
        raise DataError(f"{name}: column {key} {doubt}. Pass {remedy}, or keep every column with columns=':'.")
    if wide := [k for k in chosen if columns[k].width > 1]:
        raise DataError(
            f"{name}: the features could be {_key(columns, wide[0])} alone, or all of "
            f"{', '.join(_key(columns, k) for k in chosen[:12])}. Say which, as in columns={_key(columns, wide[0])}."
        )


def _key(columns: Sequence[Column], position: int) -> str:
    return repr(columns[position].name or position)


def _integers(column: Column) -> list[int]:
    """Its sample, if that has only unsigned integers. np.savetxt writes those as 1.000e+00."""
    texts = [str(value).strip() for value in column.sample]
    texts = [f"{float(text):.17g}" if re.fullmatch(r"\d\.\d+e\+\d+", text) else text for text in texts]
    return list(map(int, texts)) if all(map(str.isdecimal, texts)) else []


def _counts_rows(column: Column) -> bool:
    values = _integers(column)
    is_long = len(values) >= (5 if column.name else 3)
    return is_long and values[0] in (0, 1) and all(b == a + 1 for a, b in pairwise(values))


def _tells_rows_apart(column: Column, others: Sequence[Column]) -> bool:
    """As the index of a filtered or shuffled table does. Among other integers, that is nothing special."""
    values = _integers(column)
    return len(set(values)) == len(values) >= SAMPLE_ROWS and not any(map(_integers, others))


def _only_text(column: Column) -> tuple[int, str] | None:
    """The first row and value of a sample that has text and no number."""
    texts = [(row, str(value).strip()) for row, value in enumerate(column.sample) if column.width == 1]
    texts = [(row, text) for row, text in texts if text not in NULLS]
    return texts[0] if texts and not any(NUMBER.fullmatch(text) for _, text in texts) else None


def _in_order(name: str, columns: Sequence[Column], chosen: list[int], like: Table) -> list[int]:
    """Files are matched by name where they have names, since their columns may come in any order."""
    ours, theirs = [columns[k].name or "" for k in chosen], [column.name or "" for column in like.features.values()]
    if ours == theirs or min(len(ours), len(theirs)) < 2 or not all(ours + theirs):
        return chosen
    positions = dict(zip(map(_folded, ours), chosen))
    if sorted(positions) != sorted(map(_folded, theirs)) or len(positions) < len(ours):
        odd = sorted(set(ours) ^ set(theirs))[:6]
        raise DataError(
            f"{name} and {like.name} differ in the columns {odd}. Name the features that all files share, "
            f"as in columns={theirs[0]!r}."
        )
    return [positions[_folded(text)] for text in theirs]
