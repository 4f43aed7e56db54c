"""Qiskit's side: the primitives, networks, and states of feature maps, against the stock classes and Aer."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import count as naturals
from typing import Any

import numpy as np
import torch

from benchmarks.harness import DEVICE, ON_GPU, Case, Rival

AER = "qiskit_aer"


def model(num_qubits: int) -> tuple[Any, list[Any], list[Any]]:
    """The circuit, its inputs and its weights. Inputs come first in `circuit.parameters`."""
    from qiskit.circuit.library import real_amplitudes, zz_feature_map

    features, ansatz = zz_feature_map(num_qubits), real_amplitudes(num_qubits)
    return features.compose(ansatz), list(features.parameters), list(ansatz.parameters)


def data(num_qubits: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.uniform(0, np.pi, (rows, num_qubits)), rng.uniform(-1, 1, 4 * num_qubits)


def table(num_qubits: int, rows: int, shared: bool = True) -> np.ndarray:
    x, weights = data(num_qubits, rows)
    spread = 0 if shared else np.arange(rows)[:, None] / rows
    return np.hstack([x, np.tile(weights, (rows, 1)) + spread])


def aer_options() -> dict[str, Any]:
    """Its fastest settings for a batch: rows in parallel and bound at run time, on a GPU if its build has one."""
    from qiskit_aer import AerSimulator

    device = "GPU" if "GPU" in AerSimulator().available_devices() else "CPU"
    options = {"method": "statevector", "device": device, "max_parallel_experiments": 0}
    return {"backend_options": {**options, "runtime_parameter_bind_enable": device == "GPU"}}


def few(num_qubits: int, rows: int) -> int:
    """How many rows a peer that loops over them is timed on."""
    return min(rows, 32 if num_qubits <= 12 else 2)


def estimator_case(num_qubits: int, rows: int, target: float | None, shared: bool = True) -> Case:
    from qiskit.primitives import StatevectorEstimator
    from qiskit.quantum_info import SparsePauliOp

    from qdp_plugins.qiskit import QdpEstimator

    circuit, values = model(num_qubits)[0], table(num_qubits, rows, shared)
    observable, part = SparsePauliOp("Z" * num_qubits), few(num_qubits, rows)

    def call(estimator: Any, count: int) -> Callable[[], Any]:
        return lambda: estimator.run([(circuit, observable, values[:count])]).result()[0].data.evs

    def aer() -> Callable[[], Any]:
        from qiskit_aer.primitives import EstimatorV2

        return call(EstimatorV2(options=aer_options()), part)

    rivals = [
        Rival("StatevectorEstimator", lambda: call(StatevectorEstimator(), part), target, rows / part),
        Rival("Aer EstimatorV2", aer, target, rows / part, needs=AER),
    ]
    work = "estimator" if shared else "estimator, weights by row"
    return Case(work, f"{num_qubits}x{rows}", call(QdpEstimator(), rows), rivals, 1e-9)


def against_aer(work: str, size: str, pubs: Callable[[int], list[Any]], target: float, tolerance: float = 1e-9) -> Case:
    """`pubs` gives those of each estimator's first call, second call, and so on."""
    from qdp_plugins.qiskit import QdpEstimator

    def call(estimator: Any) -> Callable[[], Any]:
        turns = naturals()
        return lambda: np.array([result.data.evs for result in estimator.run(pubs(next(turns))).result()])

    def aer() -> Callable[[], Any]:
        from qiskit_aer.primitives import EstimatorV2

        return call(EstimatorV2(options=aer_options()))

    return Case(work, size, call(QdpEstimator()), [Rival("Aer EstimatorV2", aer, target, needs=AER)], tolerance)


def one_row_case(num_qubits: int) -> Case:
    from qiskit.quantum_info import SparsePauliOp

    paulis = [SparsePauliOp.from_sparse_list([(p, [k], 1)], num_qubits) for k in range(num_qubits) for p in "XYZ"]
    pubs = [(model(num_qubits)[0], paulis, table(num_qubits, 1)[0])]
    return against_aer(f"estimator, {len(paulis)} Paulis", f"{num_qubits}x1", lambda turn: pubs, 5)


def new_circuits_case(num_qubits: int, gates: int) -> Case:
    """As in an architecture search: every call brings another structure. There are more than any cache holds."""
    from qiskit import QuantumCircuit

    rng, circuits = np.random.default_rng(0), [QuantumCircuit(num_qubits) for _ in range(600)]
    for circuit in circuits:
        for kind, angle in zip(rng.integers(5, size=gates), rng.normal(size=gates).tolist()):
            first, second = rng.permutation(num_qubits)[:2].tolist()
            name = ("rx", "ry", "rz", "cx", "cz")[kind]
            getattr(circuit, name)(*((angle, first) if kind < 3 else (first, second)))

    def pubs(turn: int) -> list[Any]:
        return [(circuits[turn % len(circuits)], {"Z" * num_qubits: 1, "I" * num_qubits: 1})]

    return against_aer(f"estimator, a new circuit of {gates} gates in each call", f"{num_qubits}x1", pubs, 1)


