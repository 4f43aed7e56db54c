"""Checks of the encodings' options. Each returns the value in a plain form, or raises a ValueError."""

import math
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from numbers import Integral, Real
from typing import Any

from qdp_plugins.encodings.data_maps import DataMap

MOST_GATES = 200_000  # planning takes a few seconds at this size


class FrozenMapping(tuple[tuple[Any, Any], ...]):
    """A mapping's items, hashable."""


def frozen(value: Any) -> Any:
    """A hashable copy, to key a cache with."""
    if isinstance(value, str | int | float | FrozenMapping | None):
        return value
    if isinstance(value, Mapping):
        return FrozenMapping((key, frozen(item)) for key, item in value.items())
    if getattr(value, "requires_grad", False) is True and hasattr(value, "grad_fn"):
        raise ValueError(
            "An encoding's options are constants, got a tensor that needs a gradient. "
            "Scale the features with it, or use it inside data_map_func."
        )
    if hasattr(value, "tolist"):
        return frozen(value.tolist())
    if isinstance(value, Iterable) and not callable(value):
        return tuple(map(frozen, value))
    try:
        hash(value)
    except TypeError:
        return partial(value) if callable(value) else repr(value)  # no check accepts that text
    return value


def thawed(option: Any) -> Any:
    """A frozen option in built-in types, to be saved."""
    return dict(option) if isinstance(option, FrozenMapping) else option


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {name} {value!r:.60}. Use one of: {', '.join(choices)}.")
    return value


def gate_count(gates: int) -> None:
    if gates > MOST_GATES:
        raise ValueError(
            f"An encoding has at most {MOST_GATES:,} gates, and this one would have {gates:,} or more. "
            "Use fewer repeats or features, shorter Pauli labels or sparser entanglement."
        )


def count(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, (int, Integral)) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    return int(value)


def real(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite real number, got {value!r}.")
    return float(value)


def function(name: str, value: Any) -> DataMap:
    if not callable(value):
        raise ValueError(f"{name} must be a function of a list of features, got {value!r}.")
    return value


def qubit_tuples(name: str, tuples: Any, size: int, num_qubits: int) -> list[tuple[int, ...]]:
    tuples = frozen(tuples)
    for qubits in tuples if isinstance(tuples, tuple) else [tuples]:
        valid = isinstance(qubits, tuple) and all(isinstance(q, int) and 0 <= q < num_qubits for q in qubits)
        if not valid or not len(set(qubits)) == len(qubits) == size:
            raise ValueError(
                f"Each entry of {name} must list {size} different qubits from 0 to {num_qubits - 1}, got {qubits!r}."
            )
    return list(tuples)


def pauli_labels(labels: Any, num_qubits: int) -> list[str]:
    if not isinstance(labels, list | tuple):
        raise ValueError(f"paulis must be a list of labels such as ['Z', 'ZZ'], got {labels!r}.")
    for label in labels:
        if not isinstance(label, str) or not label or set(label.upper()) - set("IXYZ"):
            raise ValueError(f"A Pauli label is made of the letters I, X, Y and Z, got {label!r}.")
        if len(label) > num_qubits:
            raise ValueError(
                f"The Pauli label {label!r} needs at least {len(label)} features, got {num_qubits}. "
                "Pass more features, or use 'z-feature-map'."
            )
    return [label.upper() for label in labels]
