"""Gradients where matrices have equal eigenvalues and gates vanish, against finite differences of NumPy's values."""

from itertools import product

import jax
import numpy as np
import pennylane as qml
import pytest
import scipy.linalg
import torch
from jax.experimental import enable_x64
from pennylane.exceptions import DeviceError

from tests.pennylane.comparing import assert_same, loss, ours, scramble, theirs

X, Y, Z = qml.X, qml.Y, qml.Z
SPECIAL = [0.0, 0.0, np.pi / 2, -np.pi / 2, np.pi, 0.7]
GRADIENTS = {
    "torch": lambda cost, t: torch.autograd.functional.jacobian(cost, torch.tensor(t)),
    "autograd": lambda cost, t: qml.grad(cost)(qml.numpy.array(t)),
    "jax": lambda cost, t: jax.grad(cost)(jax.numpy.array(t)),
}


def differences(cost, t, step=1e-4):
    def slope(step):
        return np.array([(cost(t + step * e) - cost(t - step * e)) / (2 * step) for e in np.eye(len(t))])

    return (4 * slope(step) - slope(2 * step)) / 3


@enable_x64()
def assert_exact_gradient(circuit, t, interface, reference=None):
    t, reference = np.array(t, dtype=float), reference or theirs(circuit, 5)
    assert_same(ours(circuit, 5)(t), reference(t), 1e-7)
    got = GRADIENTS[interface](lambda t: loss(ours(circuit, 5)(t)), t)
    assert_same(got, differences(lambda t: loss(reference(t)), t), 1e-6)


def after_scrambling(operation):
    def circuit(t):
        scramble(range(5))
        operation(t)
        return qml.state()

    return circuit


@pytest.mark.parametrize("interface", GRADIENTS)
@pytest.mark.parametrize("method", ["best", "parameter-shift", "finite-diff", "hadamard"])
def test_a_controlled_power_trains_from_zero(interface, method):
    def circuit(t):
        qml.H(0)
        qml.RY(t[0], 1)
        qml.ctrl(qml.pow(qml.RX(t[1], 1), 2), 0)
        return qml.expval(Y(1))

    options = {"aux_wire": 2} if method == "hadamard" else {}
    with enable_x64():
        gradient = GRADIENTS[interface](ours(circuit, diff_method=method, gradient_kwargs=options), np.zeros(2))
    assert_same(gradient, np.array([0.0, -1.0]), 1e-6)


def entries(t, *shape):
    return qml.math.reshape(qml.math.stack([t[k % 3] for k in range(np.prod(shape))]), shape)


LEAVES = {  # each on wires 0 and 1 at most
    "rx": lambda t: qml.RX(t[0], 1),
    "rot": lambda t: qml.Rot(t[0], t[1], t[2], 0),
    "u3": lambda t: qml.U3(t[2], t[1], t[0], 1),
    "phase": lambda t: qml.PhaseShift(t[1], 0),
    "crot": lambda t: qml.CRot(t[0], t[1], t[2], [1, 0]),
    "xy": lambda t: qml.IsingXY(t[2], [0, 1]),
    "special unitary": lambda t: qml.SpecialUnitary(t, 1),
    "diagonal": lambda t: qml.DiagonalQubitUnitary(qml.math.exp(1j * t[:2]), 0),
    "word": lambda t: qml.evolve(qml.s_prod(t[0], X(0) @ Y(1)), t[1]),
    "commuting words": lambda t: qml.evolve(qml.dot([t[0], t[1], 0.3], [X(0) @ X(1), Z(0) @ Z(1), qml.I(0)]), t[2]),
    "sum": lambda t: qml.evolve(X(0) + 0.5 * Z(0) @ Y(1) + Z(1), t[0]),
    "exponential": lambda t: qml.exp(qml.s_prod(t[1], Y(0)), 1j * t[0]),
    "trotter": lambda t: qml.TrotterProduct(qml.dot([t[0], t[1]], [X(0), Z(0) @ Y(1)]), t[2], order=2),
    "steps": lambda t: qml.ApproxTimeEvolution(qml.dot([t[0], t[1], t[0]], [X(0), Z(0) @ Y(1), X(0)]), t[2], 2),
    "multiplexer": lambda t: qml.SelectPauliRot(t[:2], [1], 0, "X"),
    "angles": lambda t: qml.AngleEmbedding(t[:2], [0, 1], "Y"),
    "iqp": lambda t: qml.IQPEmbedding(t[1:], [1, 0]),
    "qaoa": lambda t: qml.QAOAEmbedding(t[:2], entries(t, 1, 3), [0, 1]),
    "entangling": lambda t: qml.StronglyEntanglingLayers(entries(t, 1, 2, 3), [0, 1]),
    "basic": lambda t: qml.BasicEntanglerLayers(entries(t, 2, 2), [0, 1]),
    "arbitrary": lambda t: qml.ArbitraryUnitary(t, [0]),
}
NESTINGS = ["ctrl", "ctrl", "adjoint", "prod", 2, -1, 5]


