"""Classifies breast tumours with one qubit for each of 30 features, by a trained circuit and by a quantum kernel.

A state of 30 qubits takes 16 GiB for each row. Neither model needs one, and neither needs an option to avoid it.
Needs PennyLane and scikit-learn.
"""

import pennylane as qml
import torch
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from qdp_plugins.sklearn import QuantumKernel

QUBITS, LAYERS = 30, 2

features, labels = load_breast_cancer(return_X_y=True)
train, test, train_labels, test_labels = train_test_split(features, labels, stratify=labels, random_state=0)
scaler = StandardScaler().fit(train)
train, test = scaler.transform(train), scaler.transform(test)

# The map is a chain, so each overlap is a thin tensor network. Small angles keep the overlaps away from 0.
kernel = QuantumKernel("iqp-embedding", n_repeats=2, pattern=[(k, k + 1) for k in range(QUBITS - 1)])
machine = SVC(kernel=kernel, C=10).fit(0.15 * train, train_labels)
print(f"Kernel: accuracy {machine.score(0.15 * test, test_labels):.3f} on {len(test)} unseen tumours")


@qml.qnode(qml.device("qdp.gpu", wires=QUBITS))
def circuit(inputs, weights):
    """The controlled phases of a layer commute, so at most five qubits can affect each result."""
    qml.AngleEmbedding(inputs, range(QUBITS), rotation="Y")
    for layer in weights:
        for wire in range(QUBITS - 1):
            qml.CZ([wire, wire + 1])
        qml.AngleEmbedding(layer, range(QUBITS), rotation="Y")
    return [qml.expval(qml.Z(wire)) for wire in range(QUBITS)]


torch.manual_seed(0)
model = torch.nn.Sequential(qml.qnn.TorchLayer(circuit, {"weights": (LAYERS, QUBITS)}), torch.nn.Linear(QUBITS, 2))
optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
train_angles, test_angles = (torch.tensor(0.5 * rows, dtype=torch.float32) for rows in (train, test))
for epoch in range(5):
    for batch in torch.randperm(len(train)).split(64):
        loss = torch.nn.functional.cross_entropy(model(train_angles[batch]), torch.tensor(train_labels)[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"Epoch {epoch + 1}: loss {loss.item():.3f}")

with torch.no_grad():
    accuracy = (model(test_angles).argmax(1).numpy() == test_labels).mean()
print(f"Circuit: accuracy {accuracy:.3f} on {len(test)} unseen tumours")
