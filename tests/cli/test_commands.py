import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import qdp_plugins as qdp
from qdp_plugins.api.crosscheck import checks
from qdp_plugins.cli import encode, main
from qdp_plugins.encodings import CATALOGUE

X = np.array([[0.1, 0.2], [0.4, 0.9], [0.1, 0.2]])
ENCODE = "encode data.csv -e angle --label kind -o out.npy"
GRAM = "gram data.csv -e angle --label kind -o out.npy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text("a,b,kind\n0.1,0.2,cat\n0.4,0.9,dog\n0.1,0.2,cat\n")


def run(line):
    return main(line.split())


def refused(line, capsys):
    """The one line of error, having checked that the folder is as it was."""
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert run(line) == 2
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("qdp: error: ")
    return message


@pytest.mark.parametrize("command", ["", "encode", "gram", "check", "info"])
def test_help_is_quick_and_lists_exit_codes(command):
    line = [sys.executable, "-X", "importtime", "-m", "qdp_plugins", *command.split(), "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    assert "exit codes" in result.stdout
    assert "torch" not in result.stderr


def test_the_catalogue_is_listed_with_its_options(capsys):
    assert run("encodings") == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [line[0] for line in lines] == list(CATALOGUE)
    assert ["angle-embedding", "rotation=X"] in lines


def test_info_says_which_backend_and_why(capsys, monkeypatch):
    monkeypatch.setenv("QDP_BACKEND", "torch")
    assert run("info") == 0
    assert "torch, because QDP_BACKEND asks for it" in capsys.readouterr().out
    monkeypatch.setenv("QDP_BACKEND", "fast")
    assert "QDP_BACKEND is 'fast'" in refused("info", capsys)


@pytest.mark.parametrize("line", ["check", "check data.csv -e zz-feature-map -O reps=1 --label kind --rows 2"])
def test_check_passes_and_fails(line, capsys, monkeypatch):
    monkeypatch.setattr(checks, "CATALOGUE", ["zz-feature-map"])
    assert run(line) == 0
    assert "zz-feature-map" in capsys.readouterr().out
    right = checks.encode_on
    monkeypatch.setattr(checks, "encode_on", lambda *arguments: right(*arguments).conj().resolve_conj())
    assert run(line) == 1


def test_check_says_where_a_failing_row_is_in_the_file(capsys):
    np.save("x.npy", np.where(np.arange(12)[:, None] == 7, 1e100, np.ones((12, 2))))
    assert run("check x.npy -e zz-feature-map") == 1
    assert capsys.readouterr().out.endswith("of the sample is x.npy, row 7.\n")


@pytest.mark.parametrize(
    ("flags", "shape"),
    [
        ("encode --columns a --columns b", (3, 4)),
        ("encode --exclude kind --exclude a", (3, 2)),
        ("gram --exclude kind --against data.csv --against data.csv", (3, 6)),
    ],
)
def test_a_repeated_flag_adds_to_its_list(flags, shape):
    assert run(f"{flags} -e angle -o out.npy data.csv") == 0
    assert np.load("out.npy").shape == shape


def test_encode(monkeypatch, capsys):
    monkeypatch.setattr(encode, "BATCH_BYTES", 64)
    options = "-O reps=3 -O entanglement=linear --bit-order big --dtype complex64"
    assert run(f"encode data.csv -e zz-feature-map --label kind --columns b,a {options}") == 0
    expected = qdp.encode(X[:, ::-1], "zz-feature-map", reps=3, bit_order="big", dtype="complex64").cpu().numpy()
    np.testing.assert_allclose(np.load("data.states.npy"), expected, atol=1e-6, strict=True)
    assert np.load("data.states.labels.npy").tolist() == ["cat", "dog", "cat"]
    assert "3 x 4 complex64" in capsys.readouterr().out
    assert sorted(os.listdir()) == ["data.csv", "data.states.labels.npy", "data.states.npy"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (ENCODE, "data.csv: 3 rows, 2 features ('a', 'b'), label 'kind', a header"),
        ("gram x.dat --format csv --label -1 -e angle", "x.dat: 1 row, 2 features (0, 1), label '-1', no header"),
        ("check x.npy -e angle", "x.npy: 3 rows, 2 features (one array), no label"),
    ],
)
def test_one_line_says_what_was_read(line, said, capsys):
    Path("x.dat").write_text("5,2,cat\n")
    np.save("x.npy", X)
    assert run(line) == 0
    assert capsys.readouterr().out.splitlines()[0] == f"Read {said}"


def test_skipped_rows_are_counted_and_take_their_labels_along(capsys):
    Path("gaps.csv").write_text("1;7\n;8\n3;9\n")
    assert run("encode gaps.csv -e basis -n 2 --label 1 --nulls skip -o out.npy") == 0
    assert capsys.readouterr().err == "qdp: warning: gaps.csv: skipped 1 bad row.\n"
    assert np.load("out.npy").tolist() == np.eye(4)[[1, 3]].tolist()
    assert np.load("out.labels.npy").tolist() == [7, 9]


def test_gram():
    assert run("gram data.csv -e zz-feature-map --exclude kind") == 0
    k = 0.121935
    np.testing.assert_allclose(np.load("data.gram.npy"), [[1, k, 1], [k, 1, k], [1, k, 1]], atol=1e-6)


@pytest.mark.parametrize(("kind", "gamma"), [("overlap", None), ("projected", 0.5)])
def test_gram_against_a_file_with_its_columns_in_another_order(kind, gamma):
    Path("other.csv").write_text("kind,b,a\ncat,0.3,0.7\n")
    assert run(f"{GRAM} --against other.csv --kind {kind}" + (f" --gamma {gamma}" if gamma else "")) == 0
    expected = qdp.gram(X, [[0.7, 0.3]], encoding="angle", kind=kind, gamma=gamma)
    np.testing.assert_allclose(np.load("out.npy"), expected, strict=True)


