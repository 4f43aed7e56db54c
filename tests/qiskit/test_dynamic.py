"""Dynamic circuits give Aer's distributions, and exact values where there is no while loop."""

import numpy as np
import pytest
import torch
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import Parameter
from qiskit.circuit.classical import expr, types
from qiskit.exceptions import QiskitError
from qiskit_aer import AerSimulator

from qdp_plugins.qiskit import QdpEstimator, QdpEstimatorGradient, QdpModule, QdpSampler
from tests.qiskit.test_noise import assert_same_distribution, random_model

T = Parameter("t")


def random_circuit(seed):
    rng, bits = np.random.default_rng(seed), ClassicalRegister(3, "c")
    circuit = QuantumCircuit(QuantumRegister(3), bits)
    conditions = [(bits[1], 0), (bits, 5), expr.less(bits, 3), expr.bit_xor(bits[0], bits[2]), expr.equal(bits, 0)]
    conditions += [expr.equal(expr.bit_and(expr.bit_not(bits), 3), 1), expr.not_equal(bits, 2)]

    def grow(count, depth):
        for kind in rng.integers(8 if depth else 5, size=count):
            first, second, bit = *rng.permutation(3)[:2].tolist(), int(rng.integers(3))
            circuit.ry(rng.uniform(0, 3), first)
            if kind < 2:
                circuit.measure(first, bit)
            elif kind == 2:
                circuit.cx(first, second)
            elif kind == 3:
                circuit.reset(second)
            elif kind == 4:
                circuit.initialize([0.6, 0.8j], second)
            elif kind < 7:
                with circuit.if_test(conditions[rng.integers(len(conditions))]) as otherwise:
                    grow(2, depth - 1)
                with otherwise:
                    grow(1, 0)
            else:
                with circuit.switch(bits) as case:
                    for values in ([0, 3], [4], [case.DEFAULT]):
                        with case(*values):
                            grow(1, 0)

    circuit.h(range(3))
    circuit.measure(range(3), range(3))
    grow(5, 1)
    circuit.measure(range(2), range(2))
    return circuit


def counts(circuit, shots=4000, **options):
    return QdpSampler(seed=0, default_shots=shots, **options).run([circuit]).result()[0].join_data().get_counts()


def aers(circuit, **options):
    return AerSimulator(**options).run(circuit, shots=4000, seed_simulator=0).result().get_counts()


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 4, 5, 6, 11])
def test_random_circuits_sampled_and_exact(seed):
    circuit, model = random_circuit(seed), random_model(seed) if seed % 4 == 3 else None
    expected = aers(circuit, noise_model=model)
    assert_same_distribution(counts(circuit, noise_model=model), expected)
    assert_same_distribution(counts(circuit, None, noise_model=model), expected)


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        (expr.logic_not, [0]),
        (lambda bits: expr.index(expr.shift_right(bits, 1), 1), [4, 5, 6, 7]),
        (lambda bits: expr.greater(expr.shift_left(bits, 1), 4), [3, 7]),
        (lambda bits: expr.logic_and(expr.bit_and(bits, 6), bits[0]), [3, 5, 7]),
    ],
)
def test_expressions_that_aer_lacks_or_gets_wrong(condition, holds):
    circuit = QuantumCircuit(QuantumRegister(4), bits := ClassicalRegister(3), flag := ClassicalRegister(1))
    circuit.h(range(3))
    circuit.measure(range(3), bits)
    with circuit.if_test(condition(bits)):
        circuit.x(3)
    circuit.measure(3, flag)
    assert {int(key, 2) for key in counts(circuit, 500)} == {value + 8 * (value in holds) for value in range(8)}


def teleportation():
    circuit = QuantumCircuit(3, 2)
    circuit.ry(T, 0)
    circuit.h(1)
    circuit.cx([1, 0], [2, 1])
    circuit.h(0)
    circuit.measure([0, 1], [0, 1])
    with circuit.if_test((1, 1)):
        circuit.x(2)
    with circuit.if_test((0, 1)):
        circuit.z(2)
    return circuit


def test_teleportation_is_exact_and_differentiable(backend):
    found = QdpEstimator().run([(teleportation(), ["XII", "ZII", "IIX"], [0.7])]).result()[0].data.evs
    np.testing.assert_allclose(found, [np.sin(0.7), np.cos(0.7), 0], atol=1e-12)
    gradient = QdpEstimatorGradient().run([teleportation()], ["XII"], [[0.7]]).result().gradients[0]
    assert gradient == pytest.approx(np.cos(0.7))


def test_forty_measurements_of_one_wire_are_exact():
    circuit = QuantumCircuit(1, 40)
    for bit in range(40):
        circuit.rx(T, 0)
        circuit.measure(0, bit)
    module = QdpModule(circuit, [], observables="Z", initial_weights=[0.1], dtype=torch.float64)
    module().backward()
    assert module().item() == pytest.approx(np.cos(0.1) ** 40)
    assert module.weight.grad.item() == pytest.approx(-40 * np.cos(0.1) ** 39 * np.sin(0.1))


def test_registers_may_be_longer_than_an_integer():
    circuit = QuantumCircuit(1, 70)
    for bit in range(70):
        circuit.x(0)
        circuit.measure(0, bit)
    assert counts(circuit, 3) == {"01" * 35: 3}


def test_for_loops_and_boxes_are_written_out():
    circuit = QuantumCircuit(1)
    with circuit.for_loop(range(1, 5)) as turn, circuit.box():
        circuit.ry(turn * T, 0)
    assert QdpEstimator().run([(circuit, "Z", [0.1])]).result()[0].data.evs == pytest.approx(np.cos(1))


def test_a_while_loop_needs_shots_and_has_a_limit():
    circuit = QuantumCircuit(2, 2)
    with circuit.while_loop((0, 0)):
        circuit.ry(1, [0, 1])
        circuit.measure(0, 0)
    circuit.measure(1, 1)
    assert_same_distribution(counts(circuit), aers(circuit))
    for run in (
        lambda: counts(circuit, None),
        lambda: QdpModule(circuit),
        lambda: QdpEstimator().run([(circuit, "ZZ")]),
    ):
        with pytest.raises(ValueError, match="while"):
            run()
    endless = QuantumCircuit(1, 1)
    with endless.while_loop((0, 0)):
        endless.measure(0, 0)
    with pytest.raises(ValueError, match=r"1,?000"):
        counts(endless, 2)


def breaking(circuit):
    with circuit.for_loop(range(3)):
        circuit.break_loop()


def endless(circuit):
    with circuit.for_loop(range(10**9)):
        circuit.x(0)


def by_variable(circuit):
    with circuit.if_test(circuit.add_input("flag", types.Bool())):
        circuit.x(0)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("break_loop", breaking),
        ("for_loop", endless),
        ("Var", by_variable),
        ("store", lambda c: c.store(c.clbits[0], True)),
    ],
)
def test_the_rest_is_refused_by_name(name, spoil):
    spoil(circuit := QuantumCircuit(1, 1))
    with pytest.raises(QiskitError, match=f"'{name}'"):
        counts(circuit)
