"""One re-uploading circuit behind every public interface, as objects that map (x, weights) to results and gradients."""

import numpy as np
import pennylane as qml
import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import SparsePauliOp

import qdp_plugins as qdp
from qdp_plugins.qiskit import QdpEstimator, QdpEstimatorGradient, QdpModule, QdpSampler
from qdp_plugins.runtime.target import default_device


def apply_layers(x, weights):
    qubits = x.shape[-1]
    for layer in weights.reshape(-1, qubits):
        qml.AngleEmbedding(x, wires=range(qubits))
        qml.AngleEmbedding(layer, wires=range(qubits), rotation="Y")
        for q in range(qubits - 1):
            qml.CNOT([q, q + 1])


def measure_layers(x, weights):
    apply_layers(x, weights)
    return qml.expval(qml.Z(x.shape[-1] - 1))


def qiskit_layers(qubits, depth):
    """Its parameters are the weights, then the features."""
    x, weights, circuit = ParameterVector("x", qubits), ParameterVector("w", qubits * depth), QuantumCircuit(qubits)
    for layer in range(depth):
        for q in range(qubits):
            circuit.rx(x[q], q)
            circuit.ry(weights[layer * qubits + q], q)
        for q in range(qubits - 1):
            circuit.cx(q, q + 1)
    return circuit, list(x)


def with_gradients(function, *inputs):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    result = function(*inputs)
    return [result.detach(), *torch.autograd.grad(result.real.sum(), inputs)]


class Model:
    def __init__(self, qubits, depth):
        self.circuit, self.inputs = qiskit_layers(qubits, depth)
        self.observable = "Z" + "I" * (qubits - 1)

    def __call__(self, x, weights):
        return with_gradients(self.forward, x, weights)

    @staticmethod
    def table(x, weights):
        return np.hstack([weights.expand(len(x), -1), x])


class Device(Model):
    def __init__(self, qubits, depth):
        self.device = qml.device("qdp.gpu", wires=qubits, torch_device=default_device())

    def forward(self, x, weights):
        """A QNode keeps its last call's measurements, so on any device each thread needs its own."""
        return qml.QNode(measure_layers, self.device)(x, weights)


class Module(Model):
    def __init__(self, qubits, depth):
        super().__init__(qubits, depth)
        self.module = QdpModule(self.circuit, self.inputs, observables=self.observable)

    def __call__(self, x, weights):
        """With the module's own weights."""
        return with_gradients(self.module, x)


class Estimator(Model):
    def __init__(self, qubits, depth):
        super().__init__(qubits, depth)
        self.estimator, self.gradient = QdpEstimator(), QdpEstimatorGradient()

    def __call__(self, x, weights):
        table = self.table(x, weights)
        values = self.estimator.run([(self.circuit, self.observable, table)]).result()[0].data.evs
        job = self.gradient.run([self.circuit] * len(x), [SparsePauliOp(self.observable)] * len(x), table)
        return [values, np.array(job.result().gradients)]


class Sampler(Model):
    def __init__(self, qubits, depth):
        super().__init__(qubits, depth)
        self.circuit.measure_all()
        self.sampler = QdpSampler(seed=1, default_shots=16)

    def __call__(self, x, weights):
        return [self.sampler.run([(self.circuit, self.table(x, weights))]).result()[0].data.meas.array]


class Encode(Model):
    def forward(self, x, weights):
        return qdp.encode(x, self.circuit, weights=weights, inputs=self.inputs)


class Gram(Model):
    def forward(self, x, weights):
        return qdp.gram(x, encoding=apply_layers, weights=weights)


MODELS = [Device, Module, Estimator, Sampler, Encode, Gram]


def sample(rows, qubits, depth, seed=0):
    rng = np.random.default_rng(seed)
    return torch.from_numpy(rng.random((rows, qubits))), torch.from_numpy(rng.random(qubits * depth))
