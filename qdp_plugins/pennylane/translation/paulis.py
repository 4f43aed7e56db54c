"""Operators as sums of Pauli words. They are read from the operands, since `pauli_rep` may be stale."""

import weakref
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import NamedTuple

import pennylane as qml
from pennylane.operation import Operator
from pennylane.ops import Prod, SProd, Sum
from pennylane.pauli import PauliWord

from qdp_plugins.bridges.frameworks import Array

LETTERS = {qml.PauliX: "X", qml.PauliY: "Y", qml.PauliZ: "Z"}
Letters = tuple[tuple[Hashable, str], ...]  # a Pauli word: each wire with its letter


class PauliTerm(NamedTuple):
    coefficient: Array
    word: PauliWord


class Terms(NamedTuple):
    """The operands of a sum."""

    words: tuple[Letters, ...]
    scalers: list[SProd | None]  # of each word. Their numbers may change, so they are read in every call.
    others: list[Operator]

    def coefficients(self) -> list[Array]:
        return [1.0 if op is None else op.scalar for op in self.scalers]


_known_terms: dict[int, Terms] = {}  # by the id of a sum, while it lives


def word_of(obs: Operator) -> Letters | None:
    """None unless it is a product of Paulis on different wires. An identity keeps its wires, with the letter I."""
    if letter := LETTERS.get(type(obs)):
        return ((obs.wires.labels[0], letter),)
    if type(obs) is qml.Identity:
        return tuple([(wire, "I") for wire in obs.wires.labels])
    if type(obs) is not Prod or None in (parts := [word_of(op) for op in obs.operands]):
        return None
    word = tuple([pair for part in parts for pair in part or ()])
    return word if len(dict(word)) == len(word) else None


def terms_of(obs: Operator) -> Terms:
    """A Hamiltonian is usually one object for a whole optimisation, so it is taken apart once."""
    if not isinstance(obs, Sum):
        return _terms([obs])
    if (terms := _known_terms.get(id(obs))) is None:
        terms = _known_terms[id(obs)] = _terms(obs.operands)
        weakref.finalize(obs, _known_terms.pop, id(obs), None)
    return terms


def _terms(operands: Sequence[Operator]) -> Terms:
    words, scalers, others = [], [], []
    for op in operands:
        scaler = op if isinstance(op, SProd) else None
        if (word := word_of(op if scaler is None else op.base)) is None:
            others.append(op)
        else:
            words.append(word)
            scalers.append(scaler)
    return Terms(tuple(words), scalers, others)


def commute(words: list[PauliWord]) -> bool:
    letters = {pair for word in words for pair in word.items()}
    is_one_basis = len(letters) == len(dict(letters))
    return is_one_basis or all(first.commutes_with(second) for first, second in combinations(words, 2))


def pauli_terms(op: Operator) -> list[PauliTerm] | None:
    """None unless the operator is a sum of Pauli words, at any depth."""
    if not op.data and op.pauli_rep is not None:
        return [PauliTerm(coefficient, word) for word, coefficient in op.pauli_rep.items()]
    if not isinstance(op, SProd | Sum | Prod):
        return None
    parts = []
    for operand in [op.base] if isinstance(op, SProd) else op.operands:
        if (part := pauli_terms(operand)) is None:
            return None
        parts.append(part)
    if isinstance(op, Sum):
        return [term for part in parts for term in part]
    terms = [PauliTerm(op.scalar if isinstance(op, SProd) else 1.0, PauliWord({}))]
    for part in parts:
        terms = [
            PauliTerm(left.coefficient * right.coefficient * phase, word)
            for left in terms
            for right in part
            for word, phase in (left.word @ right.word).items()
        ]
    return terms
