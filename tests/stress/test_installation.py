"""The package in surroundings that lack something."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import qdp_plugins as qdp
from qdp_plugins.extras import is_installed, require


def test_a_folder_is_not_a_library(tmp_path, monkeypatch):
    (tmp_path / "only_notebooks").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert is_installed("numpy") and not is_installed("only_notebooks")
    with pytest.raises(ModuleNotFoundError, match=r'pip install "qdp-plugins\[extra\]"'):
        require("only_notebooks", "extra")


def test_libraries_that_another_thread_has_half_imported(monkeypatch):
    pennylane = pytest.importorskip("pennylane")
    for name in ("qiskit", "pandas"):
        monkeypatch.setitem(sys.modules, name, type(sys)(name))
    assert qdp.encode([0.0], lambda x: pennylane.RX(x[..., 0], 0)).tolist() == [1, 0]
    assert next(iter(qdp.StateLoader([[0.0]], encoding="angle"))).tolist() == [[1, 0]]


def test_the_version():
    assert qdp.__version__ == metadata.version("qdp-plugins")


def test_kernels_compile_without_a_writable_home(tmp_path):
    pytest.importorskip("triton")
    (tmp_path / "file").touch()  # nobody can make a folder in a file, whereas root ignores permissions
    (temporary := tmp_path / "temporary").mkdir()
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TRITON_")}
    result = subprocess.run(
        [sys.executable, "-m", "tests.triton.ahead_of_time", "sm_90", "basis 1 torch.float32"],
        env=environment | {"HOME": str(tmp_path / "file"), "TMPDIR": str(temporary)},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0 and "one_hot" in result.stdout, result.stderr
    assert result.stderr.count("Set TRITON_CACHE_DIR") == 1
    assert not list(temporary.glob("qdp-*"))
