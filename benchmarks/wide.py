"""Wide, shallow circuits, against simulators of matrix product states. Those take one row at a time."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

import qdp_plugins as qdp
from benchmarks.harness import Case, Rival

AER = "Aer's matrix product states"
CHAIN = {"encoding": "zz-feature-map", "entanglement": "linear"}
PEER_ROWS = 2


def features(rows: int, width: int, spread: float = 1.0) -> np.ndarray:
    return 1 + np.random.default_rng(0).uniform(0, spread, (rows, width))


def feature_map(num_qubits: int) -> Any:
    from qiskit.circuit.library import zz_feature_map

    return zz_feature_map(num_qubits, entanglement="linear")


def on_aer(circuits: list[Any]) -> list[dict[str, Any]]:
    """Its default threshold drops only what rounding has left of zeros."""
    from qiskit_aer import AerSimulator

    result = AerSimulator(method="matrix_product_state", max_parallel_experiments=0).run(circuits, shots=1).result()
    return [result.data(k) for k in range(len(circuits))]


def bloch_vectors(x: np.ndarray) -> Callable[[], np.ndarray]:
    """[rows, qubits, 3]."""
    from qiskit.primitives.containers import ObservablesArray
    from qiskit.quantum_info import SparseObservable

    from qdp_plugins.qiskit import QdpEstimator

    n, estimator = x.shape[1], QdpEstimator()
    paulis = [[SparseObservable.from_sparse_list([(letter, [k], 1)], n) for letter in "XYZ"] for k in range(n)]
    pub = feature_map(n), ObservablesArray(paulis), x[:, None, None]
    return lambda: estimator.run([pub]).result()[0].data.evs


def aer_bloch_vectors(x: np.ndarray) -> Callable[[], np.ndarray]:
    """From each qubit's density matrix, which is quicker than its estimator. The circuits are bound beforehand."""
    from qiskit_aer.library import SaveDensityMatrix

    circuit, paulis = feature_map(x.shape[1]), np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
    for qubit in range(x.shape[1]):
        circuit.append(SaveDensityMatrix(1, label=str(qubit)), [qubit])
    bound = [circuit.assign_parameters(row) for row in x]

    def call() -> np.ndarray:
        states = [[data[str(qubit)].data for qubit in range(x.shape[1])] for data in on_aer(bound)]
        return np.einsum("rqab,pba->rqp", states, paulis).real

    return call


def aer_fidelities(x: np.ndarray) -> Callable[[], np.ndarray]:
    """Of the first row with each row. The circuits are built beforehand."""
    from qiskit_aer.library import SaveAmplitudesSquared

    states = [feature_map(x.shape[1]).assign_parameters(row) for row in x]
    pairs = [state.compose(states[0].inverse()) for state in states]
    for pair in pairs:
        pair.append(SaveAmplitudesSquared(pair.num_qubits, [0]), pair.qubits)
    return lambda: np.array([data["amplitudes_squared"][0] for data in on_aer(pairs)])


def layered(device: str, x: np.ndarray, entangler: str, depth: int, **options: Any) -> Callable[[], np.ndarray]:
    """<Z> of each qubit after layers of rotations and CNOTs, which are a "brickwork" or a "ladder"."""
    import pennylane as qml

    n = x.shape[1]
    weights = np.random.default_rng(1).uniform(-1, 1, (depth, n, 3))

    @qml.qnode(qml.device(device, wires=n, **options), diff_method=None)
    def circuit(x: np.ndarray) -> list[Any]:
        qml.AngleEmbedding(x, range(n))
        for level, angles in enumerate(weights):
            for wire in range(n):
                qml.Rot(*angles[wire], wire)
            for wire in range(level % 2, n - 1, 2) if entangler == "brickwork" else range(n - 1):
                qml.CNOT([wire, wire + 1])
        return [qml.expval(qml.Z(wire)) for wire in range(n)]

    return lambda: np.stack(circuit(x), -1)


def tenfold(setup: Callable[[], Callable[[], Any]]) -> Rival:
    return Rival("limit: ten times our time at 100 qubits", setup, scale=10, compare=False)


def cases() -> Iterator[Case]:
    if find_spec("qiskit"):
        for n in (20, 50, 100, 1000):
            x, part = features(64, n), PEER_ROWS if n > 100 else 4 * PEER_ROWS
            rivals = [Rival(AER, partial(aer_bloch_vectors, x[:part]), 20, len(x) / part, needs="qiskit_aer")]
            rivals += [tenfold(partial(bloch_vectors, x[:, :100]))] if n == 1000 else []
            yield Case("X, Y and Z of each qubit, linear ZZ map", f"{n}x64", bloch_vectors(x), rivals, 1e-6)

    if find_spec("pennylane"):
        x = features(16, 50)
        for entangler, depth, target in [("brickwork", 4, 20), ("brickwork", 8, None), ("ladder", 3, None)]:
            peer = partial(layered, "default.tensor", x[:1], entangler, depth, method="mps", cutoff=1e-20)
            rival = Rival("default.tensor", peer, target, len(x), needs="quimb")
            yield Case(f"CNOT {entangler}, {depth} layers", "50x16", layered("qdp.gpu", x, entangler, depth), [rival])

    x, timed = features(500, 100, spread=0.05), 4 * PEER_ROWS
    pairs = len(x) * (len(x) - 1) / 2
    rival = Rival(f"{AER}, pair by pair", partial(aer_fidelities, x[:timed]), 500, pairs / timed, needs="qiskit_aer")
    yield Case("Fidelity Gram, linear ZZ map", "100x500", partial(qdp.gram, x, **CHAIN), [rival], 1e-6)

    x = features(128, 1000, spread=0.02)
    for kind in ("fidelity", "projected"):
        call = partial(qdp.gram, kind=kind, **CHAIN)
        rival = tenfold(lambda call=call: partial(call, x[:, :100]))
        yield Case(f"{kind.capitalize()} Gram, linear ZZ map", "1000x128", partial(call, x), [rival])
