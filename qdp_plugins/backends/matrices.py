"""Any matrix on any qubits, as one matrix product."""

import torch
from torch import Tensor

from qdp_plugins.backends.axes import from_last, to_last
from qdp_plugins.backends.tensors import matmul
from qdp_plugins.layers import Dense


def _grouped(state: Tensor, layer: Dense) -> Tensor:
    """[rows, other qubits, controls, targets]."""
    return to_last(state, layer.targets + layer.controls).unflatten(2, (-1, 1 << len(layer.targets)))


def dense(state: Tensor, matrix: Tensor, layer: Dense) -> Tensor:
    grouped, value = _grouped(state, layer), layer.control_value
    result = matmul(grouped[:, :, value], (matrix if len(matrix) > 1 else matrix[0]).mT)
    if layer.controls:
        result = torch.cat([grouped[:, :, :value].flatten(2), result, grouped[:, :, value + 1 :].flatten(2)], 2)
    return from_last(result, layer.targets + layer.controls)


def dense_gradient(state: Tensor, cotangent: Tensor, layer: Dense, per_row: bool) -> Tensor:
    """The matrix's gradient, from the state that went in and the cotangent of the one that came out."""
    ket, bra = (_grouped(tensor, layer)[:, :, layer.control_value] for tensor in (state, cotangent))
    if not per_row:
        ket, bra = ket.flatten(0, 1)[None], bra.flatten(0, 1)[None]
    return matmul(bra.mT, ket.conj())
