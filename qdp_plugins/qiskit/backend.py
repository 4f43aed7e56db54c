"""The simulator as a Qiskit backend."""

import uuid
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from qiskit import circuit as instructions
from qiskit.circuit import QuantumCircuit, library
from qiskit.providers import BackendV2, JobStatus, JobV1, Options
from qiskit.result import Result
from qiskit.result.models import ExperimentResult, ExperimentResultData
from qiskit.transpiler import Target

from qdp_plugins.encodings.options import count
from qdp_plugins.qiskit.primitive import double_settings
from qdp_plugins.qiskit.readout.expectations import for_rows
from qdp_plugins.qiskit.readout.outcomes import Readout, packed
from qdp_plugins.qiskit.translation.circuit import Scanned, Values
from qdp_plugins.qiskit.translation.noise import Noise, noise_model_of, require_noise_model

if TYPE_CHECKING:
    from qiskit_aer.noise import NoiseModel

_ANY_WIDTH = {
    "box": instructions.BoxOp,
    "for_loop": instructions.ForLoopOp,
    "if_else": instructions.IfElseOp,
    "switch_case": instructions.SwitchCaseOp,
    "while_loop": instructions.WhileLoopOp,
}
_WHOLE_GATES = {
    "initialize": library.Initialize,
    "mcphase": library.MCPhaseGate,
    "mcx": library.MCXGate,
    "qft": library.QFTGate,
    "state_preparation": library.StatePreparation,
    "unitary": library.UnitaryGate,
}
_NO_GATES = {"delay", "measure", "reset"}


class QdpBackend(BackendV2):
    """Runs bound circuits with shots. Circuits that differ only in their angles run as one batch.

    Args:
        noise_model: Aer's. The backend then has the model's basis gates, so that transpiled circuits meet its errors.
        target: a device's gates and coupling map, in place of those.
        **options: defaults for `run`: `shots`, `memory`, `seed_simulator`, `dtype` and `device`.
    """

    def __init__(
        self, *, noise_model: "NoiseModel | None" = None, target: Target | None = None, **options: Any
    ) -> None:
        require_noise_model(noise_model)
        super().__init__(name="qdp", description="The qdp_plugins simulator", noise_model=noise_model, **options)
        self._device_target = target

    @classmethod
    def from_backend(cls, backend: BackendV2, **options: Any) -> Self:
        """With that backend's gates, coupling map and noise."""
        return cls(**{"noise_model": noise_model_of(backend), "target": backend.target} | options)

    @classmethod
    def _default_options(cls) -> Options:
        return Options(shots=1024, memory=False, seed_simulator=None, noise_model=None, dtype=None, device=None)

    @property
    def max_circuits(self) -> None:
        return None

    @property
    def target(self) -> Target:
        model = self.options.noise_model
        if self._device_target is not None:
            return self._device_target
        return _open_target(None if model is None else frozenset(model.basis_gates))

    def run(self, run_input: QuantumCircuit | Sequence[QuantumCircuit], **options: Any) -> "FinishedBackendJob":
        """The work is done before this returns. The options replace the backend's own for this call."""
        if unknown := sorted(options.keys() - set(self.options)):
            raise ValueError(f"QdpBackend has no option {unknown[0]!r}. Its options are: {', '.join(self.options)}.")
        chosen = Options(
            **{
                **self.options,
                **{key: value for key, value in options.items() if key == "noise_model" or value is not None},
            }
        )
        shots, rng = count("shots", chosen.shots, least=1), np.random.default_rng(chosen.seed_simulator)
        require_noise_model(chosen.noise_model)
        noise = None if chosen.noise_model is None else Noise(chosen.noise_model, self._device_target)
        circuits = [run_input] if isinstance(run_input, QuantumCircuit) else list(run_input)
        readouts = [Readout(circuit, _bound(Scanned(circuit, noise))) for circuit in circuits]

        alike: dict[Hashable, list[int]] = defaultdict(list)
        for k, readout in enumerate(readouts):
            alike[k if readout.circuit.scan.payloads else readout.circuit.structure].append(k)
        experiments: list[ExperimentResult | None] = [None] * len(circuits)
        for members in alike.values():
            numbers = np.stack([readouts[k].circuit.numbers for k in members]) if len(members) > 1 else None
            settings = for_rows(double_settings(chosen.dtype, chosen.device, "{} of the circuits".format), members)
            drawn = readouts[members[0]].shots(
                Values.none(len(members))._replace(numbers=numbers), shots, rng, settings
            )
            for k, bits in zip(members, drawn):
                experiments[k] = _experiment(circuits[k], packed(bits, readouts[k].sources), chosen.memory)
        job_id = str(uuid.uuid4())
        result = Result(
            backend_name=self.name,
            backend_version=self.backend_version,
            job_id=job_id,
            success=True,
            results=experiments,
        )
        return FinishedBackendJob(self, job_id, result)


class FinishedBackendJob(JobV1):
    _async = False

    def __init__(self, backend: QdpBackend, job_id: str, result: Result) -> None:
        super().__init__(backend, job_id)
        self._result = result

    def submit(self) -> None:
        """It has run already."""

    def result(self, timeout: float | None = None) -> Result:
        return self._result

    def status(self) -> JobStatus:
        return JobStatus.DONE


@lru_cache(maxsize=16)
def _open_target(basis: frozenset[str] | None) -> Target:
    """Of any width, with every qubit coupled to every other."""
    target = Target(num_qubits=None)
    for name, operation in library.get_standard_gate_name_mapping().items():
        if basis is None or name in basis or name in _NO_GATES:
            target.add_instruction(operation)
    for name, kind in (_ANY_WIDTH | _WHOLE_GATES).items():
        if basis is None or name in basis or name in _ANY_WIDTH:
            target.add_instruction(kind, name=name)
    for name in ("kraus", "quantum_channel", "roerror"):
        target.add_instruction(instructions.Instruction, name=name)
    return target


def _bound(circuit: Scanned) -> Scanned:
    if circuit.parameters:
        raise ValueError(
            f"These parameters are unbound: {circuit.listed(circuit.others(()))}. "
            "Call assign_parameters() first, or pass the circuit and a batch of values to QdpSampler."
        )
    return circuit


def _experiment(circuit: QuantumCircuit, shots: np.ndarray, keeps_memory: bool) -> ExperimentResult:
    """From [shots, bytes] of all the classical bits."""
    data = ExperimentResultData()
    if shots.shape[1]:
        distinct, places, counts = np.unique(shots.view(f"V{shots.shape[1]}")[:, 0], False, True, True)
        keys = np.array([hex(int.from_bytes(value.tobytes(), "big")) for value in distinct], object)
        memory = keys[places].tolist() if keeps_memory else None
        data = ExperimentResultData(counts=dict(zip(keys, counts.tolist())), memory=memory)
    header = {
        "name": circuit.name,
        "n_qubits": circuit.num_qubits,
        "memory_slots": circuit.num_clbits,
        "creg_sizes": [[register.name, register.size] for register in circuit.cregs],
        "metadata": circuit.metadata,
    }
    return ExperimentResult(len(shots), success=True, data=data, header=header)
