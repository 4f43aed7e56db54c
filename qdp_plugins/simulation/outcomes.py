"""From outcomes of the qubits that hold classical bits, to those of the bits: as probabilities, or shot by shot."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends.axes import from_last, to_last
from qdp_plugins.backends.tensors import matmul
from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.bridges.libraries import library_of
from qdp_plugins.passes.deferral import Outcomes
from qdp_plugins.program.operations import Constant, Operand
from qdp_plugins.runtime.readings import uniform
from qdp_plugins.runtime.target import Target


def operand_of(operand: Operand, operands: Sequence[Array], device: torch.device, like: Array = None) -> Array:
    """[rows or 1, ...], in torch or in the library of `like`."""
    if isinstance(operand, Constant):
        return library_of(like).constant(operand.array[None], device)
    return library_of(like).cast(operands[operand], device=device)


def spread_probabilities(marginal: Array, outcomes: Outcomes, operands: Sequence[Array], target: Target) -> Array:
    """[rows, 2^records], from the [rows, 2^qubits] probabilities of the qubits."""
    held, index = np.arange(marginal.shape[1]), np.zeros(marginal.shape[1], np.int64)
    for k, (qubit, value) in enumerate(outcomes.records):
        index |= (value if qubit is None else held >> qubit & 1) << k
    library = library_of(marginal)
    result = library.add_at(library.zeros((len(marginal), 1 << len(outcomes.records)), marginal), index, marginal)
    for misread in outcomes.misreads:
        transitions = library.cast(operand_of(misread.operand, operands, target.device, result), target.dtype.to_real())
        result = from_last(matmul(to_last(result, misread.bits), transitions.mT), misread.bits)
    return result


def recorded_bits(drawn: Tensor, outcomes: Outcomes, operands: Sequence[Tensor], rng: np.random.Generator) -> Tensor:
    """[rows, shots, records] uint8, from [rows, shots] outcomes of the qubits."""
    bits = drawn.new_empty(*drawn.shape, len(outcomes.records), dtype=torch.uint8)
    for k, (qubit, value) in enumerate(outcomes.records):
        bits[..., k] = value if qubit is None else drawn >> qubit & 1
    for misread in outcomes.misreads:
        edges = operand_of(misread.operand, operands, drawn.device).double().mT.cumsum(2)  # [rows or 1, old, new]
        old = sum(bits[..., bit].long() << k for k, bit in enumerate(misread.bits))
        points = uniform(drawn.shape, rng, drawn.device)
        new = sum(points >= edge.expand(len(drawn), -1).gather(1, old) for edge in edges.unbind(2)[:-1])
        for k, bit in enumerate(misread.bits):
            bits[..., bit] = new >> k & 1
    return bits
