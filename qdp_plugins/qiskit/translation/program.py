"""A Qiskit circuit as the core runs it. Every interface in this package goes through here."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from qiskit.circuit import Parameter, ParameterVectorElement, QuantumCircuit
from qiskit.exceptions import QiskitError
from torch import Tensor

from qdp_plugins.encodings import check_features
from qdp_plugins.layers import Word
from qdp_plugins.qiskit.translation.layout import Layout, Roles, find_layout, find_plan
from qdp_plugins.qiskit.translation.lowering import Bit, Operand, Structure, lower
from qdp_plugins.qiskit.translation.matrices import matrices_by_row
from qdp_plugins.qiskit.translation.scan import Scan
from qdp_plugins.qiskit.translation.tables import Constant
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.transforms import is_traced


class Values(NamedTuple):
    """The arguments of `bind` and `explain`."""

    roles: Roles
    per_row: Tensor
    shared: Tensor


class Program:
    """The circuit as it is now. Later changes to it do not reach this object."""

    def __init__(self, circuit: QuantumCircuit) -> None:
        if not isinstance(circuit, QuantumCircuit):
            raise TypeError(f"Expected a QuantumCircuit, got {type(circuit).__name__}.")
        if not circuit.num_qubits:
            raise QiskitError("A circuit needs at least one qubit, got none.")
        scan = Scan(circuit)
        self.num_qubits: int = circuit.num_qubits
        self.parameters: list[Parameter] = list(circuit.parameters)
        self.measured = scan.measured  # the qubit that each classical bit reads at the end
        structure = Structure(scan.ops, scan.values, self.parameters)
        self._lowered = lower(structure)
        numbers = np.array([value for value, symbolic in zip(scan.values, structure.symbolic) if not symbolic], float)
        if not np.isfinite(numbers).all():
            bad = int(np.isfinite(numbers).argmin())
            owners = [op[0] for op in scan.ops for _ in range(op[3])]
            name = [owner for owner, symbolic in zip(owners, structure.symbolic) if not symbolic][bad]
            raise ValueError(f"Angles must be finite, but a '{name}' has {numbers[bad]}. Fill or drop such values.")
        self._numbers = Constant(numbers)
        sources = [o.constant if o.payload is None else scan.payloads[o.payload] for o in self._lowered.operands]
        self._sources: list[Any] = [Constant(s[None]) if isinstance(s, np.ndarray) else s for s in sources]

    def require_no_measurement(self) -> None:
        if self.measured:
            raise QiskitError("A circuit with a 'measure' has no single state. Call remove_final_measurements() first.")

    def needed(self, read: Iterable[int]) -> tuple[int, ...]:
        """The qubits that are read or acted on. A circuit that was transpiled for a device has many others."""
        return tuple(sorted(self._lowered.touched.union(read)))

    def places(self, parameters: Iterable[Any], what: str) -> tuple[int, ...]:
        """Where the parameters, or those of these names, stand in `circuit.parameters`."""
        known = {parameter.name: k for k, parameter in enumerate(self.parameters)}
        places: dict[int, None] = {}
        for parameter in [parameters] if isinstance(parameters, Parameter | str) else parameters:
            place = known.get(getattr(parameter, "name", parameter))
            if place is None or not (isinstance(parameter, str) or parameter == self.parameters[place]):
                raise ValueError(
                    f"{what} has '{parameter}', which is not one of the circuit's own parameters "
                    f"({self.listed(range(len(known)))}). Take it from circuit.parameters."
                )
            if place in places:
                raise ValueError(f"{what} has '{parameter}' twice. List each parameter once.")
            places[place] = None
        return tuple(places)

    def others(self, places: Iterable[int]) -> tuple[int, ...]:
        taken = set(places)
        return tuple(k for k in range(len(self.parameters)) if k not in taken)

    def listed(self, places: Sequence[int]) -> str:
        return ", ".join([self.parameters[k].name for k in places[:6]] + ["..."] * (len(places) > 6)) or "none"

    def roles_for(self, values: np.ndarray, per_row: Collection[int] = ()) -> Roles:
        """Shares the parameters that are constant over the [rows, parameters] values, except those in `per_row`.

        A vector is shared whole or not at all, so a feature that is constant in one batch makes no new plan.
        """
        varying = {*per_row, *np.flatnonzero((values != values[:1]).any(0)).tolist()}
        if varying:
            families = [
                p.name.rpartition("[")[0] if isinstance(p, ParameterVectorElement) else p for p in self.parameters
            ]
            moving = {families[k] for k in varying}
            varying = {k for k, family in enumerate(families) if family in moving}
        return Roles(tuple(sorted(varying)), self.others(varying))

    def split(self, values: np.ndarray, device: Any, per_row: Collection[int] = ()) -> Values:
        """From [rows, parameters] numbers, of which there is at least one row."""
        roles = self.roles_for(values, per_row)
        parts = values.take(roles.per_row, 1), values[0].take(roles.shared)
        return Values(roles, *(torch.from_numpy(part).to(device) for part in parts))

    def bind(
        self,
        roles: Roles,
        per_row: Tensor,
        shared: Tensor,
        words: tuple[Word, ...] = (),
        *,
        qubits: Sequence[int] | None = None,
        wanted: Iterable[int] | None = None,
    ) -> Circuit:
        """For [rows, columns] and [entries] values on one device. Without words, the circuit gives its states.

        `qubits` lists those to simulate, lowest bit first, if not all in their order.
        `wanted` lists the parameters whose gradients will be read, if not all of those in tensors that need them.
        """
        layout = find_layout(self._lowered, roles)
        if wanted is None:
            wanted = (k for tensor, places in zip((per_row, shared), roles) if is_traced(tensor) for k in places)
        self._require_derivatives(wanted)
        per_row, shared = self._complete(layout, per_row, shared)
        operands = tuple(
            _tensor(operand, source, gather and gather(per_row, shared), shared.device)
            for operand, source, gather in zip(self._lowered.operands, self._sources, layout.gathers)
        )
        plan = find_plan(layout, words, qubits or range(self.num_qubits))
        return Circuit(
            plan, len(per_row), per_row if per_row.shape[1] else None, shared if len(shared) else None, operands
        )

    def _complete(self, layout: Layout, per_row: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        return layout.complete(per_row, torch.cat([shared, self._numbers.on(shared.device)]))

    def _require_derivatives(self, wanted: Iterable[int]) -> None:
        opaque = [(o.columns, s) for o, s in zip(self._lowered.operands, self._sources) if o.columns and s is not None]
        wanted = set(wanted) if opaque else set()
        for columns, gate in opaque:
            if blocked := sorted(wanted & self._lowered.parameters_behind(columns)):
                raise QiskitError(
                    f"Cannot differentiate '{gate.name}' in {self.listed(blocked)}: here Qiskit builds it from "
                    "numbers. Write it with standard gates; for amplitudes, load them onto untouched qubits."
                )

    def explain(self, roles: Roles, per_row: Tensor, shared: Tensor, row: int, shown: Any = None) -> NoReturn:
        """Raises a ValueError that says why this row's result is NaN. The message calls the row `shown`."""
        per_row, shared = per_row.detach()[row : row + 1], shared.detach()
        shown = row if shown is None else shown
        for k, value in zip(roles.per_row + roles.shared, per_row[0].tolist() + shared.tolist()):
            if not np.isfinite(value):
                raise ValueError(
                    f"Parameter values must be finite, but row {shown} has {value} for '{self.parameters[k]}'. "
                    "Fill or drop such values first."
                )
        layout = find_layout(self._lowered, roles)
        completed = self._complete(layout, per_row, shared)
        for source in [*self._lowered.operands, *self._lowered.derived]:
            if isinstance(source, Operand | Bit) and source.encoding and not getattr(source, "imaginary", ()):
                try:
                    check_features(layout.gather(source.columns)(*completed), source.encoding)
                except ValueError as error:
                    raise ValueError(str(error).replace("row 0", f"row {shown}", 1)) from None
        raise ValueError(
            f"Row {shown} gives no state: an expression of its parameters is not a finite real number, or a gate's "
            "amplitudes are all zero. Check the values against the circuit's expressions."
        )


def _tensor(operand: Operand, source: Any, values: Any, device: torch.device) -> Tensor:
    if isinstance(source, Constant):
        return source.on(device)
    if operand.encoding is None:
        return matrices_by_row(source, values)
    return operand.encoding.data(torch.complex(*values.chunk(2, 1)) if operand.imaginary else values)


def first_nan_row(results: Tensor) -> int:
    return int(torch.func.debug_unwrap(results).isnan().flatten(1).any(1).byte().argmax())