def noisy_case(num_qubits: int, rows: int) -> Case:
    from qiskit import transpile
    from qiskit.providers.fake_provider import GenericBackendV2
    from qiskit.quantum_info import SparsePauliOp
    from qiskit_aer.noise import NoiseModel
    from qiskit_aer.primitives import EstimatorV2

    from qdp_plugins.qiskit import QdpEstimator

    device, values = GenericBackendV2(num_qubits, seed=0), table(num_qubits, rows)
    circuit = transpile(model(num_qubits)[0], device, optimization_level=1, seed_transpiler=0)
    observable, noise = SparsePauliOp("Z" * num_qubits).apply_layout(circuit.layout), NoiseModel.from_backend(device)

    def call(estimator: Any) -> Callable[[], Any]:
        return lambda: estimator.run([(circuit, observable, values)]).result()[0].data.evs

    options = aer_options()["backend_options"] | {"method": "density_matrix", "noise_model": noise}
    aer = Rival("Aer EstimatorV2", lambda: call(EstimatorV2(options={"backend_options": options})), 10)
    ours = call(QdpEstimator(noise_model=noise))
    return Case("estimator with a backend's noise", f"{num_qubits}x{rows}", ours, [aer], 1e-6)


def dynamic_case(num_qubits: int, rounds: int, shots: int) -> Case:
    """Each round measures a qubit, corrects its neighbour and resets it. The results compared are the bits' means."""
    from qiskit import QuantumCircuit
    from qiskit_aer import AerSimulator

    from qdp_plugins.qiskit import QdpBackend

    rng, circuit = np.random.default_rng(0), QuantumCircuit(num_qubits, num_qubits + rounds)
    for turn in range(rounds):
        for qubit in range(num_qubits):
            circuit.ry(rng.normal(), qubit)
        circuit.cx(range(num_qubits - 1), range(1, num_qubits))
        circuit.measure(turn % num_qubits, num_qubits + turn)
        with circuit.if_test((num_qubits + turn, 1)):
            circuit.x((turn + 1) % num_qubits)
        circuit.reset(turn % num_qubits)
    circuit.measure(range(num_qubits), range(num_qubits))

    def call(backend: Any) -> Callable[[], Any]:
        def means() -> np.ndarray:
            counts = backend.run(circuit, shots=shots, seed_simulator=1).result().data()["counts"]
            outcomes = np.array([int(key, 16) for key in counts])
            return np.array(list(counts.values())) @ (outcomes[:, None] >> np.arange(circuit.num_clbits) & 1) / shots

        return means

    branching = {"shot_branching_enable": True}
    rivals = [
        Rival("Aer", lambda: call(AerSimulator()), 5),
        Rival("Aer, shot branching", lambda: call(AerSimulator(**branching)), 5),
        Rival("Aer, shot branching on one thread", lambda: call(AerSimulator(**branching, max_parallel_threads=1)), 5),
    ]
    work = f"dynamic circuit, {rounds} measurements and resets, {shots} shots"
    return Case(work, f"{num_qubits}x1", call(QdpBackend()), rivals, 0.1)


def sampler_case(num_qubits: int, rows: int) -> Case:
    from qiskit.primitives import StatevectorSampler

    from qdp_plugins.qiskit import QdpSampler

    circuit, values = model(num_qubits)[0].measure_all(inplace=False), table(num_qubits, rows)
    part = few(num_qubits, rows)

    def call(sampler: Any, count: int) -> Callable[[], Any]:
        return lambda: sampler.run([(circuit, values[:count])]).result()[0].data.meas.array.astype(np.int16)

    def aer() -> Callable[[], Any]:
        from qiskit_aer.primitives import SamplerV2

        return call(SamplerV2(options=aer_options()), part)

    stock = partial(StatevectorSampler, seed=np.random.default_rng(1))  # its first run draws our shots
    rivals = [
        Rival("StatevectorSampler", lambda: call(stock(), part), scale=rows / part),
        Rival("Aer SamplerV2", aer, scale=rows / part, compare=False, needs=AER),
    ]
    return Case("sampler, 1024 shots", f"{num_qubits}x{rows}", call(QdpSampler(seed=1), rows), rivals, 0)


