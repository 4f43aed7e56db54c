"""NumPy's and torch's files, and arrays in memory. Each holds one matrix, or several arrays that serve as columns."""

import math
import pickle
import zipfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch

from qdp_plugins.data.columns import choose
from qdp_plugins.data.table import SAMPLE_ROWS, TEXT, Cells, Column, DataError, Part, Piece, Request, Table, piece_rows
from qdp_plugins.runtime.arrays import as_tensor

Members = Sequence[tuple[str | None, Any]]  # names, and arrays that give rows when sliced


def open_npy(path: Path, request: Request, like: Table | None) -> Table:
    with path.open("rb") as file:
        _Header.read(path, file)
    return _open(str(path), partial(_map_npy, path), request, like)


def open_npz(path: Path, request: Request, like: Table | None) -> Table:
    return _open(str(path), partial(_stream_npz, path), request, like, can_seek=False)


def open_pt(path: Path, request: Request, like: Table | None) -> Table:
    return _open(str(path), partial(_map_pt, path), request, like, can_seek=zipfile.is_zipfile(path))


def open_object(name: str, data: Any, request: Request) -> Table:
    return open_members(name, _members(data), request)


def open_members(name: str, members: Members, request: Request) -> Table:
    return _open(name, partial(_held, members), request, None)


def as_cells(block: Any) -> Cells:
    """From some rows of an array of any kind. Each row is flattened."""
    missing = None
    if np.ma.isMaskedArray(block):
        block, missing = block.data, np.ma.getmaskarray(block)
    if isinstance(block, torch.Tensor):
        block = (block.float() if block.dtype is torch.bfloat16 else block).numpy(force=True)
    elif isinstance(block, np.ndarray) and block.dtype.kind in "OUSmM":
        block = (block.astype(str) if block.dtype.kind in "SmM" else block).astype(object)
        missing = np.equal(block, np.array(None)) | (block != block) | (False if missing is None else missing)
    else:
        block = as_tensor(block).numpy(force=True)
    return Cells(block, missing).map(lambda array: array.reshape(len(block), math.prod(block.shape[1:])))


def _held(members: Members, files: ExitStack) -> Members:
    return members


def _map_npy(path: Path, files: ExitStack) -> Members:
    return _members(np.load(path, mmap_mode="r", allow_pickle=False))


