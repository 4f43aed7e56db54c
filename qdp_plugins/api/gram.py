"""Features to kernel matrices."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.api.binding import bind
from qdp_plugins.encodings import Encoding, as_rows, check_features, count_qubits, find_encoding, takes_indices
from qdp_plugins.encodings import options as check
from qdp_plugins.encodings.rows import rules
from qdp_plugins.gram_matrices import KINDS, Gram, Ranks, settled_gamma
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import resolve_target
from qdp_plugins.runtime.transforms import is_traced
from qdp_plugins.torch_modes import refuse_graph, uncompiled

CHECKED_AT_ONCE = 1 << 20  # features
WIDEST_ONE_HOT = 10  # qubits; wider basis states are multiplied as product states


@uncompiled
def gram(
    x: Any,
    y: Any = None,
    *,
    encoding: Any,
    num_qubits: int | None = None,
    kind: str = "fidelity",
    gamma: float | None = None,
    dtype: Any = None,
    device: Any = None,
    bit_order: str | None = None,
    validate: bool = True,
    out: np.ndarray | None = None,
    distributed: Any = False,
    **options: Any,
) -> Any:
    """The quantum kernel of each row of `x` with each row of `y`, differentiably.

    Args:
        x: [rows, features] or one row, as a list, a data frame, or a NumPy, torch or JAX array.
        y: the same. By default `x`, which halves the work and gives exact symmetry and a diagonal of exactly 1.
        encoding: a name from docs/encodings.md, a Qiskit circuit or a PennyLane function.
        num_qubits: by default, the fewest that fit the features.
        kind: "fidelity" is |<x|y>|^2, "overlap" is the complex <x|y>, and "projected" is
            exp(-gamma sum_k |rho_k(x) - rho_k(y)|^2), over the reduced states of single qubits.
        gamma: for the projected kernel. By default 1.
        dtype: of the states, complex64 or complex128. By default, complex64 for input of single precision or less.
        device: where to compute, and where a tensor result stays. By default a GPU if there is one, and the result
            comes back to the features' device.
        bit_order: as in `encode`. It changes no entry.
        validate: False skips the read-backs that find bad rows. Their entries then hold NaN.
        out: a NumPy array or memmap of shape [rows of x, rows of y], to fill tile by tile and return.
        distributed: True, or a process group, shares the tiles among ranks that all make this same call. Each gets
            the whole result.
        **options: the encoding's own.

    Returns:
        [rows of x, rows of y], without the axis of an unbatched row. It is a tensor if the features or weights are
        tensors, else a NumPy array.

    Raises:
        ValueError: for a bad row, width, name or option, or a result that cannot fit in memory.
    """
    refuse_graph("A kernel matrix")
    ranks = Ranks(distributed, device)
    with ranks.together():
        given = [x] if y is None or y is x else [x, y]
        _check_names(x, y)
        sides, batched = zip(*(as_rows(as_tensor(side), encoding, num_qubits) for side in given))
        target = resolve_target(*sides, dtype=dtype, device=ranks.gpu if device is None else device)
        sides = _distinct(sides, validate)
        bound = [_bind(side, encoding, num_qubits, bit_order, options, target.device) for side in sides]
        circuits = [circuit for circuit, _ in bound]

        tensors = [value for value in (*given, options.get("weights")) if isinstance(value, Tensor)]
        tensors = tensors or [t for circuit in circuits for t in circuit.tensors if t.requires_grad]
        home = torch.device("cpu") if not tensors else tensors[0].device if device is None else target.device
        job = Gram(
            circuits[0],
            circuits[1] if len(circuits) > 1 else None,
            target,
            home,
            check.one_of("kind", kind, KINDS),
            settled_gamma(kind, gamma),
            validate,
            ranks,
            None if out is None else _writable(out, sides),
        )
        if validate:
            for name, side in zip("xy", sides):
                _check_rows(side, bound[0][1], name if len(given) > 1 else None)
        matrix = job.compute()
    if out is not None:
        return out
    if not (batched[0] and batched[-1]):
        matrix = matrix[slice(None) if batched[0] else 0, slice(None) if batched[-1] else 0]
    return matrix if tensors else matrix.numpy()[()]


def _check_names(x: Any, y: Any) -> None:
    """Frames, and rows of them, must agree on their columns. Numbers count as names only if both have the same."""
    if not any(hasattr(side, "columns") for side in (x, y)):
        return
    names = [list(side.axes[-1] if hasattr(side, "iloc") else getattr(side, "columns", ())) for side in (x, y)]
    is_reordered = set(map(str, names[0])) == set(map(str, names[1]))
    for k, (first, second) in enumerate(zip(*names)):
        if (is_reordered or (isinstance(first, str) and isinstance(second, str))) and str(first) != str(second):
            raise ValueError(
                f"x and y must have the same columns, but column {k} is {first!r} in x and {second!r} in y. "
                "Select them in the same order, or pass plain arrays."
            )


def _distinct(sides: tuple[Tensor, ...], validate: bool) -> tuple[Tensor, ...]:
    """Drops a `y` that repeats `x`, unless each needs its own gradient or looking is an unwanted read-back."""
    x, y = sides[0], sides[-1]
    if x.shape[1] != y.shape[1]:
        raise ValueError(
            f"x and y must have the same number of features, got {x.shape[1]} and {y.shape[1]}. "
            "Select the same columns from both."
        )
    comparable = len(sides) > 1 and (x.dtype, x.device) == (y.dtype, y.device) and (validate or x.is_cpu)
    return (x,) if comparable and not is_traced(x, y) and torch.equal(x, y) else sides


def _bind(
    features: Tensor,
    encoding: Any,
    num_qubits: int | None,
    bit_order: str | None,
    options: dict[str, Any],
    device: torch.device,
) -> tuple[Circuit, Encoding | None]:
    is_named, width = isinstance(encoding, str), features.shape[1]
    # Features that would crowd the device stay where they are, and travel a tile at a time.
    if features.device != device and (not is_named or memory.fits(4 * features.nbytes, device)):
        features = features.to(device)
    if takes_indices(encoding) and width and count_qubits(encoding, width, num_qubits) > WIDEST_ONE_HOT:
        named = find_encoding(encoding, width, num_qubits, bit_order, options)
        if not features.is_complex():
            return bind(_basis_angles(features, named), "angle", None, None, {})[0], named
    return bind(features, encoding, num_qubits, bit_order, options)


def _basis_angles(features: Tensor, named: Encoding) -> Tensor:
    """The same states in the 'angle' encoding, which needs no state vector."""
    rows, n, device = len(features), named.num_qubits, features.device
    memory.require(8 * rows * n, device, f"Holding {rows:,} basis states of {n} qubits", "Pass fewer rows at a time.")
    angles = torch.empty(rows, n, dtype=torch.float64, device=device)
    step = max(1, CHECKED_AT_ONCE // n)
    for part, out in zip(features.detach().split(step), angles.split(step)):
        part = part.double()
        bad = torch.stack([rule.bad.any(1) for rule in rules(part, named)]).any(0)
        bits = part.long() >> torch.arange(n, device=device) & 1 if named.width == 1 else part
        out.copy_(bits).mul_(math.pi / 2).masked_fill_(bad[:, None], math.nan)
    return angles


def _writable(out: Any, sides: tuple[Tensor, ...]) -> Tensor:
    dtypes = np.float32, np.float64, np.complex64, np.complex128
    if not isinstance(out, np.ndarray) or out.dtype not in dtypes:
        found = out.dtype if isinstance(out, np.ndarray) else type(out).__name__
        raise ValueError(f"out must be a NumPy array of single or double precision, got {found}.")
    if not out.flags.writeable or min(out.strides, default=0) < 0:
        raise ValueError("out must be writable, with no reversed axis. Open a memmap with mode 'r+' or 'w+'.")
    viewable = [side for side in sides if side.is_cpu and side.dtype is not torch.bfloat16]
    if any(np.may_share_memory(out, side.numpy(force=True)) for side in viewable):
        raise ValueError("out shares memory with the features, which it would overwrite. Pass a separate array.")
    return torch.from_numpy(out)


def _check_rows(features: Tensor, named: Encoding | None, name: str | None) -> None:
    step = max(1, CHECKED_AT_ONCE // max(1, features.shape[1]))
    try:
        for start in range(0, len(features), step):
            check_features(features[start : start + step], named, start)
    except ValueError as error:
        raise ValueError(f"In {name}: {error}" if name else str(error)) from None
