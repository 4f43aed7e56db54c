"""One-qubit gates, applied a group of qubits at a time as the Kronecker product of their matrices."""

from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.tensors import matmul, table

GROUP_QUBITS = 4  # a 16x16 product takes about as long as two passes over the state
PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])


class Group(NamedTuple):
    """Neighbouring qubits."""

    low: int
    width: int

    def of(self, state: Tensor, rows: int) -> Tensor:
        """[rows, the bits above, 2^width, the bits below]; with rows=1 the batch counts among the bits above."""
        return state.reshape(rows, -1, 1 << self.width, 1 << self.low)


def groups_of(num_qubits: int) -> list[Group]:
    """As even as can be, the largest lowest."""
    parts = np.array_split(np.arange(num_qubits), -(-num_qubits // GROUP_QUBITS))
    return [Group(int(part[0]), len(part)) for part in parts]


def kronecker(matrices: Sequence[Tensor]) -> Tensor:
    """Of [..., a, b] factors, the first on the lowest bits."""
    result, *higher = matrices
    for matrix in higher:
        result = (matrix[..., :, None, :, None] * result[..., None, :, None, :]).flatten(-4, -3).flatten(-2)
    return result


def gate_matrices(column: Tensor) -> Tensor:
    """[..., 2, 2] from SU(2) columns [2, ...]."""
    p, q = column
    return torch.stack([p, -q.conj(), q, p.conj()], -1).unflatten(-1, (2, 2))


def hadamard_matrix(mask: int, group: Group, dtype: torch.dtype, device: torch.device) -> Tensor:
    """[1, 2^width, 2^width]."""
    chosen = [mask >> qubit & 1 for qubit in reversed(range(group.low, group.low + group.width))]
    matrix = reduce(np.kron, [np.array([[1, 1], [1, -1]]) if on else np.eye(2) for on in chosen])
    return table(matrix[None] * 0.5 ** (sum(chosen) / 2), str(dtype).removeprefix("torch."), device)


def product_state(column: Tensor, out: Tensor | None = None) -> Tensor:
    """[rows, 2^n] from the qubits' states [2, rows, n]. Halving writes the full size only once."""
    _, rows, count = column.shape
    if count <= GROUP_QUBITS + 2:
        # With the rows innermost, these small products vectorise.
        state, *higher = column.permute(2, 0, 1).contiguous().unbind()
        for factor in higher:
            state = (factor[:, None] * state).flatten(0, 1)
        return state.T.contiguous() if out is None else out.copy_(state.T)
    low, high = map(product_state, column.chunk(2, 2))
    out = None if out is None else out.view(rows, -1, low.shape[1])
    return torch.mul(high[:, :, None], low[:, None, :], out=out).flatten(1)


def apply(matrix: Tensor, state: Tensor, group: Group, is_real: bool) -> Tensor:
    """`matrix` is [rows or 1, 2^width, 2^width]."""
    grouped = group.of(state, len(matrix))
    if group.low == 0:
        result = matmul(grouped[..., 0], matrix.mT)
    elif is_real:  # re and im are just one more bit below, which halves the work
        parts = matmul(matrix.real.contiguous()[:, None], torch.view_as_real(grouped).view(*grouped.shape[:3], -1))
        result = torch.view_as_complex(parts.view(*state.shape, 2))
    else:
        result = matmul(matrix[:, None], grouped)
    return result.reshape(state.shape)


def outer_sums(ket: Tensor, bra: Tensor, group: Group, rows: int) -> Tensor:
    """[rows or 1, 2^width, 2^width]: |ket><bra|, traced over the other qubits. `bra` comes conjugated."""
    ket, bra = group.of(ket, rows), group.of(bra, rows)
    if group.low == 0:
        return matmul(ket[..., 0].mT, bra[..., 0])
    sums = matmul(ket, bra.mT)
    return sums[:, 0] if sums.shape[1] == 1 else sums.sum(1)


def torques(sums: Tensor) -> Tensor:
    """[..., count, 3] from `outer_sums`: Im <cotangent|X, Y, Z|state> for each qubit."""
    count = sums.shape[-1].bit_length() - 1
    return matmul(sums.flatten(-2), _pauli_traces(count, sums.dtype, sums.device)).imag.unflatten(-1, (count, 3))


@cache
def _pauli_traces(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    words = [np.kron(np.kron(np.eye(1 << count - 1 - q), p), np.eye(1 << q)) for q in range(count) for p in PAULIS]
    return table(np.stack([word.T.ravel() for word in words], 1), str(dtype).removeprefix("torch."), device)
