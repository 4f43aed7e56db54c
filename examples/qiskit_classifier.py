"""Classifies scikit-learn's handwritten digits 0 to 3 with a six-qubit Qiskit circuit, trained as a torch module.

An image's 64 pixels are the amplitudes. The probabilities of the two measured qubits are those of the four classes.
"""

import torch
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import real_amplitudes
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from qdp_plugins.qiskit import QdpModule, QdpStatePrep

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
parts = train_test_split(*load_digits(n_class=4, return_X_y=True), random_state=0)
x_train, x_test = (torch.tensor(part, dtype=torch.float32, device=device) for part in parts[:2])
y_train, y_test = (torch.tensor(part, device=device) for part in parts[2:])

pixels = ParameterVector("pixel", 64)
circuit = QuantumCircuit(6, 2)
circuit.append(QdpStatePrep(pixels, "amplitude"), range(6))
circuit.compose(real_amplitudes(6, reps=10), inplace=True)
circuit.measure([2, 3], [0, 1])

model = QdpModule(circuit, input_params=pixels, device=device)
optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
for epoch in range(1, 21):
    for batch in torch.randperm(len(x_train), device=device).split(64):
        loss = torch.nn.functional.nll_loss(model(x_train[batch]).log(), y_train[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    if epoch % 5 == 0:
        with torch.no_grad():
            accuracy = (model(x_test).argmax(1) == y_test).float().mean()
        print(f"epoch {epoch:2}: loss {loss:.3f}, test accuracy {accuracy:.1%}")
