"""A Qiskit circuit as the core runs it. Every interface in this package goes through here."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from qiskit.circuit import Parameter, ParameterVectorElement, QuantumCircuit
from qiskit.exceptions import QiskitError
from torch import Tensor

from qdp_plugins.backends.constants import constant
from qdp_plugins.encodings import Encoding
from qdp_plugins.program import Program
from qdp_plugins.program.measurements import Measurement
from qdp_plugins.qiskit.translation.builder import Source, build, find_program
from qdp_plugins.qiskit.translation.columns import Columns, Roles
from qdp_plugins.qiskit.translation.instructions import read_instruction
from qdp_plugins.qiskit.translation.matrices import matrices_by_row
from qdp_plugins.qiskit.translation.noise import Noise
from qdp_plugins.qiskit.translation.scan import Scan
from qdp_plugins.qiskit.translation.steps import Site, Structure
from qdp_plugins.runtime.transforms import is_traced


class Values(NamedTuple):
    """Those of a circuit's parameters, on one device."""

    roles: Roles
    per_row: Tensor  # [rows, parameters]
    shared: Tensor  # [parameters]
    differentiated: Collection[int] | None = None  # places of parameters; by default, all whose tensor needs a gradient
    numbers: np.ndarray | None = None  # [rows, numbers] in place of the circuit's own

    @staticmethod
    def none(rows: int = 1) -> "Values":
        """For bound circuits."""
        return Values(Roles((), ()), torch.from_numpy(np.empty((rows, 0))), torch.from_numpy(np.empty(0)))


class Call(NamedTuple):
    """The first arguments of the core's `simulate`, `draw` and `as_circuit`."""

    program: Program
    values: list[Tensor | np.ndarray]


class Scanned:
    """The circuit as it is now. Later changes to it do not reach this object."""

    def __init__(
        self, circuit: QuantumCircuit, noise: Noise | None = None, keeps_phase: bool = False, reverse: bool = False
    ) -> None:
        """Only a state needs the global phase. With `reverse`, the last qubit is the lowest bit of an index."""
        if not isinstance(circuit, QuantumCircuit):
            raise TypeError(f"Expected a QuantumCircuit, got {type(circuit).__name__}.")
        if not circuit.num_qubits:
            raise QiskitError("A circuit needs at least one qubit, got none.")
        site = Site(tuple(range(circuit.num_qubits))[:: -1 if reverse else 1], tuple(range(circuit.num_clbits)))
        self.scan = scan = Scan(circuit, site, read_instruction, noise, keeps_phase)
        self.num_qubits: int = circuit.num_qubits
        self.parameters: list[Parameter] = list(circuit.parameters)
        self.structure = Structure(self.num_qubits, scan.steps, scan.values, self.parameters)
        self.numbers = np.array([v for v, symbolic in zip(scan.values, self.structure.symbolic) if not symbolic], float)

    def call(self, measurement: Measurement, values: Values, coefficients: np.ndarray | None = None) -> Call:
        built = build(self.structure, values.roles)
        program = find_program(built, measurement, 0 if coefficients is None else len(coefficients))
        numbers = self.numbers if values.numbers is None else values.numbers
        columns = Columns(values.per_row, values.shared, constant(numbers, None, values.shared.device))
        payloads, inputs = iter(self.scan.payloads), list[Tensor | np.ndarray](columns)
        for source in built.sources:
            if source.formulas is None:
                inputs.append(next(payloads))
            elif source.parameters:
                self._require_no_derivative(source, holder := next(payloads), values)
                inputs.append(matrices_by_row(holder, source.formulas(columns)))
            else:
                found = source.formulas(columns)
                inputs.append(_bits(source.bits_of, found) if source.bits_of else found)
        return Call(program, inputs if coefficients is None else [*inputs, coefficients])

    def _require_no_derivative(self, source: Source, holder: QuantumCircuit, values: Values) -> None:
        wanted = values.differentiated
        if wanted is None:
            traced = (
                places for tensor, places in zip((values.per_row, values.shared), values.roles) if is_traced(tensor)
            )
            wanted = [k for places in traced for k in places]
        if blocked := sorted(set(wanted).intersection(source.parameters)):
            raise QiskitError(
                f"Cannot differentiate '{holder.name}' in {self.listed(blocked)}: here Qiskit builds it from "
                "numbers. Write it with standard gates; for amplitudes, load them onto untouched qubits."
            )

    def require_unitary(self) -> None:
        if name := self.scan.not_unitary:
            remedy = "Call remove_final_measurements() first." if name == "measure" else "Use a primitive or QdpModule."
            raise QiskitError(f"A circuit with a '{name}' has no single state. {remedy}")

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

    def split(self, table: np.ndarray, differentiated: Collection[int] = ()) -> Values:
        """Shares the parameters that are constant over the [rows, parameters] table, unless they are differentiated.

        A vector is shared whole or not at all, so a feature that is constant in one batch makes no new plan.
        """
        varying = {*differentiated, *np.flatnonzero((table != table[:1]).any(0)).tolist()}
        if varying:
            families = [
                p.name.rpartition("[")[0] if isinstance(p, ParameterVectorElement) else p for p in self.parameters
            ]
            moving = {families[k] for k in varying}
            varying = {k for k, family in enumerate(families) if family in moving}
        roles = Roles(tuple(sorted(varying)), self.others(varying))
        per_row, shared = map(torch.from_numpy, (table.take(roles.per_row, 1), table[:1].sum(0).take(roles.shared)))
        return Values(roles, per_row.requires_grad_(bool(differentiated)), shared, differentiated)


def _bits(encoding: Encoding, features: Tensor) -> Tensor:
    """[..., qubits], from an index or from bits. What is neither gives NaN."""
    bits = features.detach().double()
    if not encoding.takes_bits:
        size = 2.0**encoding.num_qubits
        index = bits.where((bits >= 0) & (bits < size) & (bits % 1 == 0), torch.nan)
        bits = index // constant(2.0 ** np.arange(encoding.num_qubits), None, index.device) % 2
    return bits.where((bits == 0) | (bits == 1), torch.nan)
