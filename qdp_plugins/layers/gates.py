"""Named gates as layers, exact to the global phase. Encodings and both adapters build from these."""

import cmath
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from qdp_plugins.layers import (
    Angle,
    Dense,
    Exchange,
    Flip,
    Fourier,
    Gate,
    Layer,
    Load,
    Local,
    Permute,
    Phase,
    Slot,
    Term,
    mask_of,
    qubits_of,
)

PI = Angle(math.pi)


def hadamards(qubits: Iterable[int]) -> Local:
    return Local(tuple(Gate("H", qubit) for qubit in qubits))


def rotations(axis: str, qubits: Iterable[int], angles: Iterable[Angle]) -> Local:
    return Local(tuple(Gate(axis, qubit, angle) for qubit, angle in zip(qubits, angles)))


def global_phase(angle: Angle) -> Phase:
    """exp(i angle)."""
    return Phase((Term(0, -2 * angle),))


def phase_shift(qubits: Sequence[int], angle: Angle) -> Phase:
    """exp(i angle) where all the qubits are 1: P, CP, CCP and so on. It has 2^len(qubits) terms."""
    return Phase(_where_set(global_phase(angle).terms, qubits, [1] * len(qubits)))


def parity_shift(qubits: Iterable[int], angle: Angle) -> Phase:
    """exp(i angle) where an odd number of the qubits are 1."""
    return Phase((Term(mask_of(qubits), angle), Term(0, -angle)))


def pauli_rotation(letters: str, qubits: Sequence[int], angle: Angle) -> list[Layer]:
    """exp(-i angle P / 2), where letter k of I, X, Y, Z acts on qubits[k]."""
    active = [(letter, qubit) for letter, qubit in zip(letters, qubits) if letter != "I"]
    if len(active) == 1:
        return [Local((Gate(*active[0], angle),))]
    return in_basis(active, Phase((Term(mask_of(qubit for _, qubit in active), angle),)))


def in_basis(paulis: Iterable[tuple[str, int]], diagonal: Phase) -> list[Layer]:
    """The diagonal with each listed qubit's Z replaced by the given Pauli."""
    change = tuple(
        Gate("H", qubit) if letter == "X" else Gate("X", qubit, PI * 0.5) for letter, qubit in paulis if letter != "Z"
    )
    return [Local(change), diagonal, *inverse([Local(change)])] if change else [diagonal]


def swap(first: int, second: int) -> Permute:
    return Permute((Flip(second, first), Flip(first, second), Flip(second, first)))


