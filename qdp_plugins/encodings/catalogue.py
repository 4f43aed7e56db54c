"""The encodings. Each is one function from features to layers, and its keyword arguments are its options."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations
from typing import Any, Literal, NamedTuple

from qdp_plugins.encodings import options as check
from qdp_plugins.encodings import widths
from qdp_plugins.encodings.entanglement import entangled_tuples
from qdp_plugins.encodings.features import Features
from qdp_plugins.layers import Angle, Layer, Load, Phase, Term
from qdp_plugins.layers.gates import hadamards, in_basis, parity_shift, phase_shift, rotations


def amplitude(x: Features) -> list[Layer]:
    return [Load(tuple(x.qubits), 0, "normalise")]


def basis(x: Features) -> list[Layer]:
    return [Load(tuple(x.qubits), 0, "index")]


def angle(x: Features) -> list[Layer]:
    return [rotations("Y", x.qubits, (2 * feature for feature in x))]


def phase(x: Features) -> list[Layer]:
    return [hadamards(x.qubits), *(phase_shift([k], x[k]) for k in x.qubits)]


def iqp_z(x: Features) -> list[Layer]:
    return [*phase(x), hadamards(x.qubits)]


def iqp(x: Features) -> list[Layer]:
    pairs = enumerate(combinations(x.qubits, 2), start=x.num_qubits)
    return [*phase(x), *(phase_shift(pair, x[k]) for k, pair in pairs), hadamards(x.qubits)]


def angle_embedding(x: Features, rotation: str = "X") -> list[Layer]:
    return [rotations(check.one_of("rotation", rotation, ("X", "Y", "Z")), x.qubits, x)]


def iqp_embedding(x: Features, n_repeats: int = 1, pattern: Any = None) -> list[Layer]:
    if pattern is None:
        check.gate_count(math.comb(x.num_qubits, 2))
    pairs = combinations(x.qubits, 2) if pattern is None else check.qubit_tuples("pattern", pattern, 2, x.num_qubits)
    terms = [Term(1 << k, x[k]) for k in x.qubits] + [Term(1 << j | 1 << k, x.product([j, k])) for j, k in pairs]
    repeat: list[Layer] = [hadamards(x.qubits), Phase(tuple(terms))]
    check.gate_count(check.count("n_repeats", n_repeats) * (x.num_qubits + len(terms)))
    return repeat * n_repeats


def pauli_feature_map(
    x: Features,
    reps: int = 2,
    entanglement: Any = "full",
    alpha: float = 2.0,
    paulis: Any = None,
    data_map_func: Any = None,
) -> list[Layer]:
    labels = check.pauli_labels(("Z", "ZZ") if paulis is None else paulis, x.num_qubits)
    alpha = check.real("alpha", alpha)
    data_map = None if data_map_func is None else check.function("data_map_func", data_map_func)

    @cache  # repeats share their layers
    def term(label: str, qubits: tuple[int, ...]) -> Sequence[Layer]:
        active = [(letter, qubit) for letter, qubit in zip(reversed(label), qubits) if letter != "I"]
        if not active:
            return ()
        phi = _default_map(x, qubits) if data_map is None else x.apply(data_map, qubits)
        return in_basis(active, parity_shift((qubit for _, qubit in active), alpha * phi))

    layers: list[Layer] = []
    for rep in range(check.count("reps", reps)):
        layers.append(hadamards(x.qubits))
        for label in labels:
            for qubits in entangled_tuples(entanglement, x.num_qubits, len(label), rep):
                layers += term(label, qubits)
        check.gate_count(reps * (x.num_qubits + len(layers) // (rep + 1)))
    return layers


def _default_map(x: Features, qubits: tuple[int, ...]) -> Angle:
    """x for one qubit, else the product of (pi - x)."""
    return x[qubits[0]] if len(qubits) == 1 else (-1) ** len(qubits) * x.product(qubits, -math.pi)


def z_feature_map(
    x: Features, reps: int = 2, entanglement: Any = "full", alpha: float = 2.0, data_map_func: Any = None
) -> list[Layer]:
    return pauli_feature_map(x, reps, entanglement, alpha, ["Z"], data_map_func)


def zz_feature_map(
    x: Features, reps: int = 2, entanglement: Any = "full", alpha: float = 2.0, data_map_func: Any = None
) -> list[Layer]:
    return pauli_feature_map(x, reps, entanglement, alpha, ["Z", "ZZ"], data_map_func)


class Entry(NamedTuple):
    """All that the rest of the package knows of an encoding."""

    layers: Callable[..., list[Layer]]
    qubits: widths.WidthRule = widths.one_per_qubit
    bit_order: str = "little"
    takes: Literal["angles", "amplitudes", "indices"] = "angles"  # what its features are; indices may come as bits


CATALOGUE = {
    "amplitude": Entry(amplitude, widths.amplitudes, takes="amplitudes"),
    "basis": Entry(basis, widths.index_or_bits, takes="indices"),
    "angle": Entry(angle),
    "phase": Entry(phase),
    "iqp-z": Entry(iqp_z),
    "iqp": Entry(iqp, widths.singles_and_pairs),
    "angle-embedding": Entry(angle_embedding, widths.at_most_one_per_qubit, "big"),
    "iqp-embedding": Entry(iqp_embedding, bit_order="big"),
    "z-feature-map": Entry(z_feature_map),
    "zz-feature-map": Entry(zz_feature_map),
    "pauli-feature-map": Entry(pauli_feature_map),
}


def takes_amplitudes(name: object) -> bool:
    """False for anything that is not in the catalogue, such as a user's circuit."""
    return isinstance(name, str) and name in CATALOGUE and CATALOGUE[name].takes == "amplitudes"


def takes_indices(name: object) -> bool:
    """False for anything that is not in the catalogue, such as a user's circuit."""
    return isinstance(name, str) and name in CATALOGUE and CATALOGUE[name].takes == "indices"
