"""Observables as hashable trees, whose numbers join a scan's values.

The trees follow the operands and never `pauli_rep`, whose coefficients go stale when an optimiser updates them.
"""

from typing import Literal, NamedTuple

import numpy as np
import pennylane as qml
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops import Pow, Prod, SProd, Sum
from pennylane.ops.qubit.observables import BasisStateProjector

from qdp_plugins.bridges.frameworks import Array, find_framework
from qdp_plugins.layers import Word, mask_of
from qdp_plugins.pennylane.translation.matrices import dagger, matrix_of, whole_exponent
from qdp_plugins.pennylane.translation.paulis import Letters, terms_of, word_of
from qdp_plugins.pennylane.translation.scan import Scan
from qdp_plugins.pennylane.translation.steps import Builder, Parameter, Wires
from qdp_plugins.program import measurements as core


class Paulis(NamedTuple):
    words: tuple[Letters, ...]
    coefficients: tuple[Parameter, ...] = ()  # one vector, a number for each word, or none


class Leaf(NamedTuple):
    form: Literal["matrix", "vector", "bits", "sparse"]
    wires: Wires
    operands: tuple[Parameter, ...]


class Branch(NamedTuple):
    kind: type[core.Sum] | type[core.Product]
    parts: tuple["Tree", ...]
    scale: Parameter | None = None


Tree = Paulis | Leaf | Branch


def scan_observable(obs: Operator, scan: Scan) -> Tree:
    if (word := word_of(obs)) is not None:
        return Paulis((word,))
    if isinstance(obs, Sum):
        terms = terms_of(obs)
        paulis = Paulis(terms.words, _coefficients(terms.coefficients(), scan))
        others = [scan_observable(op, scan) for op in terms.others]
        return Branch(core.Sum, (paulis, *others)) if others else paulis
    if isinstance(obs, SProd):
        base = scan_observable(obs.base, scan)
        return Branch(core.Sum, (base,), scan.parameter(_checked([obs.scalar])[0], "coefficients", 0))
    if type(obs) is Prod:
        return Branch(core.Product, tuple([scan_observable(op, scan) for op in obs.operands]))
    if isinstance(obs, Pow) and (count := whole_exponent(obs) or 0) > 0:
        return Branch(core.Product, (scan_observable(obs.base, scan),) * count)
    form, arrays = _arrays(obs)
    return Leaf(form, obs.wires.labels, tuple([scan.parameter(array, "observable", array.ndim) for array in arrays]))


def _coefficients(scalars: list[Array], scan: Scan) -> tuple[Parameter, ...]:
    if find_framework(_checked(scalars)) == "numpy":
        return (scan.parameter(np.array(scalars), "coefficients", 1),)
    return tuple([scan.parameter(scalar, "coefficients", 0) for scalar in scalars])


def _checked(scalars: list[Array]) -> list[Array]:
    if any(getattr(scalar, "ndim", 0) for scalar in scalars):
        raise DeviceError("A batch of an observable's coefficients is not supported with qdp.gpu. Scale the result.")
    return scalars


def _arrays(obs: Operator) -> tuple[Literal["matrix", "vector", "bits", "sparse"], list[Array]]:
    if isinstance(obs, BasisStateProjector):
        return "bits", [qml.math.flip(qml.math.asarray(obs.data[0]), (0,))]
    if isinstance(obs, qml.Projector):
        return "vector", [obs.data[0]]
    if isinstance(obs, qml.SparseHamiltonian):
        entries = obs.data[0].tocoo()
        return "sparse", [entries.row, entries.col, entries.data]
    if obs.has_matrix and obs.batch_size is None:
        return "matrix", [matrix_of(obs)]
    if obs.has_diagonalizing_gates and obs.batch_size is None:
        change = qml.matrix(qml.tape.QuantumScript(obs.diagonalizing_gates()), wire_order=obs.wires)
        return "matrix", [dagger(change) * obs.eigvals() @ change]
    raise DeviceError(f"Observable {obs.name} is not supported with qdp.gpu: it needs one matrix, without a batch.")


def build_observable(tree: Tree, builder: Builder) -> core.Observable:
    if isinstance(tree, Paulis):
        columns = [column for each in tree.coefficients for column in builder.declare(each)]
        return core.PauliSum(tuple([_word(word, builder) for word in tree.words]), tuple(columns) or None)
    if isinstance(tree, Leaf):
        return core.Explicit(tree.form, builder.qubits(tree.wires)[::-1], tuple(map(builder.declare, tree.operands)))
    parts = tuple([build_observable(part, builder) for part in tree.parts])
    return tree.kind(parts) if tree.scale is None else core.Scaled(builder.declare(tree.scale)[0], parts[0])


def _word(letters: Letters, builder: Builder) -> Word:
    flips, signs = (mask_of(builder.qubit[wire] for wire, letter in letters if letter in some) for some in ("XY", "YZ"))
    return Word(flips, signs)
