"""Observables as shots measure them: products of factors on different wires, each with its eigenbasis."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops import Prod, SProd, Sum
from pennylane.pauli import PauliSentence
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.pennylane.translation.matrices import matrix_of
from qdp_plugins.pennylane.translation.paulis import LETTERS, pauli_terms
from qdp_plugins.pennylane.translation.steps import Wires
from qdp_plugins.runtime.arrays import as_tensor

NOT_REAL = 1e-6  # of an observable's size: an imaginary part beyond this is no rounding
SIGNS = np.array([1.0, -1.0])


class Factor(NamedTuple):
    wires: Wires
    eigenvalues: np.ndarray | None = None  # None where the bits themselves are wanted
    basis: Hashable = "Z"
    gates: Sequence[Operator] = ()


def products_of(obs: Operator, split: bool) -> Iterator[Sequence[Factor]]:
    """One product, unless sums may be split."""
    products = _products(obs, split, 1.0)
    # Terms and factors that are not Hermitian may still make a whole that is.
    if None in products and (terms := pauli_terms(obs)) is not None:
        joined = sum((on_host(coefficient).item() * word for coefficient, word in terms), PauliSentence())
        products = _products(joined.operation(obs.wires), split, 1.0)
    products = [_product([obs], 1.0)] if None in products else products
    if None in products:
        raise ValueError(f"An observable must be Hermitian, but {obs} is not.")
    return filter(None, products)


def _products(obs: Operator, split: bool, scale: Array) -> list[list[Factor] | None]:
    if isinstance(obs, SProd):
        return _products(obs.base, split, scale * on_host(obs.scalar))
    if isinstance(obs, Sum) and not obs.operands:
        return [[Factor((), np.zeros(1))]]
    if isinstance(obs, qml.Identity) and split:  # it needs no wire drawn
        return [_product([qml.Identity()], scale)]
    if isinstance(obs, Sum) and split:
        return [product for operand in obs.operands for product in _products(operand, split, scale)]
    return [_product(obs.operands if isinstance(obs, Prod) and not obs.has_overlapping_wires else [obs], scale)]


def _product(operands: Sequence[Operator], scale: Array) -> list[Factor] | None:
    """None unless each part is Hermitian."""
    if np.ndim(scale):
        raise DeviceError("A batch of an observable's coefficients is not supported with qdp.gpu. Scale the result.")
    if not _is_close(scale, np.real(scale)) or not all(map(_is_hermitian, operands)):
        return None
    first, *rest = map(_factor, operands)
    return [first._replace(eigenvalues=np.real(scale) * first.eigenvalues), *rest]


def _is_hermitian(obs: Operator) -> bool:
    if type(obs) in LETTERS or isinstance(obs, qml.Identity | qml.Projector) or not obs.has_matrix:
        return True
    matrix = on_host(matrix_of(obs))
    return _is_close(matrix, matrix.conj().mT)


def _is_close(first: Array, second: Array) -> bool:
    return first is second or np.abs(first - second).max() <= NOT_REAL * (1 + np.abs(first).max())


def _factor(obs: Operator) -> Factor:
    if letter := LETTERS.get(type(obs)):
        return Factor(obs.wires.labels, SIGNS, letter, obs.diagonalizing_gates())
    if isinstance(obs, qml.Identity):
        return Factor(obs.wires.labels, np.ones(1 << len(obs.wires)))
    if any(isinstance(value, Tensor) for value in obs.data):  # PennyLane cannot diagonalise all sums in torch
        obs = qml.ops.functions.bind_new_parameters(obs, [on_host(value) for value in obs.data])
    if obs.has_matrix and not obs.is_verified_hermitian:  # PennyLane's eigenvectors of it need not be orthogonal
        obs = qml.Hermitian(matrix_of(obs), obs.wires)
    if not obs.has_diagonalizing_gates or (eigenvalues := on_host(obs.eigvals())).shape != (1 << len(obs.wires),):
        raise DeviceError(f"Observable {obs.name} is not supported with finite shots on qdp.gpu.")
    gates = obs.diagonalizing_gates()
    return Factor(obs.wires.labels, np.real(eigenvalues) * 1.0, object() if gates else "Z", gates)


def on_host(value: Array) -> np.ndarray:
    if type(value) is float:
        return np.array(value)
    array = as_tensor(qml.math.unwrap([value])[0]).numpy()
    return array.astype(np.int64 if array.dtype.kind in "biu" else np.result_type(array, np.float64))
