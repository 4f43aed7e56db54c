"""Reads an Aer NoiseModel. It is read in every call, as a circuit is, since either may have changed."""

import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from qiskit.circuit import Delay, QuantumCircuit
from qiskit.exceptions import QiskitError
from qiskit.providers import BackendV2
from qiskit.quantum_info import Choi, Operator
from qiskit.transpiler import Target

from qdp_plugins.extras import require
from qdp_plugins.program.operations import Channel, Constant, Misread, Qubits
from qdp_plugins.runtime import memory

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

ERRORS_KEPT = 8192  # a device of 156 qubits has about 1,200
TOLERANCE = 1e-7  # of probabilities that should add up to 1. Qiskit's own channels drop parts under 1e-8.


def _is_a(value: object, *names: str) -> bool:
    """Aer may be absent."""
    return any(kind.__name__ in names for kind in type(value).__mro__)


def require_noise_model(model: object) -> None:
    if model is not None and not _is_a(model, "NoiseModel"):
        raise TypeError(f"noise_model must be Aer's NoiseModel or None, got {type(model).__name__}.")


def noise_model_of(backend: BackendV2) -> "NoiseModel | None":
    """A simulator's own model, or else the one that Aer derives from a device's calibration."""
    if not isinstance(backend, BackendV2):
        raise TypeError(f"Expected a BackendV2, got {type(backend).__name__}.")
    if _is_a(backend, "AerBackend", "QdpBackend"):
        return backend.options.get("noise_model")
    require("qiskit_aer", "aer")
    from qiskit_aer.noise import NoiseModel

    return NoiseModel.from_backend(backend)


class Noise:
    """What a model adds to each instruction, by Aer's rules. Aer has no public way to ask that."""

    def __init__(self, model: "NoiseModel", target: Target | None = None) -> None:
        self._target = target  # of the device that the model describes
        self._everywhere, self._local = model._default_quantum_errors, model._local_quantum_errors
        self._readout, self._local_readouts = model._default_readout_error, model._local_readout_errors
        self._passes = model._custom_noise_passes
        for qubits in self._local_readouts:
            if len(qubits) > 1:
                raise QiskitError(
                    f"Cannot simulate the joint readout error of qubits {list(qubits)}: Qiskit measures one qubit at "
                    "a time. Give each qubit its own, or append the error to the circuit."
                )
        for noise_pass in self._passes:
            if getattr(noise_pass, "_ops", None) != (Delay,) or noise_pass._method != "append":
                raise QiskitError(
                    f"Cannot simulate the noise pass '{type(noise_pass).__name__}'. Run it on the circuit first."
                )

    def channels(self, name: str, label: str | None, qubits: Qubits) -> list[Channel]:
        """A label stands in for the name, and an error on these qubits replaces one for all."""
        if self._target is not None and not self._target.instruction_supported(name, qubits):
            message = "The backend lacks some of the circuit's gates, so it has no noise for them. Transpile it first."
            warnings.warn(message, stacklevel=1)
        name = label or name
        error = self._local[name].get(qubits) if name in self._local else None
        error = self._everywhere.get(name) if error is None else error
        if error is None:
            return []
        if error.num_qubits != len(qubits):
            raise QiskitError(f"The error for '{name}' has {error.num_qubits} qubits, but that has {len(qubits)}.")
        return error_channels(error, qubits)

    def idling(self, delay: Delay, qubit: int) -> list[Channel]:
        if self._passes and delay.is_parameterized():
            raise QiskitError("Cannot simulate relaxation during a 'delay' of unknown length. Bind its duration first.")
        key = delay.duration, delay.unit, qubit
        return [part for each in self._passes for part in _remembered(each, key, partial(_idling, each, *key))]

    def misreads(self, qubit: int, bit: int) -> list[Misread]:
        error = self._local_readouts.get((qubit,), self._readout)
        return [] if error is None else [misread(error.probabilities, (bit,))]


_read: dict[int, dict[Hashable, list[Channel]]] = {}


def _remembered(owner: object, key: Hashable, read: Callable[[], list[Channel]]) -> list[Channel]:
    """For as long as the owner lives. It is known by its identity, since Aer compares errors by their matrices."""
    if id(owner) not in _read:
        _read[id(owner)] = {}
        weakref.finalize(owner, _read.pop, id(owner), None)
    known = _read[id(owner)]
    return known[key] if key in known else known.setdefault(key, read())


