"""A user's Qiskit circuit or PennyLane function serves as the encoding."""

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import Parameter, ParameterVector
from qiskit.circuit.library import real_amplitudes, zz_feature_map

import qdp_plugins as qdp
from tests.encodings.samples import sample

X = sample("angle", rows=3)  # square, so that x[i] of the batch has a plausible shape
WEIGHTS = torch.tensor([0.3, -1.1, 2.0])
INPUTS, ANGLES = ParameterVector("x", 3), ParameterVector("w", 3)


def qiskit_model():
    circuit = QuantumCircuit(3, global_phase=INPUTS[0] / 3)
    for qubit in range(3):
        circuit.rx(INPUTS[qubit] * ANGLES[qubit], qubit)
        circuit.cry(INPUTS[qubit].sin(), qubit, (qubit + 1) % 3)
    return circuit


def by_row(x, weights=(1.0, 2.0, 3.0)):
    for wire in (2, 0, 1):
        qml.RX(x[wire] * weights[wire], wire)
        qml.CRY(torch.sin(x[wire]), [wire, (wire + 1) % 3])


def by_batch(x):
    qml.IQPEmbedding(x, range(3))
    qml.RY(x[..., 0] * x[..., 2], 1)
    qml.RX(np.float32(0.7), 0)


def labelled(x, weights):
    for feature, wire in zip(x, "cab"):
        qml.RY(feature * weights["scale"], wire)
    qml.CNOT(["b", "c"])


def changes_its_row(x):
    x *= 2
    qml.BasisState(np.array([1, 0]), [3, 1])
    qml.AngleEmbedding(x, [3, 0, 1])


@qml.qnode(qml.device("default.qubit"))
def qnode(x):
    qml.AngleEmbedding(x, range(3))
    return qml.expval(qml.Z(0))


CIRCUITS = [
    ("qiskit", zz_feature_map(3), {}),
    ("qiskit", real_amplitudes(3, reps=0), {"bit_order": "big"}),
    ("qiskit", qiskit_model(), {"inputs": INPUTS, "weights": WEIGHTS}),
    ("qiskit", qiskit_model(), {"inputs": ["x[2]", "w[0]", INPUTS[0]], "weights": [1, 2, 3]}),
    ("qiskit", qiskit_model(), {"weights": {ANGLES: WEIGHTS.clone().requires_grad_()}}),
    ("qiskit", qiskit_model(), {"weights": {INPUTS[2]: 0.5, (ANGLES[1], "w[0]"): [1, 2]}}),
    ("pennylane", by_row, {}),
    ("pennylane", by_row, {"weights": WEIGHTS.clone().requires_grad_(), "bit_order": "little"}),
    ("pennylane", by_batch, {}),
    ("pennylane", labelled, {"weights": {"scale": 0.5}, "num_qubits": 4}),
    ("pennylane", changes_its_row, {}),
    ("pennylane", qnode, {}),
    ("pennylane", lambda x: qml.RX(x[:, 1], 0), {}),
    ("pennylane", lambda x: qml.RX(x.astype(float)[1], 0), {}),
    ("pennylane", by_batch, {"num_qubits": 4}),
    ("pennylane", lambda x: qml.AmplitudeEmbedding(x, range(2), pad_with=0.5), {}),
]


@pytest.mark.parametrize(("framework", "circuit", "options"), CIRCUITS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_circuit_is_checked_in_its_own_framework(framework, circuit, options, dtype):
    report = qdp.crosscheck(X.astype(dtype), circuit, **options)
    assert report.ok, report
    assert [comparison.framework for comparison in report.comparisons] == [framework]


def test_a_function_may_insist_on_single_precision(device):
    matrix = torch.eye(3, device=device).flip(0)
    assert qdp.crosscheck(X.astype(np.float32), lambda x: qml.AngleEmbedding(x @ matrix, range(3))).ok


@pytest.mark.parametrize(("circuit", "other_order"), [(zz_feature_map(3), "big"), (by_row, "little")])
def test_mistakes_are_named(circuit, other_order):
    states = qdp.encode(X / 2, circuit, bit_order=other_order)
    assert qdp.crosscheck(X, circuit, states=states).causes == ("half angle", "bit order")


def test_a_circuit_s_name_stays_on_its_line():
    circuit = QuantumCircuit(1, name="two\nlines")
    circuit.ry(Parameter("x"), 0)
    assert str(qdp.crosscheck([0.5], circuit)).splitlines()[1].startswith(r"'two\nlines'")


def test_a_bad_feature_is_refused_even_where_the_circuit_hides_it():
    circuit = QuantumCircuit(1)
    circuit.ry(Parameter("x").arctan(), 0)
    for encoding in (circuit, lambda x: qml.Hadamard(0)):
        with pytest.raises(ValueError, match="row 1 has inf"):
            qdp.encode([[0.5], [np.inf]], encoding)


def test_a_bad_weight_is_refused():
    with pytest.raises(ValueError, match="row 0 is not finite"):
        qdp.encode(X, qiskit_model(), inputs=INPUTS, weights=[1, np.nan, 3])
