"""The processes that share one matrix, through torch.distributed."""

import atexit
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import as_device

PIECE = 1 << 22  # entries that travel, or are hashed, at a time


class RankError(RuntimeError):
    """Another rank failed, or can no longer be reached."""


class Ranks:
    """A process group, or by default this process alone.

    Every transfer comes after an `exchange`. So a rank that fails knows what the others will call next, and meets
    them there with its error.
    """

    def __init__(self, distributed: Any = False, device: Any = None) -> None:
        self.rank, self.size = 0, 1
        self.gpu: torch.device | None = None  # the one that is this rank's to use
        if distributed is False or distributed is None:
            return
        self.gpu = _own_gpu(distributed, device)
        self.group = _default_group(self.gpu) if distributed is True else distributed
        if not isinstance(self.group, dist.ProcessGroup):
            raise ValueError(f"distributed must be True, False or a process group with this rank, got {distributed!r}.")
        self.rank, self.size = dist.get_rank(self.group), dist.get_world_size(self.group)
        self.wire = self.gpu if self.gpu and "nccl" in dist.get_backend_config(self.group) else torch.device("cpu")

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error in the block on any rank raises on all of them."""
        try:
            yield
        except RankError:
            raise
        except Exception as error:
            with suppress(RankError):
                self.exchange(RankError(f"Rank {self.rank} failed with {type(error).__name__}: {error}"))
            raise
        self.exchange()

    def exchange(self, message: Any = None) -> list[Any]:
        """Every rank's message."""
        messages = [message] * self.size
        if self.size > 1:
            with self._in_contact():
                dist.all_gather_object(messages, message, self.group)
        if failures := [message for message in messages if isinstance(message, RankError)]:
            raise failures[0]
        return messages

    def require_same(self, circuits: Sequence[Circuit], *settings: Any) -> None:
        if self.size == 1:
            return
        prints = self.exchange((settings, [_fingerprint(circuit) for circuit in circuits]))
        if odd := [rank for rank, found in enumerate(prints) if found != prints[0]]:
            raise ValueError(
                f"All ranks must pass the same features, weights and settings, but rank {odd[0]} differs from rank 0. "
                "Give each rank the whole data set, and seed random weights alike."
            )

    def share(self, own: Any, shapes: Sequence[tuple[int, int] | None], dtype: torch.dtype) -> list[Any]:
        """Every rank's tensor. A rank whose shape is None has none."""
        if self.size == 1:
            return [own]
        tensors = [shape and torch.empty(shape, dtype=dtype, device=self.wire) for shape in shapes]
        if (mine := tensors[self.rank]) is not None:
            mine.copy_(own)
        self.exchange()
        with self._in_contact():
            for sender, tensor in enumerate(tensors):
                if tensor is not None:
                    dist.broadcast(tensor, group=self.group, group_src=sender)
        return tensors

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over the ranks."""
        result = tensor.clone(memory_format=torch.contiguous_format).resolve_conj()
        for piece in result.view(-1).split(PIECE):
            sent = piece.to(self.wire)
            self.exchange()
            with self._in_contact():
                dist.all_reduce(sent, group=self.group)
            piece.copy_(sent)
        return result

    @contextmanager
    def _in_contact(self) -> Iterator[None]:
        try:
            with torch.cuda.device(self.wire.index if self.wire.type == "cuda" else -1):
                yield
        except RuntimeError as error:
            raise RankError(
                f"Rank {self.rank} lost contact with the other ranks, through {type(error).__name__}: {error}"
            ) from error


def _own_gpu(group: Any, device: Any) -> torch.device | None:
    """The first that is named: by the call, by the group, as the current one, by torchrun, or by the rank."""
    if not torch.cuda.is_available():
        return None
    with suppress(ValueError):  # a bad device is refused later, where the other ranks hear of it
        if device is not None and (asked := as_device(device)).type == "cuda":
            return asked
    if bound := getattr(dist.group.WORLD if group is True else group, "bound_device_id", None):
        return bound
    local_rank = int(os.environ.get("LOCAL_RANK", dist.get_rank() if dist.is_initialized() else 0))
    return torch.device("cuda", torch.cuda.current_device() or local_rank % torch.cuda.device_count())


def _default_group(gpu: torch.device | None) -> Any:
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise ValueError(
                "distributed=True needs a process group, and there is none. Start the script with torchrun, or call "
                "torch.distributed.init_process_group first."
            )
        # NCCL refuses ranks that share a GPU.
        if gpu and dist.is_nccl_available() and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= torch.cuda.device_count():
            dist.init_process_group("nccl", device_id=gpu)
        else:
            dist.init_process_group("gloo")
        atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
    return dist.group.WORLD


def _fingerprint(circuit: Circuit) -> tuple[Any, ...]:
    checksum = zlib.crc32(repr(circuit.plan.layers).encode())
    for tensor in circuit.tensors:
        for piece in tensor.detach().split(max(1, PIECE // max(1, tensor.shape[1:].numel()))):
            checksum = zlib.crc32(piece.to("cpu", torch.complex128).numpy(force=True).tobytes(), checksum)
    return checksum, circuit.rows, circuit.plan.num_qubits, [tensor.requires_grad for tensor in circuit.tensors]
