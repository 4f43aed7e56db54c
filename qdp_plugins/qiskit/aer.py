"""Hands computed states to Aer, so that the rest of a circuit can run there with noise."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from qiskit.circuit import Barrier, Gate, QuantumCircuit
from qiskit.circuit.library import Initialize
from qiskit.converters import circuit_to_dag
from qiskit.dagcircuit import DAGCircuit
from qiskit.transpiler import TransformationPass

from qdp_plugins.qiskit.state_prep import QdpStatePrep
from qdp_plugins.qiskit.states import statevector


class QdpInitializePass(TransformationPass):
    """Replaces each bound QdpStatePrep on untouched qubits with an Initialize of its state, which Aer loads directly.

    Run it first, on a whole circuit: it takes the qubits to start in |0>.

    Args:
        names: other gates to replace likewise, by name or label, such as a feature map wrapped by `to_gate()`.
        device: where to compute the states. By default a GPU, if there is one.
    """

    def __init__(self, names: Iterable[str] = (), *, device: Any = None) -> None:
        super().__init__()
        self.names = {names} if isinstance(names, str) else set(names)
        self.device = device

    def run(self, dag: DAGCircuit) -> DAGCircuit:
        untouched = set(dag.qubits)
        for node in list(dag.topological_op_nodes()):
            if not untouched:
                break
            if untouched.issuperset(node.qargs) and self._is_chosen(node.op):
                order = np.argsort([dag.find_bit(qubit).index for qubit in node.qargs])
                dag.substitute_node_with_dag(node, self._replacement(node.op, order))
            if not isinstance(node.op, Barrier):
                untouched.difference_update(node.qargs)
        return dag

    def _replacement(self, gate: Gate, order: np.ndarray) -> DAGCircuit:
        """An Initialize on the gate's qubits in the circuit's order, since Aer's phase is right only then.

        Aer's SetStatevector is quicker, but it takes no subset of the qubits, and ignores a layout.
        """
        reordered, replacement = QuantumCircuit(len(order)), QuantumCircuit(len(order))
        reordered.append(gate, np.argsort(order).tolist())
        replacement.append(Initialize(statevector(reordered, device=self.device), normalize=True), order.tolist())
        return circuit_to_dag(replacement, copy_operations=False)

    def _is_chosen(self, gate: Any) -> bool:
        if not isinstance(gate, Gate) or gate.is_parameterized():
            return False
        is_ours = isinstance(gate, QdpStatePrep) or gate.name.startswith("qdp_")  # QPY keeps only the name
        return is_ours or not self.names.isdisjoint((gate.name, gate.label))
