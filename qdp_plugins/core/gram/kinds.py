"""The kinds of kernel. Each turns rows into points, and two sets of points into a tile."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from qdp_plugins.backends.tensors import matmul
from qdp_plugins.backends.torch.gram import by_strips, grouped, squares
from qdp_plugins.core import memory
from qdp_plugins.core.circuit import Circuit
from qdp_plugins.core.execution import compute_states, measure_in_chunks, product_factors
from qdp_plugins.core.planner import make_plan
from qdp_plugins.core.target import Target
from qdp_plugins.layers import Word

KINDS = ("fidelity", "overlap", "projected")
FACTOR_BYTES = 128  # per qubit of a product state, with its share of a group's joint state


class Space(NamedTuple):
    embed: Callable[[Circuit], Tensor]  # [rows, ...] points, differentiably
    compare: Callable[[Tensor, Tensor | None], Tensor]  # fast; with one set of points, exactly Hermitian
    plain: Callable[[Tensor, Tensor], Tensor]  # the same values, in operations that autograd can follow
    row_bytes: int  # of a point
    pair_entries: int = 4  # how many numbers `plain` holds for each pair of points


def state_space(num_qubits: int, target: Target, squared: bool) -> Space:
    def plain(x: Tensor, y: Tensor) -> Tensor:
        overlaps = matmul(x.conj(), y.T)
        return squares(overlaps) if squared else overlaps

    compare = partial(target.backend.state_gram, squared=squared)
    return Space(partial(compute_states, target=target), compare, plain, state_bytes(num_qubits, target))


def product_space(num_qubits: int, target: Target, squared: bool) -> Space:
    """An overlap of product states is the product of their qubits' overlaps."""

    def plain(x: Tensor, y: Tensor) -> Tensor:
        factors = grouped(x).transpose(0, 1).conj() @ grouped(y).permute(1, 2, 0)
        while len(factors) > 1:  # by halves, since the gradient of `prod` divides by factors that may be 0
            low, high, *odd = factors.split(len(factors) // 2)
            factors = torch.cat([low * high, *odd]) if odd else low * high
        return squares(factors[0]) if squared else factors[0]

    compare = partial(target.backend.product_gram, squared=squared)
    return Space(partial(_factors, target=target), compare, plain, FACTOR_BYTES * num_qubits, num_qubits)


def projected_space(num_qubits: int, embed: Callable[[Circuit], Tensor], gamma: float) -> Space:
    """exp(-gamma sum_k |rho_k - sigma_k|^2) in the Frobenius norm, which is half the squared Bloch distance."""

    def root(x: Tensor, y: Tensor) -> Tensor:
        lengths = x.square().sum(1)[:, None] + y.square().sum(1)
        return torch.addmm(lengths, x, y.T, beta=-gamma / 4, alpha=gamma / 2).exp()

    def compare(x: Tensor, y: Tensor | None) -> Tensor:
        return by_strips(root, x, y, torch.float64)

    return Space(embed, compare, lambda x, y: root(x, y).square(), FACTOR_BYTES * num_qubits)


def bloch_vectors(circuit: Circuit, target: Target) -> Tensor:
    """[rows, 3n] float64: <X> of each qubit, then <Y>, then <Z>."""
    plan = circuit.plan
    if plan.is_product:
        zero, one = _factors(circuit, target).unbind(2)
        cross = 2 * zero.conj() * one
        return torch.cat([cross.real, cross.imag, squares(zero) - squares(one)], 1)
    if "bloch" not in plan.derived:
        words = [Word(x << k, z << k) for x, z in ((1, 0), (1, 1), (0, 1)) for k in range(plan.num_qubits)]
        plan.derived["bloch"] = make_plan(plan.num_qubits, plan.layers, words, states=False)
    measuring = circuit._replace(plan=plan.derived["bloch"])
    return measure_in_chunks(measuring, target, lambda outcome: [outcome.expectations])[0].double()


def state_bytes(num_qubits: int, target: Target) -> int:
    memory.require_width(num_qubits)
    return target.dtype.itemsize << num_qubits


def _factors(circuit: Circuit, target: Target) -> Tensor:
    """Always in double precision: the roundings of hundreds of like factors add up."""
    return product_factors(circuit, target._replace(dtype=torch.complex128))
