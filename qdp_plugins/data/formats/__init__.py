"""Finds the files of a source, and opens each with the reader for its format. Readers are imported on first use."""

import errno
import os
import re
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from qdp_plugins.data.formats import arrays
from qdp_plugins.data.table import DataError, Part, Piece, Request, Table
from qdp_plugins.extras import require

READERS = {  # extension: module and function
    **dict.fromkeys((".parquet", ".pq"), ("arrow", "open_parquet")),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), ("arrow", "open_ipc")),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"), ("text", "open_text")),
    ".npy": ("arrays", "open_npy"),
    ".npz": ("arrays", "open_npz"),
    **dict.fromkeys((".pt", ".pth"), ("arrays", "open_pt")),
}
PACKED = (".bz2", ".gz", ".gzip", ".lz4", ".snappy", ".xz", ".zip", ".zst")


def find_files(source: Any) -> list[Path]:
    """The files that a path or a list of paths stands for. Empty for data in memory."""
    paths = source if isinstance(source, list | tuple) else [source]
    if not paths:
        raise DataError("The source is an empty list. Pass at least one file or row.")
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        return []
    return [file for path in paths for file in _files_at(Path(path).expanduser())]


def open_file(path: Path, request: Request, like: Table | None) -> Table:
    module, function = READERS[_extension(path)]
    if module != "arrays":
        require("pyarrow", "data")
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    stamp = _stamp(path)
    if path.stat().st_size == 0:
        raise DataError(f"{path} is empty. Write it again, or leave it out.")
    with _reading(path):
        table: Table = reader(path, request, like)
    return table._replace(parts=[part._replace(read=partial(_read, path, stamp, part)) for part in table.parts])


def partition_value(path: Path, key: Any) -> str | None:
    """What a folder named key=value says of the file's rows, as Spark and pandas write them. A null is empty."""
    for folder in path.absolute().parents:
        name, equals, value = map(unquote, folder.name.partition("="))
        if equals and isinstance(key, str) and name.casefold() == key.casefold():
            return "" if value == "__HIVE_DEFAULT_PARTITION__" else value
    return None


def open_memory(data: Any, request: Request) -> Table:
    frame: Any = getattr(sys.modules.get("pandas"), "DataFrame", ())
    if isinstance(data, frame):
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in data.dtypes):
            columns = [(str(name), column.to_numpy()) for name, column in data.items()]
            return arrays.open_members("The data frame", columns, request)
    elif not (hasattr(data, "__arrow_c_stream__") and (hasattr(data, "schema") or hasattr(data, "columns"))):
        return arrays.open_object("The array", data, request)
    require("pyarrow", "data")
    return import_module(f"{__name__}.arrow").open_frame(data, request)


def _files_at(path: Path) -> list[Path]:
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "No such file or folder", str(path))
    if not path.is_dir():
        if _extension(path) not in READERS or not path.is_file():
            raise DataError(f"{path} is not a file of a known format. Use one of: {', '.join(READERS)}.")
        return [path]
    found = list(_walk(path, set()))
    files = sorted((file for file in found if _extension(file) in READERS), key=_natural)
    for file in (file for file in found if file.suffix.lower() in PACKED and _extension(file) not in READERS):
        if _extension(file.with_suffix("")) in READERS and not file.with_suffix("").exists():
            raise DataError(f"{file} holds data that cannot be read as it is. Unpack it, or name the files to read.")
    if not files:
        raise DataError(f"{path} holds no data files. Their names end in one of: {', '.join(READERS)}.")
    files = [file for file in files if _extension(file) != ".txt"] or files  # beside other data, those are notes
    stems: dict[str, Path] = {}
    for file in files:
        if (twin := stems.setdefault(str(file)[: -len(_extension(file))], file)) != file:
            raise DataError(f"{twin} and {file.name} may hold the same rows. Name the files to read, not the folder.")
    return files


def is_hidden(name: str) -> bool:
    """Such names are the bookkeeping of Spark, Jupyter or macOS."""
    return name[0] in "._"


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Visits each folder once. Path.rglob would pass over linked and unreadable ones without a word."""
    if (folder / "_delta_log").is_dir():
        raise DataError(f"{folder} is a Delta table, whose files also hold old and deleted rows. Export it to Parquet.")
    seen.add(folder.resolve())
    for path in sorted(path for path in folder.iterdir() if not is_hidden(path.name)):
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen:
            yield from _walk(path, seen)


def _extension(path: Path) -> str:
    return "".join(path.suffixes[-2:]).lower() if path.suffix.lower() == ".gz" else path.suffix.lower()


def _natural(path: Path) -> list[Any]:
    """Puts part-2 before part-10."""
    return [int(text) if k % 2 else text for k, text in enumerate(re.split(r"(\d+)", str(path)))]


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _read(path: Path, stamp: tuple[int, int], part: Part) -> Generator[Piece, None, None]:
    _require_unchanged(path, stamp)
    with _reading(path):
        yield from part.read()
    _require_unchanged(path, stamp)  # a text file that is cut meanwhile just seems to end


def _require_unchanged(path: Path, stamp: tuple[int, int]) -> None:
    if _stamp(path) != stamp:
        raise DataError(f"{path} has changed since it was opened. Make a new loader for it.")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Libraries meet a damaged file with errors of every class."""
    try:
        yield
    except (DataError, FileNotFoundError, PermissionError, MemoryError):
        raise
    except UnicodeError as error:
        raise DataError(
            f"{path} is not in the expected character set ({error}). Save it as UTF-8, or name the set, "
            "as in text_encoding='cp1252' or text_encoding='utf-16'."
        ) from error
    except Exception as error:
        cause = re.split(r"\.\s|\n", str(error))[0].rstrip(".") or type(error).__name__
        raise DataError(f"{path} is cut short, damaged or not a {_extension(path)} file: {cause}.") from error
