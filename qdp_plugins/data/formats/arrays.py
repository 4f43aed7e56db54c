"""Tables made of arrays: one matrix, or several arrays that serve as columns."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch

from qdp_plugins.data.columns import choose
from qdp_plugins.data.table import SAMPLE_ROWS, TEXT, Column, DataError, Part, Piece, Pieces, Request, Table, piece_rows
from qdp_plugins.runtime.arrays import as_tensor

Members = Sequence[tuple[str | None, Any]]  # names, and arrays that have a shape and give rows when sliced
Load = Members | Callable[[ExitStack], Members]  # a function leaves the files that it opens on the stack


def open_arrays(name: str, load: Load, request: Request, part_pieces: int = 1) -> Table:
    """Each part loads anew, so that a mapped file's pages leave this process's memory when the part is done."""
    with ExitStack() as files:
        members = _loaded(load, files)
        is_vector = [len(array.shape) for _, array in members] == [1] and members[0][1].shape[0] > 0
        if is_vector and request.vector_is_row and members[0][0] in (None, "arr_0"):
            return open_arrays(name, [(None, as_values(members[0][1][:]).T)], request)
        columns = stored = [_describe(*member, sampled=len(members) > 1) for member in members]
        shapes = [list(array.shape) for _, array in members]
        chunk = max(((getattr(array, "chunks", None) or [1])[0] for _, array in members), default=1)  # as HDF5 packs
    if inside := len(members) == 1 and any(key != columns[0].name for key in request.keys):
        columns = [Column(None, columns[0].dtype)] * columns[0].width
    features, label = choose(name, columns, request)
    used = [0] if inside else [*features, *([] if label is None else [label])]
    for k in used:
        if not shapes[k] or shapes[k][:1] != shapes[used[0]][:1]:
            sizes = ", ".join(f"{stored[k].name or k} has shape {shapes[k]}" for k in used[:12])
            raise DataError(f"{name}: the arrays must have one entry per row, but {sizes}.")
        if k in features and columns[k].dtype == TEXT:
            raise DataError(f"{name}: features must be stored as numbers, but column {columns[k].name or k!r} is not.")
    rows = shapes[used[0]][0]
    step = piece_rows([stored[k] for k in used if inside or k in features], request.batch_size)
    length, read = step * max(part_pieces, -(-chunk // step)), partial(_pieces, load, inside, list(features), label)
    spans = [range(rows)[start : start + length] for start in range(0, rows, length)]
    parts = [Part(span.start, len(span), partial(read, span, step)) for span in spans]
    return Table(name, features, None if label is None else columns[label], parts)


def members_of(data: Any) -> Members:
    if isinstance(data, Mapping):
        return [(str(name), sliceable(value)) for name, value in data.items()]
    axes = getattr(data[0], "ndim", 0) if isinstance(data, tuple | list) and data else 0
    if axes > 1 and (isinstance(data, tuple) or len({getattr(array, "shape", None) for array in data}) > 1):
        return [(None, sliceable(array)) for array in data]  # as in (x, y), whereas a list of one shape is a stack
    if axes == 1 and isinstance(data, tuple):
        raise DataError("A tuple of 1-D arrays could hold rows or columns. Use a list for rows, or a dict for columns.")
    array = sliceable(data)
    return [(None, as_tensor(array) if array.dtype == TEXT else array)]


def sliceable(data: Any) -> Any:
    if hasattr(data, "tocsr") or isinstance(data, np.ndarray):
        return data if isinstance(data, np.ndarray) else data.tocsr()
    if hasattr(data, "iloc"):
        array = np.asarray(data)
        return data.to_numpy(object, na_value=None) if array.dtype == TEXT else array
    is_text = isinstance(data[0] if isinstance(data, list | tuple) and data else data, str)
    return np.array(data, object) if is_text else as_tensor(data).detach()


def side_by_side(blocks: Sequence[np.ndarray]) -> np.ndarray:
    join = np.ma.concatenate if any(map(np.ma.isMaskedArray, blocks)) else np.concatenate
    return blocks[0] if len(blocks) == 1 else join([block.T for block in blocks]).T


def as_values(block: Any) -> np.ndarray:
    """[rows, width] from some rows of an array of any kind, masked where a value is missing."""
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.masked_where(np.ma.getmaskarray(block).reshape(len(block), -1), as_values(block.data))
    if isinstance(block, np.ndarray) and block.dtype.kind in "OUSmM":
        block = np.char.decode(block.astype(bytes)) if block.size and isinstance(block.flat[0], bytes) else block
        block = (block.astype(str) if block.dtype.kind in "mM" else block).astype(object)
        block = np.ma.array(block, mask=np.equal(block, np.array(None)) | (block != block))
    else:
        block = as_tensor(block)
        block = (block.float() if block.dtype is torch.bfloat16 else block).numpy(force=True)
    return block.reshape(len(block), math.prod(block.shape[1:]))


def _loaded(load: Load, files: ExitStack) -> Members:
    """Each field of an array of records is a column."""
    members = load(files) if callable(load) else load
    fields = [(name, array, getattr(array.dtype, "names", None)) for name, array in members]
    return [(key or name, _Field(array, key) if key else array) for name, array, keys in fields for key in keys or [""]]


class _Field:
    def __init__(self, records: Any, name: str) -> None:
        self.records, self.name, self.shape = records, name, records.shape + records.dtype[name].shape

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.records[rows][self.name]


def _describe(name: str | None, array: Any, sampled: bool) -> Column:
    if not array.shape:
        return Column(name, TEXT, role="index")  # a note or a setting, saved beside the data
    width = math.prod(array.shape[1:])
    head = as_values(array[: SAMPLE_ROWS if width == 1 else 1])
    return Column(name, head.dtype, width, head[:, 0].tolist() if width == 1 and sampled else ())


def _pieces(load: Load, inside: bool, features: list[int], label: int | None, span: range, step: int) -> Pieces:
    """Each chosen column is a member, or with `inside`, a column of the only member."""
    with ExitStack() as files:
        arrays = [array for _, array in _loaded(load, files)]
        for rows in (slice(start, min(start + step, span.stop)) for start in span[::step]):
            if inside:
                values = as_values(arrays[0][rows])
                yield Piece(values.take(features, 1), None if label is None else values[:, [label]])
            else:
                labels = None if label is None else as_values(arrays[label][rows])
                yield Piece(side_by_side([as_values(arrays[k][rows]) for k in features]), labels)
