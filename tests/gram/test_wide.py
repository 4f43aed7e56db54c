"""Kernels of many qubits, by light cones and contraction."""

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit import QuantumCircuit, transpile
from qiskit.circuit.library import efficient_su2, zz_feature_map
from qiskit.transpiler import CouplingMap
from qiskit_aer import AerSimulator
from torch.testing import assert_close

import qdp_plugins as qdp
from qdp_plugins.gram_matrices import KINDS
from qdp_plugins.qiskit import QdpKernel
from qdp_plugins.routes.contraction import overlaps
from qdp_plugins.runtime.memory import TooLargeError

CHAIN = {"encoding": "zz-feature-map", "entanglement": "linear"}


def features(rows, width, spread=1.0, seed=0):
    return 1 + np.random.default_rng(seed).uniform(0, spread, (rows, width))


def tree(x, weights):
    qml.AmplitudeEmbedding(x[..., :3], [0, 1], pad_with=0, normalize=True)
    qml.AngleEmbedding(x[..., 3:], range(2, 5))
    for k, pair in enumerate([(1, 2), (3, 4), (2, 4)]):
        qml.CRY(weights[k], pair)
        qml.IsingXX(weights[k] * x[..., k], pair)
    qml.SWAP([1, 4])
    qml.QFT([4, 0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        CHAIN,
        {"encoding": "pauli-feature-map", "paulis": ["Y", "XZ", "ZZZ"], "entanglement": "circular", "reps": 1},
        {"encoding": "iqp-embedding", "n_repeats": 2},
        {"encoding": tree, "weights": torch.tensor([0.3, 0.8, -1.1], dtype=torch.float64, requires_grad=True)},
    ],
    ids=lambda options: getattr(options["encoding"], "__name__", options["encoding"]),
)
def test_each_route_gives_the_same_matrix_and_gradients(force, tile_rows, monkeypatch, options, kind):
    def results(route):
        force(route)
        x, y = (torch.tensor(features(rows, 6, seed=rows), requires_grad=True) for rows in (5, 18))
        square, cross = qdp.gram(x, kind=kind, **options), qdp.gram(x, y, kind=kind, **options)
        loss = (square * torch.arange(5)).real.sum() + (cross + 1j).abs().sum()
        return square, cross, torch.autograd.grad(loss, [x, y, *([options["weights"]] if "weights" in options else [])])

    want = results("states")
    assert_close(results("cones"), want)
    assert_close(results("contraction"), want)
    tile_rows(9)
    monkeypatch.setattr(overlaps, "CPU_ENTRIES", 2000)
    assert_close(results("contraction"), want)


def on_aer(circuit):
    simulator = AerSimulator(method="matrix_product_state", matrix_product_state_truncation_threshold=0.0)
    return simulator.run(circuit).result().data()


@pytest.mark.parametrize("entanglement", ["linear", "circular"])
def test_forty_qubits_against_matrix_product_states(entanglement):
    n, reps = 40, 2 if entanglement == "linear" else 1
    x, feature_map = features(2, n, 0.05), zz_feature_map(n, reps, entanglement)
    first, second = (feature_map.assign_parameters(row) for row in x)
    pair = second.compose(first.inverse())
    pair.save_amplitudes([0])
    overlap = qdp.gram(x, encoding="zz-feature-map", entanglement=entanglement, reps=reps, kind="overlap")[0, 1]
    assert 0.01 < abs(overlap) < 0.99
    np.testing.assert_allclose(overlap, on_aer(pair)["amplitudes"][0], atol=1e-10)
    np.testing.assert_allclose(qdp.gram(x, encoding=feature_map)[0, 1], abs(overlap) ** 2, atol=1e-12)

    for circuit in (first, second):
        for qubit in range(n):
            circuit.save_density_matrix([qubit], label=str(qubit))
    reduced = np.array([[data[str(qubit)].data for qubit in range(n)] for data in map(on_aer, (first, second))])
    want = np.exp(-0.5 * (abs(reduced[0] - reduced[1]) ** 2).sum())
    np.testing.assert_allclose(qdp.gram(x, encoding=feature_map, kind="projected", gamma=0.5)[0, 1], want, atol=1e-10)


def test_a_thousand_qubits_against_a_closed_form():
    """Entanglers that no feature follows cancel in an overlap."""

    def entangled(x):
        qml.AngleEmbedding(x, range(1000), "Y")
        for wire in range(999):
            qml.CNOT([wire, wire + 1])

    x = features(3, 1000, 0.1)
    want = np.cos((x[:, None] - x) / 2).prod(2) ** 2
    np.testing.assert_allclose(qdp.gram(x, encoding=entangled), want, rtol=1e-10)
    np.testing.assert_allclose(qdp.gram(x.astype(np.float32), encoding=entangled), want, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_idle_qubits_are_dropped(kind):
    small = efficient_su2(5, reps=6, entanglement="full")
    laid_out = QuantumCircuit(133).compose(small, [130, 7, 64, 3, 99])
    x, y = features(3, small.num_parameters), features(2, small.num_parameters, seed=1)
    want = qdp.gram(x, y, encoding=small, kind=kind)
    np.testing.assert_allclose(qdp.gram(x, y, encoding=laid_out, kind=kind), want, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_bad_rows_and_no_rows(kind):
    x = features(4, 60)
    assert qdp.gram(x[:0], x, kind=kind, **CHAIN).shape == (0, 4)
    x[2, 59] = np.nan
    with pytest.raises(ValueError, match="row 2"):
        qdp.gram(x, kind=kind, **CHAIN)
    bad = np.isnan(qdp.gram(x, kind=kind, validate=False, **CHAIN))
    assert bad[2].all() and bad[:, 2].all() and bad.sum() == 7


@pytest.mark.parametrize(
    ("kind", "message"),
    [("fidelity", "all 60 qubits.*fewer layers.*projected"), ("projected", "cone has 60 of the 60.*fewer layers")],
)
def test_a_thick_map_is_refused(kind, message):
    with pytest.raises(TooLargeError, match=message):
        qdp.gram(features(3, 60), encoding="zz-feature-map", kind=kind)


@pytest.mark.parametrize("options", [{}, {"kind": "projected", "gamma": 0.3}])
def test_the_qiskit_kernel_on_a_wide_map_and_on_a_device(options):
    x = features(3, 50, 0.05)
    got = QdpKernel(feature_map=zz_feature_map(50, entanglement="linear"), **options).evaluate(x)
    np.testing.assert_allclose(got, qdp.gram(x, **CHAIN, **options), atol=1e-12)

    small, line = zz_feature_map(5), CouplingMap.from_line(133)
    laid_out = transpile(small, basis_gates=["rz", "sx", "cz"], coupling_map=line, initial_layout=range(60, 65))
    got = QdpKernel(feature_map=laid_out, **options).evaluate(x[:, :5], x[:2, 5:10])
    np.testing.assert_allclose(got, qdp.gram(x[:, :5], x[:2, 5:10], encoding=small, **options), atol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "overlap"}, "fidelity, projected"),
        ({"gamma": 2}, "gamma belongs to the projected"),
        ({"kind": "projected", "gamma": 0}, "above 0"),
        ({"kind": "projected", "shots": 100}, "shots .* belong to fidelities"),
    ],
)
def test_bad_settings_of_the_qiskit_kernel(options, message):
    with pytest.raises(ValueError, match=message):
        QdpKernel(feature_map=zz_feature_map(2), **options)
