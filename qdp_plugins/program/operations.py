"""What a program does to its qubits and its classical bits. A bit that nothing has written holds 0."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from qdp_plugins.encodings import Encoding
from qdp_plugins.layers import Angle, Fourier, Load

Qubits = tuple[int, ...]
ChannelForm = Literal["kraus", "density", "transitions"]


@dataclass(frozen=True, eq=False)
class Constant:
    """An operand that is part of the structure."""

    array: np.ndarray


Operand = int | Constant  # a number from `Inputs.operand`, or the array itself


@dataclass(frozen=True, slots=True)
class Apply:
    """A gate of the table, on its qubits in the table's order."""

    gate: str
    qubits: Qubits
    angles: tuple[Angle, ...] = ()


@dataclass(frozen=True, slots=True)
class PauliRotation:
    """exp(-i angle P / 2), where letter k of I, X, Y, Z acts on qubits[k]."""

    letters: str
    qubits: Qubits
    angle: Angle


@dataclass(frozen=True, slots=True)
class Encode:
    """An encoding that is made of gates, with feature k on qubits[k]. The others are a Load."""

    encoding: Encoding
    qubits: Qubits
    columns: tuple[Angle, ...]  # the features, then what the encoding derives from them; each a plain slot


@dataclass(frozen=True, slots=True)
class Matrix:
    """Any matrix. The backward pass undoes one that is known to be unitary, and keeps a state for any other."""

    qubits: Qubits
    operand: Operand
    unitary: bool = True


@dataclass(frozen=True, slots=True)
class Inverse:
    body: tuple["Operation", ...]


@dataclass(frozen=True, slots=True)
class Controlled:
    """The body, where each control has its value. There may be any number of controls."""

    body: tuple["Operation", ...]
    controls: Qubits
    values: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Postselect:
    """Applies a projector and normalises again. An outcome that is impossible gives NaN."""

    qubits: Qubits
    operand: Operand


@dataclass(frozen=True, slots=True)
class Channel:
    """Noise that preserves the trace.

    The operand is [operators, 2^k, 2^k] for "kraus"; a density matrix that replaces the qubits' state, for "density";
    or for "transitions", the probability of each basis state (row) given the one before (column).
    """

    qubits: Qubits
    operand: Operand
    form: ChannelForm = "kraus"


@dataclass(frozen=True, slots=True)
class Measure:
    """Writes the qubit's value to a bit. With `postselect`, the other outcome is discarded."""

    qubit: int
    bit: int
    postselect: int | None = None


@dataclass(frozen=True, slots=True)
class Reset:
    qubit: int


@dataclass(frozen=True, slots=True)
class Misread:
    """A readout error. The [2^k, 2^k] operand is the probability of each new value (row) given the old (column)."""

    bits: tuple[int, ...]
    operand: Operand


@dataclass(frozen=True, slots=True)
class Unlisted:
    """The numbers that pass a test, where there are too many to list. Only shots can follow such a condition."""

    test: Callable[[np.ndarray], np.ndarray]  # from [bits, cases], the lowest bit first, to the truth of each case


@dataclass(frozen=True, slots=True)
class Condition:
    """Holds where the number that the bits spell, the first of them lowest, is one of `values`; or is none of them."""

    bits: tuple[int, ...]
    values: frozenset[int] | Unlisted
    negated: bool = False


@dataclass(frozen=True, slots=True)
class If:
    condition: Condition
    body: tuple["Operation", ...]
    otherwise: tuple["Operation", ...] = ()


@dataclass(frozen=True, slots=True)
class While:
    """It needs shots, since it has no fixed length."""

    condition: Condition
    body: tuple["Operation", ...]


Unitary = Apply | PauliRotation | Encode | Matrix | Fourier | Inverse | Controlled
Dynamic = Measure | Reset | Misread | If | While
Operation = Unitary | Load | Postselect | Channel | Dynamic

FLIP = Constant(np.array([[0.0, 1.0], [1.0, 0.0]]))
PROJECTORS = Constant(np.diag([1.0, 0.0])), Constant(np.diag([0.0, 1.0]))
MEASURING = Constant(np.stack([projector.array for projector in PROJECTORS]))  # Kraus operators, by outcome
RESETTING = Constant(np.array([[[1.0, 0.0], [0.0, 0.0]], [[0.0, 1.0], [0.0, 0.0]]]))