def test_gram_against_sparse_rows_and_with_a_file_of_labels(capsys):
    Path("a.svm").write_text("1 1:0.5 3:0.25\n")
    Path("b.svm").write_text("1 1:0.5\n2 2:1\n")
    assert run("gram a.svm --against b.svm -e angle") == 0
    np.testing.assert_allclose(
        np.load("a.gram.npy"), qdp.gram([[0.5, 0, 0.25]], np.eye(2, 3) * [0.5, 1, 0], encoding="angle")
    )
    Path("b.svm").write_text("1 0:0.5 2:1\n")
    assert "Only one side uses index 0" in refused("gram a.svm --against b.svm -e angle -f", capsys)
    for name, array in {"x": X, "y": [7, 8, 9], "z": X[:1]}.items():
        np.save(name, array)
    assert run("gram x.npy --against z.npy --label y.npy -e angle") == 0
    assert np.load("x.gram.labels.npy").tolist() == [7, 8, 9]
    assert "is an input" in refused("encode x.npy --label y.npy -e angle -f -o y.npy", capsys)


def test_gram_of_more_features_than_a_state_could_hold():
    x = np.random.default_rng(0).normal(size=(3, 100)).astype(np.float32) / 20
    np.save("x.npy", x)
    assert run("gram x.npy -e angle") == 0
    np.testing.assert_allclose(np.load("x.gram.npy"), np.prod(np.cos(x[:, None] - x) ** 2, 2), atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("encode gone.csv -e angle", "gone.csv: No such file"),
        ("encode data.csv -e angle", "pass --label 'kind' or --exclude 'kind'"),
        ("encode data.csv -e angel", "Use one of: amplitude"),
        ("encode data.csv -e basis --columns a", "needs --num-qubits"),
        ("encode data.csv -e basis --columns a -n 2", "data.csv, row 0 (line 2), column 'a': A basis index"),
        ("encode data.csv -e amplitude --label kind -n 60", "Use fewer qubits"),
        ("encode data.csv -e amplitude --label kind -n 40", "GiB of disk"),
        (f"{ENCODE} -O shuffle=True", "no option 'shuffle'"),
        (f"{ENCODE} -o out.csv", "must end in .npy"),
        (f"{ENCODE} -o nowhere/out.npy", "nowhere: No such folder"),
        (f"{GRAM} --gamma 2", "gamma belongs"),
        ("check data.csv", "--encoding amplitude"),
        ("check -e angle", "--encoding goes with a FILE"),
    ],
)
def test_errors(line, message, capsys):
    assert message in refused(line, capsys)


def test_a_late_bad_row_leaves_the_old_output(capsys, monkeypatch):
    monkeypatch.setattr("qdp_plugins.data.table.PIECE_BYTES", 200)
    np.save("x.npy", np.where(np.arange(500)[:, None] == 499, 0, np.ones((500, 2))))
    Path("out.npy").write_text("old")
    assert "x.npy, row 499" in refused("encode x.npy -e amplitude -o out.npy --force", capsys)


@pytest.mark.parametrize("line", [ENCODE, GRAM])
@pytest.mark.parametrize("name", ["out.npy", "out.labels.npy"])
def test_an_existing_file_is_kept_unless_asked(line, name, capsys):
    Path(name).write_text("old")
    assert f"{name} exists. Pass --force" in refused(line, capsys)
    assert run(f"{line} --force") == 0
    assert len(np.load(name)) == 3


@pytest.mark.parametrize("line", ["encode x.npy", "encode .", "gram data.csv --against x.npy"])
@pytest.mark.parametrize("output", ["x.npy", "link.npy"])
def test_an_input_is_never_replaced(line, output, capsys):
    np.save("x.npy", X)
    Path("link.npy").symlink_to("x.npy")
    assert "is an input" in refused(f"{line} -e angle -o {output} --force", capsys)


def test_an_output_never_joins_an_input_folder(capsys):
    assert "would become part of the input" in refused("encode . -e angle --label kind", capsys)
    Path("_out").mkdir()
    assert run("encode . -e angle --label kind -o _out/x.npy") == 0


@pytest.mark.parametrize("line", [ENCODE, GRAM])
def test_old_labels_are_not_left_beside_new_rows(line, capsys):
    assert run(line) == 0
    assert "out.labels.npy would pass for" in refused(f"{line} --force".replace("--label", "--exclude"), capsys)


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept(monkeypatch, has_links):
    def no_link(*paths):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", no_link)
    monkeypatch.setattr(os, "fsync", lambda _: Path("out.labels.npy").write_text("theirs"))
    assert run(ENCODE) == 2
    assert sorted(os.listdir()) == ["data.csv", "out.labels.npy"]
    assert Path("out.labels.npy").read_text() == "theirs"


@pytest.mark.parametrize("line", [ENCODE, GRAM])
def test_too_little_disk(line, capsys, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "out.npy: No space left on device" in refused(line, capsys)
    usage = shutil.disk_usage(".")._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "GiB of disk" in refused(line, capsys)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(number):
    stalling = (
        "import os, signal, sys, time; from qdp_plugins.cli import main; os.fsync = lambda _: time.sleep(120); "
        "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    )
    with subprocess.Popen([sys.executable, "-c", stalling, *ENCODE.split()], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not any(path.stat().st_size for path in Path().glob(".*.part")):
            time.sleep(0.05)
        process.send_signal(number)
        assert process.communicate(timeout=60)[1] == b"qdp: interrupted\n"
    assert process.returncode == 128 + number
    assert os.listdir() == ["data.csv"]
