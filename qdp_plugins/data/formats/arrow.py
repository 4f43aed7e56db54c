"""Parquet and Arrow files, and data frames: one column per feature, or a column of lists."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qdp_plugins.data.columns import choose
from qdp_plugins.data.formats.cells import FLOAT, as_text, from_arrow, parse
from qdp_plugins.data.table import (
    SAMPLE_ROWS,
    TEXT,
    Cells,
    Column,
    DataError,
    Part,
    Piece,
    Request,
    Table,
    Uneven,
    piece_rows,
)

# From some row groups (None for all), column positions and the most rows at a time, to record batches of them.
Batches = Callable[[range | None, Sequence[int], int], Iterator[pa.RecordBatch]]


def open_parquet(path: Path, request: Request, like: Table | None) -> Table:
    with pq.ParquetFile(path) as file:
        schema, footer = file.schema_arrow, file.metadata
    sizes = [footer.row_group(k).num_rows for k in range(footer.num_row_groups)]
    return _open(str(path), schema, sizes, partial(_parquet_batches, path, footer, schema.names), request, like)


def open_ipc(path: Path, request: Request, like: Table | None) -> Table:
    with pa.memory_map(str(path)) as file:
        if file.read_at(min(6, file.size()), 0) != b"ARROW1":  # the stream format, which has no table of contents
            return _open(str(path), pa.ipc.open_stream(file).schema, None, partial(_ipc_batches, path), request, like)
        schema = pa.ipc.open_file(file).schema
        count = pa.ipc.open_file(file).num_record_batches
    sizes = [sum(batch.num_rows for batch in _ipc_batches(path, range(k, k + 1), [0], 1 << 62)) for k in range(count)]
    return _open(str(path), schema, sizes, partial(_ipc_batches, path), request, like)


def open_frame(frame: Any, request: Request) -> Table:
    if hasattr(frame, "iloc"):
        frame = pa.table([_from_series(column) for _, column in frame.items()], names=list(map(str, frame.columns)))
    table = pa.table(frame)
    table = pa.Table.from_batches(table.to_batches(max_chunksize=1 << 12), table.schema)
    batches = table.to_batches()
    sizes = [batch.num_rows for batch in batches]
    return _open("The data frame", table.schema, sizes, partial(_held_batches, batches), request, None)


def _from_series(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException:  # numbers mixed with text
        return pa.array(series.map(str, na_action="ignore"), from_pandas=True)


def _parquet_batches(
    path: Path, footer: Any, names: list[str], groups: range | None, positions: Sequence[int], step: int
) -> Iterator[pa.RecordBatch]:
    wanted = [names[k] for k in positions]
    if len(set(names)) < len(names):
        raise DataError(f"{path} has several columns of one name. Write it with a different name for each.")
    # Without a buffer, or with pre-buffering, a whole row group would be held in memory.
    with pq.ParquetFile(path, metadata=footer, buffer_size=1 << 16, pre_buffer=False) as file:
        for batch in file.iter_batches(step, row_groups=groups and list(groups), columns=wanted):
            yield batch if batch.schema.names == wanted else batch.select(wanted)


def _ipc_batches(path: Path, groups: range | None, positions: Sequence[int], step: int) -> Iterator[pa.RecordBatch]:
    fields = {position: k for k, position in enumerate(sorted(positions))}
    options = pa.ipc.IpcReadOptions(included_fields=list(fields))
    with pa.OSFile(str(path)) if groups is None else pa.memory_map(str(path)) as file:
        if groups is None:
            batches = pa.ipc.open_stream(file, options=options)
        else:
            batches = map(pa.ipc.open_file(file, options=options).get_batch, groups)
        yield from _sliced(batches, [fields[k] for k in positions], step)


def _held_batches(
    batches: list[pa.RecordBatch], groups: range | None, positions: Sequence[int], step: int
) -> Iterator[pa.RecordBatch]:
    return _sliced(batches[groups.start : groups.stop] if groups else batches, positions, step)


def _sliced(batches: Iterable[pa.RecordBatch], positions: Sequence[int], step: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        chosen = batch.select(positions)
        yield from (chosen.slice(start, step) for start in range(0, batch.num_rows, step))


def _open(
    name: str, schema: pa.Schema, sizes: list[int] | None, batches: Batches, request: Request, like: Table | None
) -> Table:
    columns = _describe(schema, _head(batches, schema, sizes))
    features, label = choose(name, columns, request, like)
    features = {k: column._replace(dtype=FLOAT) if column.dtype == TEXT else column for k, column in features.items()}
    step = piece_rows(list(features.values()), request.batch_size)
    read = partial(_pieces, batches, step, features, None if label is None else (label, columns[label]))
    parts = [Part(0, None, partial(read, None))] if sizes is None else list(_parts(sizes, step, read))
    return Table(name, features, None if label is None else columns[label], parts)


def _head(batches: Batches, schema: pa.Schema, sizes: list[int] | None) -> list[pa.Array]:
    """The first rows of each column."""
    head: list[pa.RecordBatch] = []
    if sizes is None or any(sizes):
        reader = batches(None if sizes is None else range(len(sizes)), range(len(schema)), SAMPLE_ROWS)
        for batch in islice(reader, SAMPLE_ROWS):
            head.append(batch)
            if sum(map(len, head)) >= SAMPLE_ROWS:
                break
    return [_plain(column.combine_chunks()) for column in pa.Table.from_batches(head, schema).columns]


def _describe(schema: pa.Schema, head: list[pa.Array]) -> list[Column]:
    index = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ())
    columns = []
    for name, values in zip(schema.names, head):
        width = 1
        if _is_list(values.type):
            values, lengths = _flattened(values)
            width = mode(lengths[lengths > 0].tolist() or [1])
        is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or values.type == pa.bool_()
        dtype = from_arrow(values.slice(0, 0)).values.dtype if is_number else TEXT
        columns.append(Column(name, dtype, width, values.to_pylist() if width == 1 else (), name in index))
    return columns


def _parts(sizes: list[int], step: int, read: Callable[..., Any]) -> Iterator[Part]:
    """Runs of row groups, long enough to be worth opening the file for."""
    first_group = first_row = rows = 0
    for group, size in enumerate(sizes, start=1):
        rows += size
        if rows >= step or (rows and group == len(sizes)):
            yield Part(first_row, rows, partial(read, range(first_group, group)))
            first_group, first_row, rows = group, first_row + rows, 0


def _pieces(
    batches: Batches, step: int, features: dict[int, Column], label: tuple[int, Column] | None, groups: range | None
) -> Generator[Piece, None, None]:
    positions = list(dict.fromkeys([*features, *(label[:1] if label else ())]))
    columns = list(features.values())
    for batch in batches(groups, positions, step):
        uneven: dict[int, Uneven] = {}
        labels = _cells(batch.column(positions.index(label[0])), label[1], uneven) if label else None
        arrays = batch.columns[: len(columns)]
        kinds = {array.type for array in arrays}
        if len(arrays) > 1 and len(kinds) == 1 and pa.types.is_floating(kinds.pop()):  # one call, for any width
            block = batch.select(range(len(arrays))).to_tensor(null_to_nan=True, row_major=False)
            yield Piece([Cells(block.to_numpy())], labels, uneven)
        else:
            yield Piece([_cells(array, column, uneven) for array, column in zip(arrays, columns)], labels, uneven)


def _cells(values: pa.Array, column: Column, uneven: dict[int, Uneven]) -> Cells:
    """[rows, width]. Notes the rows whose lists have another length."""
    values, lengths, width = _plain(values), None, column.width
    if _is_list(values.type):
        values, lengths = _flattened(values)
    if column.dtype == TEXT:
        cells = as_text(values) if pa.types.is_string(values.type) else as_text(values.cast(pa.large_string()))
    elif pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or values.type == pa.bool_():
        cells = from_arrow(values)
    else:
        cells = parse(values.cast(pa.string()), column.dtype)
    if lengths is None or (lengths == width).all():
        return cells.map(lambda array: array.reshape(-1, width))
    odd = np.flatnonzero((lengths != width) & (lengths >= 0))
    uneven.update({int(row): Uneven(column.name, int(lengths[row]), width) for row in odd})
    inside = np.arange(width) < lengths[:, None]
    starts = np.cumsum(lengths.clip(0)) - lengths.clip(0)
    places = np.where(inside, starts[:, None] + np.arange(width), -1)
    cells = cells.map(lambda array: np.append(array, np.zeros(1, array.dtype))[places])
    return cells._replace(missing=~inside if cells.missing is None else cells.missing | ~inside)


def _plain(values: pa.Array) -> pa.Array:
    if isinstance(values, pa.ExtensionArray):
        return _plain(values.storage)
    if pa.types.is_dictionary(values.type):
        return _plain(values.dictionary_decode())
    # By way of text, which rounds correctly.
    return values.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(values.type) else values


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) and hasattr(kind, "value_type") and not pa.types.is_map(kind)


def _flattened(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values of lists of any depth, and how many each row has: -1 for a null."""
    lengths = pc.list_value_length(lists).fill_null(-1).to_numpy().astype(np.int64)
    values = _plain(lists.flatten())
    if _is_list(values.type):
        values, inner = _flattened(values)
        totals = np.append(0, np.cumsum(inner.clip(0)))[np.append(0, np.cumsum(lengths.clip(0)))]
        lengths = np.where(lengths < 0, -1, np.diff(totals))
    return values, lengths
