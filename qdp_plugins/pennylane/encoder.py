"""A PennyLane function `f(x)` or `f(x, weights)` as an encoding.

The function sees one row, so `x[i]` and `x[..., i]` mean the same. `torch.vmap` lets that one call stand for all rows.
A function that needs the values themselves makes vmap raise, and is then called row by row.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pennylane as qml
import torch
from pennylane.exceptions import DeviceError
from pennylane.queuing import AnnotatedQueue
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.caches import plan_cache
from qdp_plugins.encodings import check_features
from qdp_plugins.encodings import options as check
from qdp_plugins.pennylane.rows import Row, as_row, plain
from qdp_plugins.pennylane.translation.scan import Scan
from qdp_plugins.pennylane.translation.steps import Builder, Step, Wires, wires_of
from qdp_plugins.program import Program
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.simulation import Settings, as_circuit
from qdp_plugins.simulation.packing import find_layout


class Recording(NamedTuple):
    steps: tuple[Step, ...]
    values: list[Array]

    def count_rows(self) -> int | None:
        return find_layout(_program(self.steps, wires_of(self.steps)), self.values).count_rows(self.values)


Recorder = Callable[..., Recording]  # calls the function on features, and scans the gates that it applies


def bind_function(
    function: Callable[..., object], features: Tensor, num_qubits: int | None, bit_order: str | None, **options: Any
) -> Circuit:
    """The circuit for [rows, width] features, differentiable in them and in the option `weights`."""
    if unknown := set(options) - {"weights"}:
        raise ValueError(f"A PennyLane function has no option {min(unknown)!r}. Its one option is: weights.")
    is_big = check.one_of("bit_order", bit_order or "big", ("little", "big")) == "big"
    function = function.func if isinstance(function, qml.QNode) else function
    weights = [] if options.get("weights") is None else [options["weights"]]
    # An empty batch still needs a row to show the circuit.
    rows = features if len(features) else torch.cat([features, features.new_ones(1, features.shape[1])])
    steps, values = _record_batch(partial(_record, function, weights), rows)
    wires = _wires(wires_of(steps), num_qubits)
    program = _program(steps, wires if is_big else wires[::-1])
    if not len(features):
        values = [v[:0] if getattr(v, "ndim", 0) > each.rank else v for each, v in zip(program.inputs, values)]
    return as_circuit(program, values, len(features), features.device, Settings(validate=False))


@plan_cache
def _program(steps: tuple[Step, ...], wires: Wires) -> Program:
    builder = Builder(wires)
    return Program(len(wires), builder.operations(steps), (), builder.inputs.declared())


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


def _record(
    function: Callable[..., object], weights: Sequence[Array], features: Tensor, exact: bool = True
) -> Recording:
    arguments = [as_row(value, features.device) for value in (features.clone(), *weights)]
    with AnnotatedQueue():  # keeps the operators that are made here out of any circuit being recorded
        operations = qml.tape.make_qscript(function)(*arguments).operations
        try:
            scan = Scan(operations, reads_matrices=exact)
        except DeviceError as error:
            raise ValueError(f"An encoding must be made of unitary gates. {error}") from error
    return Recording(tuple(scan.steps), [plain(value) if isinstance(value, Row) else value for value in scan.values])


def _record_batch(record: Recorder, features: Tensor) -> Recording:
    try:
        return _all_rows_at_once(record, features)
    except IndexError:  # it is written as x[:, i], which only a batch can mean
        if (recording := record(features)).count_rows() != len(features):
            raise
        return recording
    except (RuntimeError, TypeError):  # it needs the values, or NumPy does. A fault of its own will come again.
        pass
    try:
        return _row_by_row(record, features)
    except ValueError:
        check_features(features)  # which says more than PennyLane's checks do of a NaN
        raise


def _all_rows_at_once(record: Recorder, features: Tensor) -> Recording:
    recorded: list[Recording] = []

    def tensors_of(row: Tensor) -> dict[int, Tensor]:
        recorded.append(_one_row(record(row)))
        return {-1: row} | {k: value for k, value in enumerate(recorded[0].values) if isinstance(value, Tensor)}

    # What does not depend on the row comes back expanded.
    per_row = {k: value for k, value in torch.vmap(tensors_of)(features).items() if value.stride(0)}
    return recorded[0]._replace(values=[per_row.get(k, value) for k, value in enumerate(recorded[0].values)])


def _row_by_row(record: Recorder, features: Tensor) -> Recording:
    rows = [_one_row(record(row, exact=False)) for row in features]
    for k, row in enumerate(rows):
        if row.steps != rows[0].steps:
            raise ValueError(
                f"The function must apply the same gates to every row, but those of row {k} differ from row 0's. "
                "Turn the branch into an angle, as in qml.RX(np.pi * (x[0] > 0), wires=0)."
            )
    columns = zip(*(row.values for row in rows))
    return rows[0]._replace(values=[as_tensor(list(map(as_tensor, column))) for column in columns])


def _one_row(recording: Recording) -> Recording:
    if (size := recording.count_rows()) is not None:
        raise ValueError(f"The function must make one state from one row, but it made a batch of {size}.")
    return recording
