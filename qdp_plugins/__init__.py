"""Batched quantum data encoding and circuit simulation. Names load on first use, and torch with them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qdp_plugins.api.crosscheck import crosscheck
    from qdp_plugins.api.encode import encode
    from qdp_plugins.api.gram import gram
    from qdp_plugins.data import StateLoader

__all__ = ["StateLoader", "crosscheck", "encode", "gram"]

_HOMES = {"StateLoader": "data", "crosscheck": "api.crosscheck", "encode": "api.encode", "gram": "api.gram"}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("qdp-plugins")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
