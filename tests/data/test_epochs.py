"""Batches, shuffles, threads and workers."""

import copy
import gc
import gzip
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from qdp_plugins import StateLoader, encode
from qdp_plugins.data import epoch, table
from tests.data.test_classic_formats import idx

Y = np.arange(200)
X = np.stack([Y + 0.5, -Y], 1)


def order(batches):
    return [label for _, labels in batches for label in labels.tolist()]


@pytest.fixture
def parquet(tmp_path, small_pieces):
    pq.write_table(pa.table({"a": X[:, 0], "b": X[:, 1], "kind": Y}), tmp_path / "x.parquet", row_group_size=20)
    return tmp_path / "x.parquet"


@pytest.mark.filterwarnings("ignore:.*bad row")
@settings(max_examples=12, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    rows=st.integers(1, 40),
    group=st.integers(1, 12),
    batch_size=st.integers(1, 9),
    world_size=st.integers(1, 5),
    buffer=st.none() | st.integers(1, 50),
    spoiled=st.sets(st.integers(1, 39)),
)
def test_each_row_comes_once_with_its_label(store, small_pieces, rows, group, batch_size, world_size, buffer, spoiled):
    source = store(np.where(np.isin(Y, list(spoiled))[:, None], np.nan, X)[:rows], Y[:rows], group)
    good = [row for row in range(rows) if row not in spoiled]
    options = {"label": "kind", "shuffle": bool(buffer), "shuffle_buffer": buffer, "world_size": world_size}
    loaders = [
        StateLoader(source, None, batch_size, rank=k, seed=k, nulls="skip", **options) for k in range(world_size)
    ]
    ranks = [list(loader) for loader in loaders]
    batches = [batch for rank in ranks for batch in rank]
    assert (sorted(order(batches)) if buffer else order(batches)) == good
    assert all(x.tolist() == X[y.tolist()].tolist() and len(x) <= batch_size for x, y in batches)
    assert {len(rank) for rank in ranks} == {-(-len(good) // (batch_size * world_size))}
    assert all(len(x) for x, _ in batches) or batch_size == 1 or len(good) < world_size
    assert sum(loader.skipped for loader in loaders) == rows - len(good)


def test_length_and_last_batch(parquet, text_file):
    loader = StateLoader(parquet, "angle", 64, label="kind")
    assert isinstance(loader, torch.utils.data.IterableDataset)
    assert [len(states) for states, _ in loader] == [64, 64, 64, 8]
    assert len(loader) == 4
    assert len(StateLoader(parquet, "angle", 33, rank=2, world_size=3, label="kind")) == 3
    with pytest.raises(TypeError, match="no length"):
        len(StateLoader(text_file("5,2\n"), "angle"))


def test_the_shuffle_is_seeded_and_changes_each_epoch(parquet):
    loader = StateLoader(parquet, None, label="kind", shuffle=True, seed=1, shuffle_buffer=30)
    twin = copy.deepcopy(loader)
    first, second = order(loader), order(loader)
    assert first != second
    assert sorted(first) == sorted(second) == Y.tolist()
    twin.set_epoch(1)
    assert order(twin) == second
    assert order(StateLoader(parquet, None, label="kind", shuffle=True, seed=2, shuffle_buffer=30)) != first


def test_a_sorted_file_is_mixed_within_batches_and_ranks():
    for rank in range(2):
        loader = StateLoader(X, None, 50, label=Y >= 100, shuffle=True, seed=0, rank=rank, world_size=2)
        assert all(0.3 < labels.float().mean() < 0.7 for _, labels in loader)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_share_the_batches(parquet, persistent):
    def through_workers(**options):
        loader = StateLoader(parquet, "angle", 7, label="kind", **options)
        return DataLoader(loader, batch_size=None, num_workers=2, persistent_workers=persistent, timeout=60)

    states, labels = map(torch.cat, zip(*through_workers()))
    assert labels.tolist() == Y.tolist()
    torch.testing.assert_close(states, encode(X, "angle", device="cpu"))
    shuffled = through_workers(shuffle=True, shuffle_buffer=30, rank=0, world_size=2)
    first, second = order(shuffled), order(shuffled)
    assert first != second
    assert sorted(first) == sorted(second) == sorted(set(first))
    assert len(first) == 100


def held():
    """Reader threads, and this process's open and mapped files."""
    threads = [thread.name for thread in threading.enumerate() if thread.name.startswith("qdp")]
    links = [str(path.resolve()) for path in Path("/proc/self/fd").iterdir()]
    return "\n".join([*threads, *links, Path("/proc/self/maps").read_text()])


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs Linux")
@pytest.mark.parametrize("ending", ["break", "our error", "its error"])
def test_leaving_early_frees_threads_and_files(store, small_pieces, tmp_path, monkeypatch, ending):
    monkeypatch.setattr(epoch, "READERS", 3)
    loader = StateLoader(store(np.where(Y[:, None] == 150, np.nan, X), Y, 20), "angle", 2, label="kind")
    gc.disable()
    try:
        for _ in loader:
            assert "qdp-loader" in held() if ending == "break" else True
            if ending == "break":
                break
            if ending == "our error":
                raise KeyError
    except (KeyError, ValueError):
        assert ending != "break"
    finally:
        left = held()
        gc.enable()
    assert "qdp-loader" not in left
    assert str(tmp_path) not in left


def test_a_program_can_end_in_the_middle_of_a_loop():
    code = "import sys, qdp_plugins as qdp; sys.loop = iter(qdp.StateLoader([[1]] * 9999, None, 1)); next(sys.loop)"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, b"")


def test_loops_over_one_loader_do_not_disturb_each_other(parquet):
    loader = StateLoader(parquet, None, 8, label="kind")
    assert [order(side) for side in zip(*zip(loader, loader))] == [Y.tolist()] * 2


def test_batches_are_the_callers_to_change():
    x = X.copy()
    weight = torch.ones(2, dtype=torch.float64, requires_grad=True)
    first, second = StateLoader(x, None, 100, device="cpu")
    loss = (first * weight).sum()
    second.zero_()
    loss.backward()
    assert x.tolist() == X.tolist()
    assert weight.grad.tolist() == X[:100].sum(0).tolist()


@pytest.mark.parametrize("suffix", ["parquet", "csv", "npz", "h5", "idx.gz", "arff"])
def test_memory_is_flat_in_the_files_size(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(table, "PIECE_BYTES", 1 << 14)
    monkeypatch.setattr(epoch, "READERS", 1)

    def peak(rows):
        path, x = tmp_path / f"{rows}.{suffix}", np.random.default_rng(0).integers(9, size=(rows, 4)) + 0.5
        {
            "parquet": lambda: pq.write_table(pa.table(list(x.T), list("abcd")), path),
            "csv": lambda: path.write_text("0.5,1.5,2.5,3.5\n" * rows),
            "arff": lambda: path.write_text("@attribute a real\n" * 5 + "@data\n" + "0.5,1.5,2.5,3.5,1\n" * rows),
            "h5": lambda: h5py.File(path, "w").create_dataset("x", data=x).file.close(),
            "idx.gz": lambda: path.write_bytes(gzip.compress(idx(x.astype(">f8"), 14), 1)),
            "npz": lambda: np.savez_compressed(path, x),
        }[suffix]()
        tracemalloc.start()
        before = pa.total_allocated_bytes()
        loader = StateLoader(path, None, 512, shuffle=True, shuffle_buffer=2048)
        arrow = max(pa.total_allocated_bytes() for _ in loader) - before
        numpy = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return arrow + numpy

    small = peak(20_000)
    assert peak(200_000) < small + 1_500_000  # the features grow by 5.8 MB


def test_nothing_is_left_on_the_host_or_read_back(parquet, monkeypatch):
    monkeypatch.setenv("QDP_BACKEND", "torch")
    for encoding in ("amplitude", "zz-feature-map", None):
        batches = list(StateLoader(parquet, encoding, label="kind", device="meta"))
        assert {part.device.type for batch in batches for part in batch} == {"meta"}
    with torch.device("meta"):
        assert order(StateLoader(parquet, "angle", label="kind", device="cpu")) == Y.tolist()


def test_an_option_given_as_an_iterator_serves_every_batch():
    states = torch.cat(list(StateLoader(X[:4], "iqp-embedding", 2, pattern=zip([0], [1]))))
    torch.testing.assert_close(states, encode(X[:4], "iqp-embedding"))


def test_plain_features_take_a_dtype():
    assert next(iter(StateLoader(X, None, dtype=torch.float32))).dtype == torch.float32


def test_weights_are_read_anew_for_each_batch():
    qiskit = pytest.importorskip("qiskit")
    x, w = qiskit.circuit.Parameter("x"), qiskit.circuit.Parameter("w")
    circuit = qiskit.QuantumCircuit(1)
    circuit.ry(x + w, 0)
    weights = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    for step, states in enumerate(StateLoader(np.zeros((3, 1)), circuit, 1, inputs=[x], weights=weights)):
        assert states.requires_grad
        assert states[0, 1].item() == pytest.approx(np.sin(step / 2))
        with torch.no_grad():
            weights += 1


@pytest.mark.parametrize(
    ("encoding", "options", "message"),
    [
        ("angel", {}, "Unknown encoding"),
        ("angle", {"num_qubits": 3}, "2 features for 3 qubits"),
        ("angle", {"shufle": True}, "no option 'shufle'"),
        (None, {"shufle": True}, "no option 'shufle'"),
        ("angle", {"batch_size": 0}, "batch_size"),
        ("angle", {"nulls": "drop"}, "reject, fill, skip"),
        ("angle", {"fill_value": np.nan}, "fill_value"),
        ("angle", {"header": 0}, "header"),
        ("angle", {"delimiter": "::"}, "delimiter"),
        ("angle", {"text_encoding": "klingon"}, "text_encoding"),
        ("angle", {"rank": 2, "world_size": 2}, "below world_size"),
        ("basis", {"columns": 1}, "needs num_qubits"),
    ],
)
def test_bad_options_are_refused_at_once(encoding, options, message):
    with pytest.raises(ValueError, match=message):
        StateLoader(X, encoding, **options)
