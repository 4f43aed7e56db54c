"""What a circuit's measurements read: probabilities of outcomes, and the classical bits that each outcome sets."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from torch import Tensor

from qdp_plugins.program.measurements import Probabilities
from qdp_plugins.qiskit.translation.circuit import Scanned, Values
from qdp_plugins.simulation import Settings, draw, simulate

Sources = Sequence[int | None]  # for each classical bit, the bit of the outcome that it holds. None if nothing sets it.


def network_registers(names: Collection[str]) -> list[str]:
    """The registers that SamplerQNN reads, side by side with the first lowest."""
    return ["meas"] if "meas" in names else list(names)


def own_qubits(circuit: QuantumCircuit) -> tuple[int, ...]:
    """Where the qubits that the circuit had before any transpiling end up."""
    return tuple(range(circuit.num_qubits) if circuit.layout is None else circuit.layout.final_index_layout())


class Readout:
    """An outcome has one bit for each classical bit that the circuit writes, in the order of their qubits."""

    def __init__(self, circuit: QuantumCircuit, scanned: Scanned) -> None:
        self.circuit, measured = scanned, scanned.scan.measured
        self.bits = tuple(sorted(scanned.scan.written, key=lambda bit: (measured.get(bit, -1), bit)))
        self.measurement, place = Probabilities((), self.bits), {bit: k for k, bit in enumerate(self.bits)}
        self.sources: Sources = [place.get(bit) for bit in range(circuit.num_clbits)]
        source_of = dict(zip(circuit.clbits, self.sources))
        self.registers = {register.name: [source_of[bit] for bit in register] for register in circuit.cregs}

        # SamplerQNN takes the classical bits of a transpiled circuit for physical qubits, and picks the layout's.
        # That is right only where they were measured into such bits. Otherwise we put each bit where it will look.
        self.network_sources = [source for name in network_registers(self.registers) for source in self.registers[name]]
        self.network_places = places = circuit.layout and own_qubits(circuit)
        if places and max(places) < len(self.network_sources) and all(measured.get(k) == k for k in places):
            self.network_sources, self.network_places = [self.network_sources[k] for k in places], None

    def probabilities(self, values: Values, settings: Settings) -> Tensor:
        """[rows, 2^bits]."""
        return simulate(*self.circuit.call(self.measurement, values), settings)[0]

    def shots(self, values: Values, shots: int, rng: np.random.Generator, settings: Settings) -> np.ndarray:
        """[rows, shots, bits], each 0 or 1."""
        return (
            draw(*self.circuit.call(self.measurement, values), shots, rng, settings).samples[0].bits.numpy(force=True)
        )


def packed(shots: np.ndarray, sources: Sources) -> np.ndarray:
    """[..., bytes] from [..., bits], as a BitArray holds a register: big-endian, with bit 0 lowest in the last byte."""
    result = np.zeros((*shots.shape[:-1], (len(sources) + 7) // 8), np.uint8)
    for k, source in enumerate(sources):
        if source is not None:
            result[..., -1 - k // 8] |= shots[..., source] << k % 8
    return result


def register_values(num_bits: int, sources: Sources) -> list[int]:
    """The number that the register holds for each outcome."""
    values = [0]
    for bit in range(num_bits):
        mask = sum(1 << k for k, source in enumerate(sources) if source == bit)
        values += [value | mask for value in values]
    return values


class Distribution:
    """Stands in for a BitArray when there are no shots. Its counts are exact probabilities."""

    num_shots = 1  # what a row's counts add up to, since callers divide by it

    def __init__(self, weights: np.ndarray, sources: Sources) -> None:
        self.shape, self.num_bits = weights.shape[:-1], len(sources)
        self._weights, self._sources = weights, sources
        self._values = register_values(weights.shape[-1].bit_length() - 1, sources)

    @staticmethod
    def concatenate_bits(parts: Sequence["Distribution"]) -> "Distribution":
        """For registers of one result."""
        return Distribution(parts[0]._weights, [source for part in parts for source in part._sources])

    def __getitem__(self, loc: Any) -> "Distribution":
        return Distribution(self._weights[(*np.index_exp[loc], slice(None))], self._sources)

    def get_int_counts(self, loc: Any = None) -> dict[int, float]:
        """For the row at `loc`, or summed over all rows."""
        weights = self._weights[() if loc is None else loc].reshape(-1, len(self._values)).sum(0)
        counts: dict[int, float] = {}
        for value, weight in zip(self._values, weights.tolist()):
            if weight:
                counts[value] = counts.get(value, 0.0) + weight
        return counts

    def get_counts(self, loc: Any = None) -> dict[str, float]:
        return {f"{value:0{self.num_bits}b}": weight for value, weight in self.get_int_counts(loc).items()}

    def get_probabilities(self, loc: Any = None) -> Any:
        """As QMLSampler's: without `loc`, several rows give an array of dicts."""
        if loc is not None or not self.shape:
            return self.get_counts(loc)
        return np.array([self.get_counts(row) for row in np.ndindex(self.shape)], object).reshape(self.shape)
