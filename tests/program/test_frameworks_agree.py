"""The same circuit gives the same plan from either framework."""

import re

import numpy as np
import pennylane as qml
import pytest
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector, library
from qiskit.quantum_info import SparsePauliOp, random_unitary

from qdp_plugins.caches import empty_caches
from qdp_plugins.qiskit import QdpEstimator
from qdp_plugins.simulation import pure

QUBITS = 4
GATES = [  # PennyLane's, Qiskit's, qubits, angles
    (qml.H, library.HGate, 1, 0),
    (qml.X, library.XGate, 1, 0),
    (qml.Y, library.YGate, 1, 0),
    (qml.S, library.SGate, 1, 0),
    (qml.T, library.TGate, 1, 0),
    (qml.SX, library.SXGate, 1, 0),
    (qml.RX, library.RXGate, 1, 1),
    (qml.RY, library.RYGate, 1, 1),
    (qml.RZ, library.RZGate, 1, 1),
    (qml.PhaseShift, library.PhaseGate, 1, 1),
    (qml.U3, library.UGate, 1, 3),
    (qml.CNOT, library.CXGate, 2, 0),
    (qml.CZ, library.CZGate, 2, 0),
    (qml.CH, library.CHGate, 2, 0),
    (qml.SWAP, library.SwapGate, 2, 0),
    (qml.ISWAP, library.iSwapGate, 2, 0),
    (qml.CRY, library.CRYGate, 2, 1),
    (qml.ControlledPhaseShift, library.CPhaseGate, 2, 1),
    (qml.IsingXX, library.RXXGate, 2, 1),
    (qml.IsingZZ, library.RZZGate, 2, 1),
    (qml.Toffoli, library.CCXGate, 3, 0),
    (qml.CSWAP, library.CSwapGate, 3, 0),
]


@pytest.fixture
def plans(monkeypatch):
    made, make_plan = [], pure.make_plan
    monkeypatch.setattr(pure, "make_plan", lambda *arguments: made.append(make_plan(*arguments)) or made[-1])
    empty_caches()
    return made


def run_both(add_gates, seed):
    """Each framework packs the numbers in its own order, so the results show that the columns agree."""
    rng, x = np.random.default_rng(seed), ParameterVector("x", QUBITS)
    rows, circuit = rng.normal(size=(3, QUBITS)), QuantumCircuit(QUBITS)
    operations = [qml.RY(rows[:, k], k) for k in range(QUBITS)]
    for k in range(QUBITS):
        circuit.ry(x[k], k)
    for operation, gate in add_gates(rng):
        operations.append(operation)
        circuit.append(gate, operation.wires.tolist()[:: -1 if gate.name == "unitary" else 1])
    tape = qml.tape.QuantumScript(operations, [qml.expval(qml.Z(0) @ qml.X(2))])
    first = qml.execute([tape], qml.device("qdp.gpu", wires=range(QUBITS)[::-1]))[0]
    second = QdpEstimator().run([(circuit, SparsePauliOp("IXIZ"), rows)]).result()[0].data.evs
    np.testing.assert_allclose(first, second, atol=1e-12)


def shape_of(plan):
    return re.sub(r"column=\d+", "", repr(plan.steps))


@pytest.mark.parametrize("seed", range(12))
def test_random_circuits(plans, seed):
    def add_gates(rng):
        for k in rng.integers(len(GATES) + 2, size=25):
            if k >= len(GATES):
                size = k - len(GATES) + 1
                matrix = random_unitary(2**size, seed=rng).data
                yield qml.QubitUnitary(matrix, rng.permutation(QUBITS)[:size].tolist()), library.UnitaryGate(matrix)
                continue
            in_pennylane, in_qiskit, size, count = GATES[k]
            angles, qubits = rng.normal(size=count).tolist(), rng.permutation(QUBITS)[:size].tolist()
            yield in_pennylane(*angles, wires=qubits), in_qiskit(*angles)

    run_both(add_gates, seed)
    first, second = plans
    assert shape_of(first) == shape_of(second)


def test_layers_of_one_qubit_unitaries_and_cnots_are_one_step(plans):
    def add_gates(rng):
        for _ in range(4):
            for k in range(QUBITS):
                matrix = random_unitary(2, seed=rng).data
                yield qml.QubitUnitary(matrix, k), library.UnitaryGate(matrix)
            yield from ((qml.CNOT([k, k + 1]), library.CXGate()) for k in range(QUBITS - 1))

    run_both(add_gates, 0)
    assert [len(plan.steps) for plan in plans] == [1, 1]
