"""The kinds of layer. Where a layer lists qubits, the first is the lowest bit of its own index."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from qdp_plugins.layers.angles import Angle


class Gate(NamedTuple):
    """exp(-i angle P / 2) for the Pauli P named "X", "Y" or "Z"; or the Hadamard gate "H", which has no angle."""

    name: str
    qubit: int
    angle: Angle = Angle(0.0)


class Term(NamedTuple):
    """exp(-i angle Z...Z / 2) on the mask's qubits. With an empty mask it is a global phase."""

    mask: int
    angle: Angle


class Flip(NamedTuple):
    """CNOT, or X when there is no control."""

    target: int
    control: int | None = None


class Word(NamedTuple):
    """A Pauli word to measure, as two masks: X where only `x` is set, Z where only `z` is, Y where both are."""

    x: int
    z: int


@dataclass(frozen=True, slots=True)
class Local:
    """One-qubit gates, in order."""

    gates: tuple[Gate, ...]


@dataclass(frozen=True, slots=True)
class Phase:
    """A diagonal unitary, as parity terms."""

    terms: tuple[Term, ...]


@dataclass(frozen=True, slots=True)
class Permute:
    """CNOT and X gates, in order."""

    flips: tuple[Flip, ...]


@dataclass(frozen=True, slots=True)
class Exchange:
    """exp(-i angle P / 2), for P "X" or "Y", between two bit patterns of the qubits. Every other state stays.

    Where the patterns agree, a qubit is a control. They differ in one to four.
    """

    axis: str
    qubits: tuple[int, ...]
    zero: int  # the pattern that plays |0>
    one: int
    angle: Angle


@dataclass(frozen=True, slots=True)
class Load:
    """Writes a state onto qubits that no earlier layer has touched.

    The operand is [rows or 1, width] amplitudes, zero-padded, which "normalise" scales to norm 1 and "as-is" does
    not; or, for "index", [rows or 1] basis indices.
    """

    qubits: tuple[int, ...]
    operand: int
    kind: Literal["normalise", "as-is", "index"] = "normalise"


@dataclass(frozen=True, slots=True)
class Fourier:
    """The quantum Fourier transform, swaps included."""

    qubits: tuple[int, ...]
    inverse: bool = False


@dataclass(frozen=True, slots=True)
class Dense:
    """A [rows or 1, 2^k, 2^k] operand on k targets, applied where control j equals bit j of `control_value`.

    The backward pass undoes a unitary matrix. For any other it computes again the state that went in.
    """

    targets: tuple[int, ...]
    operand: int
    controls: tuple[int, ...] = ()
    control_value: int = 0
    adjoint: bool = False
    unitary: bool = True


Layer = Local | Phase | Permute | Exchange | Load | Fourier | Dense
