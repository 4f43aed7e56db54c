"""A small call of `encode` on the CPU, as one look-up and one call into the kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends.tensors import empty
from qdp_plugins.caches import plan_cache
from qdp_plugins.encodings import as_rows, count_qubits, find_encoding
from qdp_plugins.runtime import pair
from qdp_plugins.runtime.target import CPU, Target
from qdp_plugins.runtime.transforms import is_traced

MOST_AMPLITUDES = 1 << 20  # beyond these, the general route's own time no longer shows
_HASHABLE = {int, str, type(None)}

Route = Callable[[Tensor], Tensor | None]


def encode_directly(target: Target, features: Tensor, encoding: Any, num_qubits: Any, bit_order: Any) -> Tensor | None:
    """None for all that the general route must do: gradients, conversions, large results, and naming a bad row."""
    if target.backend_name != "numba" or type(encoding) is not str or not features.is_cpu or is_traced(features):
        return None
    if type(num_qubits) not in _HASHABLE or type(bit_order) not in _HASHABLE:
        return None
    route = _route(encoding, features.shape, features.dtype, num_qubits, bit_order, target)
    return route and route(features.resolve_conj().resolve_neg().contiguous())


@plan_cache
def _route(
    name: str, shape: torch.Size, dtype: torch.dtype, num_qubits: int | None, bit_order: str | None, target: Target
) -> Route | None:
    from qdp_plugins.backends.numba.phases import Forward
    from qdp_plugins.backends.numba.program import Fused

    if not 0 < shape.numel() <= MOST_AMPLITUDES:
        return None
    sample, batched = as_rows(torch.zeros(shape, dtype=dtype, device=CPU), name, num_qubits)
    (rows, width), n = sample.shape, count_qubits(name, sample.shape[1], num_qubits)
    if n >= MOST_AMPLITUDES.bit_length() or rows << n > MOST_AMPLITUDES:
        return None
    circuit = find_encoding(name, width, num_qubits, bit_order).bind(sample)
    tensors, program = pair.prepared(circuit.plan, circuit.numbers, target).flat, pair.program_for(circuit.plan, target)
    is_the_features = [tensor is not None and tensor.data_ptr() == sample.data_ptr() for tensor in tensors]
    if not isinstance(program, Fused) or is_the_features != [tensor is not None for tensor in tensors]:
        return None
    launch = program.launch_for(rows, tensors, Forward(keep=True))
    one_state = partial(torch.empty, 1 << n, dtype=target.dtype, device=CPU)
    new_states = partial(empty, rows, 1 << n, target.dtype, CPU) if batched else one_state

    def run(features: Tensor) -> Tensor | None:
        states, address = new_states(), features.data_ptr()
        is_bad = launch([*[address * flag for flag in is_the_features], 0, states.data_ptr(), 0])
        return None if is_bad else states

    return run
