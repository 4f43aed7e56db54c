"""A PennyLane function `f(x)` or `f(x, weights)` as an encoding.

The function always sees one row, so `x[i]` and `x[..., i]` mean the same. `torch.vmap` lets that one call stand for
all rows. Functions that vmap cannot follow are called row by row.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.exceptions import DeviceError
from pennylane.queuing import AnnotatedQueue
from torch import Tensor

from qdp_plugins.encodings import check_features
from qdp_plugins.encodings import options as check
from qdp_plugins.pennylane.translation.binding import batch_size, bind
from qdp_plugins.pennylane.translation.description import Description, Wires, describe
from qdp_plugins.pennylane.translation.expansion import expanded
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.transforms import is_traced

CPU = torch.device("cpu")
Recorder = Callable[[Any], Description]  # calls the function on features, and describes the gates that it applies


def bind_function(
    function: Callable[..., Any], features: Tensor, num_qubits: int | None, bit_order: str | None, **options: Any
) -> Circuit:
    """The circuit for [rows, width] features, differentiable in them and in the option `weights`."""
    if unknown := set(options) - {"weights"}:
        raise ValueError(f"A PennyLane function has no option {min(unknown)!r}. Its one option is: weights.")
    is_big = check.one_of("bit_order", bit_order or "big", ("little", "big")) == "big"
    function = function.func if isinstance(function, qml.QNode) else function
    weights = [] if options.get("weights") is None else [options["weights"]]
    gates = _record_batch(function, features, weights)
    if gates.structure.postselects:
        raise ValueError("An encoding must be unitary, but the function applies a Projector. Remove it.")
    wires = _wires(gates.structure.wires, num_qubits)
    return bind(gates, wires if is_big else wires[::-1], len(features), features.device)


def _wires(used: Wires, num_qubits: int | None) -> Wires:
    """Whole numbers are positions. Other labels are taken in order of first use."""
    is_numbered = all(isinstance(wire, int | np.integer) and wire >= 0 for wire in used)
    needed = 1 + max(map(int, used), default=-1) if is_numbered else len(used)  # type: ignore[arg-type]
    if num_qubits is None and not needed:
        raise ValueError("The function applies no gates. It must call PennyLane's gates or templates on its features.")
    count = needed if num_qubits is None else check.count("num_qubits", num_qubits, least=1)
    if count < needed:
        raise ValueError(f"The function acts on {needed} qubits, got num_qubits={count}. Leave num_qubits out.")
    return tuple(range(count)) if is_numbered else (*used, *(("idle", k) for k in range(count - needed)))


def _record_batch(function: Callable[..., Any], features: Tensor, weights: Sequence[Any]) -> Description:
    """Tries each way of calling the function, the fastest first."""
    if len(features) == 0:
        gates = _record_batch(function, torch.cat([features, features.new_ones(1, features.shape[1])]), weights)
        pairs = zip(gates.roles, gates.values)
        return gates._replace(values=[v[:0] if getattr(v, "ndim", 0) > role.rank else v for role, v in pairs])
    errors: dict[Callable[..., Description], Exception] = {}  # the first of each way
    for way, record, rows in _attempts(function, features, weights, errors):
        try:
            return way(record, rows)
        except _BranchingError:
            raise
        except DeviceError as error:
            raise ValueError(f"An encoding must be made of unitary gates. {error}") from error
        except Exception as error:
            errors.setdefault(way, error)
    check_features(features)
    raise errors[_row_by_row]  # without vmap, it is about the function itself


def _attempts(
    function: Callable[..., Any], features: Tensor, weights: Sequence[Any], errors: Mapping[Any, Exception]
) -> Iterator[tuple[Callable[..., Description], Recorder, Any]]:
    """A way of calling the function, and its two arguments."""

    def forms() -> Iterator[tuple[Recorder, Tensor]]:
        """Angles are derived in double precision on the device, unless the function's own tensors refuse that."""
        for rows in map(features.to, dict.fromkeys([features.device, CPU])):
            wide, *others = (_as_wide_tensor(value, rows.device) for value in (rows, *weights))
            yield partial(_record, function, others), wide
            yield partial(_record, function, weights), rows

    for way in (_all_rows_at_once, _all_rows_for_numpy, _row_by_row):
        yield from ((way, *form) for form in forms())
    if isinstance(errors[_all_rows_at_once], IndexError):  # written as x[:, i], which only a batch can mean
        yield from ((_as_a_batch, *form) for form in forms())
    if not is_traced(features):
        yield _row_by_row, partial(_record, function, weights), _as_wide_tensor(features, CPU).numpy(force=True)


