"""Which qubits the Pauli feature maps couple, and in what order: the layouts that Qiskit names."""

import math
from itertools import combinations
from typing import Any

from qdp_plugins.encodings.options import FrozenMapping, count, frozen, gate_count, one_of, qubit_tuples

LAYOUTS = ("full", "linear", "reverse_linear", "circular", "sca", "pairwise")


def entangled_tuples(entanglement: Any, num_qubits: int, size: int, rep: int) -> list[tuple[int, ...]]:
    """`entanglement` is a layout, a mapping from size to tuples, a list of tuples, or a function of the repeat."""
    if callable(entanglement):
        entanglement = frozen(entanglement(rep))
    if isinstance(entanglement, FrozenMapping):
        by_size = {count("Each key of entanglement", key, least=1): tuples for key, tuples in entanglement}
        return qubit_tuples("entanglement", by_size.get(size, ()), size, num_qubits)
    if not isinstance(entanglement, tuple):
        return _layout(one_of("entanglement", entanglement, LAYOUTS), num_qubits, size, rep)
    if size == 1 and all(isinstance(qubits, tuple) and len(qubits) > 1 for qubits in entanglement):
        return _layout("full", num_qubits, size, rep)  # a list of couplings leaves no qubit without its own term
    return qubit_tuples("entanglement", entanglement, size, num_qubits)


def _layout(name: str, num_qubits: int, size: int, rep: int) -> list[tuple[int, ...]]:
    if name == "full":
        gate_count(math.comb(num_qubits, size))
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
