"""The pass hands Aer the state that the gate would have prepared."""

import io
import sys
import threading
from multiprocessing import active_children

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit, qpy, transpile
from qiskit.circuit import ParameterVector, library
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.quantum_info import Statevector
from qiskit.transpiler import PassManager, TranspilerError, generate_preset_pass_manager
from qiskit.utils import should_run_in_parallel
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, pauli_error

from qdp_plugins.qiskit import QdpInitializePass, QdpStatePrep, statevector


def prepared(circuit, simulator, level=1, **options):
    manager = generate_preset_pass_manager(level, simulator)
    manager.pre_init = PassManager(QdpInitializePass(**options))
    return manager.run(circuit)


def test_subsets_order_and_global_phase():
    circuit = QuantumCircuit(6, global_phase=0.4)
    circuit.barrier()
    circuit.h(1)
    circuit.append(QdpStatePrep([1, -2, 3j, 4]), [4, 0])
    circuit.append(library.zz_feature_map(2).assign_parameters([0.3, 0.8]).to_gate(label="map"), [5, 2])
    circuit.append(QdpStatePrep([0.3, 0.4], "iqp-z"), [3, 1])  # qubit 1 is in use
    circuit.append(QdpStatePrep([0.5], "angle"), [4])
    circuit.cx(0, 5)
    expected = Statevector(circuit).data
    replaced = QdpInitializePass("map")(circuit)
    assert replaced.count_ops()["initialize"] == 1 and "initialize" not in circuit.count_ops()
    np.testing.assert_allclose(statevector(replaced).data, expected, atol=1e-12)
    circuit.save_statevector()
    simulator = AerSimulator(method="statevector")
    result = simulator.run(prepared(circuit, simulator, names=["map"])).result()
    np.testing.assert_allclose(result.get_statevector().data, expected, atol=1e-12)


def test_a_wide_circuit_gets_one_state_for_each_gate():
    circuit = QuantumCircuit(40, 4)
    circuit.append(QdpStatePrep([0, 1, 0, 0]), [30, 2])
    circuit.append(QdpStatePrep([0, 0, 1, 0]), [5, 39])
    circuit.measure([30, 2, 5, 39], range(4))
    simulator = AerSimulator(method="matrix_product_state")
    replaced = prepared(circuit, simulator)
    assert replaced.count_ops()["initialize"] == 2
    assert simulator.run(replaced, shots=5).result().get_counts() == {"1001": 5}


@pytest.mark.parametrize("size", [2, 4, 8])
def test_a_target_that_would_build_the_state_from_noisy_gates_is_refused(size):
    circuit = QuantumCircuit(3)
    circuit.append(gate := QdpStatePrep(np.arange(size) + 1), range(gate.num_qubits))
    with pytest.raises(TranspilerError, match="initialize"):
        prepared(circuit, AerSimulator.from_backend(GenericBackendV2(5, seed=0)))


def test_a_replaced_circuit_can_be_saved():
    circuit, file = QuantumCircuit(2), io.BytesIO()
    circuit.append(QdpStatePrep([3, 4j]), [1])
    qpy.dump(QdpInitializePass()(circuit), file)
    np.testing.assert_allclose(Statevector(qpy.load(io.BytesIO(file.getvalue()))[0]).data, [0.6, 0, 0.8j, 0])


def test_a_state_of_all_the_qubits_keeps_its_phase_in_aer():
    circuit = QuantumCircuit(3, global_phase=0.4)
    circuit.append(QdpStatePrep([0.3, 0.4, 2], "zz-feature-map"), [1, 2, 0])
    expected = Statevector(circuit).data
    circuit.save_statevector()
    simulator = AerSimulator(method="statevector")
    result = simulator.run(prepared(circuit, simulator)).result()
    np.testing.assert_allclose(result.get_statevector().data, expected, atol=1e-12)


@pytest.mark.parametrize("level", range(4))
def test_the_rest_of_the_circuit_runs_with_noise(level):
    noise = NoiseModel()
    noise.add_all_qubit_quantum_error(pauli_error([("XI", 0.25), ("II", 0.75)]), "cx")
    circuit = QuantumCircuit(2)
    circuit.append(QdpStatePrep([3, 4, 0, 0]), [0, 1])
    circuit.cx(0, 1)
    circuit.measure_all()
    simulator = AerSimulator(noise_model=noise, seed_simulator=0)
    counts = simulator.run(prepared(circuit, simulator, level), shots=10_000).result().get_counts()
    expected = {"00": 2700, "10": 900, "11": 4800, "01": 1600}
    assert counts == pytest.approx(expected, abs=200)


@pytest.mark.parametrize("size", [2, 8])
def test_inverted_amplitudes_run_on_aer(size):
    gate, simulator = QdpStatePrep(np.arange(size) - 1j), AerSimulator()
    circuit = QuantumCircuit(gate.num_qubits)
    circuit.append(gate, circuit.qubits)
    circuit.append(gate.inverse(), circuit.qubits)
    transpiled = prepared(circuit.measure_all(inplace=False), simulator)
    assert "multiplexer" not in transpiled.count_ops()  # Aer would crash
    assert simulator.run(transpiled, shots=50).result().get_counts() == {"0" * gate.num_qubits: 50}


def test_an_unbound_gate_is_left_to_its_definition():
    circuit = QuantumCircuit(2)
    circuit.append(QdpStatePrep(ParameterVector("x", 2), "angle"), [0, 1])
    assert QdpInitializePass()(circuit) == circuit
    assert transpile(circuit, AerSimulator()).count_ops() == {"ry": 2}


@pytest.mark.skipif(sys.platform != "linux", reason="Qiskit forks only there")
def test_the_pass_runs_in_the_transpilers_worker_processes(request):
    threads, others = torch.get_num_threads(), set(active_children())
    watchdog = threading.Timer(60, lambda: [worker.kill() for worker in set(active_children()) - others])
    request.addfinalizer(lambda: (torch.set_num_threads(threads), watchdog.cancel()))
    watchdog.start()
    torch.set_num_threads(2)
    circuit = QuantumCircuit(16)
    circuit.append(QdpStatePrep(np.linspace(0, 1, 16), "zz-feature-map"), range(16))
    want = statevector(circuit).data  # starts torch's threads, or the GPU, which a forked process cannot use
    with should_run_in_parallel.override(True):
        results = PassManager(QdpInitializePass()).run([circuit, circuit], num_processes=2)
    for result in results:
        np.testing.assert_allclose(result.data[0].params, want, atol=1e-12)
