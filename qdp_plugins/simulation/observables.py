"""Observables, multiplied out into terms, or applied to states."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple, assert_never

import torch
from torch import Tensor

from qdp_plugins.backends.axes import from_last, to_last
from qdp_plugins.backends.tensors import matmul
from qdp_plugins.bridges.torch.paulis import Weighted
from qdp_plugins.caches import plan_cache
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

    coefficients: Callable[[Sequence[int]], Tensor]  # from columns to a vector
    operands: Sequence[Tensor]
    target: Target


def applied(observable: Observable, states: Tensor, observed: Observed) -> Tensor:
    """The observable times each of the [rows, 2^n] states, differentiably. A Pauli sum of any length is one pass."""
    match observable:
        case PauliSum((), _) | Sum(()):
            return torch.zeros_like(states)
        case PauliSum(words, columns):
            paulis = _paulis(words, states.shape[1].bit_length() - 1, observed.target)
            weights = states.real.new_ones(len(words)) if columns is None else observed.coefficients(columns)

            def weighted(reals: Tensor) -> Tensor:
                return Weighted.apply(paulis, reals.to(states.dtype.to_real()).expand(len(states), -1), states)

            return weighted(weights.real) + 1j * weighted(weights.imag) if weights.is_complex() else weighted(weights)
        case Sum(parts):
            return reduce(torch.add, (applied(part, states, observed) for part in parts))
        case Product(parts):
            return reduce(lambda kets, part: applied(part, kets, observed), reversed(parts), states)
        case Scaled(column, part):
            return observed.coefficients([column]).to(states.dtype) * applied(part, states, observed)
        case Explicit(form, qubits, operands):
            arrays = [observed.operands[operand][0].to(states.device) for operand in operands]
            return from_last(_FORMS[form](to_last(states, qubits), *arrays), qubits)
        case _:
            assert_never(observable)


@plan_cache
def _paulis(words: tuple[Word, ...], num_qubits: int, target: Target) -> object:
    return target.backend.Paulis(words, num_qubits, target.device)


def _times_matrix(kets: Tensor, matrix: Tensor) -> Tensor:
    return matmul(kets, matrix.to(kets.dtype).mT)


def _onto_vector(kets: Tensor, vector: Tensor) -> Tensor:
    column = vector.to(kets.dtype)[:, None]
    return matmul(kets, column.conj()) * column.mT


def _onto_bits(kets: Tensor, bits: Tensor) -> Tensor:
    index = (bits.long() << torch.arange(len(bits), device=kets.device)).sum()
    return kets * (torch.arange(kets.shape[-1], device=kets.device) == index)


def _times_sparse(kets: Tensor, rows: Tensor, columns: Tensor, entries: Tensor) -> Tensor:
    """A state's worth of entries at a time, which bounds the memory."""
    result, size = torch.zeros_like(kets), kets.shape[-1]
    for row, column, some in zip(rows.long().split(size), columns.long().split(size), entries.split(size)):
        result = result.index_add(-1, row, kets.index_select(-1, column) * some.to(kets.dtype))
    return result


_FORMS: dict[str, Callable[..., Tensor]] = {
    "matrix": _times_matrix,
    "vector": _onto_vector,
    "bits": _onto_bits,
    "sparse": _times_sparse,
}
