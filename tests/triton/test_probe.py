"""A GPU where Triton cannot work gets the torch backend, and one warning with the reason."""

import subprocess
import warnings
from types import SimpleNamespace

import pytest
import torch

from qdp_plugins.cli import info, main
from qdp_plugins.runtime import target

probe = pytest.importorskip("qdp_plugins.backends.triton.probe")
GPU = torch.device("cuda", 0)


@pytest.fixture
def card(monkeypatch):
    """A stand-in, whose first launch raises `error`."""
    card = SimpleNamespace(capability=(9, 0), error=None, launches=0)

    def launch_once(device):
        card.launches += 1
        if card.error:
            raise card.error

    monkeypatch.delenv("QDP_BACKEND", raising=False)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: card.capability)
    monkeypatch.setattr(probe, "_launch_once", launch_once)
    for cached in (target._probe, target._warn_of_fallback):
        cached.cache_clear()
    yield card
    target._probe.cache_clear()


def fallback_reason():
    with warnings.catch_warnings(record=True, action="always") as caught:
        (name, reason), _ = target.choose_backend(GPU), target.choose_backend(GPU)
    assert name == "torch" and len(caught) == 1 and reason in str(caught[0].message)
    return reason


def test_a_working_card_is_probed_once(card):
    with warnings.catch_warnings(action="error"):
        assert [target.choose_backend(GPU)[0] for _ in range(3)] == ["triton"] * 3
    assert card.launches == 1


def test_an_old_card(card):
    card.capability = (6, 0)
    assert "this GPU has 6.0" in fallback_reason()


def test_missing_headers(card, monkeypatch, tmp_path):
    card.error = subprocess.CalledProcessError(1, "gcc")
    monkeypatch.setenv("CC", "gcc")
    monkeypatch.setitem(probe.sysconfig.get_config_vars(), "INCLUDEPY", str(tmp_path))
    assert "Python.h" in fallback_reason()


def test_a_missing_compiler(card, monkeypatch):
    card.error = RuntimeError("Failed to find C compiler.")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", "")
    assert "C compiler" in fallback_reason()


def test_any_other_failure_is_quoted(card, monkeypatch):
    card.error = AssertionError("libcuda.so cannot\nbe found")
    monkeypatch.setattr(probe, "_missing_tool", lambda: None)
    assert "AssertionError: libcuda.so cannot be found" in fallback_reason()
    monkeypatch.setenv("QDP_BACKEND", "triton")
    with pytest.raises(ValueError, match="libcuda"):
        target.choose_backend(GPU)


def test_a_full_card_is_probed_again(card):
    card.error = torch.OutOfMemoryError()
    with pytest.raises(torch.OutOfMemoryError):
        target.choose_backend(GPU)
    card.error = None
    assert target.choose_backend(GPU)[0] == "triton"


def test_info_gives_the_reason(card, monkeypatch, capsys):
    card.capability = (6, 1)
    monkeypatch.setattr(info, "default_device", lambda: GPU)
    monkeypatch.setattr(info.memory, "available", lambda device: 1 << 30)
    with warnings.catch_warnings(action="error"):
        main(["info"])
    assert "torch, because Triton needs compute capability 7.0" in capsys.readouterr().out


def test_the_test_kernel_runs(device):
    probe._launch_once(device)