def _as_wide_tensor(value: Any, device: torch.device) -> Any:
    if isinstance(value, np.ndarray):
        value = as_tensor(value, "Weights")
    if not isinstance(value, Tensor):
        return value
    return value.to(device, torch.complex128 if value.is_complex() else torch.float64)


def _record(function: Callable[..., Any], weights: Sequence[Any], features: Any) -> Description:
    with AnnotatedQueue():  # keeps the operators that are made here out of any circuit being recorded
        return describe(expanded(qml.tape.make_qscript(function)(features, *weights).operations))


def _all_rows_at_once(record: Recorder, features: Tensor) -> Description:
    recorded: list[Description] = []

    def per_row_values(row: Tensor) -> dict[int, Tensor]:
        recorded.append(_one_row(record(row.clone())))
        values = enumerate(recorded[0].values)
        return {-1: row} | {
            k: v for k, v in values if isinstance(v, Tensor) and torch._C._functorch.is_batchedtensor(v)
        }

    per_row = {k: value.as_subclass(Tensor) for k, value in torch.vmap(per_row_values)(features).items()}
    return recorded[0]._replace(values=[per_row.get(k, value) for k, value in enumerate(recorded[0].values)])


class _Row(Tensor):
    """A tensor that answers NumPy's functions with torch's, so that np.sin(x[0]) needs no call for each row."""

    __module__ = "torch"  # which is how PennyLane tells a tensor's interface

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        function = getattr(torch, {"power": "pow", "equal": "eq"}.get(ufunc.__name__, ufunc.__name__))
        return function(*(as_tensor(value).to(self.device) for value in inputs))

    def __float__(self) -> float:
        if self.requires_grad:
            raise ValueError("A Python float has no gradient. Use torch's functions on the features, and not math's.")
        return super().__float__()


def _all_rows_for_numpy(record: Recorder, features: Tensor) -> Description:
    return _all_rows_at_once(lambda row: record(row.as_subclass(_Row)), features)


class _BranchingError(ValueError):
    """The gates differ between rows."""


def _row_by_row(record: Recorder, features: Any) -> Description:
    copies = (row.clone().as_subclass(_Row) if isinstance(row, Tensor) else row.copy() for row in features)
    rows = [_one_row(record(row)).for_any_matrices() for row in copies]
    for k, row in enumerate(rows):
        if row.structure.instructions != rows[0].structure.instructions:
            raise _BranchingError(
                f"The function must apply the same gates to every row, but those of row {k} differ from row 0's. "
                "Turn the branch into an angle, as in qml.RX(np.pi * (x[0] > 0), wires=0)."
            )
    columns = zip(*(row.values for row in rows))
    return rows[0]._replace(
        values=[as_tensor([as_tensor(v).as_subclass(Tensor) for v in column]) for column in columns]
    )


def _as_a_batch(record: Recorder, features: Tensor) -> Description:
    gates = record(features.clone())
    if batch_size(gates) != len(features):
        raise ValueError(f"The function must apply a batch of {len(features)} rows, got {batch_size(gates)}.")
    return gates


def _one_row(gates: Description) -> Description:
    if (size := batch_size(gates)) is not None:
        raise ValueError(f"The function must make one state from one row, but it made a batch of {size}.")
    return gates