def _map_pt(path: Path, files: ExitStack) -> Members:
    if not zipfile.is_zipfile(path):  # torch no longer reads its old format safely
        raise DataError(f"{path} is cut short, or in the format from before torch 1.6. Save it again with torch.save.")
    try:
        return _members(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    except pickle.UnpicklingError as error:
        raise DataError(
            f"{path} is damaged, or holds Python objects, which are never unpickled. Save only tensors in it."
        ) from error


def _stream_npz(path: Path, files: ExitStack) -> Members:
    archive = files.enter_context(zipfile.ZipFile(path))
    names = [name for name in archive.namelist() if name.endswith(".npy")]
    return [(name.removesuffix(".npy"), _Stream(path, files.enter_context(archive.open(name)))) for name in names]


def _members(data: Any) -> Members:
    if isinstance(data, Mapping):
        return [(str(name), sliceable(value)) for name, value in data.items()]
    if isinstance(data, np.ndarray) and data.dtype.names:
        return [(name, data[name]) for name in data.dtype.names]
    if isinstance(data, tuple | list) and data and getattr(data[0], "ndim", 0) > 1:
        is_stack = isinstance(data, list) and len({getattr(array, "shape", None) for array in data}) == 1
        if not is_stack:  # as in (x, y)
            return [(None, sliceable(array)) for array in data]
    if isinstance(data, tuple) and data and getattr(data[0], "ndim", 0) == 1:
        raise DataError("A tuple of 1-D arrays could hold rows or columns. Use a list for rows, or a dict for columns.")
    array = sliceable(data)
    return [(None, as_tensor(array) if array.dtype == TEXT else array)]


def sliceable(data: Any) -> Any:
    if hasattr(data, "tocsr"):
        return data.tocsr()
    if isinstance(data, np.ndarray):
        return data
    if isinstance(data, torch.Tensor) or hasattr(data, "__dlpack__"):
        return as_tensor(data).detach()
    if hasattr(data, "iloc"):
        array = np.asarray(data)
        return data.to_numpy(object, na_value=None) if array.dtype == TEXT else array
    is_text = isinstance(data[0] if isinstance(data, list | tuple) and data else data, str)
    return np.array(data, object) if is_text else as_tensor(data)


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype

    @staticmethod
    def read(path: Path, file: IO[bytes]) -> "_Header":
        npy = np.lib.format
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        header = _Header(*read(file))
        if header.dtype.hasobject:
            raise DataError(f"{path} holds Python objects, which are never unpickled. Save arrays of one number type.")
        return header


class _Stream:
    """An array in a zip file, sliced from front to back. np.load would inflate it whole."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self.file = path, file
        self.header: _Header | None = None
        self.whole: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._header().shape

    def _header(self) -> _Header:
        if self.header is None:
            self.header, self.start = _Header.read(self.path, self.file), self.file.tell()
        return self.header

    def __getitem__(self, rows: Any) -> np.ndarray:
        shape, by_column, dtype = self._header()
        if by_column or not isinstance(rows, slice):
            if self.whole is None:
                self.file.seek(0)
                self.whole = np.lib.format.read_array(self.file, allow_pickle=False)
            return self.whole[rows]
        wanted, size = range(shape[0])[rows], math.prod(shape[1:]) * dtype.itemsize
        self.file.seek(self.start + wanted.start * size)
        return np.frombuffer(self.file.read(len(wanted) * size), dtype).reshape(len(wanted), *shape[1:])


class _Layout(NamedTuple):
    """Where the chosen columns are: each a member, or with `inside`, columns of the only member."""

    load: Callable[[ExitStack], Members]
    as_row: bool
    inside: bool = False
    features: Sequence[int] = ()
    label: int | None = None

    def members(self, files: ExitStack) -> Members:
        return [(name, array[None] if self.as_row else array) for name, array in self.load(files)]

    def read(self, rows: range, step: int) -> Generator[Piece, None, None]:
        with ExitStack() as files:
            arrays = [array for _, array in self.members(files)]
            for start in rows[::step]:
                yield self._piece(arrays, slice(start, min(start + step, rows.stop)))

    def _piece(self, arrays: list[Any], rows: slice) -> Piece:
        if not self.inside:
            label = None if self.label is None else as_cells(arrays[self.label][rows])
            return Piece([as_cells(arrays[k][rows]) for k in self.features], label)
        cells = as_cells(arrays[0][rows])
        label = None if self.label is None else cells.map(itemgetter((..., [self.label])))
        return Piece([cells.map(itemgetter((..., self.features)))], label)


def _open(
    name: str, load: Callable[[ExitStack], Members], request: Request, like: Table | None, can_seek: bool = True
) -> Table:
    with ExitStack() as files:
        shapes = [array.shape for _, array in load(files)]
        alone = len(shapes) == 1
        is_vector = alone and len(shapes[0]) == 1 and shapes[0][0] > 0
        layout = _Layout(load, as_row=is_vector and request.vector_is_row and _is_nameless(load(files)[0][0]))
        members = layout.members(files)
        columns = stored = list(_describe(members))
        lengths = [array.shape[0] if array.shape else None for _, array in members]
    if alone and any(key != columns[0].name for key in request.keys):
        layout, columns = layout._replace(inside=True), [Column(None, columns[0].dtype)] * columns[0].width
    features, label = choose(name, columns, request, like)
    used = [0] if layout.inside else [*features, *([] if label is None else [label])]
    for k in used:
        if (rows := lengths[k]) is None or rows != lengths[used[0]]:
            sizes = ", ".join(f"{members[k][0] or k} has shape {list(shapes[k])}" for k in used[:12])
            raise DataError(f"{name}: the arrays must have one entry per row, but {sizes}.")
        if k in features and columns[k].dtype == TEXT:
            raise DataError(f"{name}: features must be stored as numbers, but column {columns[k].name or k!r} is not.")
    assert rows is not None
    layout = layout._replace(features=list(features), label=label)
    step = piece_rows([stored[k] for k in used if layout.inside or k in features], request.batch_size)
    # Each part maps the file anew, so that its pages leave this process's memory when the part is done.
    spans = [range(start, min(start + step, rows)) for start in range(0, rows, step)] if can_seek else [range(rows)]
    parts = [Part(span.start, len(span), partial(layout.read, span, step)) for span in spans]
    return Table(name, features, None if label is None else columns[label], parts)


def _is_nameless(name: str | None) -> bool:
    return name in (None, "arr_0")


def _describe(members: Members) -> Iterator[Column]:
    for name, array in members:
        if not array.shape:
            yield Column(name, TEXT, is_index=True)  # a note or a setting, saved beside the data
            continue
        width = math.prod(array.shape[1:])
        head = as_cells(array[: SAMPLE_ROWS if width == 1 else 1]).values
        yield Column(name, head.dtype, width, head[:, 0].tolist() if width == 1 and len(members) > 1 else ())
