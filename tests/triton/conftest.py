import pytest


@pytest.fixture
def on_triton(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setenv("QDP_BACKEND", "triton")