def nested(leaf, nesting, t):
    op, spare = LEAVES[leaf](t), [2, 3, 4]
    for step in nesting:
        match step:
            case "ctrl":
                op = qml.ctrl(op, spare.pop(), len(spare) % 2)
            case "adjoint":
                op = qml.adjoint(op)
            case "prod":
                op = qml.prod(qml.RY(t[1], 1), op)
            case _:
                op = qml.pow(op, step)
    return op


def matrix_of_nested(leaf, nesting, t):
    """By NumPy alone, since PennyLane cannot run every nesting."""
    matrix, spare = qml.matrix(LEAVES[leaf](t), wire_order=range(5)), [2, 3, 4]
    for step in nesting:
        match step:
            case "ctrl":
                on = qml.matrix(qml.Projector([(len(spare) - 1) % 2], spare.pop()), wire_order=range(5))
                matrix = np.eye(32) - on + on @ matrix
            case "adjoint":
                matrix = matrix.conj().T
            case "prod":
                matrix = qml.matrix(qml.RY(t[1], 1), wire_order=range(5)) @ matrix
            case _:
                matrix = np.linalg.matrix_power(matrix, step)
    return matrix


@pytest.mark.parametrize("interface", GRADIENTS)
@pytest.mark.parametrize("leaf", LEAVES)
def test_nested_operations(leaf, interface):
    rng = np.random.default_rng(list(f"{leaf} {interface}".encode()))
    nesting, t = [NESTINGS[k] for k in rng.integers(len(NESTINGS), size=rng.integers(1, 4))], rng.choice(SPECIAL, 3)
    start = theirs(after_scrambling(lambda t: None), 5)(t)
    circuit = after_scrambling(lambda t: nested(leaf, nesting, t))
    assert_exact_gradient(circuit, t, interface, lambda t: matrix_of_nested(leaf, nesting, t) @ start)


def turn(t):
    """A unitary that is the identity at zero."""
    c, s = qml.math.cos(t[0]), qml.math.sin(t[0]) * qml.math.exp(1j * t[1])
    return qml.math.stack([qml.math.stack([c + 0j, -qml.math.conj(s)]), qml.math.stack([s, c + 0j])])


FROM_MATRICES = {
    "root": lambda t: qml.ctrl(qml.pow(qml.adjoint(qml.PhaseShift(4 + t[0], 0)), 0.3), 2),
    "root of a controlled gate": lambda t: qml.pow(qml.CRY(7 + t[0], [1, 0]), 0.5),
    "trainable exponent": lambda t: qml.pow(qml.RX(0.4 + t[0], 0), t[1]),
    "controlled product": lambda t: qml.ctrl(qml.RY(t[0], 1) @ qml.RX(t[1], 1), [0, 2]),
    "block": lambda t: qml.BlockEncode(0.1 * entries(t, 2, 2) + 0.5 * qml.math.convert_like(np.eye(2), t), [1, 3]),
    "wide block": lambda t: qml.BlockEncode(0.1 * entries(t, 2, 3), [1, 3, 0]),
    "fable": lambda t: qml.FABLE(0.1 * entries(t, 2, 2), [2, 0, 1]),
    "basis rotation": lambda t: qml.BasisRotation([3, 1], 1j * turn(t)),
    "iqp": lambda t: qml.IQP(t, 2, [[[0]], [[1]], [[0, 1]]]),
}


@pytest.mark.parametrize("interface", GRADIENTS)
@pytest.mark.parametrize("name", FROM_MATRICES)
def test_operations_that_pennylane_derives_from_a_matrix(name, interface):
    if "block" in name and interface == "torch":
        with pytest.raises(DeviceError, match="off from its gradient"), pytest.warns(UserWarning, match="copy"):
            ours(after_scrambling(FROM_MATRICES[name]))(torch.zeros(3, requires_grad=True))
    else:
        assert_exact_gradient(after_scrambling(FROM_MATRICES[name]), np.zeros(3), interface)


@pytest.mark.parametrize("count", [2, 3, 4, 7])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_real_basis_rotation_is_pennylanes(count, sign, rng):
    def circuit(matrix):
        scramble(range(count))
        qml.BasisRotation(range(count), matrix)
        return qml.state()

    for matrix in (np.linalg.qr(rng.normal(size=(count, count)))[0], np.eye(count)[rng.permutation(count)]):
        matrix[0] *= sign
        for given in (matrix, matrix + 0j, torch.tensor(matrix, requires_grad=True)):
            assert_same(ours(circuit, count)(given), theirs(circuit, count)(matrix))


def real_turn(t):
    c, s = qml.math.cos(t[0]), qml.math.sin(t[0])
    return qml.math.stack([qml.math.stack([c, -s]), qml.math.stack([s, c])])


