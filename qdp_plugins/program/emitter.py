"""Turns layers back into a few gates that every framework has, for simulators and devices that are not ours."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, Literal, NamedTuple, TypeVar, assert_never

from qdp_plugins.layers import Dense, Exchange, Fourier, Layer, Load, Local, Permute, Phase, qubits_of
from qdp_plugins.layers.gates import expanded, fourier_layers

Number = TypeVar("Number")  # anything that adds and multiplies: numbers, arrays or symbols
Name = Literal["h", "x", "cx", "rx", "ry", "rz", "multi_rz", "global_phase"]
_ROTATIONS: dict[str, Name] = {"X": "rx", "Y": "ry", "Z": "rz"}


class Emitted(NamedTuple, Generic[Number]):
    """A gate of the table, or "multi_rz": exp(-i angle Z...Z / 2) on two or more qubits."""

    name: Name
    qubits: tuple[int, ...]
    angle: Number | None = None


def emit(layers: Iterable[Layer], row: Sequence[Number]) -> Iterator[Emitted[Number]]:
    """The gates for one row of values. At most one is a global phase, and it comes last."""
    phases = []
    for gate in _gates(layers, row):
        if gate.name == "global_phase":
            phases.append(gate.angle)
        else:
            yield gate
    if phases:
        yield Emitted("global_phase", (), sum(phases[1:], phases[0]))  # type: ignore[call-overload]


def _gates(layers: Iterable[Layer], row: Sequence[Number]) -> Iterator[Emitted[Number]]:
    for layer in layers:
        match layer:
            case Local(gates):
                for name, qubit, angle in gates:
                    yield (
                        Emitted("h", (qubit,))
                        if name == "H"
                        else Emitted(_ROTATIONS[name], (qubit,), angle.evaluate(row))
                    )
            case Phase(terms):
                for mask, angle in terms:
                    if qubits := tuple(qubits_of(mask)):
                        yield Emitted("multi_rz" if len(qubits) > 1 else "rz", qubits, angle.evaluate(row))
                    else:
                        yield Emitted("global_phase", (), (angle * -0.5).evaluate(row))
            case Permute(flips):
                for target, control in flips:
                    yield Emitted("x", (target,)) if control is None else Emitted("cx", (control, target))
            case Exchange():
                yield from _gates(expanded(layer), row)
            case Fourier():
                yield from _gates(fourier_layers(layer), row)
            case Load() | Dense():
                raise ValueError(f"A {type(layer).__name__} layer reads an operand, so it has no gates of its own.")
            case _:
                assert_never(layer)
