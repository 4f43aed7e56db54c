"""An epoch from a file, and the commands. `python -m benchmarks.loader` shows peak memory as a file grows tenfold."""

import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import torch

import qdp_plugins as qdp
from benchmarks.harness import DEVICE, ON_GPU, Case, Rival, median_ms
from qdp_plugins.cli import main as qdp_main

# Encoding, qubits, rows and batch size. The first row is the target's; the others are untuned.
SIZES = (
    [("angle", 12, 1_000_000, 4096), ("angle", 12, 1_000_000, 64), ("amplitude", 12, 30_000, 1024)]
    if ON_GPU
    else [("angle", 12, 20_000, 1024), ("angle", 8, 100_000, 64), ("amplitude", 12, 4000, 256)]
)


def features(rows: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.1, 1, (rows, width))


def write(path: Path, x: np.ndarray) -> Path:
    """Parquet has one list column of float64, which Mahout's loader reads too."""
    if path.suffix == ".npy":
        np.save(path, x)
    elif path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file["features"] = x
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(pa.table(list(x.T), [f"f{k}" for k in range(x.shape[1])]), path)
    else:
        lists = pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1]).cast(pa.list_(pa.float64()))
        pq.write_table(pa.table({"features": lists}), path, row_group_size=2**20 // x.shape[1], use_dictionary=False)
    return path


def first_of_all(batches: Iterable[Any]) -> Any:
    """Runs the whole epoch, and keeps its first batch to compare."""
    batches = iter(batches)
    first = next(batches)
    for _ in batches:
        pass
    return first


def mahout(path: Path, encoding: str, qubits: int, rows: int, batch_size: int, streaming: bool) -> Callable[[], Any]:
    from qumat_qdp import QuantumDataLoader

    def epoch() -> Any:
        loader = QuantumDataLoader().qubits(qubits).encoding(encoding).batches(-(-rows // batch_size), batch_size)
        loader = loader.source_file(str(path), streaming).backend("rust" if ON_GPU else "pytorch")
        return first_of_all(map(torch.from_dlpack, loader))

    return epoch


def reading(path: Path) -> Callable[[], Any]:
    def read_parquet() -> Any:
        with pq.ParquetFile(path) as file:
            return first_of_all(file.iter_batches(file.metadata.row_group(0).num_rows))

    def read_hdf5() -> Any:
        with h5py.File(path) as file:
            return file["features"][:]

    readers = {".parquet": read_parquet, ".h5": read_hdf5, ".csv": lambda: first_of_all(pyarrow.csv.open_csv(path))}
    return readers.get(path.suffix, partial(np.load, path))


def encoding_alone(x: np.ndarray, encoding: str, batch_size: int) -> Callable[[], Any]:
    batches = torch.from_numpy(x).to(DEVICE).split(batch_size)
    return lambda: first_of_all(qdp.encode(batch, encoding, dtype="complex64", validate=False) for batch in batches)


def case(path: Path, encoding: str, qubits: int, rows: int, batch_size: int) -> Case:
    x = features(rows, 1 << qubits if encoding == "amplitude" else qubits)
    read, encode = reading(write(path, x)), encoding_alone(x, encoding, batch_size)
    target = 0.8 if path.suffix == ".parquet" else None
    rivals = [
        Rival("reading alone", lambda: read, compare=False),
        Rival("encoding alone", lambda: encode),
        Rival(
            "the slower of those", lambda: max(read, encode, key=partial(median_ms, seconds=0)), target, compare=False
        ),
    ]
    # Mahout reads Parquet only in its CUDA engine, so on a CPU it is timed on .npy.
    modes = {".parquet": [True, False] if ON_GPU else [], ".npy": [False]}.get(path.suffix, [])
    for streaming in modes:
        setup = partial(mahout, path, encoding, qubits, rows, batch_size, streaming)
        rivals.append(Rival("Mahout's loader" + ", streaming" * streaming, setup, 2, needs="qumat_qdp"))
    return Case(
        f"Loader, {path.suffix[1:]}, {encoding}",
        f"{qubits}x{rows}, batches of {batch_size}",
        lambda: first_of_all(qdp.StateLoader(path, encoding, batch_size, dtype="complex64")),
        rivals,
    )


def command(name: str, folder: Path, rows: int) -> Case:
    """From Parquet to a .npy file on disk, without the start of Python. By hand, all the result is held in memory."""
    source, output = write(folder / "rows.parquet", features(rows, 10)), folder / "out.npy"

    def ours() -> Any:
        with redirect_stdout(io.StringIO()):
            if qdp_main([name, str(source), "-e", "zz-feature-map", "--dtype", "complex64", "-fo", str(output)]):
                raise RuntimeError(f"qdp {name} failed")
        return np.load(output, mmap_mode="r")[:8].copy()

    def by_hand() -> Any:
        x = pq.read_table(source)["features"].combine_chunks().flatten().to_numpy().reshape(rows, -1)
        result = torch.as_tensor(getattr(qdp, name)(x, encoding="zz-feature-map", dtype="complex64")).cpu().numpy()
        with output.open("wb") as file:
            np.save(file, result)
            os.fsync(file.fileno())
        return result[:8]

    return Case(f"qdp {name}", f"10x{rows}", ours, [Rival(f"pyarrow, qdp.{name} and np.save", lambda: by_hand)])


def cases() -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            for suffix in ["parquet", "npy", *["csv"] * (size is SIZES[0]), *["h5"] * (size is SIZES[-1])]:
                yield case(Path(folder, f"features.{suffix}"), *size)
        yield command("encode", Path(folder), 20_000)
        yield command("gram", Path(folder), 2000)


def peak_mib(path: Path) -> float:
    """Run in a fresh process, on Linux."""
    first_of_all(qdp.StateLoader(path, "amplitude", 1024, shuffle=True))
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) / 1024


def main() -> None:
    print("| Format | Rows | File, MiB | Peak memory of a shuffled epoch, MiB |\n" + "|---" * 4 + "|")
    with tempfile.TemporaryDirectory() as folder, get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for suffix in ("parquet", "npy", "h5", "csv"):
            for rows in (100_000, 1_000_000):
                path = write(Path(folder, f"features.{suffix}"), features(rows, 64))
                peak = pool.apply(peak_mib, [path])
                print(f"| {suffix} | {rows:,} | {path.stat().st_size / 2**20:.0f} | {peak:.0f} |", flush=True)
                path.unlink()


if __name__ == "__main__":
    main()