@pytest.mark.parametrize("interface", GRADIENTS)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_real_basis_rotation_trains_from_a_permutation(sign, interface):
    circuit = after_scrambling(lambda t: qml.BasisRotation([3, 1], real_turn(t)[:, np.arange(2)[::sign].copy()]))
    assert_exact_gradient(circuit, [0.0], interface)


def encoded(t):
    return qml.s_prod(t[0] + 0.5, X(2)) + qml.s_prod(t[1], Z(2)) + qml.s_prod(t[2] - 1, Y(3))


@pytest.mark.parametrize("template", [qml.PrepSelPrep, qml.Qubitization])
def test_coefficients_of_equal_size_in_a_block_encoding(template):
    assert_exact_gradient(after_scrambling(lambda t: template(encoded(t), [0, 1])), [0.5, 1, 0], "torch")


WITHOUT_A_DERIVATIVE = {
    "root of a coefficient": lambda t: qml.Qubitization(encoded(t), [0, 1]),
    "rounds its angles": lambda t: qml.QROMStatePreparation(real_turn(t)[0], [0], [1, 2]),
    "only in JAX": lambda t: qml.MPSPrep([real_turn(t) / 2**0.5, real_turn(t)], [0, 1], [2]),
    "becomes real": lambda t: qml.BasisRotation([0, 1], turn([t[0] + 1, t[1]])),
}


@pytest.mark.parametrize("reason", WITHOUT_A_DERIVATIVE)
def test_templates_with_no_derivative_are_refused(reason):
    with pytest.raises(DeviceError, match=reason):
        ours(after_scrambling(WITHOUT_A_DERIVATIVE[reason]))(torch.zeros(3, dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize(
    ("t", "interface"),
    [*product([(0, 0, 0), (0.7, 0, 0), (np.pi / 2, np.pi / 2, 0)], ["torch", "autograd"]), ((0, 0, 0), "jax")],
)
@pytest.mark.parametrize("use", ["overlap", "controlled", "padded"])
def test_amplitudes_of_zero(use, t, interface):
    def amplitudes(t):
        x = qml.math.stack([qml.math.cos(t[0]) + 0j, qml.math.sin(t[0]) + 0j, 1j * t[1], t[2] + 0j])
        x = qml.math.concatenate([x[:2] + 2, 0 * x[2:]]) if use == "padded" else x
        return x / qml.math.sqrt(qml.math.sum(qml.math.real(x * qml.math.conj(x))))

    def circuit(t):
        scramble([2, 3] if use == "controlled" else range(5))
        load = qml.StatePrep(amplitudes(t), [0, 1])
        if use == "overlap":
            qml.adjoint(load)
            return qml.expval(qml.Projector([0, 0], [0, 1]) @ X(2))
        if use == "controlled":
            qml.ctrl(load, 2)
        return qml.state()

    def exact(t):
        start = theirs(lambda: (scramble([2, 3] if use == "controlled" else range(5)), qml.state())[1], 5)()
        if use == "overlap":
            rest = amplitudes(t).conj() @ start.reshape(4, 8)
            return np.real(rest.conj() @ np.roll(rest, 4))
        return np.concatenate([np.outer([1, 0, 0, 0], start[:4]), np.outer(amplitudes(t), start[4:8])], 1).ravel()

    assert_exact_gradient(circuit, t, interface, None if use == "padded" else exact)


@pytest.mark.parametrize("interface", GRADIENTS)
def test_evolution_under_a_sum(interface):
    hamiltonian = X(0) + Z(0) @ Y(1) + 0.5 * Z(1)
    start = theirs(after_scrambling(lambda t: None), 5)(0)

    def exact(t):
        return scipy.linalg.expm(-1j * t[0] * qml.matrix(hamiltonian, wire_order=range(5))) @ start

    assert_exact_gradient(after_scrambling(lambda t: qml.evolve(hamiltonian, t[0])), [2.9], interface, exact)


def test_a_root_with_no_derivative_is_refused():
    circuit = ours(after_scrambling(lambda t: qml.pow(qml.Rot(*t, 0), 0.5)))
    with pytest.raises(DeviceError, match="cannot differentiate"):
        circuit(torch.zeros(3, requires_grad=True))


@pytest.mark.parametrize("evolve", [qml.evolve, lambda h, time: qml.ApproxTimeEvolution(h, time, 1)])
def test_coefficients_updated_in_place_reach_an_evolution(evolve):
    scale = torch.tensor(1.0, dtype=torch.float64)
    hamiltonian = qml.s_prod(scale, X(0)) + X(1)
    scale.fill_(2.0)
    assert_same(ours(lambda: (evolve(hamiltonian, 0.3), qml.expval(Z(0)))[1])(), np.cos(1.2))
