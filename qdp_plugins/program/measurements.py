"""What is wanted of a program's final state. Each measurement gives one array, whose shape per row is noted."""

from dataclasses import dataclass
from typing import Literal

from qdp_plugins.layers import Word
from qdp_plugins.program.operations import Operation, Qubits


@dataclass(frozen=True, slots=True)
class PauliSum:
    words: tuple[Word, ...]
    coefficients: tuple[int, ...] | None = None  # a column from `Inputs.coefficients` for each word; or all are 1


@dataclass(frozen=True, slots=True)
class Explicit:
    """An observable on some qubits, given by "observable" operands.

    A "matrix" has one. So has the projector onto a "vector", or onto the basis state with these "bits", one for each
    qubit. A "sparse" matrix has three: its entries' rows, columns and values.
    """

    form: Literal["matrix", "vector", "bits", "sparse"]
    qubits: Qubits
    operands: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Scaled:
    coefficient: int  # a column from `Inputs.coefficients`
    observable: "Observable"


@dataclass(frozen=True, slots=True)
class Sum:
    observables: tuple["Observable", ...]


@dataclass(frozen=True, slots=True)
class Product:
    observables: tuple["Observable", ...]  # the last acts first


Observable = PauliSum | Explicit | Scaled | Sum | Product


@dataclass(frozen=True, slots=True)
class Expectations:
    """[observables]. One measurement of many observables is cheaper than many of one."""

    observables: tuple[Observable, ...]


@dataclass(frozen=True, slots=True)
class Variance:
    """One number."""

    observable: Observable


@dataclass(frozen=True, slots=True)
class Probabilities:
    """[2^(qubits + bits)], after the gates of `basis`. The classical bits are the higher bits of an outcome.

    It is also the measurement that shots are drawn from.
    """

    qubits: Qubits
    bits: tuple[int, ...] = ()
    basis: tuple[Operation, ...] = ()  # their numbers take no batch


@dataclass(frozen=True, slots=True)
class State:
    """[2^qubits] amplitudes, global phase included. It must list every qubit that is in use."""

    qubits: Qubits
    basis: tuple[Operation, ...] = ()


@dataclass(frozen=True, slots=True)
class ReducedState:
    """A [2^qubits, 2^qubits] density matrix."""

    qubits: Qubits


@dataclass(frozen=True, slots=True)
class Purity:
    """One number."""

    qubits: Qubits


@dataclass(frozen=True, slots=True)
class Entropy:
    """One number: the von Neumann entropy in units of `unit` nats."""

    qubits: Qubits
    unit: float = 1.0


@dataclass(frozen=True, slots=True)
class MutualInformation:
    """One number, between the first `split` of the qubits and the rest."""

    qubits: Qubits
    split: int
    unit: float = 1.0


Measurement = Expectations | Variance | Probabilities | State | ReducedState | Purity | Entropy | MutualInformation
