"""A tape's structure as plain tuples, which are quick to make and to hash, and the operations that they stand for."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from qdp_plugins.encodings import Encoding
from qdp_plugins.program import Inputs
from qdp_plugins.program.inputs import Kind
from qdp_plugins.program.operations import Apply, Condition, Controlled, If, Inverse, Operation, Qubits
from qdp_plugins.program.table import GATES

Wires = tuple[Hashable, ...]


class Parameter(NamedTuple):
    """One of a scan's values."""

    position: int
    kind: Kind | Literal["features"]
    shape: tuple[int, ...]  # without a batch
    encoding: Encoding | None = None
    name: str = ""


class Call(NamedTuple):
    """`build(qubits, *parameters, *settings)` gives the operations."""

    build: Callable[..., Iterable[Operation]]
    wires: Wires
    parameters: tuple[Parameter, ...] = ()
    settings: tuple[Hashable, ...] = ()


class Nested(NamedTuple):
    """Steps under controls, an adjoint, or a condition."""

    body: tuple["Step", ...]
    wires: Wires  # the controls first
    control_values: tuple[int, ...] = ()
    adjoint: bool = False
    condition: Condition | None = None


Step = tuple[str, Wires] | Call | Nested  # the first is a gate of the core's table, which takes the next values


def wires_of(steps: Iterable[Step]) -> Wires:
    """In order of first use."""
    return tuple(dict.fromkeys([wire for step in steps for wire in step[1]]))


class Builder:
    """Declares a program's inputs in the order of a scan's values, so steps must come in the order of their scan."""

    def __init__(self, wires: Sequence[Hashable]) -> None:
        self.inputs = Inputs()
        self.qubit = {wire: len(wires) - 1 - k for k, wire in enumerate(wires)}  # the first wire is the highest bit
        self._declared: dict[int, object] = {}

    def qubits(self, wires: Wires) -> Qubits:
        return tuple([self.qubit[wire] for wire in wires])

    def operations(self, steps: Iterable[Step]) -> tuple[Operation, ...]:
        return tuple([operation for step in steps for operation in self._operations(step)])

    def _operations(self, step: Step) -> Iterator[Operation]:
        qubits = self.qubits(step[1])
        if isinstance(step, Call):
            yield from step.build(qubits, *map(self.declare, step.parameters), *step.settings)
        elif isinstance(step, Nested):
            body = self.operations(step.body)
            body = (Inverse(body),) if step.adjoint else body
            if step.control_values:
                body = (Controlled(body, qubits[: len(step.control_values)], step.control_values),)
            yield from body if step.condition is None else [If(step.condition, body)]
        else:
            yield Apply(step[0], qubits, tuple([self.inputs.angle() for _ in range(GATES[step[0]].num_angles)]))

    def declare(self, parameter: Parameter) -> Any:
        """What operations refer to it by: an Angle or an array of them, columns, or an operand's number."""
        if parameter.position not in self._declared:
            self._declared[parameter.position] = self._new_input(parameter)
        return self._declared[parameter.position]

    def _new_input(self, parameter: Parameter) -> object:
        _, kind, shape, encoding, name = parameter
        if kind == "angles":
            return self.inputs.angles(shape) if shape else self.inputs.angle()
        if kind == "coefficients":
            return self.inputs.coefficients(*shape)
        if kind == "features":
            assert encoding is not None
            return self.inputs.features(encoding)
        return self.inputs.operand(kind, len(shape), encoding, name)
