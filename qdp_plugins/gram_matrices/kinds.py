"""The kinds of kernel. Each turns rows into points, and two sets of points into a tile."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qdp_plugins.backends.tensors import matmul, squares
from qdp_plugins.backends.torch.gram import by_strips
from qdp_plugins.bridges.torch.execution import compute_states, product_factors
from qdp_plugins.encodings.options import real
from qdp_plugins.gram_matrices.wide import bloch_route, is_product
from qdp_plugins.planning.fused import Block
from qdp_plugins.planning.planner import Plan
from qdp_plugins.routes.cones import product
from qdp_plugins.routes.contraction import Overlaps
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import Target

KINDS = ("fidelity", "overlap", "projected")
REAL_KINDS = ("fidelity", "projected")  # learning algorithms have no use for complex overlaps
GROUP_QUBITS = 3  # each group costs a matrix product and a pass over the tile, and this size balances the two
ROTATION_BYTES = 96  # what `product_factors` holds for each row and rotation
CACHE_BYTES = 1 << 23  # of those at a time on the CPU


class Space(NamedTuple):
    embed: Callable[[Circuit], Tensor]  # [rows, ...] points, differentiably
    compare: Callable[[Tensor, Tensor | None], Tensor]  # fast; with one set of points, exactly Hermitian
    plain: Callable[[Tensor, Tensor], Tensor]  # the same values, in operations that autograd can follow
    row_bytes: int  # of a point
    pair_entries: int = 1  # how many numbers `plain` holds for each pair of points
    block_entries: int = 0  # how many it should be given room for, if more than usual


def settled_gamma(kind: str, gamma: Any) -> float:
    if gamma is None:
        return 1.0
    if kind != "projected":
        raise ValueError(f"gamma belongs to the projected kernel, but kind is {kind!r}. Pass kind='projected'.")
    if real("gamma", gamma) <= 0:
        raise ValueError(f"gamma must be above 0, got {gamma!r}.")
    return float(gamma)


def state_space(num_qubits: int, target: Target, squared: bool) -> Space:
    def plain(x: Tensor, y: Tensor) -> Tensor:
        overlaps = matmul(x.conj(), y.T)
        return squares(overlaps) if squared else overlaps

    compare = partial(target.backend.state_gram, squared=squared)
    return Space(partial(compute_states, target=target), compare, plain, target.dtype.itemsize << num_qubits)


def product_space(plan: Plan, target: Target, squared: bool) -> Space:
    """An overlap of product states is the product of their factors' overlaps."""

    def plain(x: Tensor, y: Tensor) -> Tensor:
        overlaps = product(x.transpose(0, 1).conj() @ y.permute(1, 2, 0))
        return squares(overlaps) if squared else overlaps

    embed, compare = (
        partial(_from_factors, _grouped, target=target),
        partial(target.backend.product_gram, squared=squared),
    )
    return Space(embed, compare, plain, _product_bytes(plan), -(-plan.num_qubits // GROUP_QUBITS))


def contracted_space(overlaps: Overlaps, bra: Plan, target: Target, squared: bool) -> Space:
    """A point is the small tensors of a state's network. Circuits with the plan `bra` give the matrix's rows."""

    def embed(circuit: Circuit) -> Tensor:
        return overlaps.points(overlaps.bra if circuit.plan is bra else overlaps.ket, circuit.numbers, target)

    def plain(x: Tensor, y: Tensor) -> Tensor:
        return squares(overlaps.between(x, y)) if squared else overlaps.between(x, y)

    def compare(x: Tensor, y: Tensor | None) -> Tensor:
        return by_strips(overlaps.between, x, y, torch.float64 if squared else torch.complex128)

    # A block of the backward pass takes hundreds of calls, so it has to be far larger than the cache.
    return Space(embed, compare, plain, overlaps.row_bytes, overlaps.pair_entries, block_entries=1 << 25)


def projected_space(plan: Plan, embed: Callable[[Circuit], Tensor], gamma: float) -> Space:
    """exp(-gamma sum_k |rho_k - sigma_k|^2) in the Frobenius norm, which is half the squared Bloch distance."""

    def root(x: Tensor, y: Tensor) -> Tensor:
        lengths = x.square().sum(1)[:, None] + y.square().sum(1)
        return torch.addmm(lengths, x, y.T, beta=-gamma / 4, alpha=gamma / 2).exp()

    def compare(x: Tensor, y: Tensor | None) -> Tensor:
        return by_strips(root, x, y, torch.float64)

    row_bytes = _product_bytes(plan) if is_product(plan) else 3 * plan.num_qubits * torch.float64.itemsize
    return Space(embed, compare, lambda x, y: root(x, y).square(), row_bytes)


def bloch_vectors(circuit: Circuit, rows: int, target: Target) -> Tensor:
    """[rows, 3n] float64: <X> of each qubit, then <Y>, then <Z>. The route is the one for `rows` rows in all."""
    if is_product(circuit.plan):
        return _from_factors(_bloch_vectors, circuit, target)
    expectations = bloch_route(circuit.plan, rows, target.device).run(circuit.numbers, target).expectations
    assert expectations is not None
    return expectations.double()


def _product_bytes(plan: Plan) -> int:
    (block,) = plan.steps
    assert isinstance(block, Block)
    return ROTATION_BYTES * plan.num_qubits * max([1, *map(len, block.stages[0].chains.values())])


def _from_factors(convert: Callable[[Tensor], Tensor], circuit: Circuit, target: Target) -> Tensor:
    """Converts the qubits' states. They are always in double precision, as hundreds of like roundings add up."""
    target = target._replace(dtype=torch.complex128)
    step = max(1, CACHE_BYTES // _product_bytes(circuit.plan)) if target.device.type == "cpu" else circuit.rows
    parts = (circuit.take(slice(start, start + step)) for start in range(0, circuit.rows, step))
    return torch.cat([convert(product_factors(part, target)) for part in parts])


def _grouped(factors: Tensor) -> Tensor:
    """[rows, groups, 8] from [rows, n, 2]: the joint states of a few qubits at a time, padded with qubits in |0>."""
    rows, count, _ = factors.shape
    zero = torch.eye(1, 2, dtype=factors.dtype, device=factors.device)
    padded = torch.cat([factors, zero.expand(rows, -count % GROUP_QUBITS, 2)], 1)
    # With the groups innermost, these small products vectorise.
    qubits = padded.unflatten(1, (GROUP_QUBITS, -1)).permute(1, 3, 0, 2).contiguous()
    return reduce(lambda low, high: (high[:, None] * low).flatten(0, 1), qubits).permute(1, 2, 0)


def _bloch_vectors(factors: Tensor) -> Tensor:
    zero, one = factors.unbind(2)
    cross = 2 * zero.conj() * one
    return torch.cat([cross.real, cross.imag, squares(zero) - squares(one)], 1)
