"""`qdp gram`: the kernel matrix, written tile by tile. Only the features are held in memory."""

import os
from argparse import Namespace
from typing import IO, Any

import numpy as np
import torch

from qdp_plugins.api.gram import gram
from qdp_plugins.cli.output import npy_header, output_paths, require_disk, whole_or_nothing, write_labels
from qdp_plugins.cli.source import encoding_options, on_host, open_loader, say_what_was_read
from qdp_plugins.data import StateLoader
from qdp_plugins.data.files import find_files
from qdp_plugins.data.formats.array_files import libsvm_indices

READING: dict[str, Any] = {"device": "cpu", "batch_size": 1 << 12}


def run(arguments: Namespace) -> int:
    paths = output_paths(arguments, "gram", [*arguments.files, *(arguments.against or ())])
    options = encoding_options(arguments)
    reading = READING | _libsvm_columns(arguments)
    loaders = [open_loader(arguments.files, arguments, **reading)]
    if arguments.against:
        loaders.append(_open_against(arguments, loaders[0], reading))
    for loader in loaders:
        say_what_was_read(loader, arguments)
    shape = sum(loaders[0].dataset.sizes), sum(loaders[-1].dataset.sizes)
    precision = torch.promote_types(loaders[0].target().dtype, loaders[-1].target().dtype)
    dtype = torch.empty(0, dtype=precision if arguments.kind == "overlap" else precision.to_real()).numpy().dtype
    require_disk(paths[0], shape[0] * shape[1] * dtype.itemsize)
    features, labels = zip(*map(_read, loaders))

    with whole_or_nothing(paths, arguments.force) as files:
        matrix = _reserve(files[0], shape, dtype)
        gram(*features, encoding=arguments.encoding, kind=arguments.kind, gamma=arguments.gamma, out=matrix, **options)
        matrix.flush()
        del matrix  # Windows cannot rename a mapped file
        if labels[0]:
            write_labels(files[1], labels[0])
    places = " and the labels to ".join(map(str, paths))
    print(f"Wrote the {shape[0]:,} x {shape[1]:,} {dtype} {arguments.kind} matrix to {places}")
    return 0


def _libsvm_columns(arguments: Namespace) -> dict[str, Any]:
    """Such a file shows only the indices that it uses, so the two sides must agree on them."""
    sides = [find_files(side, arguments.format) for side in (arguments.files, arguments.against) if side]
    if len(sides) < 2 or any(file.format != "libsvm" for files in sides for file in files):
        return {}
    ours, theirs = map(libsvm_indices, sides)
    if ours.start != theirs.start:
        raise ValueError(
            "Only one side uses index 0, so their features may not line up. Save both with indices from 1."
        )
    return {"columns": arguments.columns or slice(1, 1 + max(len(ours), len(theirs)))}


def _open_against(arguments: Namespace, first: StateLoader, reading: dict[str, Any]) -> StateLoader:
    """With its columns in the first source's order, where both have names."""
    if first.dataset.given_labels is not None:  # a file of labels goes with the first source's rows
        reading = reading | {"label": None}
    loader = open_loader(arguments.against, arguments, **reading)
    ours, theirs = ([c.name for c in side.dataset.tables[0].features.values()] for side in (first, loader))
    if ours == theirs or len(ours) < 2 or len(ours) != len(theirs) or not all(ours + theirs):
        return loader
    return open_loader(arguments.against, arguments, **reading | {"columns": ours})


def _read(loader: StateLoader) -> tuple[np.ndarray, list[np.ndarray]]:
    features = np.empty((sum(loader.dataset.sizes), loader.dataset.width), loader.dataset.cleaner.dtype)
    labels, start = [], 0
    for batch in loader.batches(loader.next_epoch(), plain=True):
        if isinstance(batch, tuple):
            labels.append(on_host(batch[1]))
            batch = batch[0]
        features[start : (start := start + len(batch))] = on_host(batch)
    return features, labels


def _reserve(file: IO[bytes], shape: tuple[int, int], dtype: np.dtype) -> np.memmap:
    """Takes the disk space now. A disk that fills under a mapped file kills the process, with no error to catch."""
    offset = file.write(npy_header(shape, dtype))
    file.flush()
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), offset, shape[0] * shape[1] * dtype.itemsize)
    return np.memmap(file, dtype, "r+", offset, shape)
