"""Users' numbers as torch tensors, without a copy where the layout allows."""

import warnings
from typing import Any

import numpy as np
import torch

_NATIVE = {"f": (np.float16, np.float32, np.float64), "c": (np.complex64, np.complex128)}


def as_tensor(data: Any, name: str = "Features") -> torch.Tensor:
    """From a tensor, a nested list, a NumPy, JAX or SciPy array, or a data frame. Never write to the result."""
    if isinstance(data, torch.Tensor):
        return data if data.layout is torch.strided else data.to_dense()
    if _holds_tensors(data):
        parts = [as_tensor(part, name) for part in data]
        if len({part.shape for part in parts}) > 1:
            raise _ragged(data, name)
        return torch.stack(parts)
    if _is_on_gpu(data):
        return torch.from_dlpack(data)
    array = _as_numbers(data, name)
    if array.flags.writeable:
        return torch.from_numpy(array)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def _holds_tensors(data: Any) -> bool:
    """Looks through a flat list, or through the first row of a nested one."""
    if not isinstance(data, list | tuple) or not data:
        return False
    return _holds_tensors(data[0]) or any(isinstance(item, torch.Tensor) for item in data)


def _is_on_gpu(data: Any) -> bool:
    cuda, rocm = 2, 10  # DLPack's device types
    return hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in (cuda, rocm)


def _as_numbers(data: Any, name: str) -> np.ndarray:
    if hasattr(data, "toarray"):
        data = data.toarray()
    if np.ma.is_masked(data):
        data = np.where(data.mask, np.nan, data.data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise _ragged(data, name) from error
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    kind = array.dtype.kind
    if kind not in "biufc":
        return _from_objects(array if kind in "mM" else np.asarray(data, dtype=object), name)
    if kind in _NATIVE and array.dtype.type not in _NATIVE[kind]:
        array = array.astype(_NATIVE[kind][-1])
    if not (array.dtype.isnative and array.flags.aligned) or any(s < 0 or s % array.itemsize for s in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Mixed or nullable columns of a data frame, a column of lists, or something that is no number at all."""
    if array.ndim == 1 and array.size and np.ndim(array[0]):
        return _as_numbers(array.tolist(), name)
    for position, value in np.ndenumerate(array):
        is_text_or_time = isinstance(value, str | bytes | np.datetime64 | np.timedelta64)
        if is_text_or_time or not (hasattr(value, "__float__") or hasattr(value, "__complex__")):
            row = f" in row {position[0]}" if array.ndim > 1 else ""
            raise ValueError(f"{name} must be numbers, got {value!r:.60}{row}. Convert or drop such values first.")
    numbers = array.astype(np.complex128)
    return numbers if numbers.imag.any() else numbers.real.copy()


def _ragged(rows: Any, name: str) -> ValueError:
    lengths = [len(row) if hasattr(row, "__len__") and getattr(row, "ndim", None) != 0 else 1 for row in rows]
    bad = next((k for k, length in enumerate(lengths) if length != lengths[0]), None)
    where = "" if bad is None else f": row 0 has {lengths[0]} values and row {bad} has {lengths[bad]}"
    return ValueError(f"{name} must have rows of one length{where}. Pad or drop the uneven rows.")


def as_floats(tensor: torch.Tensor) -> torch.Tensor:
    """The same numbers in single or double precision, the only two that backends read."""
    if tensor.dtype in (torch.float32, torch.float64, torch.complex64, torch.complex128):
        return tensor.resolve_conj().resolve_neg()
    if tensor.is_complex():
        return tensor.to(torch.complex64)
    return tensor.to(torch.float32 if tensor.is_floating_point() else torch.float64)


def has_nan(tensor: torch.Tensor) -> bool:
    """One read-back. It also works inside torch.func transforms."""
    total = torch.func.debug_unwrap(tensor).detach().sum().item()
    return total != total
