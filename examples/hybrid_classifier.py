"""Trains a hybrid network on scikit-learn's handwritten digits: a linear layer, an 8-qubit circuit, a linear layer.

With qml.qnn.TorchLayer for QdpLayer, and "default.qubit" for the device, it is a plain PennyLane script, and slower.
"""

from typing import Any

import pennylane as qml
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from qdp_plugins.pennylane import QdpLayer

QUBITS, LAYERS, EPOCHS, BATCH = 8, 2, 8, 64
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@qml.qnode(qml.device("qdp.gpu", wires=QUBITS))
def circuit(inputs: torch.Tensor, weights: torch.Tensor) -> list[Any]:
    qml.AngleEmbedding(inputs, range(QUBITS), rotation="Y")
    qml.StronglyEntanglingLayers(weights, range(QUBITS), imprimitive=qml.CZ)
    return [qml.expval(qml.Z(wire)) for wire in range(QUBITS)]


def main() -> None:
    torch.manual_seed(0)
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split((images / 16).astype("float32"), labels, test_size=0.25, random_state=0)
    x_train, x_test, y_train, y_test = (torch.as_tensor(part, device=DEVICE) for part in parts)

    quantum = QdpLayer(circuit, {"weights": (LAYERS, QUBITS, 3)}, lambda w: torch.nn.init.normal_(w, std=0.3))
    model = torch.nn.Sequential(torch.nn.Linear(64, QUBITS), quantum, torch.nn.Linear(QUBITS, 10)).to(DEVICE)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)

    for epoch in range(1, EPOCHS + 1):
        for rows in torch.randperm(len(x_train), device=DEVICE).split(BATCH):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(x_train[rows]), y_train[rows]).backward()
            optimiser.step()
        with torch.no_grad():
            accuracy = (model(x_test).argmax(1) == y_test).float().mean()
        print(f"epoch {epoch}: test accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
