"""The features' shape and values: which are rows, and which can never become a state."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from qdp_plugins.encodings.catalogue import takes_indices
from qdp_plugins.encodings.encoding import Encoding
from qdp_plugins.runtime.arrays import plain_rows


def as_rows(features: Tensor, encoding: object, num_qubits: int | None) -> tuple[Tensor, bool]:
    """[rows, width] features, and whether they came as a batch. For 'basis', 1-D input is a batch of indices."""
    if features.ndim == 2:
        return features, True
    if features.ndim < 2 and takes_indices(encoding):
        if num_qubits is None:
            raise ValueError(f"'{encoding}' needs num_qubits to encode indices. Pass it, or give rows of bits in 2-D.")
        return features.reshape(-1, 1), features.ndim == 1
    if features.ndim < 2:
        return features.reshape(1, -1), False
    raise ValueError(
        f"Features must be one row or [rows, features], got shape {list(features.shape)}. "
        "Flatten each sample first, as in x.reshape(len(x), -1)."
    )


def check_features(features: Tensor, encoding: Encoding | None = None, first_row: int = 0) -> None:
    """Raises a ValueError that names the first bad row of [rows, width] features.

    Without an encoding, any finite row is good. On a GPU this reads back, so hot paths call it only after a result
    has come out as NaN.
    """
    if fault := first_fault(plain_rows(features), encoding):
        found = fault.found + ("" if fault.column is None else f" in column {fault.column}")
        raise ValueError(f"{fault.rule}, but row {first_row + fault.row} has {found}. {fault.remedy}")


class Fault(NamedTuple):
    row: int
    column: int | None  # None if the row as a whole is at fault, or has one value
    found: str
    rule: str
    remedy: str


def first_fault(features: Tensor, encoding: Encoding | None) -> Fault | None:
    numbers = features if features.is_floating_point() or features.is_complex() else features.long()
    broken = [(int(rule.bad.any(1).byte().argmax()), rule) for rule in rules(numbers, encoding) if rule.bad.any()]
    if not broken:
        return None
    row, (bad, rule, remedy) = min(broken, key=lambda pair: pair[0])
    column = int(bad[row].byte().argmax())
    found = f"{features[row, column].item()}" if numbers[row].any() else "only zeros"
    return Fault(row, column if bad.shape[1] > 1 else None, found, rule, remedy)


class RowRule(NamedTuple):
    bad: Tensor  # [rows, width or 1]
    rule: str
    remedy: str


def rules(features: Tensor, encoding: Encoding | None) -> Iterator[RowRule]:
    yield RowRule(~features.isfinite(), "Features must be finite", "Fill or drop such values first.")
    if encoding is None or not encoding.loads_data:
        return
    if encoding.takes_amplitudes:
        zero = (features == 0).all(1, keepdim=True)
        rule = f"'{encoding.name}' needs a non-zero row to normalise"
        yield RowRule(zero, rule, "Drop the row, or add a constant feature.")
    elif encoding.takes_bits:
        yield RowRule((features != 0) & (features != 1), "Bits must be 0 or 1", "To encode indices, pass one per row.")
    else:
        size = 1 << encoding.num_qubits
        yield RowRule(
            (features < 0) | (features.double() >= size) | (features % 1 != 0),
            f"A basis index on {encoding.num_qubits} qubits is a whole number from 0 to {size - 1}",
            "Round or shift the indices, or raise num_qubits.",
        )
