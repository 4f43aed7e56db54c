"""`qdp encode`: each row's state, written as it is computed."""

from argparse import Namespace
from contextlib import closing

import numpy as np

from qdp_plugins.cli.output import npy_header, output_paths, require_disk, whole_or_nothing, write_labels
from qdp_plugins.cli.source import on_host, open_loader, say_what_was_read
from qdp_plugins.progress import progress
from qdp_plugins.runtime import memory

BATCH_BYTES = 1 << 25


def run(arguments: Namespace) -> int:
    paths = output_paths(arguments, "states", arguments.files)
    loader = open_loader(arguments.files, arguments)
    assert loader.named is not None
    memory.require_width(loader.named.num_qubits)
    say_what_was_read(loader, arguments)
    dtype = np.dtype(str(loader.target().dtype).removeprefix("torch."))
    rows, size = sum(loader.dataset.sizes), 1 << loader.named.num_qubits
    require_disk(paths[0], rows * size * dtype.itemsize)
    loader.batch_size = min(max(1, BATCH_BYTES // (size * dtype.itemsize)), 1 << 16)

    labels = []
    with (
        whole_or_nothing(paths, arguments.force) as files,
        progress(rows, "Encoding") as advance,
        closing(iter(loader)) as batches,
    ):
        files[0].write(npy_header((rows, size), dtype))
        for states in batches:
            if arguments.label is not None:
                states, batch_labels = states
                labels.append(on_host(batch_labels))
            files[0].write(on_host(states).data)
            advance(len(states))
        if labels:
            write_labels(files[1], labels)
    print(f"Wrote {rows:,} x {size:,} {dtype} states to {' and the labels to '.join(map(str, paths))}")
    return 0
