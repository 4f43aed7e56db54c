"""What the subcommands that read files share."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qdp_plugins.cli.parser import READING_OPTIONS
from qdp_plugins.data import StateLoader
from qdp_plugins.encodings import option_names


def encoding_options(arguments: Namespace) -> dict[str, Any]:
    """Keyword arguments that `encode`, `gram`, `crosscheck` and StateLoader all take."""
    options, known = dict(arguments.option or ()), option_names(arguments.encoding)
    for name in options.keys() - known:
        remedy = f"Its options are: {', '.join(known)}." if known else "It takes none."
        raise ValueError(f"'{arguments.encoding}' has no option {name!r}. {remedy}")
    return options | _given(arguments, ("num_qubits", "bit_order", "dtype", "device"))


def open_loader(files: Sequence[Path], arguments: Namespace, **settings: Any) -> StateLoader:
    options = encoding_options(arguments) | _given(arguments, READING_OPTIONS) | settings
    return StateLoader(files, arguments.encoding, **options)


def on_host(batch: torch.Tensor | np.ndarray) -> np.ndarray:
    return batch if isinstance(batch, np.ndarray) else batch.numpy(force=True)


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}
