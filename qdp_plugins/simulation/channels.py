"""A channel's operand in the forms that running it needs. All have a first axis of the rows, or of 1."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.bridges.libraries import Library, library_of
from qdp_plugins.passes.lowering import Noise
from qdp_plugins.program.operations import ChannelForm, Constant
from qdp_plugins.runtime.circuit import Numbers

TOLERANCE = 1e-6  # of the trace, which float32 strengths must meet


def superoperator(form: ChannelForm, operand: Array, library: ModuleType, identity: Array) -> Array:
    """[rows, 4^k, 4^k], by NumPy, torch or JAX, given its identity of 2^k. Differentiable wherever the operand is."""
    size = operand.shape[-1]
    # The axes are the new column and row, then the old column and row.
    if form == "kraus":
        entries = library.einsum("nkac,nkbd->nabcd", operand.conj(), operand)
    elif form == "density":
        entries = library.einsum("nba,cd->nabcd", operand, identity)
    else:
        entries = library.einsum("nac,ab,cd->nabcd", operand, identity, identity)
    return entries.reshape(-1, size * size, size * size)


def kraus_operators(form: ChannelForm, operand: Tensor) -> Tensor:
    """[rows, operators, 2^k, 2^k] in double precision."""
    operand = operand.to(torch.complex128)
    if form == "kraus":
        return operand
    identity = torch.eye(operand.shape[-1], dtype=operand.dtype, device=operand.device)
    if form == "density":
        weights, vectors = torch.linalg.eigh(operand)
        return torch.einsum("rak,bc->rkbac", vectors * weights.clamp(min=0).sqrt()[:, None], identity).flatten(1, 2)
    return torch.einsum("rkb,ka,bc->rkbac", operand.sqrt(), identity, identity).flatten(1, 2)


def require_channel(form: ChannelForm, operand: Tensor, name: str) -> None:
    """Raises a ValueError unless every row is a channel. NaN, as from a probability out of range, is none."""
    operand = torch.func.debug_unwrap(operand).detach().to(torch.complex128)
    identity = torch.eye(operand.shape[-1], device=operand.device)
    if form == "kraus":
        rule, error = (
            "The K†K of its Kraus operators must add up to the identity",
            (operand.mH @ operand).sum(-3) - identity,
        )
    elif form == "density":
        rule = "Its density matrix must be Hermitian and positive, with a trace of 1"
        least = torch.linalg.eigvalsh(operand.nan_to_num())[..., 0].clamp(max=0)
        error = (operand - operand.mH).abs().amax((-1, -2)) - least + ((operand * identity).sum((-1, -2)) - 1).abs()
    else:
        rule = "The probabilities for each outcome must lie between 0 and 1, and add up to 1"
        error = (operand.sum(-2) - 1).abs() + (operand.abs().sum(-2) - 1).abs()
    if error.numel() and not (worst := error.abs().max().item()) <= TOLERANCE:
        raise ValueError(
            f"{name} does not preserve the trace. {rule}, but the error is {worst:.2g}. "
            "Keep probabilities between 0 and 1."
        )


def with_extras(numbers: Numbers, extras: Iterable[Constant | Noise], device: torch.device) -> Numbers:
    """Appends the operands that lowering added."""
    added = [_extra(extra, numbers.operands, device, library_of(numbers.shared)) for extra in extras]
    return numbers._replace(operands=(*numbers.operands, *added)) if added else numbers


def _extra(extra: Constant | Noise, operands: Sequence[Array], device: torch.device, library: Library) -> Array:
    if isinstance(extra, Constant):
        return library.constant(extra.array[None], device)
    if isinstance(extra.source, Constant):
        return library.constant(_fixed_superoperator(extra.form, extra.source), device)
    operand = library.cast(operands[extra.source], torch.complex128, device)
    identity = library.constant(np.eye(operand.shape[-1], dtype=complex), device)
    return superoperator(extra.form, operand, library.xp, identity)


@lru_cache(maxsize=1024)
def _fixed_superoperator(form: ChannelForm, source: Constant) -> np.ndarray:
    """In NumPy, so that nothing of a trace or a transform is kept."""
    return superoperator(form, source.array[None], np, np.eye(source.array.shape[-1], dtype=complex))
