"""Parquet and Arrow files, and data frames: one column per feature, or a column of lists."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qdp_plugins.data.columns import choose
from qdp_plugins.data.files import File
from qdp_plugins.data.formats.arrays import side_by_side
from qdp_plugins.data.formats.cells import FLOAT, from_arrow, parse
from qdp_plugins.data.table import SAMPLE_ROWS, TEXT, Column, DataError, Part, Piece, Request, Table, Uneven, piece_rows

# From some row groups (None for a stream), column positions and a number of rows, to record batches: of those rows
# where the format can stop anywhere, and else as they were written.
Batches = Callable[[Any, list[int], int], Iterable[pa.RecordBatch]]


def open_parquet(file: File, request: Request) -> Table:
    with file.path_or_stream() as source, pq.ParquetFile(source) as parquet:
        schema, footer = parquet.schema_arrow, parquet.metadata
    if len(set(schema.names)) < len(schema):
        raise DataError(f"{file.name} has several columns of one name. Write it with a different name for each.")
    sizes = [footer.row_group(k).num_rows for k in range(footer.num_row_groups)]
    return _open(file.name, schema, sizes, partial(_parquet_batches, file, footer, schema.names), request)


def open_arrow(file: File, request: Request) -> Table:
    with file.open() as stream:
        is_stream = stream.read(6) != b"ARROW1"  # the format that has no table of contents
        stream.seek(0)
        reader = pa.ipc.open_stream(stream) if is_stream else pa.ipc.open_file(stream)
    batches = partial(_ipc_batches, file)
    sizes = None if is_stream else [len(batch) for batch in batches(range(reader.num_record_batches), [0], 0)]
    return _open(file.name, reader.schema, sizes, batches, request)


def open_frame(frame: Any, request: Request) -> Table:
    if hasattr(frame, "iloc"):
        frame = pa.table([_from_series(column) for _, column in frame.items()], names=list(map(str, frame.columns)))
    batches = (table := pa.table(frame)).to_batches(max_chunksize=1 << 12)
    return _open("The data frame", table.schema, list(map(len, batches)), partial(_held_batches, batches), request)


def _from_series(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except pa.ArrowException:  # numbers mixed with text
        return pa.array(series.map(str, na_action="ignore"), from_pandas=True)


def _parquet_batches(file: File, footer: Any, names: list[str], groups: range, positions: list[int], rows: int) -> Any:
    # Without a buffer a whole row group is held in memory, which only a remote file's slow reads are worth.
    opened = partial(pq.ParquetFile, metadata=footer, buffer_size=file.is_local << 16, pre_buffer=False)
    with file.path_or_stream() as source, opened(source) as parquet:
        wanted = [names[k] for k in positions]  # Arrow's threads share out columns, so a list column gains nothing
        for batch in parquet.iter_batches(rows, list(groups), wanted, use_threads=file.is_local and len(wanted) > 2):
            yield batch if batch.schema.names == wanted else batch.select(wanted)


def _ipc_batches(file: File, groups: range | None, positions: list[int], rows: int) -> Iterator[pa.RecordBatch]:
    options, order = pa.ipc.IpcReadOptions(included_fields=positions), np.argsort(np.argsort(positions)).tolist()
    with pa.memory_map(file.path) if file.is_local and groups else file.open() as source:
        reader = (pa.ipc.open_stream if groups is None else pa.ipc.open_file)(source, options=options)
        yield from (batch.select(order) for batch in (reader if groups is None else map(reader.get_batch, groups)))


def _held_batches(batches: list[pa.RecordBatch], groups: range, positions: list[int], rows: int) -> Any:
    return (batches[k].select(positions) for k in groups)


def _open(name: str, schema: pa.Schema, sizes: list[int] | None, batches: Batches, request: Request) -> Table:
    head, everything = [], None if sizes is None else range(len(sizes))
    for batch in batches(everything, list(range(len(schema))), SAMPLE_ROWS) if sizes is None or any(sizes) else ():
        head.append(batch[:SAMPLE_ROWS])
        if sum(map(len, head)) >= SAMPLE_ROWS:
            break
    index = json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ())
    samples = pa.Table.from_batches(head, schema).columns
    columns = [_describe(key, _plain(sample.combine_chunks()), index) for key, sample in zip(schema.names, samples)]
    features, label = choose(name, columns, request)
    features = {k: column._replace(dtype=FLOAT) if column.dtype == TEXT else column for k, column in features.items()}
    step = piece_rows(list(features.values()), request.batch_size)
    read = partial(_pieces, batches, step, features, None if label is None else (label, columns[label]))
    parts = [Part(0, None, partial(read, None))] if sizes is None else list(_parts(sizes, step, read))
    return Table(name, features, None if label is None else columns[label], parts)


def _describe(name: str, values: pa.Array, index: list[str]) -> Column:
    values, lengths = _flattened(values) if _is_list(values.type) else (values, np.ones(1, int))
    width = mode(lengths[lengths > 0].tolist() or [1])
    dtype = from_arrow(values[:0]).dtype if _is_number(values.type) else TEXT
    return Column(name, dtype, width, values.to_pylist() if width == 1 else (), "index" if name in index else None)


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
) -> Generator[Piece]:
    positions, columns = list(dict.fromkeys([*features, *(label[:1] if label else ())])), list(features.values())
    starts = np.cumsum([0, *(column.width for column in columns)]).tolist()
    for batch in (read[k : k + step] for read in batches(groups, positions, step) for k in range(0, len(read), step)):
        uneven: dict[int, Uneven] = {}
        labels = _values(batch.column(positions.index(label[0])), label[1], uneven) if label else None
        arrays = batch.columns[: len(columns)]
        kinds = {array.type for array in arrays}
        if len(arrays) > 1 and len(kinds) == 1 and pa.types.is_floating(kinds.pop()):  # one call, for any width
            block = batch.select(range(len(arrays))).to_tensor(null_to_nan=True, row_major=False)
            yield Piece(block.to_numpy(), labels, uneven)
        else:
            values = side_by_side([_values(array, column, uneven) for array, column in zip(arrays, columns)])
            yield Piece(values, labels, uneven, {k: a for k, a in zip(starts, arrays) if not _is_list(a.type)})


def _values(array: pa.Array, column: Column, uneven: dict[int, Uneven]) -> np.ndarray:
    """[rows, width]. Notes the rows whose lists have another length."""
    array, width = _plain(array), column.width
    array, lengths = _flattened(array) if _is_list(array.type) else (array, None)
    if column.dtype == TEXT:
        values = from_arrow(array.cast(pa.large_string()))
    else:
        values = from_arrow(array) if _is_number(array.type) else parse(array.cast(pa.string()), column.dtype)
    if lengths is None or (lengths == width).all():
        return values.reshape(-1, width)
    odd = np.flatnonzero((lengths != width) & (lengths >= 0))
    uneven.update({int(row): Uneven(column.name, int(lengths[row]), width) for row in odd})
    starts = np.cumsum(lengths.clip(0)) - lengths.clip(0)
    places = np.where(np.arange(width) < lengths[:, None], starts[:, None] + np.arange(width), -1)
    return np.ma.append(values, np.ma.array(np.zeros(1, values.dtype), mask=True))[places]


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()


def _plain(values: pa.Array) -> pa.Array:
    if isinstance(values, pa.ExtensionArray | pa.DictionaryArray):
        return _plain(values.storage if isinstance(values, pa.ExtensionArray) else values.dictionary_decode())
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
