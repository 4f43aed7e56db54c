"""Runs Python afresh."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, cwd=ROOT, **variables):
    """On the CPU, with the default backend."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("QDP_", "TRITON_", "NUMBA_", "PYTHONPATH"))}
    environment = kept | {"CUDA_VISIBLE_DEVICES": ""} | variables
    result = subprocess.run([sys.executable, *arguments], env=environment, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
