"""What the primitives share: pubs gathered by circuit, and a job that has already finished."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.primitives import BasePrimitiveJob, BindingsArray
from qiskit.providers import JobStatus

from qdp_plugins.qiskit.translation.circuit import Scanned


class FinishedJob(BasePrimitiveJob):
    """The work is done in the caller's thread, on its device and stream, before it can change a circuit."""

    def __init__(self, result: Any) -> None:
        super().__init__(str(uuid.uuid4()))
        self._result = result

    def result(self) -> Any:
        return self._result

    def status(self) -> JobStatus:
        return JobStatus.DONE

    def done(self) -> bool:
        return True

    def running(self) -> bool:
        return False

    in_final_state = done
    cancelled = cancel = running


class Batch:
    """The rows of all the pubs that share a circuit."""

    def __init__(self, circuit: Scanned) -> None:
        self.circuit = circuit
        self.size = 0
        self._blocks: list[np.ndarray] = []
        self._starts: dict[int, int] = {}  # by the identity of the values, which several pubs may share
        self._owners: list[int] = []

    def add(self, block: np.ndarray, source: Any, pub: int) -> int:
        """Where the [rows, parameters] block starts."""
        if id(source) not in self._starts:
            self._starts[id(source)] = self.size
            self._blocks.append(block)
            self._owners.append(pub)
            self.size += len(block)
        return self._starts[id(source)]

    def table(self) -> np.ndarray:
        """[rows, parameters]."""
        return np.concatenate(self._blocks)

    def name_row(self, row: int) -> str:
        ends = np.cumsum([len(block) for block in self._blocks])
        k = int(np.searchsorted(ends, row, side="right"))
        return f"{row - ends[k] + len(self._blocks[k])} of pub {self._owners[k]}"


class Entry(NamedTuple):
    pub: Any  # coerced. Its parameter values may be those of another pub, of the same shape.
    batch: Batch
    start: int


def gather(
    pubs: Iterable[Any], coerce: Callable[[Any], Any], values_at: int, scan: Callable[[QuantumCircuit], Scanned]
) -> list[Entry]:
    """Coerces the pubs, whose item `values_at` holds the parameter values, and pools their rows.

    Pubs that differ only in the numbers of an array are coerced once: parameter shifts come by the thousand.
    """

    def coerced(item: Any) -> Any:
        _require_real(_values_of(item, values_at))
        return coerce(item)

    # All stay alive, so no id is used twice. A generator may change an object between the pubs that hold it.
    pubs = list(pubs if isinstance(pubs, Sequence) else map(coerced, pubs))
    models: dict[Any, Any] = {}
    batches: dict[int, Batch] = {}
    entries = []
    for k, item in enumerate(pubs):
        given = _values_of(item, values_at)
        plain = type(given) is np.ndarray and given.dtype == float
        key = (given.shape, *(id(part) for part in item if part is not given)) if plain else k
        if key not in models:
            models[key] = coerced(item)
        pub = models[key]
        if id(pub.circuit) not in batches:
            batches[id(pub.circuit)] = Batch(scan(pub.circuit))
        batch, bindings = batches[id(pub.circuit)], pub.parameter_values
        block = given if plain else _in_order(bindings, batch.circuit)
        start = batch.add(block.reshape(bindings.size, len(batch.circuit.parameters)), given if plain else bindings, k)
        entries.append(Entry(pub, batch, start))
    return entries


def _values_of(pub: Any, at: int) -> Any:
    return pub[at] if isinstance(pub, tuple | list) and len(pub) > at else None


def _require_real(values: Any) -> None:
    """Qiskit would drop imaginary parts, with only a warning."""
    for part in values.values() if isinstance(values, Mapping) else [values]:
        if not isinstance(part, BindingsArray) and np.iscomplexobj(part) and np.imag(part).any():
            raise ValueError("Parameter values must be real, got complex ones. Give each part a parameter of its own.")


def _in_order(bindings: BindingsArray, circuit: Scanned) -> np.ndarray:
    """Coercion has checked the number of the names, but not the names."""
    ordered = np.empty((*bindings.shape, len(circuit.parameters)))
    if bindings.data:
        places = circuit.places([name for names in bindings.data for name in names], "A pub")
        ordered[..., places] = np.concatenate(list(bindings.data.values()), -1)
    return ordered
