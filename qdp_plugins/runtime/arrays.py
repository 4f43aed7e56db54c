"""Users' numbers as torch tensors, without a copy where the layout allows."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

_TORCH_READS = {np.dtype(f"{kind}{size}").char for kind in "iu" for size in (1, 2, 4, 8)} | set("?efdFD")
_WIDEST = {"i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}
_NEVER_NUMBERS = (str, bytes, np.datetime64, np.timedelta64)  # although some of them convert


def as_tensor(data: Any, name: str = "Features") -> torch.Tensor:
    """From a tensor, a nested list, a NumPy, JAX or SciPy array, or a data frame. Never write to the result."""
    if isinstance(data, torch.Tensor):
        data = data if data.layout is torch.strided else data.to_dense()
        return data.float() if data.itemsize == 1 and data.is_floating_point() else data
    if _holds_tensors(data):
        parts = [as_tensor(part, name) for part in data]
        if len({part.shape for part in parts}) > 1:
            raise _ragged(data, name)
        device = next((part.device for part in parts if not part.is_cpu), "cpu")
        return torch.stack([part.to(device) for part in parts])
    if _is_on_gpu(data):
        return as_tensor(torch.from_dlpack(data))
    array = _as_numbers(data, name)
    if not array.flags.writeable:  # torch warns about these, and warning filters are shared between threads
        layout = array.__array_interface__
        array = np.asarray(
            SimpleNamespace(__array_interface__={**layout, "data": (layout["data"][0], False)}, of=array)
        )
    return torch.from_numpy(array)


def _holds_tensors(data: Any) -> bool:
    """Or masked arrays, whose masks NumPy would drop. Looks through a flat list, or the first row of a nested one."""
    if not isinstance(data, list | tuple) or not data:
        return False
    kinds = set(map(type, data))
    return _holds_tensors(data[0]) or any(issubclass(kind, torch.Tensor | np.ma.MaskedArray) for kind in kinds)


def _is_on_gpu(data: Any) -> bool:
    cuda, rocm = 2, 10  # DLPack's device types
    return hasattr(data, "__dlpack_device__") and data.__dlpack_device__()[0] in (cuda, rocm)


def _is_mixed_frame(data: Any) -> bool:
    """Whether these are numeric pandas columns that NumPy would box value by value: flags, or nullable numbers."""
    frame: Any = getattr(sys.modules.get("pandas"), "DataFrame", ())
    if not isinstance(data, frame):
        return False
    dtypes = set(data.dtypes)
    boxed = any(dtype.kind == "b" or not isinstance(dtype, np.dtype) for dtype in dtypes)
    return boxed and all(dtype.kind in "biufc" for dtype in dtypes)


def _as_numbers(data: Any, name: str) -> np.ndarray:
    if _is_mixed_frame(data):
        return np.hstack([_as_numbers(np.asarray(column)[:, None], name) for _, column in data.items()])
    if hasattr(type(data), "toarray"):
        data = data.toarray()
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        data = np.where(data.mask, np.nan, data.data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise _ragged(data, name) from error
    kind = array.dtype.kind
    if array.dtype.char not in _TORCH_READS:
        if array.dtype.name.startswith(("bfloat", "float8")):
            array = array.astype(np.float32)
        elif kind in _WIDEST:
            array = array.astype(_WIDEST[kind]).view(_WIDEST[kind])
        else:
            return _from_objects(array if kind in "mM" else np.asarray(data, dtype=object), name)
    if not (array.dtype.isnative and array.flags.aligned) or any(s < 0 or s % array.itemsize for s in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    """Decimals, a column of lists, or something that is no number at all."""
    if array.ndim == 1 and array.size and np.ndim(array[0]):
        return _as_numbers(array.tolist(), name)
    numbers = np.empty(array.shape, np.complex128)
    for position, value in np.ndenumerate(array):
        try:
            numbers[position] = complex("" if isinstance(value, _NEVER_NUMBERS) else value)
        except (TypeError, ValueError, OverflowError):
            row = f" in row {position[0]}" if array.ndim > 1 else ""
            raise ValueError(
                f"{name} must be numbers that fit float64, got {value!r:.60}{row}. Convert or drop such values first."
            ) from None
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


def plain_rows(tensor: torch.Tensor) -> torch.Tensor:
    """[rows, columns] that can be read inside torch.func transforms. Each mapped sample's rows follow the last's."""
    return torch.func.debug_unwrap(tensor[None]).detach().flatten(0, -2)  # a new axis brings the mapped ones first
