"""What a circuit's measurements read: probabilities of outcomes, and the classical bits that each outcome sets."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from qiskit.circuit import ClassicalRegister, QuantumCircuit
from torch import Tensor

from qdp_plugins.bridges.torch.execution import measure_in_chunks
from qdp_plugins.qiskit.translation.program import Program, Values, first_nan_row
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.runtime.readings import probabilities
from qdp_plugins.runtime.target import Target

MOST_HELD = 1 << 25  # probabilities or shots in one step, since a result may be far smaller than they are
BYTES_HELD = 64  # for each of them, with the copies that sampling makes


def outcome_probabilities(
    program: Program, values: Values, target: Target, qubits: Sequence[int], wanted: Any = None
) -> Tensor:
    """[rows, 2^k]. Bit j of an outcome is the value of qubits[j]."""
    needed = program.needed(qubits or [0])
    circuit, places = program.bind(*values, qubits=needed, wanted=wanted), [needed.index(qubit) for qubit in qubits]
    return measure_in_chunks(circuit, target, lambda outcome: [probabilities(outcome.states, places)])[0]


def network_registers(names: Collection[str]) -> list[str]:
    """The registers that SamplerQNN reads, side by side with the first lowest."""
    return ["meas"] if "meas" in names else list(names)


class Readout:
    def __init__(self, circuit: QuantumCircuit, program: Program) -> None:
        self.program = program
        self.qubits = sorted(set(program.measured.values()))
        # For each bit of each register, the bit of the outcome that it holds. A bit that nothing sets gets None.
        self.registers = {register.name: self._sources(circuit, register) for register in circuit.cregs}
        # SamplerQNN takes the classical bits of a transpiled circuit for physical qubits, and picks the layout's.
        # That is right only where it added the measurements itself. Otherwise we put each bit where it will look.
        self.network_bits, self.network_places = self.joined, None
        if circuit.layout is not None:
            physical = circuit.layout.final_index_layout()
            if program.measured == {k: k for k in range(circuit.num_qubits)} and len(self.joined) == circuit.num_qubits:
                self.network_bits = [self.joined[k] for k in physical]
            else:
                self.network_places = physical

    def _sources(self, circuit: QuantumCircuit, register: ClassicalRegister) -> list[int | None]:
        read = (self.program.measured.get(circuit.find_bit(bit).index) for bit in register)
        return [None if qubit is None else self.qubits.index(qubit) for qubit in read]

    @property
    def joined(self) -> list[int | None]:
        return [source for name in network_registers(self.registers) for source in self.registers[name]]

    def steps(
        self, values: np.ndarray, target: Target, name_row: Any, shots: int = 1
    ) -> Iterator[tuple[slice, Tensor]]:
        """The outcomes' probabilities for [rows, parameters] values, some rows at a time."""
        width = max(shots, 1 << len(self.qubits))
        step = max(1, min(MOST_HELD // width, len(values)))
        while step > 1 and not memory.fits(BYTES_HELD * step * width, target.device):
            step //= 2
        for start in range(0, len(values), step):
            split = self.program.split(values[start : start + step], target.device)
            weights = outcome_probabilities(self.program, split, target, self.qubits)
            if has_nan(weights):
                row = first_nan_row(weights)
                self.program.explain(*split, row, name_row(start + row))
            yield slice(start, start + step), weights


def packed(outcomes: np.ndarray, sources: Sequence[int | None]) -> np.ndarray:
    """[..., bytes], as a BitArray holds a register: big-endian, with bit 0 lowest in the last byte."""
    result = np.zeros((*outcomes.shape, (len(sources) + 7) // 8), np.uint8)
    for byte in range(result.shape[-1]):
        some = list(sources[8 * byte : 8 * byte + 8])
        first = some[0]
        if first is not None and some == list(range(first, first + len(some))):
            result[..., -1 - byte] = outcomes >> first & (1 << len(some)) - 1
        else:
            result[..., -1 - byte] = sum((outcomes >> s & 1) << k for k, s in enumerate(some) if s is not None)
    return result


def register_values(num_qubits: int, sources: Sequence[int | None]) -> list[int]:
    """The number that the register holds for each outcome."""
    values = [0]
    for bit in range(num_qubits):
        mask = sum(1 << k for k, source in enumerate(sources) if source == bit)
        values += [value | mask for value in values]
    return values


class Distribution:
    """Stands in for a BitArray when there are no shots. Its counts are exact probabilities."""

    num_shots = 1  # what a row's counts add up to, since callers divide by it

    def __init__(self, weights: np.ndarray, sources: Sequence[int | None]) -> None:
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
