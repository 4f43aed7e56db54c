import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import torch

from qdp_plugins.data import table


@pytest.fixture
def small_pieces(monkeypatch):
    """A few rows to a piece, so that small files take the paths of large ones."""
    monkeypatch.setattr(table, "PIECE_BYTES", 200)


def by_column(x, y):
    return {**{f"f{k}": x[:, k] for k in range(x.shape[1])}, "kind": y}


def by_list(x, y, fixed=False):
    lists = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])
    return pa.table({"x": lists if fixed else lists.cast(pa.list_(lists.type.value_type)), "kind": y})


def write_stream(path, x, y, group):
    data = by_list(x, y)
    with pa.ipc.new_stream(str(path), data.schema) as writer:
        writer.write_table(data, group)


def write_folder(path, x, y, group):
    path.mkdir()
    for k, start in enumerate(range(0, len(x), 3 * group)):
        data = pa.table(by_column(x[start : start + 3 * group], y[start : start + 3 * group]))
        data = data.select(data.column_names[::-1]) if k % 2 else data
        pq.write_table(data, path / f"part-{k}.parquet", row_group_size=group)
    (path / "_SUCCESS").touch()
    (path / "notes.txt").write_text("Not data.")


def write_text(separator):
    return lambda path, x, y, _: pd.DataFrame(by_column(x, y)).to_csv(path, sep=separator, index=False)


def write_records(path, x, y, group):
    np.save(path, pd.DataFrame(by_column(x, y)).to_records(index=False))


def write_hdf5(path, x, y, group):
    with h5py.File(path, "w") as file:
        file.create_dataset("train/x", data=x, chunks=(min(group, len(x)), x.shape[1]), compression="gzip")
        file["kind"], file["version"] = y, 3


def write_arff(path, x, y, group):
    header = "".join(f"@attribute {name} numeric\n" for name in by_column(x, y))
    rows = pd.DataFrame(by_column(x, y)).to_csv(header=False, index=False, na_rep="?")
    path.write_text(f"@relation test\n{header}@data\n{rows}")


# Each writes features x and labels y, named "kind", in groups of rows where the format has them, or returns a source.
SOURCES = {
    "columns.parquet": lambda path, x, y, group: pq.write_table(pa.table(by_column(x, y)), path, row_group_size=group),
    "list.parquet": lambda path, x, y, group: pq.write_table(by_list(x, y), path, row_group_size=group),
    "fixed.PARQUET": lambda path, x, y, group: pq.write_table(by_list(x, y, True), path, row_group_size=group),
    "columns.feather": lambda path, x, y, group: pa.feather.write_feather(
        pa.table(by_column(x, y)), path, chunksize=group
    ),
    "list.arrow": lambda path, x, y, group: pa.feather.write_feather(
        by_list(x, y), path, "uncompressed", chunksize=group
    ),
    "stream.arrow": write_stream,
    "table.csv": write_text(","),
    "table.TSV": write_text("\t"),
    "table.csv.gz": write_text(","),
    "table.arff": write_arff,
    "nested.h5": write_hdf5,
    "records.npy": write_records,
    "plain.npz": lambda path, x, y, _: np.savez(path, x=x, kind=y, version=3),
    "packed.npz": lambda path, x, y, _: np.savez_compressed(path, kind=y, x=np.asfortranarray(x)),
    "dict.pt": lambda path, x, y, _: torch.save({"x": torch.tensor(x), "kind": torch.tensor(y)}, path),
    "folder": write_folder,
    "pandas": lambda path, x, y, _: pd.DataFrame(by_column(x, y)),
    "pandas-lists": lambda path, x, y, _: pd.DataFrame({"x": list(x), "kind": y}),
    "arrow-table": lambda path, x, y, _: by_list(x, y),
    "dict": lambda path, x, y, _: {"x": x, "kind": y},
}


@pytest.fixture(params=SOURCES)
def store(request, tmp_path):
    """Runs the test once for each kind of source."""
    paths = (tmp_path / f"{k}-{request.param}" for k in range(1000))

    def store(x, y, group=7):
        path = next(paths)
        source = SOURCES[request.param](path, x, y, group)
        return path if source is None else source

    store.is_text = request.param.startswith("table.")
    return store


@pytest.fixture
def text_file(tmp_path):
    def write(text, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write
