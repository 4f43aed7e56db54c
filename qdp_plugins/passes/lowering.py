"""Turns operations into layers."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qdp_plugins.layers import Angle, Dense, Fourier, Layer, Load, Local, Permute, Phase, Slot, Term, gates, qubits_of
from qdp_plugins.layers.noise import Superoperator
from qdp_plugins.program.operations import (
    FLIP,
    Apply,
    Channel,
    ChannelForm,
    Constant,
    Controlled,
    Encode,
    Inverse,
    Matrix,
    Operand,
    Operation,
    PauliRotation,
    Postselect,
)
from qdp_plugins.program.table import GATES

MOST_FUSED_CONTROLS = 4  # each one doubles a gate's parity terms, so beyond this a pass over the state is cheaper
SIGN = Constant(np.diag([1.0, -1.0]))


class Projection(Dense):
    """A Postselect's projector. Whoever runs it normalises the state afterwards."""

    __slots__ = ()


class Noise(NamedTuple):
    """An operand that is derived from a channel's own: its superoperator."""

    form: ChannelForm
    source: Operand


Lowered = Layer | Superoperator


@lru_cache(maxsize=4096)
def _constant_gate(name: str, qubits: tuple[int, ...]) -> tuple[Layer, ...]:
    return tuple(GATES[name].layers(qubits))


class Lowering:
    """Lowers the parts of one program, and numbers the extra operands that they need after the program's own."""

    def __init__(self, slots: Sequence[Slot], num_operands: int) -> None:
        self._slots, self._first_extra = slots, num_operands  # `slots` says where each column of angles is packed
        self.extras: dict[Constant | Noise, int] = {}

    def number(self, operand: Operand | Noise) -> int:
        if isinstance(operand, int):
            return operand
        return self.extras.setdefault(operand, self._first_extra + len(self.extras))

    def layers(self, operations: Iterable[Operation]) -> list[Layer]:
        """For operations without noise."""
        return self.lowered(operations)  # type: ignore[return-value]

    def lowered(
        self, operations: Iterable[Operation], controls: tuple[int, ...] = (), values: tuple[int, ...] = ()
    ) -> list[Lowered]:
        return [layer for operation in operations for layer in self._one(operation, controls, values)]

    def _one(self, operation: Operation, controls: tuple[int, ...], values: tuple[int, ...]) -> Sequence[Lowered]:
        layers: Sequence[Layer]
        match operation:
            case Apply(name, qubits, angles):
                rule, _, count = GATES[name]
                controls, values, qubits = controls + qubits[:count], values + (1,) * count, qubits[count:]
                if name == "z" and len(controls) > MOST_FUSED_CONTROLS:
                    layers = [Dense(qubits, self.number(SIGN))]
                else:
                    layers = rule(qubits, *map(self._packed, angles)) if angles else _constant_gate(name, qubits)
            case PauliRotation(letters, qubits, angle):
                layers = gates.pauli_rotation(letters, qubits, self._packed(angle))
            case Encode(encoding, qubits, columns):
                slots = [self._packed(column).slots[0] for column in columns]
                layers = gates.relabel(encoding.layers, qubits.__getitem__, lambda slot: slots[slot.column])
            case Matrix(qubits, operand, unitary):
                layers = [Dense(qubits, self.number(operand), unitary=unitary)]
            case Postselect(qubits, operand):
                layers = [Projection(qubits, self.number(operand), unitary=False)]
            case Fourier() | Load():
                layers = gates.fourier_layers(operation) if controls and isinstance(operation, Fourier) else [operation]
            case Inverse(body):
                return gates.inverse(self.lowered(body, controls, values))  # type: ignore[arg-type]
            case Controlled():
                return self.lowered(operation.body, controls + operation.controls, values + operation.values)
            case Channel(qubits, operand, form):
                value = sum(bit << k for k, bit in enumerate(values))
                return [Superoperator(qubits, self.number(Noise(form, operand)), controls, value)]
            case _:
                raise ValueError(f"A {type(operation).__name__} cannot be inverted, or controlled by a qubit.")
        return list(self._controlled(layers, controls, values)) if controls else layers

    def _packed(self, angle: Angle) -> Angle:
        return Angle(angle.scale, tuple([self._slots[slot.column] for slot in angle.slots]), angle.shift)

    def _controlled(self, layers: Sequence[Layer], controls: Sequence[int], values: Sequence[int]) -> Iterator[Layer]:
        if len(controls) <= MOST_FUSED_CONTROLS:
            yield from gates.controlled(layers, controls, values)
            return
        for layer in layers:
            match layer:
                case Local():
                    for name, qubit, angle in layer.gates:
                        if name == "H":  # X, seen from an eighth of a turn about Y
                            tilt = gates.rotations("Y", [qubit], [gates.PI * 0.25])
                            yield from [tilt, self._flip(qubit, controls, values), *gates.inverse([tilt])]
                        else:
                            for part in gates.in_basis([(name, qubit)], Phase((Term(1 << qubit, angle),))):
                                yield from self._controlled([part], controls, values) if type(part) is Phase else [part]
                case Phase(terms):
                    for term in terms:
                        yield from self._controlled_term(term, controls, values)
                case Permute(flips):
                    for target, control in flips:
                        own = [] if control is None else [control]
                        yield self._flip(target, [*controls, *own], [*values, *[1] * len(own)])
                case _:
                    yield from gates.controlled([layer], controls, values)

    def _controlled_term(self, term: Term, controls: Sequence[int], values: Sequence[int]) -> Iterator[Layer]:
        """Two halves, which cancel unless a flip between them turns one around. So angles never become matrices."""
        half = term.angle * 0.5
        if term.mask:
            flip = self._flip(qubits_of(term.mask)[0], controls, values)
            yield from [Phase((Term(term.mask, half),)), flip, Phase((Term(term.mask, -half),)), flip]
        else:
            on_last = Phase((Term(0, half), Term(1 << controls[-1], -half if values[-1] else half)))
            yield from self._controlled([on_last], controls[:-1], values[:-1])

    def _flip(self, target: int, controls: Sequence[int], values: Sequence[int]) -> Layer:
        return gates.controlled([Dense((target,), self.number(FLIP))], controls, values)[0]
