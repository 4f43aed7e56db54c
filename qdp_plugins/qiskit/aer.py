"""Hands computed states to Aer, so that the rest of a circuit can run there with noise."""

from collections.abc import Iterable
from typing import Any

from qiskit.circuit import Barrier, Gate, QuantumCircuit, library
from qiskit.dagcircuit import DAGCircuit, DAGOpNode
from qiskit.transpiler import TransformationPass

from qdp_plugins.qiskit.state_prep import QdpStatePrep
from qdp_plugins.qiskit.states import statevector

WIDEST_JOINED = 16  # qubits; the amplitudes of so many take a few milliseconds to hand over


class Initialize(library.Initialize):
    """One that is never turned into gates, which a noise model would reach. QPY saves it by the name of its class."""

    def _define(self) -> None:
        self.definition = None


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
        untouched, chosen = set(dag.qubits), []
        for node in dag.topological_op_nodes():
            if not untouched:
                break
            if untouched.issuperset(node.qargs) and self._is_chosen(node.op):
                chosen.append(node)
            if not isinstance(node.op, Barrier):
                untouched.difference_update(node.qargs)
        # Aer applies the circuit's global phase again for each Initialize that is not on all the qubits in order.
        saves_states = any(name.startswith("save_") for name in dag.count_ops())
        if chosen and (dag.num_qubits() <= WIDEST_JOINED or saves_states):
            self._replace(dag, chosen, dag.qubits)
        else:
            for node in chosen:
                self._replace(dag, [node], node.qargs)
        return dag

    def _replace(self, dag: DAGCircuit, nodes: list[DAGOpNode], qubits: Any) -> None:
        """Aer's SetStatevector is quicker, but it drops the global phase and ignores a layout."""
        gates = QuantumCircuit(list(qubits))
        for node in nodes:
            gates.append(node.op, node.qargs)
            dag.remove_op_node(node)
        dag.apply_operation_front(Initialize(statevector(gates, device=self.device), normalize=True), qubits)

    def _is_chosen(self, gate: Any) -> bool:
        if not isinstance(gate, Gate) or gate.is_parameterized():
            return False
        is_ours = isinstance(gate, QdpStatePrep) or gate.name.startswith("qdp_")  # QPY keeps only the name
        return is_ours or not self.names.isdisjoint((gate.name, gate.label))
