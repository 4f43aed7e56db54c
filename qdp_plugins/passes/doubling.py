"""Doubles a state into a density matrix: a state of twice the qubits, whose index is row + 2^n * column.

A layer acts on the rows as it is, and its complex conjugate acts on the columns.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, assert_never

from qdp_plugins.layers import Dense, Exchange, Fourier, Gate, Layer, Load, Local, Permute, Phase, Term
from qdp_plugins.layers.gates import relabel
from qdp_plugins.layers.noise import Superoperator


class Doubled(NamedTuple):
    layers: list[Layer]
    operands: list[int]  # which of the given ones each pair stands for: 2k is the operand, and 2k + 1 its conjugate


def doubled(num_qubits: int, layers: Iterable[Layer | Superoperator]) -> Doubled:
    pairs: dict[int, int] = {}
    result: list[Layer] = []

    def both_sides(qubits: tuple[int, ...]) -> tuple[int, ...]:
        return (*qubits, *(qubit + num_qubits for qubit in qubits))

    for layer in layers:
        if isinstance(layer, Load | Dense | Superoperator):
            layer = replace(layer, operand=2 * pairs.setdefault(layer.operand, len(pairs)))
        if isinstance(layer, Superoperator):
            # The controls hold classical bits, so entries whose row and column differ there are never read.
            value = layer.control_value | layer.control_value << len(layer.controls)
            targets, controls = both_sides(layer.targets), both_sides(layer.controls)
            result.append(Dense(targets, layer.operand, controls, value, unitary=False))
        else:
            result += [layer, *relabel([_conjugate(layer)], lambda qubit: qubit + num_qubits)]
    return Doubled(result, list(pairs))


def _conjugate(layer: Layer) -> Layer:
    match layer:
        case Local(gates):
            return Local(tuple(Gate(name, qubit, -angle if name in "XZ" else angle) for name, qubit, angle in gates))
        case Phase(terms):
            return Phase(tuple(Term(mask, -angle) for mask, angle in terms))
        case Permute():
            return layer
        case Exchange():
            return replace(layer, angle=-layer.angle) if layer.axis == "X" else layer
        case Fourier():
            return replace(layer, inverse=not layer.inverse)
        case Load() | Dense():
            return replace(layer, operand=layer.operand + 1)
        case _:
            assert_never(layer)