def exchange(axis: str, qubits: Sequence[int], angle: Angle) -> list[Layer]:
    """A rotation about "X" or "Y" between |01> and |10>, or |0011> and |1100>. The first qubit is written first."""
    first_half, everything = (1 << len(qubits) // 2) - 1, (1 << len(qubits)) - 1
    return [Exchange(axis, tuple(qubits), everything ^ first_half, first_half, angle)]


def expanded(layer: Exchange) -> list[Layer]:
    """The same gate as Local, Phase and Permute layers."""
    first, *others = qubits_of(layer.zero ^ layer.one)
    target, is_reversed = layer.qubits[first], layer.zero >> first & 1
    fold = Permute(tuple(Flip(layer.qubits[k], target) for k in others))  # the patterns now differ in the target only
    pattern = layer.one if is_reversed else layer.zero
    rest = [k for k in range(len(layer.qubits)) if k != first]
    term = Term(1 << target, -layer.angle if is_reversed and layer.axis == "Y" else layer.angle)
    diagonal = Phase(_where_set([term], [layer.qubits[k] for k in rest], [pattern >> k & 1 for k in rest]))
    return [fold, *in_basis([(layer.axis, target)], diagonal), fold]


def flip_by(qubit: int, bit: Angle) -> list[Layer]:
    """X where the value is 1, and nothing where it is 0."""
    return [Local((Gate("X", qubit, bit * math.pi),)), global_phase(bit * (math.pi / 2))]


def fixed(matrix: Any, qubit: int) -> list[Layer]:
    """A constant 2x2 unitary, which becomes part of the structure. For gates without parameters."""
    (a, b), (c, d) = ((complex(entry) for entry in row) for row in matrix)
    phase = cmath.phase(a * d - b * c) / 2
    total, difference = cmath.phase(d * cmath.exp(-1j * phase)), cmath.phase(c * cmath.exp(-1j * phase))
    tilt = 2 * math.atan2(abs(c), abs(a))
    euler = [("Z", total - difference), ("Y", tilt), ("Z", total + difference)] if tilt else [("Z", 2 * total)]
    return [Local(tuple(Gate(axis, qubit, Angle(size)) for axis, size in euler if size)), global_phase(Angle(phase))]


def support(layer: Layer) -> int:
    """The mask of the qubits that a layer touches."""
    match layer:
        case Local(gates):
            return mask_of(gate.qubit for gate in gates)
        case Phase(terms):
            mask = 0
            for term in terms:
                mask |= term.mask
            return mask
        case Permute(flips):
            return mask_of(qubit for flip in flips for qubit in flip if qubit is not None)
        case Dense():
            return mask_of(layer.targets + layer.controls)
    return mask_of(layer.qubits)


def inverse(layers: Sequence[Layer]) -> list[Layer]:
    return [_inverse(layer) for layer in reversed(layers)]


def _inverse(layer: Layer) -> Layer:
    match layer:
        case Local(gates):
            return Local(tuple(Gate(name, qubit, -angle) for name, qubit, angle in reversed(gates)))
        case Phase(terms):
            return Phase(tuple(Term(mask, -angle) for mask, angle in terms))
        case Permute(flips):
            return Permute(flips[::-1])
        case Exchange():
            return replace(layer, angle=-layer.angle)
        case Fourier():
            return replace(layer, inverse=not layer.inverse)
        case Dense():
            return replace(layer, adjoint=not layer.adjoint)
    raise ValueError("A Load fixes one column of a unitary, so it has no inverse.")


def fourier_layers(fourier: Fourier) -> list[Layer]:
    """The textbook circuit. The transform's matrix is symmetric, so negating the angles inverts it."""
    qubits, sign = fourier.qubits, -1.0 if fourier.inverse else 1.0
    layers: list[Layer] = []
    for high in reversed(range(len(qubits))):
        layers.append(hadamards([qubits[high]]))
        layers += [phase_shift([qubits[low], qubits[high]], PI * (sign / 2 ** (high - low))) for low in range(high)]
    return layers + [swap(qubits[k], qubits[-1 - k]) for k in range(len(qubits) // 2)]


def relabel(
    layers: Iterable[Layer], qubit: Callable[[int], int] = int, slots: Callable[[Slot], Slot] = lambda slot: slot
) -> list[Layer]:
    """The same layers on other qubits, or reading their values from other slots."""

    def moved(qubits: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(qubit, qubits))

    def bound(angle: Angle) -> Angle:
        return Angle(angle.scale, tuple(map(slots, angle.slots)), angle.shift)

    def one(layer: Layer) -> Layer:
        match layer:
            case Local(gates):
                return Local(tuple(Gate(name, qubit(q), bound(angle)) for name, q, angle in gates))
            case Phase(terms):
                return Phase(tuple(Term(mask_of(moved(qubits_of(mask))), bound(angle)) for mask, angle in terms))
            case Permute(flips):
                return Permute(tuple(Flip(qubit(t), None if c is None else qubit(c)) for t, c in flips))
            case Exchange():
                return replace(layer, qubits=moved(layer.qubits), angle=bound(layer.angle))
            case Load() | Fourier():
                return replace(layer, qubits=moved(layer.qubits))
        return replace(layer, targets=moved(layer.targets), controls=moved(layer.controls))

    return [one(layer) for layer in layers]


def controlled(layers: Iterable[Layer], controls: Sequence[int], values: Sequence[int]) -> list[Layer]:
    """The layers, applied where each control has its value. Every control doubles a diagonal's terms."""
    result: list[Layer] = []

    def only_there(diagonal: Phase) -> Phase:
        return Phase(_where_set(diagonal.terms, controls, values))

    def exchanged_there(layer: Exchange) -> Exchange:
        added = sum(int(value) << k for k, value in enumerate(values, len(layer.qubits)))
        return Exchange(layer.axis, (*layer.qubits, *controls), layer.zero | added, layer.one | added, layer.angle)

    for layer in layers:
        match layer:
            case Local(gates):
                for name, qubit, angle in gates:
                    if name == "H":  # Z, seen from an eighth of a turn about Y
                        tilt = Local((Gate("Y", qubit, PI * 0.25),))
                        result += [*inverse([tilt]), only_there(phase_shift([qubit], PI)), tilt]
                    elif name == "Z":
                        result.append(only_there(Phase((Term(1 << qubit, angle),))))
                    else:
                        result.append(exchanged_there(Exchange(name, (qubit,), 0, 1, angle)))
            case Exchange():
                result.append(exchanged_there(layer))
            case Phase():
                result.append(only_there(layer))
            case Permute(flips):
                for target, control in flips:
                    if control is None and len(controls) == 1:
                        result.append(Permute((Flip(target, controls[0]), *([] if values[0] else [Flip(target)]))))
                    else:  # X is i times half a turn about X
                        own = [] if control is None else [control]
                        turn = Exchange("X", (target, *own), 2 * len(own), 2 * len(own) + 1, PI)
                        result += [only_there(phase_shift(own, PI * 0.5)), exchanged_there(turn)]
            case Dense():
                added = sum(int(value) << k for k, value in enumerate(values, len(layer.controls)))
                result.append(
                    replace(layer, controls=(*layer.controls, *controls), control_value=layer.control_value | added)
                )
            case _:
                raise ValueError(f"A {type(layer).__name__} layer takes no controls. Decompose it first.")
    return result


def _where_set(terms: Iterable[Term], controls: Sequence[int], values: Sequence[int]) -> tuple[Term, ...]:
    """Multiplies each exponent by the controls' projectors, (1 -+ Z) / 2."""
    for control, value in zip(controls, values):
        sign = -0.5 if value else 0.5
        terms = [t for mask, angle in terms for t in (Term(mask, angle * 0.5), Term(mask ^ 1 << control, angle * sign))]
    return tuple(terms)
