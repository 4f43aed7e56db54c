"""Our own records as text and back, for graphs, whose nodes can hold nothing richer."""

import base64
import dataclasses
import io
import pickle
import uuid
import zlib
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
import torch

from qdp_plugins.caches import plan_cache

_PLAIN = (type(None), bool, int, float, complex, str, bytes, tuple, list, dict, frozenset, range)
_ARRAYS = (np.ndarray, np.generic, np.dtype, torch.dtype, torch.device)
_MAKERS = {  # what pickle rebuilds those with
    *(("builtins", name) for name in ("complex", "range")),
    *(("numpy", name) for name in ("dtype", "ndarray")),
    *(("numpy._core.multiarray", name) for name in ("_reconstruct", "scalar")),
    *(("torch", name) for name in ("device", "complex64", "complex128")),
}

_PROCESS = uuid.uuid4().hex
_unspelled: dict[int, Any] = {}  # users' functions, by their ids. A graph that names one may run at any time.


def spell(record: object) -> str:
    file = io.BytesIO()
    _Writer(file, protocol=4).dump(record)
    return f"{_release()} {base64.b64encode(zlib.compress(file.getvalue())).decode()}"


@plan_cache
def read(text: str) -> Any:
    release, _, content = text.partition(" ")
    if release != _release():
        raise RuntimeError(
            f"This graph was saved with qdp_plugins {release}, and this is {_release()}. "
            "Load the model's state_dict, and export or trace it again."
        )
    return _Reader(io.BytesIO(zlib.decompress(base64.b64decode(content)))).load()


@cache
def _release() -> str:
    return metadata.version("qdp-plugins")


def _is_record(kind: object) -> bool:
    is_ours = isinstance(kind, type) and kind.__module__.startswith("qdp_plugins.")
    return is_ours and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))


class _Writer(pickle.Pickler):
    def persistent_id(self, item: Any) -> tuple[str, int] | None:
        if type(item) in _PLAIN or isinstance(item, _ARRAYS) or _is_record(type(item)) or _is_record(item):
            return None
        if (getattr(item, "__module__", None), getattr(item, "__name__", None)) in _MAKERS:
            return None
        _unspelled[id(item)] = item
        return _PROCESS, id(item)

    def reducer_override(self, item: Any) -> Any:
        """Leaves out what a record has cached, and what a subclass of NumPy's arrays adds."""
        if isinstance(item, np.ndarray):
            return np.asarray(item).__reduce__()
        if dataclasses.is_dataclass(type(item)):
            return type(item), tuple([getattr(item, field.name) for field in dataclasses.fields(item) if field.init])
        return NotImplemented


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _MAKERS:
            return super().find_class(module, name)
        if module.startswith("qdp_plugins.") and _is_record(found := super().find_class(module, name)):
            return found
        raise RuntimeError(f"This graph names {module}.{name}, which is no part of a circuit. Export it again.")

    def persistent_load(self, ticket: tuple[str, int]) -> Any:
        process, number = ticket
        if process != _PROCESS:
            raise RuntimeError(
                "This graph's circuit calls a Python function, such as a data_map_func, so it runs only in the process "
                "that made it. Save the model's state_dict instead."
            )
        return _unspelled[number]
