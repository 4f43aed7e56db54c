"""How many qubits go with a row's width. Each rule returns that number, or says what is wrong with the one given."""

import math
from collections.abc import Callable

WidthRule = Callable[[str, int, int | None], int]


def one_per_qubit(name: str, width: int, num_qubits: int | None) -> int:
    if num_qubits not in (None, width):
        raise ValueError(
            f"'{name}' takes one feature per qubit: got {width} features for {num_qubits} qubits. "
            f"Use {width} qubits, or pass {num_qubits} features."
        )
    return width


def at_most_one_per_qubit(name: str, width: int, num_qubits: int | None) -> int:
    return num_qubits if num_qubits and num_qubits > width else one_per_qubit(name, width, num_qubits)


def amplitudes(name: str, width: int, num_qubits: int | None) -> int:
    needed = max(1, (width - 1).bit_length())
    if num_qubits is not None and num_qubits < needed:
        raise ValueError(
            f"'{name}' on {num_qubits} qubits takes at most {1 << num_qubits} features, got {width}. "
            f"Use {needed} qubits."
        )
    return num_qubits or needed


def index_or_bits(name: str, width: int, num_qubits: int | None) -> int:
    if width > 1 and num_qubits not in (None, width):
        raise ValueError(
            f"'{name}' on {num_qubits} qubits takes one index or {num_qubits} bits per row, got {width} values. "
            f"Use {width} qubits, or pass indices."
        )
    return num_qubits or width


def singles_and_pairs(name: str, width: int, num_qubits: int | None) -> int:
    n = num_qubits or (math.isqrt(8 * width + 1) - 1) // 2
    if n * (n + 1) // 2 != width:
        raise ValueError(
            f"'{name}' takes n single terms and then n(n-1)/2 pair terms, so {n * (n + 1) // 2} features on {n} "
            f"qubits; got {width}. For one feature per qubit, use 'iqp-z' or 'iqp-embedding'."
        )
    return n
