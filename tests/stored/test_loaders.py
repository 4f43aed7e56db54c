"""A saved loader gives the same batches, whichever release saved it."""

import copy
import io
import pickle
import subprocess
import sys

import fsspec
import h5py
import numpy as np
import pytest
from torch.utils.data import DataLoader

from qdp_plugins import StateLoader
from tests.stored.loaders import X, loaders, two_epochs
from tests.stored.test_pickles import OLD, PublicOnly


def assert_same(found, expected):
    for batch, old_batch in zip(found, expected, strict=True):
        for (dtype, values), (old_dtype, old_values) in zip(batch, old_batch, strict=True):
            assert dtype == old_dtype
            if "complex" in dtype:
                np.testing.assert_allclose(values, old_values, atol=1e-7 if "64" in dtype else 1e-14, rtol=0)
            else:
                assert values == old_values


def test_old_loaders_give_their_old_batches_and_are_saved_anew_without_internals(monkeypatch):
    monkeypatch.chdir(OLD)
    old, batches = (pickle.loads((OLD / name).read_bytes()) for name in ("loaders.pkl", "batches.pkl"))
    saved_again, saved_fresh = (PublicOnly(io.BytesIO(pickle.dumps(some))).load() for some in (old, loaders()))
    for some in (old, saved_again, saved_fresh):
        for loader, expected in zip(some, batches, strict=True):
            assert_same(two_epochs(loader), expected)


def test_old_loaders_open_without_their_files_in_a_process_that_has_imported_nothing():
    code = "import pickle, sys; list(pickle.load(open(sys.argv[1], 'rb'))[-1])"
    command = [sys.executable, "-c", code, OLD / "loaders.pkl"]
    done = subprocess.run(command, check=False, cwd=OLD.parents[2], capture_output=True, text=True)
    assert done.stderr.splitlines()[-1].startswith("FileNotFoundError: [Errno 2] No such file or directory: 'files/")
    assert "in __iter__" in done.stderr


def test_a_loader_is_saved_with_the_rows_that_it_reads(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["x"] = X
        columns = {"x": file["x"]}
        loader = StateLoader(columns, None)
    columns.clear()
    assert two_epochs(pickle.loads(pickle.dumps(loader))) == two_epochs(StateLoader(X, None))


def test_a_saved_url_keeps_its_credentials_out_of_messages():
    system = fsspec.filesystem("memory")
    system.pipe(url := "memory://me:secret@saved/x.csv", b"0.5,2.5\n")
    saved = pickle.dumps(StateLoader(url, None))
    system.rm(url)
    with pytest.raises(FileNotFoundError, match=r"memory://saved/x.csv") as caught:
        list(pickle.loads(saved))
    assert "secret" not in str(caught.value)


def test_a_spawned_worker_reads_the_files_that_its_parent_found(tmp_path):
    np.save(tmp_path / "1.npy", X)
    loader = StateLoader(tmp_path, None)
    np.save(tmp_path / "2.npy", X)
    (batch,) = DataLoader(loader, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert batch.tolist() == X.tolist()
    assert len(next(iter(copy.deepcopy(loader)))) == 2 * len(X)
