import pytest

from qdp_plugins.gram_matrices import tiles


@pytest.fixture
def tile_rows(monkeypatch):
    """Call it to cap the height of a tile."""

    def cap(rows):
        monkeypatch.setattr(tiles, "CPU_ROWS", rows)
        monkeypatch.setattr(tiles, "GPU_ROWS", rows)

    return cap
