"""Triton writes every kernel that it compiles to a folder, and fails if it cannot."""

import os
import shutil
import tempfile
import warnings
from multiprocessing.util import Finalize

from triton import knobs


def ensure_writable_cache() -> None:
    if knobs.runtime.interpret:
        return
    folder = knobs.cache.dir
    try:
        os.makedirs(folder, exist_ok=True)
        os.rmdir(tempfile.mkdtemp(dir=folder))
    except OSError as error:
        private = tempfile.mkdtemp(prefix="qdp-kernels-")
        Finalize(None, shutil.rmtree, (private, True), exitpriority=0)  # unlike atexit, never in a forked child
        knobs.cache.dir = private
        warnings.warn(
            f"Triton cannot write to {folder!r} ({error.strerror}), so each process compiles its kernels again. "
            "Set TRITON_CACHE_DIR to a writable folder.",
            stacklevel=2,
        )
