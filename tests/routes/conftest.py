import pytest

from qdp_plugins import caches
from qdp_plugins.routes import choice


@pytest.fixture
def force(monkeypatch):
    """Call it with "states", "cones" or "contraction" to take that route, whatever it costs."""

    def choose(route):
        monkeypatch.setattr(choice, "forced", route)
        caches.empty_caches()

    yield choose
    caches.empty_caches()
