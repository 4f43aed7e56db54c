"""Packs JAX's values inside XLA, in the order of their `Layout`, and notices there those that could be bad."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

import jax
import jax.numpy as jnp
import numpy as np

from qdp_plugins.bridges.frameworks import Array, framework_of
from qdp_plugins.bridges.jax.library import stacked
from qdp_plugins.bridges.jax.primitive import has_64_bits
from qdp_plugins.program import Input
from qdp_plugins.runtime.arrays import as_tensor
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.simulation.channels import TOLERANCE, require_channel
from qdp_plugins.simulation.packing import Group, Layout, Packed

SAFE_SINGLE = 1e25  # numbers within this factor of 1 lose only digits in single precision


def can_pack(layout: Layout, values: Sequence[Array]) -> bool:
    """If not, torch takes the values, or says what is wrong with them."""
    return all(map(_can_pack, layout.program.inputs, values))


def _can_pack(each: Input, value: Array) -> bool:
    shape, encoding = np.shape(value), each.encoding
    width = encoding.width if encoding else len(each.columns)
    if (encoding or not each.is_operand) and math.prod(shape[len(shape) - each.rank :]) != width:
        return False
    if _is_followed(value):
        is_complex = jnp.iscomplexobj(value)
        if each.kind == "density" or (encoding and encoding.derived):
            return False
    else:
        host = as_tensor(value, "Parameters").numpy(force=True)
        is_complex = np.iscomplexobj(host)
        if not has_64_bits() and not _survives_narrowing(each, host):
            return False
    return not (is_complex and each.kind in ("angles", "indices"))


def _survives_narrowing(each: Input, host: np.ndarray) -> bool:
    if each.kind == "indices":
        return bool(np.all((host >= 0) & (host < 1 << 24) & (host % 1 == 0)))
    largest = np.abs(host).max(-1 if each.kind == "amplitudes" else None, initial=0)
    return bool(np.all((largest < SAFE_SINGLE) & (largest > 1 / SAFE_SINGLE if each.kind == "amplitudes" else True)))


def pack(layout: Layout, values: Sequence[Array], rows: int, checked: Callable[[Array], Array] | None) -> Packed:
    """`checked` takes a flag that is set for any bad value, and returns a zero that the run must depend on."""
    inputs = layout.program.inputs
    values = [value if _is_followed(value) else as_tensor(value).numpy(force=True) for value in values]
    data = [_data(each, value) for each, value in zip(inputs, values)]
    per_row, shared = _parts(layout.per_row, data, (rows,)), _parts(layout.shared, data, ())
    coefficients = _parts(layout.coefficients, data, ())
    operands = [data[k] if k in layout.batched else data[k][None] for k in layout.operands]
    is_split = not has_64_bits() and any(_rounding(part).any() for part in (*per_row, *shared))
    per_row_angles, shared_angles = _angles(per_row, is_split), _angles(shared, is_split)
    weights: Array = jnp.concatenate(list(map(_floats, coefficients))) if coefficients else None

    zero = 0.0
    if checked is not None:
        numbers = [jax.lax.stop_gradient(each) for each in (per_row_angles, shared_angles, weights) if each is not None]
        is_suspect = ~jnp.isfinite(sum((abs(each) ** 2).sum() for each in numbers))
        for k, operand in zip(layout.operands, operands):
            is_suspect |= _is_suspect(inputs[k], operand)
        zero = checked(is_suspect)
    unread: Array = jnp.full((1, 1 + is_split), zero, float)  # as one more shared angle
    with_unread: Array = unread if shared_angles is None else jnp.concatenate([shared_angles, unread])
    return Packed(Numbers(rows, per_row_angles, with_unread, tuple(map(_floats, operands))), weights)


def _is_followed(value: Array) -> bool:
    return framework_of(value) == "jax"


def _floats(array: Array) -> Array:
    """Whole numbers stay as they are, since they may be indices."""
    array = jnp.asarray(array)
    is_usual = jnp.issubdtype(array.dtype, jnp.integer) or array.dtype.itemsize >= 4
    return array if is_usual else array.astype(np.float32)


def _data(each: Input, value: Array) -> Array:
    """What an encoding makes of its features, with rows only if they have them."""
    if (encoding := each.encoding) is None:
        return value
    features = value.reshape(-1, encoding.width)
    if not _is_followed(value):
        data = encoding.data(as_tensor(features)).numpy(force=True)
    elif encoding.takes_bits:
        places = np.arange(encoding.width)[:: -1 if encoding.bit_order == "big" else 1]
        data = jnp.where(((features == 0) | (features == 1)).all(1), (features.astype(int) << places).sum(1), -1)
    else:
        data = features[:, 0] if encoding.takes_indices else features
    return data if value.ndim > each.rank else data[0]


def _parts(group: Group, data: Sequence[Array], lead: tuple[int, ...]) -> list[Array]:
    """Each is [*lead, columns]. Neighbours of one kind are stacked, NumPy's apart from JAX's."""
    parts = []
    for is_followed, run in groupby([data[k] for k in (*group.numbers, *group.scalars)], _is_followed):
        scalars = list(run)
        parts.append(stacked(scalars) if is_followed else np.stack(scalars, -1))
    return parts + [data[k].reshape(*lead, -1) for k in group.arrays if data[k].size]


def _angles(parts: Sequence[Array], is_split: bool) -> Array:
    """With a last axis of pieces: see `bridges.jax.runs`. None if there are no parts."""
    if not parts:
        return None
    angles = jnp.concatenate([jnp.asarray(part, float) for part in parts], -1)
    return jnp.stack([angles, np.concatenate(list(map(_rounding, parts)), -1)], -1) if is_split else angles[..., None]


def _rounding(part: Array) -> np.ndarray:
    """What single precision loses of NumPy's angles."""
    if _is_followed(part):
        return np.zeros(part.shape, np.float32)
    return (part.astype(np.float64) - part.astype(np.float32)).astype(np.float32)


def _is_suspect(each: Input, operand: Array) -> Array:
    xp, operand = (jnp, jax.lax.stop_gradient(operand)) if _is_followed(operand) else (np, operand)
    if each.kind == "kraus" or each.kind == "density":
        if xp is np:
            require_channel(each.kind, as_tensor(operand), f"'{each.names[0]}'" if each.names else "A channel")
            return False
        total = (operand.conj()[..., None] * operand[..., None, :]).sum((1, 2))
        return ~(abs(total - np.eye(operand.shape[-1])) <= TOLERANCE).all()
    if each.kind == "indices":
        size = 2.0 ** (each.encoding.num_qubits if each.encoding else 63)
        return ~((operand >= 0) & (operand < size) & (operand % 1 == 0)).all()
    is_zero = (operand == 0).all(-1).any() if each.kind == "amplitudes" else False
    return ~xp.isfinite(operand).all() | is_zero
