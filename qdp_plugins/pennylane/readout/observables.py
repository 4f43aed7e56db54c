"""Observables as hashable trees, whose numbers travel apart in a list of values.

The trees follow the operands and never `pauli_rep`, whose coefficients go stale when an optimiser updates them.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pennylane as qml
import torch
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops import Prod, SProd, Sum
from pennylane.ops.qubit.observables import BasisStateProjector
from torch import Tensor

from qdp_plugins.backends.axes import from_last, to_last
from qdp_plugins.backends.tensors import matmul
from qdp_plugins.layers import Word
from qdp_plugins.pennylane.translation.templates import qubit_matrix
from qdp_plugins.runtime.arrays import as_tensor

# ("X", wire), ("sum", *trees), ("product", *trees), ("scaled", value, tree), or a leaf (kind, wires, value),
# where a value is a position in the list. The identity is the empty product.
Tree = tuple[Any, ...]
QubitOf = Mapping[Hashable, int]

LETTERS = {qml.PauliX: "X", qml.PauliY: "Y", qml.PauliZ: "Z"}
PAULIS = {letter: kind.compute_matrix() for kind, letter in LETTERS.items()}


def describe_observable(obs: Operator, values: list[Any]) -> Tree:
    if letter := LETTERS.get(type(obs)):
        return letter, obs.wires.labels[0]
    if type(obs) is Prod or isinstance(obs, Sum):
        return "product" if type(obs) is Prod else "sum", *[describe_observable(o, values) for o in obs.operands]
    if isinstance(obs, SProd):
        if getattr(obs.scalar, "ndim", 0):
            raise DeviceError(f"The batched coefficient of {obs.base} is not supported with qdp.gpu. Scale the result.")
        values.append(obs.scalar)
        return "scaled", len(values) - 1, describe_observable(obs.base, values)
    if isinstance(obs, qml.Identity):
        return ("product",)
    kind, value = _leaf(obs)
    values.append(value)
    return kind, obs.wires.labels, len(values) - 1


def _leaf(obs: Operator) -> tuple[str, Any]:
    if isinstance(obs, qml.Projector):
        return "bits" if isinstance(obs, BasisStateProjector) else "vector", obs.data[0]
    if isinstance(obs, qml.SparseHamiltonian):
        return "sparse", obs.data[0]
    if obs.has_matrix and obs.batch_size is None:
        return "matrix", qubit_matrix(obs)
    if obs.has_diagonalizing_gates and obs.batch_size is None:
        change = qml.matrix(qml.tape.QuantumScript(obs.diagonalizing_gates()), wire_order=obs.wires)
        return "matrix", qml.math.conj(change).T * obs.eigvals() @ change
    raise DeviceError(f"Observable {obs.name} is not supported with qdp.gpu: it needs one matrix, without a batch.")


def terms(tree: Tree, scalars: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Tree]]:
    """The summands, each with the positions of the values that scale it."""
    if tree[0] == "sum":
        for part in tree[1:]:
            yield from terms(part, scalars)
    elif tree[0] == "scaled":
        yield from terms(tree[2], (*scalars, tree[1]))
    else:
        yield scalars, tree


def as_word(tree: Tree, qubit: QubitOf) -> Word | None:
    """None unless the tree is a product of Paulis on different wires."""
    if tree[0] in PAULIS:
        return Word((tree[0] != "Z") << qubit[tree[1]], (tree[0] != "X") << qubit[tree[1]])
    if tree[0] != "product":
        return None
    x = z = 0
    for part in tree[1:]:
        word = as_word(part, qubit)
        if word is None or (x | z) & (word.x | word.z):
            return None
        x, z = x | word.x, z | word.z
    return Word(x, z)


def apply(tree: Tree, states: Tensor, values: Sequence[Any], qubit: QubitOf) -> Tensor:
    """The observable times each of the [rows, 2^n] states, differentiably."""
    match tree:
        case ("sum", *parts):
            return reduce(torch.add, (apply(part, states, values, qubit) for part in parts), torch.zeros_like(states))
        case ("product", *parts):
            return reduce(lambda ket, part: apply(part, ket, values, qubit), reversed(parts), states)
        case ("scaled", position, part):
            return as_tensor(values[position]).to(states) * apply(part, states, values, qubit)
        case (letter, wire):
            kind, wires, value = "matrix", (wire,), PAULIS[letter]
        case _:
            kind, wires, value = tree[0], tree[1], values[tree[2]]
    qubits = tuple(qubit[wire] for wire in reversed(wires))
    return from_last(_LEAVES[kind](to_last(states, qubits), value), qubits)


def _times_matrix(kets: Tensor, matrix: Any) -> Tensor:
    return matmul(kets, as_tensor(matrix).to(kets).mT)


def _onto_vector(kets: Tensor, vector: Any) -> Tensor:
    column = as_tensor(vector).to(kets)[:, None]
    return matmul(kets, column.conj()) * column.mT


def _onto_bits(kets: Tensor, bits: Any) -> Tensor:
    bits = as_tensor(bits).to(kets.device).long().flip(0)
    index = (bits << torch.arange(len(bits), device=kets.device)).sum()
    return kets * (torch.arange(kets.shape[-1], device=kets.device) == index)


def _times_sparse(kets: Tensor, matrix: Any) -> Tensor:
    """A state's worth of entries at a time, which bounds the memory."""
    entries, size = matrix.tocoo(), kets.shape[-1]
    rows, columns = (as_tensor(index.astype(np.int64)).to(kets.device) for index in (entries.row, entries.col))
    result = torch.zeros_like(kets)
    for row, column, data in zip(rows.split(size), columns.split(size), as_tensor(entries.data).to(kets).split(size)):
        result = result.index_add(-1, row, kets.index_select(-1, column) * data)
    return result


_LEAVES = {"matrix": _times_matrix, "vector": _onto_vector, "bits": _onto_bits, "sparse": _times_sparse}
