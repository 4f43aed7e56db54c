"""The V2 sampler."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from qiskit.primitives import BaseSamplerV2, BitArray, DataBin, PrimitiveResult, SamplerPubLike, SamplerPubResult
from qiskit.primitives.containers.sampler_pub import SamplerPub

from qdp_plugins.qiskit.primitive import Primitive
from qdp_plugins.qiskit.pubs import Batch, Entry, FinishedJob, gather
from qdp_plugins.qiskit.readout.expectations import for_rows
from qdp_plugins.qiskit.readout.outcomes import Distribution, Readout, network_registers, packed
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.target import CPU
from qdp_plugins.simulation import Settings

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

MOST_DRAWS = 1 << 23  # at once, since a draw takes far more memory than its packed bits
BYTES_PER_DRAW = 48  # and one for each bit


class QdpSampler(Primitive, BaseSamplerV2):
    """Replaces StatevectorSampler. All the rows of a circuit run as one batch, across pubs.

    Args:
        default_shots: for pubs that give none. With None, such pubs get exact probabilities in place of counts.
        seed: an integer starts each `run` afresh, and a generator goes on. Rows are independent either way.
        noise_model: Aer's, readout errors included.
        dtype: complex128 (the default) or complex64.
        device: by default a GPU, if there is one.
    """

    def __init__(
        self,
        *,
        default_shots: int | None = 1024,
        seed: np.random.Generator | int | None = None,
        noise_model: "NoiseModel | None" = None,
        dtype: Any = None,
        device: Any = None,
    ) -> None:
        super().__init__(noise_model, dtype, device)
        self.default_shots, self.seed = default_shots, seed

    def run(self, pubs: Iterable[SamplerPubLike], *, shots: int | None = None) -> FinishedJob:
        shots = self.default_shots if shots is None else shots
        entries = gather(pubs, lambda pub: SamplerPub.coerce(pub, shots), values_at=1, scan=self.scanned)
        if not all(entry.pub.circuit.cregs for entry in entries):
            warnings.warn(
                "A circuit has no classical register, so its result is empty. Add measurements.", stacklevel=2
            )
        members, rng = defaultdict(list), np.random.default_rng(self.seed)
        for entry in entries:
            members[entry.batch, entry.pub.shots].append(entry)
        data = {key: iter(_sample(key[0], some, rng, self.settings(key[0].name_row))) for key, some in members.items()}
        results = [
            _Result(next(data[batch, pub.shots]), {"shots": pub.shots, "circuit_metadata": pub.circuit.metadata})
            for pub, batch, _ in entries
        ]
        return FinishedJob(PrimitiveResult(results, metadata={"version": 2}))


class _Registers(DataBin):
    """SamplerQNN looks for `get_counts` here. Without it, it pools all rows unless the register is named `meas`."""

    __slots__ = ("_places",)

    def get_counts(self, loc: Any = None) -> dict[int, Any]:
        parts = [self[name] for name in network_registers(self.keys())]
        if len(parts) > 1 and loc is not None and isinstance(parts[0], BitArray):
            parts, loc = [part[loc] for part in parts], None
        counts = (parts[0] if len(parts) == 1 else type(parts[0]).concatenate_bits(parts)).get_int_counts(loc)
        if not (places := getattr(self, "_places", None)):
            return counts
        moved: dict[int, Any] = defaultdict(int)
        for value, count in counts.items():
            moved[sum((value >> bit & 1) << place for bit, place in enumerate(places))] += count
        return moved


class _Result(SamplerPubResult):
    def join_data(self, names: Iterable[str] | None = None) -> Any:
        if self.metadata["shots"]:
            return super().join_data(names)
        return Distribution.concatenate_bits([self.data[name] for name in names or self.data])


def _sample(batch: Batch, entries: Sequence[Entry], rng: np.random.Generator, settings: Settings) -> list[DataBin]:
    """For pubs of one circuit and one number of shots."""
    readout, shots = Readout(entries[0].pub.circuit, batch.circuit), entries[0].pub.shots
    rows = np.concatenate([np.arange(start, start + pub.size) for pub, _, start in entries])
    table, settings = batch.table()[rows], for_rows(settings, rows)
    if shots:
        arrays = _registers(readout, table, shots, rng, settings)
    else:
        what = f"Holding the probabilities of {len(readout.bits)} bits for {len(rows):,} rows"
        memory.require(8 * (len(rows) + 8) << min(len(readout.bits), 64), CPU, what, "Ask for shots.")
        values = batch.circuit.split(table)
        arrays = dict.fromkeys(readout.registers, readout.probabilities(values, settings).double().numpy())

    bins, start = [], 0
    for pub, _, _ in entries:
        fields = {}
        for name, sources in readout.registers.items():
            part = arrays[name][start : start + pub.size].reshape(*pub.shape, *arrays[name].shape[1:])
            fields[name] = BitArray(part, len(sources)) if shots else Distribution(part, sources)
        bins.append(_Registers(**fields, shape=pub.shape))
        object.__setattr__(bins[-1], "_places", readout.network_places)
        start += pub.size
    return bins


def _registers(
    readout: Readout, table: np.ndarray, shots: int, rng: np.random.Generator, settings: Settings
) -> dict[str, np.ndarray]:
    """The [rows, shots, bytes] of each register, drawn some rows at a time."""
    widths, rows = {name: (len(sources) + 7) // 8 for name, sources in readout.registers.items()}, len(table)
    what = f"Holding {shots:,} shots for {rows:,} rows"
    memory.require(rows * shots * sum(widths.values()), CPU, what, "Use fewer at a time.")
    arrays = {name: np.empty((rows, shots, width), np.uint8) for name, width in widths.items()}
    step = max(1, min(rows, MOST_DRAWS // shots))
    while step > 1 and not memory.fits(step * shots * (BYTES_PER_DRAW + len(readout.bits)), CPU):
        step //= 2
    for start in range(0, rows, step):
        some = np.arange(start, min(rows, start + step))
        drawn = readout.shots(readout.circuit.split(table[some]), shots, rng, for_rows(settings, some))
        for name, sources in readout.registers.items():
            arrays[name][start : start + step] = packed(drawn, sources)
    return arrays
