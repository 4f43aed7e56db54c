"""Objects that users save. `write` saves them with the release that is installed."""

import pickle
from pathlib import Path

import numpy as np
import pennylane as qml
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes
from qiskit.quantum_info import SparsePauliOp

from qdp_plugins import crosscheck
from qdp_plugins.pennylane import QdpDevice, QdpEmbedding
from qdp_plugins.qiskit import (
    QdpEstimator,
    QdpEstimatorGradient,
    QdpInitializePass,
    QdpKernel,
    QdpModule,
    QdpSampler,
    QdpSamplerGradient,
    QdpStatePrep,
    statevector,
)
from qdp_plugins.sklearn import QuantumKernel

ROW = [0.3, -1.1, 0.8]


def gates():
    made = [
        QdpStatePrep([1, 2j, -3], label="data"),
        QdpStatePrep([1, 2, 3], "amplitude", 3).inverse(),
        QdpStatePrep(5, "basis", 3),
        QdpStatePrep([1, 0, 1], "basis"),
        QdpStatePrep(ROW, "iqp"),
        QdpStatePrep(ROW[:2], "angle-embedding", 3, rotation="Y"),
        QdpStatePrep(ROW, "iqp-embedding", pattern=[[2, 0]], n_repeats=2).inverse(),
        QdpStatePrep(ROW, "zz-feature-map", reps=1, entanglement={1: [[0], [2]], 2: [[0, 1]]}, alpha=0.5),
        QdpStatePrep(ROW, "pauli-feature-map", reps=1, paulis=["Y", "XZZ"]),
        QdpStatePrep(ROW, "zz-feature-map", reps=2, entanglement=["linear", "full"].__getitem__),
        QdpStatePrep(ROW, "z-feature-map", reps=1, data_map_func=np.prod),
    ]
    for gate in made:
        gate.encoding.plan  # noqa: B018 (a gate that had run held its plan)
    return [*made, QdpStatePrep(ROW[:2], "phase").control(1)]


def feature_map(encoding="zz-feature-map"):
    circuit = QuantumCircuit(gate_qubits := 2 if encoding == "amplitude" else 3)
    circuit.append(QdpStatePrep(ParameterVector("x", 3), encoding), range(gate_qubits))
    return circuit


def module(observables, encoding="zz-feature-map"):
    first = feature_map(encoding)
    circuit = first.compose(real_amplitudes(first.num_qubits, reps=0))
    inputs, weights = list(first.parameters)[::-1], ROW[: first.num_qubits]
    return QdpModule(circuit, inputs, observables=observables, initial_weights=weights, dtype=torch.float64)


def modules():
    return [module([SparsePauliOp(["XYZ", "IIZ", "III"], [1, -2, 0.5]), "I0Z", "IIZ"]), module(None, "amplitude")]


def embeddings():
    made = [QdpEmbedding(ROW, ["a", "b"], "iqp")]
    made += [QdpEmbedding(ROW, range(2), "amplitude"), QdpEmbedding([1, 0], range(2), "basis", bits=True)]
    return [*made, QdpEmbedding(ROW, range(3), "zz-feature-map", entanglement={2: [[0, 2]]})]


def embedded(embedding):
    return qml.device("default.qubit").execute(qml.tape.QuantumScript(embedding.decomposition(), [qml.state()]))


def tools():
    estimator, sampler = QdpEstimator(dtype="complex64", default_precision=0.1), QdpSampler(default_shots=None)
    result = sampler.run([(feature_map().measure_all(inplace=False), ROW)]).result()
    kernel = QdpKernel(feature_map=feature_map())
    return [QdpEstimatorGradient(estimator), QdpSamplerGradient(sampler), kernel, QdpInitializePass(["map"]), result]


def use_tool(tool):
    circuit = feature_map()
    match tool:
        case QdpEstimatorGradient():
            return tool.run([circuit], ["ZXI"], [ROW]).result().gradients[0]
        case QdpSamplerGradient():
            return list(tool.run([circuit.measure_all(inplace=False)], [ROW]).result().gradients[0][1].values())
        case QdpKernel():
            return tool.evaluate([ROW, ROW[::-1]])
        case QdpInitializePass():
            return statevector(tool(circuit.assign_parameters(ROW))).data
    return list(tool[0].data.meas.get_counts().values())


def kernels():
    made = [QuantumKernel(), QuantumKernel("amplitude", 3, bit_order="little", dtype="complex128", device="cpu")]
    made += [QuantumKernel("zz-feature-map", kind="projected", gamma=0.5, reps=1, entanglement={2: [[0, 2]]})]
    made += [QuantumKernel(feature_map()), QuantumKernel("iqp-embedding", n_repeats=2, pattern=[[2, 0]])]
    return [kernel.fit([ROW, ROW[::-1]]) for kernel in made]


def devices():
    made = [QdpDevice(["a", 0], c_dtype="complex128", torch_device="cpu", seed=3, validate=False), QdpDevice()]
    return [*made, qml.QNode(circuit, made[0]), qml.QNode(circuit, made[1], diff_method="parameter-shift")]


def circuit(x):
    QdpEmbedding(x, ["a", 0], "angle-embedding", rotation="Y")
    return qml.expval(qml.Z(0) @ qml.X("a"))


def use_device(item):
    node, x = item if isinstance(item, qml.QNode) else qml.QNode(circuit, item), qml.numpy.array(ROW[:2])
    return [node(x), *qml.grad(node)(x)]


def reports():
    report = crosscheck(np.array([ROW, ROW]), "angle", states=np.eye(2, 8))
    return [report, report.comparisons[0]]


def use_report(item):
    comparison = getattr(item, "comparisons", [item])[0]
    return [item.ok, *comparison.errors, *comparison.bad_rows, "angle" in str(item)]


SAMPLES = {  # how each list is made, and how one of its items gives numbers
    "gates": (gates, lambda gate: statevector(gate).data),
    "modules": (modules, lambda module: module(np.array(ROW)).detach().numpy()),
    "embeddings": (embeddings, embedded),
    "tools": (tools, use_tool),
    "kernels": (kernels, lambda kernel: kernel.transform([[0.1, 0.2, 0.3]])),
    "devices": (devices, use_device),
    "reports": (reports, use_report),
}


def write(folder):
    for name, (make, use) in SAMPLES.items():
        items = make()
        results = [np.asarray(use(item)).tolist() for item in (make() if name == "devices" else items)]
        (Path(folder) / f"{name}.pkl").write_bytes(pickle.dumps((items, results)))
