"""Opens a file or data in memory with the reader for its format. Readers import their libraries on first use."""

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from qdp_plugins.data.files import File
from qdp_plugins.data.formats import array_files, arrays
from qdp_plugins.data.table import DataError, Part, Pieces, Request, Table
from qdp_plugins.extras import require

_ON_PYARROW = {"parquet": "arrow", "arrow": "arrow", "csv": "text", "arff": "text", "excel": "text"}  # by module


def open_file(file: File, request: Request) -> Table:
    module = array_files
    if file.format in _ON_PYARROW:
        require("pyarrow", "excel" if file.format == "excel" else "data")
        module = import_module(f"{__name__}.{_ON_PYARROW[file.format]}")
    with file.reading():
        if (stamp := _stamp(file))["size"] == 0:
            raise DataError(f"{file.name} is empty. Write it again, or leave it out.")
        table: Table = getattr(module, f"open_{file.format}", array_files.open_in_slices)(file, request)
    return table._replace(parts=[part._replace(read=partial(_read, file, stamp, part)) for part in table.parts])


def snapshot(data: Any) -> Any:
    """The same values, in a container of our own: a pandas frame, an Arrow table, or arrays."""
    if hasattr(data, "iloc") and data.ndim == 2:
        return data.copy(deep=False)
    if hasattr(data, "__arrow_c_stream__") and (hasattr(data, "schema") or hasattr(data, "columns")):
        require("pyarrow", "data")
        return import_module("pyarrow").table(data)
    members = arrays.members_of(data)
    if isinstance(data, Mapping):
        return dict(members)
    return members[0][1] if len(members) == 1 else tuple(array for _, array in members)


def open_memory(data: Any, request: Request) -> Table:
    """Of a `snapshot`."""
    if not hasattr(data, "columns"):
        return arrays.open_arrays("The array", arrays.members_of(data), request)
    if hasattr(data, "iloc") and all(isinstance(dtype, np.dtype) and dtype.kind in "biufc" for dtype in data.dtypes):
        return arrays.open_arrays("The data frame", [(str(k), v.to_numpy()) for k, v in data.items()], request)
    require("pyarrow", "data")
    return import_module(f"{__name__}.arrow").open_frame(data, request)


def _stamp(file: File) -> dict[str, Any]:
    info = file.system.info(file.path)
    return {key: info.get(key) for key in ("size", "mtime", "ETag", "etag", *(() if file.is_local else ["created"]))}


def _read(file: File, stamp: dict[str, Any], part: Part) -> Pieces:
    with file.reading():
        if _stamp(file) == stamp:
            yield from part.read()
            if _stamp(file) == stamp:  # a text file that is cut meanwhile just seems to end
                return
    raise DataError(f"{file.name} has changed since it was opened. Make a new loader for it.")