def network_cases(num_qubits: int, rows: int, target: float | None) -> Iterator[Case]:
    """A forward and a backward pass. The stock network takes seconds a row, so it is timed on one."""
    from qiskit_machine_learning.neural_networks import EstimatorQNN

    from qdp_plugins.qiskit import QdpEstimator, QdpEstimatorGradient, QdpModule

    (circuit, inputs, weights), (x, w) = model(num_qubits), data(num_qubits, rows)

    def step(count: int, **options: Any) -> Callable[[], Any]:
        qnn = EstimatorQNN(circuit=circuit, input_params=inputs, weight_params=weights, default_precision=0, **options)
        return lambda: (qnn.forward(x[:count], w), qnn.backward(x[:count], w)[1])

    module = QdpModule(circuit, inputs, weights, "Z" * num_qubits, initial_weights=w, device=DEVICE)
    batch = torch.from_numpy(x).to(DEVICE, torch.float32)

    def module_step() -> tuple[torch.Tensor]:
        result = module(batch)
        torch.autograd.grad(result.sum(), module.weight)
        return (result,)

    size, stock = f"{num_qubits}x{rows}", [Rival("EstimatorQNN", partial(step, 1), target, rows)]
    ours = step(rows, estimator=QdpEstimator(), gradient=QdpEstimatorGradient())
    yield Case("EstimatorQNN forward and backward", size, ours, stock, 1e-9)
    yield Case("QdpModule forward and backward, complex64", size, module_step, stock, 1e-2)


def classifier_case(num_qubits: int, rows: int) -> Case:
    from qiskit_machine_learning.neural_networks import SamplerQNN

    from qdp_plugins.qiskit import QdpSampler, QdpSamplerGradient

    (circuit, inputs, weights), (x, w) = model(num_qubits), data(num_qubits, rows)

    def parity(outcome: int) -> int:
        return outcome % 2

    def step(count: int, **options: Any) -> Callable[[], Any]:
        qnn = SamplerQNN(
            circuit=circuit, input_params=inputs, weight_params=weights, interpret=parity, output_shape=2, **options
        )
        return lambda: (qnn.forward(x[:count], w), qnn.backward(x[:count], w)[1])

    ours = step(rows, sampler=QdpSampler(default_shots=None), gradient=QdpSamplerGradient(interpret=parity))
    stock = Rival("SamplerQNN", partial(step, 1), scale=rows, compare=False)  # its values carry shot noise
    return Case("SamplerQNN forward and backward", f"{num_qubits}x{rows}", ours, [stock])


def state_case(name: str, num_qubits: int, target: float | None, as_gate: bool = False, **options: Any) -> Case:
    """The peers always get Qiskit's own circuit. With `as_gate`, we get the same map as one QdpStatePrep."""
    from qiskit import transpile
    from qiskit.circuit import library
    from qiskit.quantum_info import Statevector

    from qdp_plugins.qiskit import QdpStatePrep, statevector

    row = data(num_qubits, 1)[0][0]
    circuit = getattr(library, name)(num_qubits, **options).assign_parameters(row)
    ours = QdpStatePrep(row, name.replace("_", "-"), **options) if as_gate else circuit

    def aer() -> Callable[[], Any]:
        from qiskit_aer import AerSimulator

        simulator = AerSimulator(**aer_options()["backend_options"])
        saving = transpile(circuit, simulator, optimization_level=1)
        saving.save_statevector()
        return lambda: simulator.run(saving, shots=1).result().get_statevector().data

    rivals = [
        Rival("Statevector", lambda: lambda: Statevector(circuit).data, target),
        Rival("Aer", aer, target, needs=AER),
    ]
    work = f"statevector of {name}" + ", as QdpStatePrep" * as_gate
    return Case(work, f"{num_qubits}x1", lambda: statevector(ours).data, rivals, 1e-9)


def cases() -> Iterator[Case]:
    if find_spec("qiskit") is None:
        return
    batch, states = (50, None) if ON_GPU else (10, 10)
    yield estimator_case(10, 256, batch if ON_GPU else 80)
    yield estimator_case(16, 256, batch if ON_GPU else 40)
    yield estimator_case(7, 100, batch)
    yield estimator_case(10, 256, batch, shared=False)
    yield estimator_case(2, 1, 1)
    yield estimator_case(5, 1, 1)
    yield one_row_case(19)
    yield new_circuits_case(8, 60)
    if find_spec(AER) is not None:
        yield noisy_case(6, 64)
        yield dynamic_case(10, 8, 4096)
    yield sampler_case(10, 256)
    yield sampler_case(2, 1)
    yield state_case("zz_feature_map", 12, states)
    yield state_case("zz_feature_map", 12, states, as_gate=True)
    yield state_case("zz_feature_map", 18, states)
    yield state_case("pauli_feature_map", 15, states, paulis=["Y", "ZZ"])
    yield state_case("pauli_feature_map", 15, states, as_gate=True, paulis=["Y", "ZZ"])
    if find_spec("qiskit_machine_learning") is not None:
        yield from network_cases(10, 256, 500 if ON_GPU else None)
        yield from network_cases(16, 256, 500) if ON_GPU else network_cases(5, 32, None)
        yield classifier_case(6, 100)
