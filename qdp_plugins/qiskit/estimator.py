"""The V2 estimator."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from qiskit.circuit import QuantumCircuit
from qiskit.primitives import BaseEstimatorV2, DataBin, EstimatorPubLike, PrimitiveResult, PubResult
from qiskit.primitives.containers.estimator_pub import EstimatorPub
from qiskit.quantum_info import SparseObservable

from qdp_plugins.qiskit.primitive import Primitive
from qdp_plugins.qiskit.pubs import Batch, Entry, FinishedJob, gather
from qdp_plugins.qiskit.readout.expectations import Pairs, runs
from qdp_plugins.qiskit.translation.observables import WholeObservables, require_width
from qdp_plugins.simulation import Settings

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel


class QdpEstimator(Primitive, BaseEstimatorV2):
    """Replaces StatevectorEstimator. All the rows of a circuit run as one batch, across pubs.

    Args:
        default_precision: for pubs that give none. Exact values meet any precision.
        seed: for `add_noise`.
        add_noise: adds Gaussian noise as wide as the precision, as StatevectorEstimator does.
        noise_model: Aer's. The values are those of the exact density matrix, before any readout error.
        dtype: complex128 (the default) or complex64. Results are float64 arrays either way.
        device: by default a GPU, if there is one.
    """

    def __init__(
        self,
        *,
        default_precision: float = 0.0,
        seed: np.random.Generator | int | None = None,
        add_noise: bool = False,
        noise_model: "NoiseModel | None" = None,
        dtype: Any = None,
        device: Any = None,
    ) -> None:
        super().__init__(noise_model, dtype, device)
        self.default_precision, self.seed, self.add_noise = default_precision, seed, add_noise

    def run(self, pubs: Iterable[EstimatorPubLike], *, precision: float | None = None) -> FinishedJob:
        precision = self.default_precision if precision is None else precision
        entries = gather(pubs, lambda pub: _coerced(pub, precision), values_at=2, scan=self.scanned)
        members = defaultdict(list)
        for entry in entries:
            members[entry.batch].append(entry)
        values = {batch: iter(_estimate(batch, some, self.settings(batch.name_row))) for batch, some in members.items()}
        rng = np.random.default_rng(self.seed) if self.add_noise else None
        results = [self._result(entry.pub, next(values[entry.batch]), rng) for entry in entries]
        return FinishedJob(PrimitiveResult(results, metadata={"version": 2}))

    def _result(self, pub: EstimatorPub, values: np.ndarray, rng: np.random.Generator | None) -> PubResult:
        if rng is not None and pub.precision:
            values = rng.normal(values, pub.precision)
        data = DataBin(evs=values.reshape(pub.shape), stds=np.zeros(pub.shape), shape=pub.shape)
        return PubResult(data, metadata={"target_precision": pub.precision, "circuit_metadata": pub.circuit.metadata})


def _coerced(pub: Any, precision: float) -> EstimatorPub:
    """Qiskit checks all but the observables: it would drop their small terms, and spell out every word in full."""
    if not (isinstance(pub, tuple | list) and len(pub) > 1 and isinstance(pub[0], QuantumCircuit)):
        return EstimatorPub.coerce(pub, precision)
    circuit, observables = pub[0], WholeObservables.coerce(pub[1])
    if observables.size:
        require_width(observables.num_qubits, circuit.num_qubits)
    checked = EstimatorPub.coerce((circuit, _identity(circuit.num_qubits), *pub[2:]), precision)
    return EstimatorPub(circuit, observables, checked.parameter_values, checked.precision, validate=False)


@lru_cache(maxsize=64)
def _identity(num_qubits: int) -> WholeObservables:
    return WholeObservables(SparseObservable.identity(num_qubits))


def _estimate(batch: Batch, entries: Sequence[Entry], settings: Settings) -> list[np.ndarray]:
    """Each pub's values, flat. Broadcasting pairs up the indices of its rows and of its observables."""
    observables: list[Any] = []
    indices: dict[int, list[np.ndarray]] = {}
    for pub, _, _ in entries:
        if id(pub) not in indices:
            first = len(observables)
            observables += pub.observables.sparse_observables_array().ravel().tolist()
            rows = np.arange(pub.parameter_values.size).reshape(pub.parameter_values.shape)
            chosen = np.arange(first, len(observables)).reshape(pub.observables.shape)
            indices[id(pub)] = [grid.ravel() for grid in np.broadcast_arrays(rows, chosen)]
    sizes = [len(indices[id(entry.pub)][0]) for entry in entries]
    rows, chosen = (np.concatenate(parts) for parts in zip(*(indices[id(entry.pub)] for entry in entries)))
    pairs = Pairs(rows + np.repeat([entry.start for entry in entries], sizes), chosen)

    results = np.empty(len(rows))
    for run in runs(batch.circuit, batch.table(), observables, pairs, settings):
        results[run.pairs] = run.table.numpy(force=True).ravel()[run.picks]
    ends = np.cumsum(sizes).tolist()
    return [results[end - size : end] for end, size in zip(ends, sizes)]
