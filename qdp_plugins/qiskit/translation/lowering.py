"""Turns a scanned circuit into layers, once per structure.

A slot here is a column of one table: the circuit's parameters, then its numbers, then the formulas that no Angle
can express. Which columns differ by row is settled later, by the layout.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from qiskit.circuit import Parameter, ParameterExpression

from qdp_plugins.caches import plan_cache
from qdp_plugins.encodings import Encoding
from qdp_plugins.layers import Angle, Dense, Fourier, Layer, Load, Slot
from qdp_plugins.layers.gates import controlled, fixed, flip_by, inverse, relabel
from qdp_plugins.qiskit.translation.evolution import Terms, evolution_layers
from qdp_plugins.qiskit.translation.expressions import Formula, as_angles, read_formula
from qdp_plugins.qiskit.translation.frames import Frame, without_frames
from qdp_plugins.qiskit.translation.operations import Op, Qubits
from qdp_plugins.qiskit.translation.standard_gates import standard_layers

MOST_SUMMANDS = 2  # a rotation by a longer sum gets a column, since each summand would cost a gate

Value = Formula | int  # an expression, or the column of a number


class Structure:
    """All of a scanned circuit but its numbers. Equal structures have equal layers."""

    def __init__(self, ops: Sequence[Op], values: Sequence[Any], parameters: Sequence[Parameter]) -> None:
        self.ops, self.parameters = tuple(ops), parameters
        self.symbolic = bytes([isinstance(value, ParameterExpression) for value in values])
        self.expressions = [value for value, symbolic in zip(values, self.symbolic) if symbolic]

    def __hash__(self) -> int:
        return hash((self.ops, self.symbolic, *self.parameters[:1]))

    def __eq__(self, other: object) -> bool:
        # Qiskit's == on expressions expands both sides, which takes 100 times as long and forgives small differences.
        return (
            isinstance(other, Structure)
            and (self.ops, self.symbolic, len(self.parameters)) == (other.ops, other.symbolic, len(other.parameters))
            and all(map(ParameterExpression.structurally_equal, self.parameters, other.parameters))
            and all(map(ParameterExpression.structurally_equal, self.expressions, other.expressions))
        )


class Derived(NamedTuple):
    """A column computed in torch. An "angle" is a formula that must come out real."""

    formula: Formula
    part: Literal["angle", "real", "imag"]

    @property
    def columns(self) -> Sequence[int]:
        return self.formula.columns

    @property
    def family(self) -> Hashable:
        """The members of a family are computed together."""
        return self.formula.steps, tuple(map(type, self.formula.leaves)), self.part


class Bit(NamedTuple):
    """A column that holds one bit of a basis state, whose features are in earlier columns."""

    encoding: Encoding
    columns: tuple[int, ...]
    qubit: int

    @property
    def family(self) -> Hashable:
        return self.encoding, self.columns


class Operand(NamedTuple):
    """Where a Load or a Dense layer finds its tensor: in a constant, in a payload of the scan, or in columns."""

    constant: np.ndarray | None = None
    payload: int | None = None
    columns: tuple[int, ...] = ()
    imaginary: tuple[int, ...] = ()
    encoding: Encoding | None = None


class Lowered:
    def __init__(self, structure: Structure) -> None:
        self.layers: list[Layer] = []
        self.derived: dict[Derived | Bit, int] = {}  # the column of each
        self.operands: list[Operand] = []
        self.first_number = len(structure.parameters)
        self.first_derived = self.first_number + structure.symbolic.count(0)
        self._payloads = 0

        columns = {parameter: k for k, parameter in enumerate(structure.parameters)}
        formulas = (read_formula(expression, columns) for expression in structure.expressions)
        numbers = iter(range(self.first_number, self.first_derived))
        values = (next(formulas) if symbolic else next(numbers) for symbolic in structure.symbolic)
        for kind, qubits, context, count, detail in without_frames(structure.ops):
            taken = [next(values) for _ in range(count)]
            rule = _RULES.get(kind)
            layers = rule(self, qubits, taken, detail) if rule else self._standard(kind, qubits, taken, detail)
            layers = inverse(layers) if context.inverse else layers
            self.layers += controlled(layers, context.controls, context.values) if context.controls else layers
        self.touched = frozenset(
            qubit for _, qubits, context, _, _ in structure.ops for qubit in qubits + context.controls
        )

    def parameters_behind(self, columns: Iterable[int]) -> set[int]:
        sources = {column: source.columns for source, column in self.derived.items()}
        return {k for column in columns for k in sources.get(column, [column]) if k < self.first_number}

    def _standard(self, name: str, qubits: Qubits, values: list[Value], constants: Any) -> list[Layer]:
        if len(values) == 1 and isinstance(values[0], Formula):  # for every gate of one angle, U(a + b) = U(a) U(b)
            summands = as_angles(values[0])
            if summands and (len(summands) <= MOST_SUMMANDS or not qubits):
                return [layer for angle in summands for layer in standard_layers(name, qubits, [angle])]
        return standard_layers(name, qubits, [*map(Angle, constants or ()), *map(self._angle, values)])

    def _angle(self, value: Value) -> Angle:
        summands = as_angles(value) if isinstance(value, Formula) else None
        return summands[0] if summands and len(summands) == 1 else Angle.at(self._column(value))

    def _column(self, value: Value, part: Literal["angle", "real", "imag"] = "angle") -> int:
        if isinstance(value, int):
            return value
        if part != "imag" and not value.steps and value.columns:
            return value.columns[0]
        return self._derive(Derived(value, part))

    def _derive(self, source: Derived | Bit) -> int:
        return self.derived.setdefault(source, self.first_derived + len(self.derived))

    def _operand(self, **source: Any) -> int:
        self.operands.append(Operand(**source))
        return len(self.operands) - 1

    def _payload(self, columns: tuple[int, ...] = ()) -> int:
        self._payloads += 1
        return self._operand(payload=self._payloads - 1, columns=columns)

    def _encoding(self, qubits: Qubits, values: list[Value], encoding: Encoding) -> list[Layer]:
        columns = tuple(map(self._column, values))
        if encoding.name == "basis":
            bits = [Angle.at(self._derive(Bit(encoding, columns, k))) for k in range(len(qubits))]
            return [layer for qubit, bit in zip(qubits, bits) for layer in flip_by(qubit, bit)]
        return relabel(encoding.layers, qubits.__getitem__, lambda slot: Slot(columns[slot.column], True))

    def _load(self, qubits: Qubits, values: list[Value], encoding: Encoding) -> list[Layer]:
        if encoding.name == "basis":
            return [Load(qubits, self._operand(columns=tuple(map(self._column, values)), encoding=encoding), "index")]
        formulas = [value if isinstance(value, Formula) else Formula((), (0.0,)) for value in values]
        is_complex = any(formula.is_complex for formula in formulas)
        real = tuple(self._column(value, "real") for value in values)
        imaginary = tuple(self._column(formula, "imag") for formula in formulas) if is_complex else ()
        return [Load(qubits, self._operand(columns=real, imaginary=imaginary, encoding=encoding))]

    def _amplitudes(self, qubits: Qubits, values: list[Value], detail: None) -> list[Layer]:
        return [Load(qubits, self._payload())]

    def _matrix(self, qubits: Qubits, values: list[Value], unitary: bool) -> list[Layer]:
        return [Dense(qubits, self._payload(), unitary=unitary)]

    def _row_by_row(self, qubits: Qubits, values: list[Value], detail: None) -> list[Layer]:
        return [Dense(qubits, self._payload(tuple(map(self._column, values))))]

    def _fixed(self, qubits: Qubits, values: list[Value], matrix: Frame) -> list[Layer]:
        return fixed(matrix, qubits[0])

    def _fourier(self, qubits: Qubits, values: list[Value], detail: None) -> list[Layer]:
        return [Fourier(qubits)]

    def _evolution(self, qubits: Qubits, values: list[Value], terms: Terms) -> list[Layer]:
        return evolution_layers(terms, self._angle(values[0]), qubits, lambda matrix: self._operand(constant=matrix))


_RULES: dict[str, Callable[[Lowered, Qubits, list[Value], Any], list[Layer]]] = {
    "amplitudes": Lowered._amplitudes,
    "encoding": Lowered._encoding,
    "evolution": Lowered._evolution,
    "fixed": Lowered._fixed,
    "fourier": Lowered._fourier,
    "load": Lowered._load,
    "matrix": Lowered._matrix,
    "row by row": Lowered._row_by_row,
}

lower = plan_cache(Lowered)
