"""What the subcommands that read files share."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from qdp_plugins.cli import printable
from qdp_plugins.cli.parser import READING_OPTIONS
from qdp_plugins.data import StateLoader
from qdp_plugins.encodings import option_names
from qdp_plugins.urls import without_credentials


def encoding_options(arguments: Namespace) -> dict[str, Any]:
    """Keyword arguments that `encode`, `gram`, `crosscheck` and StateLoader all take."""
    options, known = dict(arguments.option or ()), option_names(arguments.encoding)
    for name in options.keys() - known:
        remedy = f"Its options are: {', '.join(known)}." if known else "It takes none."
        raise ValueError(f"'{arguments.encoding}' has no option {name!r}. {remedy}")
    return options | _given(arguments, ("num_qubits", "bit_order", "dtype", "device"))


def open_loader(files: Sequence[str], arguments: Namespace, **settings: Any) -> StateLoader:
    options = encoding_options(arguments) | _given(arguments, READING_OPTIONS) | settings
    return StateLoader(files, arguments.encoding, **options)


def say_what_was_read(loader: StateLoader, arguments: Namespace) -> None:
    """One line, in which a wrong guess about the header or the columns shows."""
    dataset, rows = loader.dataset, sum(loader.dataset.sizes)
    table = dataset.tables[0]
    names = [repr(column.name or position) for position, column in table.features.items()]
    listed = ", ".join(names if len(names) <= 6 else [*names[:3], "...", *names[-2:]])
    if len(names) == 1 < dataset.width and not any(column.name for column in table.features.values()):
        listed = "one array"
    label = "no label" if table.label is None else f"label {table.label.name or without_credentials(arguments.label)!r}"
    texts = [t for t, file in zip(dataset.tables, dataset.files) if file.format in ("csv", "arff", "excel")]
    headers = sum(any(column.name is not None for column in t.features.values()) for t in texts)
    header = "no header" if not headers else "a header" if headers == len(texts) else f"a header in {headers} of them"
    counts = f"{rows:,} row{'s' * (rows != 1)}, {dataset.width:,} feature{'s' * (dataset.width != 1)}"
    print(printable(f"Read {dataset.name}: {counts} ({listed}), {label}{f', {header}' * bool(texts)}"), flush=True)


def on_host(batch: torch.Tensor | np.ndarray) -> np.ndarray:
    return batch if isinstance(batch, np.ndarray) else batch.numpy(force=True)


def _given(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}
