"""StateLoader: settles the options, and encodes the blocks that an epoch reads."""

import codecs
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import accumulate
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

from qdp_plugins.api.encode import encode_on
from qdp_plugins.data.cleaning import POLICIES
from qdp_plugins.data.dataset import Dataset
from qdp_plugins.data.epoch import Epoch
from qdp_plugins.data.table import DataError, Key, Request
from qdp_plugins.data.transfer import Block, Transfer
from qdp_plugins.encodings import Encoding, find_encoding, takes_indices
from qdp_plugins.encodings import options as check
from qdp_plugins.runtime.target import Target, as_complex_dtype, as_device, resolve_target

SHUFFLE_BYTES = 1 << 25
# Small batches share a launch, up to this many bytes of states: a GPU's launch time in writes, or a CPU's cache.
LAUNCH_BYTES = {"cuda": 1 << 27, "cpu": 1 << 23}


class StateLoader(IterableDataset[Any]):
    """Streams batches of states, or of (states, labels), from files or arrays. See docs/data.md.

    Args:
        source: a file, a folder or a list of those; or an array, a data frame or a dict of arrays.
        encoding: as for `encode`. None yields the plain features.
        batch_size: rows per batch on each rank. The last batch may be smaller.
        columns: the features, as names, positions or slices. By default, all but the label and a stored index.
        exclude: columns that are not features.
        label: a column's name or position, or an array with one entry per row.
        shuffle: whether each epoch has a new order.
        seed: of the shuffle. By default, torch's own.
        shuffle_buffer: rows that the shuffle holds. By default, 32 MiB of them.
        nulls: "reject", "fill" or "skip" what is null, ragged, non-numeric or non-finite.
        fill_value: what "fill" puts in.
        header, delimiter, decimal, skip_lines, text_encoding: how a CSV file is written.
        rank, world_size: by default, those of torch.distributed.
        num_qubits, dtype, device, bit_order, validate, **options: as for `encode`.

    Attributes:
        filled, skipped: the values filled and the rows skipped in the last whole epoch.
    """

    def __init__(
        self,
        source: Any,
        encoding: Any,
        batch_size: int = 64,
        *,
        columns: Key | Iterable[Key] | None = None,
        exclude: Key | Iterable[Key] = (),
        label: Any = None,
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
        self._asked_rank, self._parent_rank = _checked_rank(rank, world_size), (0, 1)

        is_key = label is None or isinstance(label, str | Integral)
        request = Request(
            None if columns is None else _keys("columns", columns),
            _keys("exclude", exclude),
            _keys("label", label)[0] if is_key and label is not None else None,
            *_checked_dialect(header, delimiter, decimal, skip_lines, text_encoding),
            vector_is_row=encoding is not None and not takes_indices(encoding),
            batch_size=self.batch_size,
            keep_integers=encoding is None and self.dtype is None,
        )
        nulls, fill_value = check.one_of("nulls", nulls, POLICIES), check.real("fill_value", fill_value)
        self.dataset = Dataset(source, request, None if is_key else label, nulls, fill_value, self._named_encoding)
        self.shuffle_buffer = max(batch_size, SHUFFLE_BYTES // self.dataset.row_bytes)
        if shuffle_buffer is not None:
            self.shuffle_buffer = check.count("shuffle_buffer", shuffle_buffer, least=1)
        if self._rank()[1] > 1:
            self.dataset.sizes  # noqa: B018 (counted once here, and not in each worker)

    def __len__(self) -> int:
        """Batches per epoch, which is the same on every rank."""
        if not self.dataset.knows_size:
            raise TypeError("This loader has no length: a text file, a stream or nulls='skip' hides the row count.")
        return -(-sum(self.dataset.sizes) // (self.batch_size * self._rank()[1]))

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Generator[Any, None, None]:
        return self._batches(self._next_epoch(), plain=self.encoding is None)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_parent_rank": self._rank()}  # a spawned worker has no process group to ask

    def set_epoch(self, epoch: int) -> None:
        """Sets the next epoch's number, as when resuming. Otherwise each loop counts on by itself."""
        self.epoch = check.count("epoch", epoch)

    def features(self) -> Generator[Any, None, None]:
        """An epoch of the features themselves, checked as for the encoding."""
        return self._batches(self._next_epoch(), plain=True)

    def sample(self) -> tuple[Tensor, list[str]]:
        """An epoch's first batch of features, and each row's place in the source."""
        with closing(self._next_epoch().blocks(Transfer(self.target().device, can_share=False))) as blocks:
            block = next(blocks)
        size = block.sizes[0]
        return block.features[:size], [self.dataset.place(origin) for origin in block.origins[:size].tolist()]

    @property
    def named(self) -> Encoding | None:
        """The catalogue's entry, unless the encoding is None or the user's own."""
        return self.dataset.cleaner.encoding

    def target(self) -> Target:
        """Where and how precisely the next epoch is encoded."""
        device = self.device or ("cpu" if get_worker_info() else None)  # a forked worker cannot start CUDA
        like = torch.from_numpy(self.dataset.no_rows().features)
        return resolve_target(like, dtype=None if self.encoding is None else self.dtype, device=device)

    @property
    def _has_fixed_states(self) -> bool:
        """Whether none of the user's code runs in the encoding. Its weights could change from batch to batch."""
        return self.named is not None and not any(map(callable, self.options.values()))

    def _named_encoding(self, width: int) -> Encoding | None:
        if self.encoding is None or callable(self.encoding) or hasattr(self.encoding, "parameters"):
            return None
        if takes_indices(self.encoding) and width == 1 and self.num_qubits is None:
            raise ValueError(f"'{self.encoding}' needs num_qubits to encode indices. Pass it, or give rows of bits.")
        return find_encoding(self.encoding, width, self.num_qubits, self.bit_order, self.options)

    def _rank(self) -> tuple[int, int]:
        if self._asked_rank:
            return self._asked_rank
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._parent_rank if get_worker_info() else (0, 1)

    def _next_epoch(self) -> Epoch:
        rank, world_size = self._rank()
        worker = get_worker_info()
        # A DataLoader starts each epoch from fresh copies of us, but with a new seed that its workers share.
        entropy = [self.seed, self.epoch, rank, worker.seed - worker.id if worker else 0]
        self.epoch += 1
        random = np.random.default_rng(entropy) if self.shuffle else None
        workers = (worker.id, worker.num_workers) if worker else (0, 1)
        return Epoch(self.dataset, self.batch_size, (rank, world_size), workers, random, self.shuffle_buffer)

    def _batches(self, epoch: Epoch, plain: bool) -> Generator[Any, None, None]:
        target = self.target()
        with closing(epoch.blocks(Transfer(target.device, can_share=self._has_fixed_states and not plain))) as blocks:
            for block in blocks:
                if plain:
                    dtype = self.dtype if self.encoding is None else None
                    batches: Iterable[Tensor] = _split(block.features.to(dtype=dtype), block.sizes)
                else:
                    batches = self._states(block, target)
                yield from batches if block.labels is None else zip(batches, _split(block.labels, block.sizes))
        self.filled, self.skipped = epoch.filled, epoch.skipped
        if (epoch.filled or epoch.skipped) and epoch.worker == 0:
            count = epoch.filled or epoch.skipped
            done = f"filled {count:,} bad value" if epoch.filled else f"skipped {count:,} bad row"
            warnings.warn(f"{self.dataset.name}: {done}{'s' * (count > 1)}.", stacklevel=2)

    def _states(self, block: Block, target: Target) -> Iterator[Tensor]:
        named = self.named if self._has_fixed_states else None
        # Only the result shows an angle that overflows, or that a function of the user's spoils.
        needs_check = self.validate and not (named and not named.derived and block.is_moderate)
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
        place = self.dataset.place(int(origins[int(bad.byte().argmax())]))
        raise DataError(
            f"{place}: an angle or amplitude computed from this row is not finite. "
            "Rescale the features, or check the weights and any function of yours."
        )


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


def _checked_rank(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    world_size = check.count("world_size", world_size, least=1)
    rank = check.count("rank", 0 if rank is None and world_size == 1 else rank)
    if rank >= world_size:
        raise ValueError(f"rank must be below world_size, got {rank} and {world_size}.")
    return rank, world_size


def _checked_dialect(
    header: Any, delimiter: Any, decimal: Any, skip_lines: Any, text_encoding: str
) -> tuple[bool | None, str | None, str | None, int, str]:
    if header is not None and not isinstance(header, bool):  # to pandas, 0 means that there is one
        raise ValueError(f"header must be True, False or None, got {header!r}.")
    is_character = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii()
    if delimiter is not None and (not is_character or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one ASCII character, such as ';', got {delimiter!r}.")
    if decimal is not None:
        check.one_of("decimal", decimal, ".,")
    try:
        text_encoding = codecs.lookup(text_encoding).name
    except LookupError as error:
        raise ValueError(f"Unknown text_encoding {text_encoding!r}. Use a name such as 'cp1252'.") from error
    skip_lines = check.count("skip_lines", skip_lines)
    return header, delimiter, decimal, skip_lines, "utf-8-sig" if text_encoding == "utf-8" else text_encoding
