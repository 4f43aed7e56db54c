"""Trains a classifier of two moons under the gate, relaxation and readout errors of a fake device, with shots.

The trained circuit is then run as it would be on hardware: bound, sent to a backend, and read from its counts.
"""

import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit import ParameterVector
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer.noise import NoiseModel
from sklearn.datasets import make_moons

from qdp_plugins.qiskit import QdpBackend, QdpModule

torch.manual_seed(0)
points, labels = map(torch.tensor, make_moons(300, noise=0.1, random_state=0))
(x_train, x_test), (y_train, y_test) = points.float().split(200), labels.split(200)

x, w = ParameterVector("x", 2), ParameterVector("w", 16)
circuit = QuantumCircuit(2, 1)
for layer in range(4):
    for qubit in range(2):
        first = 4 * layer + 2 * qubit
        circuit.ry(x[qubit] + w[first], qubit)
        circuit.rz(w[first + 1], qubit)
    circuit.cx(0, 1)
circuit.measure(1, 0)

device = GenericBackendV2(5, seed=0)
circuit = transpile(circuit, device, seed_transpiler=0)
model = QdpModule(circuit, x, w, noise_model=NoiseModel.from_backend(device), shots=256)
optimiser = torch.optim.Adam(model.parameters(), lr=0.1)
for epoch in range(1, 16):
    for batch in torch.randperm(len(x_train)).split(50):
        loss = (model(x_train[batch])[:, 1] - y_train[batch]).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    if epoch % 5 == 0:
        print(f"epoch {epoch:2}: loss {loss:.3f}")

bound = [circuit.assign_parameters({x: row, w: model.weight.tolist()}) for row in x_test.tolist()]
counts = QdpBackend.from_backend(device).run(bound, shots=256, seed_simulator=0).result().get_counts()
predicted = torch.tensor([each.get("1", 0) > 128 for each in counts])
print(f"test accuracy on the backend: {(predicted == y_test).float().mean():.1%}")
