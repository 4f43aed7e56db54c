"""The flat, hashable form of a circuit: its structure, with the numbers set aside."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

from qiskit.circuit import Parameter, ParameterExpression
from qiskit.exceptions import QiskitError

from qdp_plugins.program.operations import Qubits

Value: TypeAlias = float | complex | ParameterExpression


class Context(NamedTuple):
    """What the operations around a gate do to it."""

    controls: Qubits = ()
    values: tuple[int, ...] = ()
    inverse: bool = False

    def inverted(self, really: bool = True) -> "Context":
        return self._replace(inverse=self.inverse != really)

    def under(self, controls: Qubits, state: int) -> "Context":
        values = tuple(state >> k & 1 for k in range(len(controls)))
        return Context(self.controls + controls, self.values + values, self.inverse)


PLAIN = Context()


class Site(NamedTuple):
    """Where an instruction stands in the whole circuit."""

    qubits: Qubits
    clbits: tuple[int, ...] = ()
    context: Context = PLAIN

    def inverted(self, really: bool = True) -> "Site":
        return self._replace(context=self.context.inverted(really))

    def require_plain(self, name: str) -> None:
        if self.context != PLAIN:
            raise QiskitError(f"Cannot control or invert a '{name}'.")

    def under_first(self, count: int, state: int) -> "Site":
        """The first qubits become controls."""
        return Site(self.qubits[count:], self.clbits, self.context.under(self.qubits[:count], state))


class Step(NamedTuple):
    kind: str  # a gate of the core's table, or one of the kinds in `builder.py`
    qubits: Qubits
    context: Context
    num_values: int  # how many of the scan's values it takes
    detail: Hashable = None


class Structure:
    """All of a scanned circuit but its numbers. Equal structures have equal programs."""

    def __init__(
        self, num_qubits: int, steps: Sequence[Step], values: Sequence[Value], parameters: Sequence[Parameter]
    ) -> None:
        self.num_qubits, self.steps, self.parameters = num_qubits, tuple(steps), parameters
        self.symbolic = bytes([isinstance(value, ParameterExpression) for value in values])
        self.expressions = [value for value, symbolic in zip(values, self.symbolic) if symbolic]
        self._hash = hash((self.steps, self.symbolic, *parameters[:1]))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        # Qiskit's == on expressions expands both sides, which takes 100 times as long and forgives small differences.
        return (
            isinstance(other, Structure)
            and (self.num_qubits, len(self.parameters)) == (other.num_qubits, len(other.parameters))
            and (self.steps, self.symbolic) == (other.steps, other.symbolic)
            and all(map(ParameterExpression.structurally_equal, self.parameters, other.parameters))
            and all(map(ParameterExpression.structurally_equal, self.expressions, other.expressions))
        )
