"""Features to state vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.api.binding import bind
from qdp_plugins.api.direct import encode_directly
from qdp_plugins.bridges.torch.execution import compute_states
from qdp_plugins.bridges.torch.operator import Job, as_node
from qdp_plugins.encodings import as_rows, check_features, count_qubits
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import as_tensor, has_nan, plain_rows
from qdp_plugins.runtime.target import Target, resolve_target
from qdp_plugins.torch_modes import in_graph, refuse_graph, uncompiled


@uncompiled
def encode(
    x: Any,
    encoding: Any,
    num_qubits: int | None = None,
    *,
    dtype: Any = None,
    device: Any = None,
    bit_order: str | None = None,
    validate: bool = True,
    **options: Any,
) -> Tensor:
    """Encodes each row of `x` as a quantum state, differentiably.

    Args:
        x: [rows, features] or one row, as a list, a data frame, or a NumPy, torch or JAX array.
        encoding: a name from docs/encodings.md, a Qiskit circuit or a PennyLane function.
        num_qubits: by default, the fewest that fit the features.
        dtype: complex64 or complex128. By default, complex64 for input of single precision or less.
        device: by default the GPU that `x` is on, else any GPU, else the CPU.
        bit_order: "little" puts qubit 0 on the lowest bit of the index, "big" on the highest.
        validate: False skips the read-back that finds bad rows. Their states then hold NaN.
        **options: the encoding's own.

    Returns:
        A tensor of shape [rows, 2**n], or [2**n] for one unbatched row.

    Raises:
        ValueError: for a bad row, width, name or option, or a result that cannot fit in memory.
    """
    features = as_tensor(x)
    target = resolve_target(features, dtype=dtype, device=device)
    if in_graph():
        if not isinstance(encoding, str):
            refuse_graph("A circuit that serves as an encoding")
        job = _Job(encoding, num_qubits, target.dtype, target.device, bit_order, validate, options)
        return as_node(job, [features])[0]
    return encode_on(target, features, encoding, num_qubits, bit_order, validate, options)


@dataclass(frozen=True, eq=False)
class _Job(Job):
    """A call of `encode` in a graph."""

    encoding: str
    num_qubits: int | None
    dtype: torch.dtype
    device: torch.device
    bit_order: str | None
    validate: bool
    options: dict[str, Any]

    def results(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        target = resolve_target(dtype=self.dtype, device=self.device)
        return [
            encode_on(target, tensors[0], self.encoding, self.num_qubits, self.bit_order, self.validate, self.options)
        ]

    def blank(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        features, batched = as_rows(tensors[0], self.encoding, self.num_qubits)
        size = 1 << count_qubits(self.encoding, int(features.shape[1]), self.num_qubits)
        return [torch.empty((*features.shape[:batched], size), dtype=self.dtype, device=self.device)]


def encode_on(
    target: Target,
    features: Tensor,
    encoding: Any,
    num_qubits: int | None,
    bit_order: str | None,
    validate: bool,
    options: dict[str, Any],
) -> Tensor:
    if not options and (states := encode_directly(target, features, encoding, num_qubits, bit_order)) is not None:
        return states
    features, batched = as_rows(features, encoding, num_qubits)
    if isinstance(encoding, str) and (options or features.shape[1] > memory.MAX_QUBITS):
        _require_room(len(features), count_qubits(encoding, features.shape[1], num_qubits), target)
    features = features.to(target.device)
    circuit, named = bind(features, encoding, num_qubits, bit_order, options)
    states = compute_states(circuit, target)
    if validate:
        # In a named encoding a bad row's first amplitude is NaN, so good input costs one small read. A user's circuit
        # may ignore a feature, or spoil only some amplitudes.
        witness = states[:, 0] if named else states.detach().sum(1).where(features.isfinite().all(1), math.nan)
        if has_nan(witness):
            check_features(features, named)
            row = int(plain_rows(witness[:, None]).isnan().byte().argmax())
            raise ValueError(
                f"An angle or amplitude computed from row {row} is not finite. "
                "Rescale the features, or check the weights and any function of yours."
            )
    return states if batched else states[0]


def _require_room(rows: int, num_qubits: int, target: Target) -> None:
    """Execution refuses too, but only after binding, which takes long for very wide rows and for derived angles."""
    memory.require_width(num_qubits)
    size = rows * target.dtype.itemsize << num_qubits
    if not memory.fits(size, target.device):
        what = f"The result for {rows:,} rows of {num_qubits} qubits"
        memory.require(size, target.device, what, "Use fewer rows or qubits at a time, or single precision.")