def error_channels(error: Any, qubits: Qubits) -> list[Channel]:
    """For any of Aer's quantum errors."""

    def placed() -> list[Channel]:
        own = _remembered(error, None, lambda: _read_error(error))
        return [Channel(tuple(qubits[k] for k in part.qubits), part.operand) for part in own]

    return _remembered(error, qubits, placed)


def kraus_channel(operators: Sequence[np.ndarray], qubits: Qubits, name: str) -> Channel:
    stack = np.array(operators, complex)
    deviation = np.abs(np.einsum("kji,kjl->il", stack.conj(), stack) - np.eye(1 << len(qubits))).max()
    if not deviation <= TOLERANCE:
        raise ValueError(
            f"A channel must preserve the trace, but '{name}' on qubits {list(qubits)} misses by {deviation:.2g}. "
            "The products K†K of its Kraus operators must add up to the identity."
        )
    return Channel(qubits, _constant(stack.tobytes(), stack.shape, stack.dtype))


def misread(probabilities: Any, bits: tuple[int, ...]) -> Misread:
    """Aer's rows are the true outcomes."""
    table = np.array(probabilities, float).T
    return Misread(bits, _checked_readout(_constant(table.tobytes(), table.shape, table.dtype)))


@lru_cache(ERRORS_KEPT)
def _checked_readout(table: Constant) -> Constant:
    if not (table.array.min() >= 0 and np.abs(table.array.sum(0) - 1).max() <= TOLERANCE):
        raise ValueError(
            f"Each row of a readout error must hold probabilities that add up to 1, got {table.array.T.tolist()}."
        )
    return table


@lru_cache(ERRORS_KEPT)
def _constant(data: bytes, shape: tuple[int, ...], dtype: np.dtype) -> Constant:
    """Equal noise is the same object, so that it finds the same plan."""
    return Constant(np.frombuffer(data, dtype).reshape(shape).copy())


def _idling(noise_pass: Any, duration: float, unit: str, qubit: int) -> list[Channel]:
    circuit = QuantumCircuit(qubit + 1)
    circuit.delay(duration, qubit, unit)
    added = [item.operation for item in noise_pass(circuit).data[1:]]
    return [channel for operation in added for channel in error_channels(operation._quantum_error, (qubit,))]


def _read_error(error: Any) -> list[Channel]:
    """On the error's own qubits."""
    name = type(error).__name__
    if hasattr(error, "generators"):  # a PauliLindbladError is a product of small channels, however wide it is
        channels = []
        for pauli, rate in zip(error.generators, error.rates):
            qubits, flipped = np.flatnonzero(pauli.x | pauli.z).tolist(), -np.expm1(-2 * rate) / 2
            if qubits:
                matrices = [np.eye(1 << len(qubits)), pauli[qubits].to_matrix()]
                channels.append(kraus_channel(_mixture([1 - flipped, flipped], matrices, name), tuple(qubits), name))
        return channels
    width = min(error.num_qubits, memory.MAX_QUBITS)
    parts = error.paulis if hasattr(error, "paulis") else error.circuits
    unitary = hasattr(error, "paulis") or not any({"kraus", "reset"} & part.count_ops().keys() for part in parts)
    size = 64 * (len(parts) if unitary else 4**width) * 4**width
    memory.require(size, torch.device("cpu"), f"A {name} on {width} qubits", "Split it into errors on fewer qubits.")
    if unitary:
        operators = _mixture(error.probabilities, [Operator(part).data for part in parts], name)
    else:  # Qiskit's own Kraus form would drop rare errors
        weights, vectors = np.linalg.eigh(Choi(error.to_quantumchannel()).data)
        kept = zip(weights[::-1], vectors.T[::-1])
        operators = [np.sqrt(weight) * vector.reshape(1 << width, -1).T for weight, vector in kept if weight > 1e-15]
    return [kraus_channel(operators, tuple(range(width)), name)]


def _mixture(probabilities: Sequence[float], unitaries: Sequence[np.ndarray], name: str) -> list[np.ndarray]:
    for probability in probabilities:
        if not 0 <= probability <= 1 + TOLERANCE:
            raise ValueError(f"A probability must be from 0 to 1, but a {name} has {probability:.3g}.")
    return [np.sqrt(probability) * unitary for probability, unitary in zip(probabilities, unitaries) if probability]
