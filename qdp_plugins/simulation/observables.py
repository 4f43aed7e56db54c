"""Observables, multiplied out into terms, or applied to states."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from operator import add
from typing import NamedTuple, assert_never

import numpy as np
import torch

from qdp_plugins.backends.axes import from_last, to_last
from qdp_plugins.backends.tensors import matmul
from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.bridges.libraries import Library
from qdp_plugins.layers import Word
from qdp_plugins.program.measurements import Explicit, Observable, PauliSum, Product, Scaled, Sum
from qdp_plugins.runtime.target import Target


class Term(NamedTuple):
    """`sign`, times these columns of the coefficients, times the factor."""

    factor: Word | Observable
    columns: tuple[int, ...] = ()
    sign: complex = 1


def terms(observable: Observable, multiply_out: bool) -> Iterator[Term]:
    match observable:
        case PauliSum(words, None):
            yield from map(Term, words)
        case PauliSum(words, columns):
            yield from (Term(word, (column,)) for word, column in zip(words, columns or ()))
        case Sum(parts):
            yield from (term for part in parts for term in terms(part, multiply_out))
        case Scaled(column, part):
            yield from (term._replace(columns=(*term.columns, column)) for term in terms(part, multiply_out))
        case Product(parts) if multiply_out or not parts:
            for chosen in product(*(list(terms(part, True)) for part in parts)):
                yield reduce(_times, chosen, Term(Word(0, 0)))
        case _:
            yield Term(observable)


def count_terms(observable: Observable) -> int:
    """How many there would be, once multiplied out."""
    match observable:
        case PauliSum(words):
            return len(words)
        case Sum(parts):
            return sum(map(count_terms, parts))
        case Scaled(_, part):
            return count_terms(part)
        case Product(parts):
            return reduce(int.__mul__, map(count_terms, parts), 1)
    return 1


def _times(left: Term, right: Term) -> Term:
    columns, sign, first, second = left.columns + right.columns, left.sign * right.sign, left.factor, right.factor
    if isinstance(first, Word) and isinstance(second, Word):
        word = Word(first.x ^ second.x, first.z ^ second.z)
        turns = _count_y(first) + _count_y(second) - _count_y(word) + 2 * (first.z & second.x).bit_count()
        return Term(word, columns, sign * (1, 1j, -1, -1j)[turns % 4])
    factors = (PauliSum((factor,)) if isinstance(factor, Word) else factor for factor in (first, second))
    return Term(Product(tuple(factors)), columns, sign)


def _count_y(word: Word) -> int:
    return (word.x & word.z).bit_count()


class Observed(NamedTuple):
    """What observables read their numbers from."""

    coefficients: Callable[[Sequence[int]], Array]  # from columns to a vector
    operands: Sequence[Array]
    target: Target
    library: Library  # of those arrays, and of the states


def applied(observable: Observable, states: Array, observed: Observed) -> Array:
    """The observable times each of the [rows, 2^n] states, differentiably. A Pauli sum of any length is one pass."""
    library, target = observed.library, observed.target
    match observable:
        case PauliSum((), _) | Sum(()):
            return library.xp.zeros_like(states)
        case PauliSum(words, columns):
            weights = (
                observed.coefficients(columns) if columns else library.constant(np.ones(len(words)), target.device)
            )
            kets = library.apply_words(words, weights.real[None], states, target)
            if library.is_complex(weights):
                kets = kets + 1j * library.apply_words(words, weights.imag[None], states, target)
            return kets
        case Sum(parts):
            return reduce(add, (applied(part, states, observed) for part in parts))
        case Product(parts):
            return reduce(lambda kets, part: applied(part, kets, observed), reversed(parts), states)
        case Scaled(column, part):
            return library.cast(observed.coefficients([column]), target.dtype) * applied(part, states, observed)
        case Explicit(form, qubits, operands):
            times, dtypes = _FORMS[form]
            arrays = [
                library.cast(observed.operands[operand][0], dtype or target.dtype, target.device)
                for operand, dtype in zip(operands, dtypes)
            ]
            return from_last(times(observed, to_last(states, qubits), *arrays), qubits)
        case _:
            assert_never(observable)


def _times_matrix(observed: Observed, kets: Array, matrix: Array) -> Array:
    return matmul(kets, matrix.mT)


def _onto_vector(observed: Observed, kets: Array, vector: Array) -> Array:
    return matmul(kets, vector[:, None].conj()) * vector


def _onto_bits(observed: Observed, kets: Array, bits: Array) -> Array:
    outcomes = observed.library.arange(kets.shape[-1], observed.target.device)
    return kets * (outcomes == (bits << outcomes[: len(bits)]).sum())


def _times_sparse(observed: Observed, kets: Array, rows: Array, columns: Array, entries: Array) -> Array:
    """A state's worth of entries at a time, which bounds the memory."""
    library, size = observed.library, kets.shape[-1]
    result = library.xp.zeros_like(kets)
    for start in range(0, len(entries), size):
        some = slice(start, start + size)
        result = library.add_at(result, rows[some], library.take(kets, columns[some]) * entries[some])
    return result


class _Form(NamedTuple):
    times: Callable[..., Array]
    dtypes: tuple[torch.dtype | None, ...]  # of its operands, with None for that of the states


_FORMS = {
    "matrix": _Form(_times_matrix, (None,)),
    "vector": _Form(_onto_vector, (None,)),
    "bits": _Form(_onto_bits, (torch.int64,)),
    "sparse": _Form(_times_sparse, (torch.int64, torch.int64, None)),
}
