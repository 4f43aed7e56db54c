"""URLs, on fsspec's in-memory file system and on a mock that wraps it."""

import io
import os
import sys
import traceback

import fsspec
import numpy as np
import pytest
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from torch.utils.data import DataLoader

from qdp_plugins import StateLoader
from qdp_plugins.cli import main
from qdp_plugins.urls import without_credentials
from tests.data.test_formats import X, Y, read

MEMORY = MemoryFileSystem()
URL = "locked://user:hunter2@bucket/{}?token=hunter3"


class Locked(fsspec.AbstractFileSystem):
    """Takes credentials in its URLs, and quotes them when it fails."""

    protocol, cachable = "locked", False
    failure, failing_in, bytes_read = None, None, 0

    def _inner(self, path, step):
        if step == self.failing_in:
            raise self.failure(f"no way into {path} with the password hunter2")
        return "/" + path.partition("@")[2].partition("?")[0]

    def info(self, path):
        return MEMORY.info(self._inner(path, "info"))

    def cat_file(self, path, start=None, end=None):
        data = MEMORY.cat_file(self._inner(path, "read"), start, end)
        Locked.bytes_read += len(data)
        return data


class Asynchronous(AsyncFileSystem):
    """As those of S3 and Google Cloud are, which refuse to be used after a fork."""

    protocol = "asynchronous"

    async def _info(self, path):
        return MEMORY.info(path)

    async def _cat_file(self, path, start=None, end=None):
        return MEMORY.cat_file(path, start, end)


@pytest.fixture(autouse=True)
def bucket():
    fsspec.register_implementation("locked", Locked, clobber=True)
    MEMORY.pipe("/bucket/x.csv", b"a,b\n5,2\n3,oops\n")
    yield
    MEMORY.rm("/bucket", recursive=True)


def test_every_format_reads_the_same_from_a_url(store, small_pieces):
    path = store(X, Y)
    if not isinstance(path, os.PathLike):
        pytest.skip("it is no file")
    MEMORY.put(str(path), url := f"memory://bucket/{path.name}", recursive=True)
    loader = StateLoader(url, None, 8, label="kind")
    for side in zip(*zip(loader, loader)):  # two loops at once, which must not share a position in the file
        assert [row for features, _ in side for row in features.tolist()] == X.tolist()
        assert [label for _, labels in side for label in labels.tolist()] == Y.tolist()


def test_a_url_is_streamed(monkeypatch):
    np.save(data := io.BytesIO(), np.ones((1 << 16, 128)))
    MEMORY.pipe("/bucket/x.npy", data.getvalue())
    monkeypatch.setattr(Locked, "bytes_read", 0)
    assert next(iter(StateLoader(URL.format("x.npy"), None))).shape == (64, 128)
    assert Locked.bytes_read < data.tell() / 2


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_reads_a_url():
    fsspec.register_implementation("asynchronous", Asynchronous, clobber=True)
    loader = StateLoader("asynchronous://bucket/x.csv", None, columns="a")
    batches = DataLoader(loader, batch_size=None, num_workers=1, multiprocessing_context="fork", timeout=60)
    assert [batch.tolist() for batch in batches] == [[[5], [3]]]


def shown(url):
    with pytest.raises((ValueError, OSError)) as caught:
        read(url)
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("step", ["info", "read"])
@pytest.mark.parametrize("failure", [PermissionError, FileNotFoundError, ConnectionError, RuntimeError])
def test_a_failure_shows_no_credentials(monkeypatch, step, failure):
    monkeypatch.setattr(Locked, "failure", failure)
    monkeypatch.setattr(Locked, "failing_in", step)
    text = shown(URL.format("x.csv"))
    assert "locked://bucket/x.csv" in text and "hunter" not in text


def test_bad_data_and_unknown_urls_show_no_credentials():
    MEMORY.pipe({"/bucket/x.parquet": b"junk", "/bucket/x.doc": b"junk"})
    assert "locked://bucket/x.csv, row 1 (line 3), column 'b'" in shown(URL.format("x.csv"))
    for url in [*map(URL.format, ["x.csv", "x.parquet", "x.doc", "gone.csv"]), "un" + URL.format("x.csv")]:
        assert "hunter" not in shown(url)


def test_the_commands_show_no_credentials(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    MEMORY.pipe("/bucket/y.txt", b"7\n9\n")
    url = URL.format("x.csv")
    assert main(["encode", url, "-e", "angle", "--columns", "a", "--label", URL.format("y.txt")]) == 0
    assert np.load("x.states.labels.npy").tolist() == [7, 9]
    assert main(["gram", url, "-e", "angle"]) == 2
    assert main(["encode", url, "-e", "angle", "-o", URL.format("out.npy")]) == 2
    with pytest.raises(SystemExit):
        main(["encode", "x.csv", "-e", "angle", url])
    output = "".join(capsys.readouterr())
    assert "Read locked://bucket/x.csv: 2 rows" in output and "hunter" not in output


@pytest.mark.parametrize(
    ("url", "bare"),
    [
        ("s3://KEY:a/b+c@bucket/x.csv", "s3://bucket/x.csv"),
        ("https://token@host/x.csv?signature=a/b@c", "https://host/x.csv"),
        ("https://host:80/x.csv?user=a@b&key=c", "https://host:80/x.csv"),
        ("ftp://me:a?b@host/x.csv", "ftp://host/x.csv"),
        ("hf://datasets/them/set@main/x.csv", "hf://datasets/them/set@main/x.csv"),
        ("what?.csv", "what?.csv"),
    ],
)
def test_what_is_shown_of_a_url(url, bare):
    assert without_credentials(url) == bare
