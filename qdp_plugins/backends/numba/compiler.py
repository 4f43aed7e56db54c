"""Compiles each kernel when a plan first needs it, once for each installation."""

import contextlib
import hashlib
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np

from qdp_plugins.backends.numba.kernels import driver
from qdp_plugins.backends.numba.kernels.unrolled import WorkType
from qdp_plugins.backends.numba.kernels.work import FEATURES, Flavour, Variant
from qdp_plugins.planning import tables

# Numba's cache looks only at a function's own file. So each name holds all else that the machine code depends on.
_CONFIG = vars(numba.config)
_FILES = [Path(__file__), Path(tables.__file__), *sorted(Path(driver.__file__).parent.glob("*.py"))]
_BUILD = (
    hashlib.sha256(b"".join(map(Path.read_bytes, _FILES))).hexdigest(),
    FEATURES,
    _CONFIG["CPU_NAME"],
    _CONFIG["BOUNDSCHECK"],
)


# Tables name kernels by their place in here, so that they hold no address themselves.
ADDRESSES = np.zeros(256, np.int64)

_kept: dict[tuple[Callable[..., None], str, Variant], Any] = {}  # the dispatchers, which own the machine code
_lock = threading.Lock()


@cache
def number_of(kernel: Callable[..., None], real: str, variant: Variant) -> int:
    dispatcher = _compile(kernel, Flavour(real, variant))
    (result,) = dispatcher.overloads.values()
    with _lock:  # threads that compiled it at the same time agree on the first to finish
        if (kernel, real, variant) not in _kept:
            ADDRESSES[len(_kept)] = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
            _kept[kernel, real, variant] = dispatcher
        return list(_kept).index((kernel, real, variant))


@cache
def entry() -> Any:
    """`driver.run`, for Python or for other compiled code to call."""
    return _compile(driver.run, None)


def _compile(kernel: Callable[..., Any], flavour: Flavour | None) -> Any:
    # With a name for each flavour, processes that compile at the same time never share a file of the cache.
    function = FunctionType(kernel.__code__, kernel.__globals__)
    function.__qualname__ = f"{kernel.__name__}_{hashlib.sha256(repr((_BUILD, flavour)).encode()).hexdigest()[:16]}"
    is_entry = flavour is None
    arguments = (numba.int64,) * kernel.__code__.co_argcount if flavour is None else (WorkType(flavour), numba.int64)
    options: dict[str, Any] = {
        "nogil": is_entry,
        "no_cpython_wrapper": not is_entry,
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }
    dispatcher = numba.njit(function, error_model="numpy", **options)
    with contextlib.suppress(RuntimeError):  # no folder can be written
        dispatcher.enable_caching()
    with contextlib.suppress(OSError):  # the code is compiled before it is saved
        dispatcher.compile(arguments)
    dispatcher.disable_compile()
    return dispatcher
