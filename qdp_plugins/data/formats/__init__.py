"""Opens a file or data in memory with the reader for its format. Readers are imported on first use."""

import re
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from qdp_plugins.data.formats import arrays
from qdp_plugins.data.formats.files import READERS, extension
from qdp_plugins.data.table import DataError, Part, Piece, Request, Table
from qdp_plugins.extras import require


def open_file(path: Path, request: Request, like: Table | None) -> Table:
    module, function = READERS[extension(path)]
    if module != "arrays":
        require("pyarrow", "data")
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    stamp = _stamp(path)
    if path.stat().st_size == 0:
        raise DataError(f"{path} is empty. Write it again, or leave it out.")
    with _reading(path):
        table: Table = reader(path, request, like)
    return table._replace(parts=[part._replace(read=partial(_read, path, stamp, part)) for part in table.parts])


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
        raise DataError(f"{path} is cut short, damaged or not a {extension(path)} file: {cause}.") from error
