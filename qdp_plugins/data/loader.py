"""StateLoader: settles the options, and encodes the blocks that an epoch reads."""

import os
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import cached_property, partial
from itertools import accumulate
from multiprocessing.context import get_spawning_popen
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from qdp_plugins.api.encode import encode_on
from qdp_plugins.data.dataset import Dataset
from qdp_plugins.data.epoch import Block, Epoch
from qdp_plugins.data.files import format_of
from qdp_plugins.data.table import DataError, Key, Request
from qdp_plugins.encodings import Encoding, find_encoding, takes_amplitudes, takes_indices
from qdp_plugins.encodings import options as check
from qdp_plugins.runtime.target import Target, as_complex_dtype, as_device, resolve_target
from qdp_plugins.stored import Reopens, loader_state
from qdp_plugins.urls import is_url

SHUFFLE_BYTES = 1 << 25
# Small batches share a launch, up to this many bytes of states: a GPU's launch time in writes, or a CPU's cache.
LAUNCH_BYTES = {"cuda": 1 << 27, "cpu": 1 << 23}


class StateLoader(Reopens, IterableDataset[Any]):
    """Streams batches of states, or of (states, labels), from files or arrays. See docs/data.md.

    Args:
        source: a file, a folder, a URL or a list of those; or an array, a data frame or a dict of arrays.
        encoding, num_qubits, dtype, device, bit_order, validate, **options: as for `encode`. None yields the features.
        batch_size: rows per batch on each rank. The last batch may be smaller.
        columns, exclude: the features and what is none, as names, positions or slices.
        label: a column's name or position, or an array or a file with one entry per row.
        format: of a file with another extension, or the one kind to read in a folder.
        shuffle, seed, shuffle_buffer: a new order in each epoch; by default from torch's seed, through 32 MiB of rows.
        nulls, fill_value: "reject", "fill" or "skip" what is null, ragged, non-numeric or non-finite.
        header, delimiter, decimal, skip_lines, text_encoding, sheet: how a CSV file or a workbook is written.
        rank, world_size: by default, those of torch.distributed.

    Attributes:
        filled, skipped: the values filled and the rows skipped in the last whole epoch.
    """

    _parent_rank = (0, 1)

    def __init__(
        self,
        source: Any,
        encoding: Any,
        batch_size: int = 64,
        *,
        columns: Key | Iterable[Key] | None = None,
        exclude: Key | Iterable[Key] = (),
        label: Any = None,
        format: str | None = None,
        shuffle: bool = False,
        seed: int | None = None,
        shuffle_buffer: int | None = None,
        nulls: str = "reject",
        fill_value: float = 0,
        header: bool | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        skip_lines: int = 0,
        text_encoding: str = "utf-8",
        sheet: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        num_qubits: int | None = None,
        dtype: Any = None,
        device: Any = None,
        bit_order: str | None = None,
        validate: bool = True,
        **options: Any,
    ) -> None:
        self.encoding, self.batch_size = encoding, check.count("batch_size", batch_size, least=1)
        if isinstance(encoding, str):  # options are read for each batch, which would exhaust an iterator
            options = {name: check.frozen(value) for name, value in options.items()}
        self.num_qubits, self.bit_order, self.validate, self.options = num_qubits, bit_order, validate, options
        self.device = None if device is None else as_device(device)
        self.dtype = None if dtype is None else _as_dtype(dtype) if encoding is None else as_complex_dtype(dtype)
        if encoding is None and (options or num_qubits or bit_order):
            name = next(iter(options), "num_qubits" if num_qubits else "bit_order")
            raise ValueError(f"Plain features take no option {name!r}. Leave it out, or name an encoding.")
        self.shuffle, self.epoch, self.filled, self.skipped = shuffle, 0, 0, 0
        self.seed = torch.initial_seed() if seed is None else check.count("seed", seed)
        self._asked_rank: tuple[int, int] | None = None
        if rank is not None or world_size is not None:
            world_size = check.count("world_size", world_size, least=1)
            self._asked_rank = check.count("rank", 0 if rank is None and world_size == 1 else rank), world_size
            if self._asked_rank[0] >= world_size:
                raise ValueError(f"rank must be below world_size, got {rank} and {world_size}.")

        self._source, self._label = source, label
        self._columns = None if columns is None else _keys("columns", columns)
        self._exclude = _keys("exclude", exclude)
        self._reading: dict[str, Any] = {"format": format, "nulls": nulls, "fill_value": fill_value, "sheet": sheet}
        self._reading.update(header=header, delimiter=delimiter, decimal=decimal)
        self._reading.update(skip_lines=skip_lines, text_encoding=text_encoding)
        usual = max(batch_size, SHUFFLE_BYTES // self.dataset.row_bytes)
        self.shuffle_buffer = check.count("shuffle_buffer", usual if shuffle_buffer is None else shuffle_buffer, 1)

    @cached_property
    def dataset(self) -> Dataset:
        label = self._label
        is_file = isinstance(label, str) and (is_url(label) or (format_of(label) and os.path.isfile(label)))
        is_key = isinstance(label, str | Integral) and not is_file
        request = Request(
            self._columns,
            self._exclude,
            _keys("label", label)[0] if is_key else None,
            **self._reading,
            vector_is_row=self.encoding is not None and not takes_indices(self.encoding),
            batch_size=self.batch_size,
            keep_integers=self.encoding is None and self.dtype is None,
        )
        dataset = Dataset(self._source, request, None if is_key else label, self._named_encoding)
        self._source, self._label = dataset.source, label if is_key else dataset.given_labels  # which can be pickled
        if self._rank()[1] > 1:
            dataset.sizes  # noqa: B018 (counted once here, and not in each worker)
        return dataset

    @property
    def named(self) -> Encoding | None:
        """None for plain features and for a circuit of the user's."""
        return self.dataset.cleaner.encoding

    @property
    def _has_fixed_states(self) -> bool:
        """Where code of the user's runs in the encoding, its weights could change from batch to batch."""
        return self.named is not None and not any(map(callable, self.options.values()))

    def __len__(self) -> int:
        """Batches per epoch, which is the same on every rank."""
        if None in self.dataset.known_sizes:
            raise TypeError("This loader has no length: a text file, a stream or nulls='skip' hides the row count.")
        return -(-sum(self.dataset.sizes) // (self.batch_size * self._rank()[1]))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Generator[Any]:
        return self.batches(self.next_epoch(), plain=self.encoding is None)

    def __getstate__(self) -> dict[str, Any]:
        """The arguments and the epoch. A spawned process also gets what it could not find out, or only slowly."""
        state = {name: value for name, value in vars(self).items() if name not in ("dataset", "_parent_rank")}
        if get_spawning_popen() is None:
            return state | {"options": {name: check.thawed(value) for name, value in self.options.items()}}
        return state | {"_parent_rank": self._rank()} | ({"dataset": self.dataset} if self.dataset.files else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(loader_state(state))
        with suppress(OSError, ValueError, ImportError):  # a checkpoint opens without its data. Only reading fails.
            self.dataset  # noqa: B018 (opened once here, and not in each forked worker)

    def set_epoch(self, epoch: int) -> None:
        """Sets the next epoch's number, as when resuming. Otherwise each loop counts on by itself."""
        self.epoch = check.count("epoch", epoch)

    def target(self) -> Target:
        """Where and how precisely the next epoch is encoded."""
        device = self.device or ("cpu" if get_worker_info() else None)  # a forked worker cannot start CUDA
        like = torch.from_numpy(self.dataset.no_rows().features)
        return resolve_target(like, dtype=None if self.encoding is None else self.dtype, device=device)

    def _named_encoding(self, width: int) -> Encoding | None:
        if self.encoding is None or callable(self.encoding) or hasattr(self.encoding, "parameters"):
            return None
        if takes_indices(self.encoding) and width == 1 and self.num_qubits is None:
            raise ValueError(f"'{self.encoding}' needs num_qubits to encode indices. Pass it, or give rows of bits.")
        return find_encoding(self.encoding, width, self.num_qubits, self.bit_order, self.options)

    def _rank(self) -> tuple[int, int]:
        if not self._asked_rank and torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._asked_rank or (self._parent_rank if get_worker_info() else (0, 1))

    def next_epoch(self) -> Epoch:
        (rank, world_size), worker = self._rank(), get_worker_info()
        # A DataLoader starts each epoch from fresh copies of us, but with a new seed that its workers share.
        entropy = [self.seed, self.epoch, rank, worker.seed - worker.id if worker else 0]
        self.epoch += 1
        random = np.random.default_rng(entropy) if self.shuffle else None
        workers = (worker.id, worker.num_workers) if worker else (0, 1)
        return Epoch(self.dataset, self.batch_size, (rank, world_size), workers, random, self.shuffle_buffer)

    def batches(self, epoch: Epoch, plain: bool) -> Generator[Any]:
        target, dtype = self.target(), self.dtype if self.encoding is None else None
        # Wide rows cost as much to check as to encode, whereas on the CPU a bad row's state shows it for free.
        is_wide = takes_amplitudes(self.encoding) and self.dataset.cleaner.nulls == "reject"
        epoch.trusting = is_wide and target.device.type == "cpu" and not plain
        with closing(epoch.blocks(target.device, can_share=self._has_fixed_states and not plain)) as blocks:
            for block in blocks:
                batches = _split(block.features.to(dtype=dtype), block.sizes) if plain else self._states(block, target)
                yield from batches if block.labels is None else zip(batches, _split(block.labels, block.sizes))
        self.filled, self.skipped = epoch.filled, epoch.skipped
        if (count := epoch.filled or epoch.skipped) and epoch.workers[0] == 0:
            done = f"filled {count:,} bad value" if epoch.filled else f"skipped {count:,} bad row"
            warnings.warn(f"{self.dataset.name}: {done}{'s' * (count > 1)}.", stacklevel=2)

    def _states(self, block: Block, target: Target) -> Iterator[Tensor]:
        named = self.named if self._has_fixed_states else None
        # Only the result shows an angle that overflows, or that a function of the user's spoils.
        is_known = block.is_sound and named is not None and not named.derived
        needs_check = not is_known and (self.validate or takes_amplitudes(self.encoding))
        together = 1
        if named and not get_worker_info():
            batch_bytes = self.batch_size * target.dtype.itemsize << named.num_qubits
            together = max(1, LAUNCH_BYTES.get(target.device.type, 0) // batch_bytes)
        start = 0
        for first in range(0, len(block.sizes), together):
            sizes = block.sizes[first : first + together]
            features = block.features[start : start + sum(sizes)]
            states = self._encode(features, block.origins[start:], target, needs_check)
            start += sum(sizes)
            batches = deque([states] if len(sizes) == 1 else _split(states, sizes))
            del states  # so that a large batch is freed as soon as the caller lets go of it
            while batches:
                yield batches.popleft()

    def _encode(self, features: Tensor, origins: np.ndarray, target: Target, validate: bool) -> Tensor:
        encode = partial(encode_on, target, features, self.encoding, self.num_qubits, self.bit_order)
        try:
            return encode(validate, self.options)
        except ValueError:  # unless a row is at fault, the second call raises the same again
            bad = ~encode(False, self.options).isfinite().all(1)
            if not bad.any():
                raise
        place = self.dataset.place(int(origins[int(bad.byte().argmax())]), check=True)
        remedy = "Rescale the features, or check the weights and any function of yours."
        raise DataError(f"{place}: an angle or amplitude computed from this row is not finite. {remedy}")


def _split(values: Tensor | np.ndarray, sizes: list[int]) -> Any:
    if isinstance(values, np.ndarray):
        return np.split(values, list(accumulate(sizes[:-1])))
    if get_worker_info():  # a view would send its whole block to the main process
        return (batch.clone() for batch in values.split(sizes))
    return values.unsafe_split_with_sizes(sizes)  # views that autograd takes for separate tensors


def _keys(name: str, keys: Any) -> list[Key]:
    keys = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str) else [keys]
    for key in keys:
        if isinstance(key, bool) or not isinstance(key, str | Integral | slice):
            raise ValueError(f"{name} takes names, positions and slices, got {key!r}.")
    return [int(key) if isinstance(key, Integral) else key for key in keys]


def _as_dtype(dtype: Any) -> torch.dtype:
    found = getattr(torch, getattr(dtype, "__name__", str(dtype)).removeprefix("torch."), None)
    if not isinstance(found, torch.dtype) or not (found.is_floating_point or found.is_complex):
        raise ValueError(f"Plain features can be converted to a floating type such as float32, got {dtype!r}.")
    return found
