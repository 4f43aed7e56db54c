"""Which qubits the Pauli feature maps couple, and in what order: the layouts that Qiskit names."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any

from qdp_plugins.encodings.options import FrozenMapping, one_of, qubit_tuples

LAYOUTS = ("full", "linear", "reverse_linear", "circular", "sca", "pairwise")
MOST_TUPLES = 100_000


def entangled_tuples(entanglement: Any, num_qubits: int, size: int, rep: int) -> list[tuple[int, ...]]:
    """`entanglement` is a layout, a mapping from size to tuples, a list of tuples, or a function of the repeat."""
    if callable(entanglement):
        entanglement = entanglement(rep)
    if isinstance(entanglement, Mapping | FrozenMapping):
        return qubit_tuples("entanglement", dict(entanglement).get(size, ()), size, num_qubits)
    if not isinstance(entanglement, str):
        return (
            _layout("full", num_qubits, 1, rep)
            if size == 1
            else qubit_tuples("entanglement", entanglement, size, num_qubits)
        )
    return _layout(one_of("entanglement", entanglement, LAYOUTS), num_qubits, size, rep)


def _layout(name: str, num_qubits: int, size: int, rep: int) -> list[tuple[int, ...]]:
    if name == "full":
        if math.comb(num_qubits, size) > MOST_TUPLES:
            raise ValueError(
                f"Full entanglement of {size} out of {num_qubits} qubits has over {MOST_TUPLES:,} terms. "
                "Use fewer features, shorter Pauli labels or 'linear' entanglement."
            )
        return list(combinations(range(num_qubits), size))
    windows = [tuple((start + k) % num_qubits for k in range(size)) for start in range(num_qubits)]
    line, wrapping = windows[: num_qubits - size + 1], windows[num_qubits - size + 1 :]
    ring = line if size == num_qubits else wrapping + line
    match name:
        case "linear":
            return line
        case "reverse_linear":
            return line[::-1]
        case "circular":
            return ring
        case "sca":  # the ring, shifted by one on each repeat and flipped on every other
            cut = -rep % len(ring)
            return [qubits[::-1] if rep % 2 else qubits for qubits in ring[cut:] + ring[:cut]]
    if size > 2:
        raise ValueError(f"Pairwise entanglement couples at most 2 qubits, got a label of {size}. Use 'linear'.")
    return line if size == 1 else line[::2] + line[1::2]
