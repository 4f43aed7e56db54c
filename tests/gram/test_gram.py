"""`qdp.gram` against matrices built from the frameworks' own states."""

import io
import math
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pennylane as qml
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from qiskit.circuit import ParameterVector, QuantumCircuit
from qiskit.circuit.library import pauli_feature_map, real_amplitudes, z_feature_map, zz_feature_map
from qiskit.quantum_info import Statevector, partial_trace

import qdp_plugins as qdp
from qdp_plugins import progress
from qdp_plugins.encodings import CATALOGUE
from qdp_plugins.gram_matrices import KINDS, kinds
from qdp_plugins.runtime import memory


def features(rows, width=3, seed=0):
    return np.random.default_rng(seed).uniform(-2, 2, (rows, width))


def from_states(x, y, kind, gamma=1.0):
    if kind != "projected":
        overlaps = np.conj(x) @ np.transpose(y)
        return overlaps if kind == "overlap" else abs(overlaps) ** 2
    qubits = set(range(len(x[0]).bit_length() - 1))
    x, y = (np.array([[partial_trace(s, list(qubits - {k})).data for k in qubits] for s in side]) for side in (x, y))
    return np.exp(-gamma * (abs(x[:, None] - y) ** 2).sum((2, 3, 4)))


def in_qiskit(circuit):
    return lambda row: Statevector(circuit.assign_parameters(row)).data


def in_pennylane(function):
    @qml.qnode(qml.device("default.qubit", wires=3))
    def state(row):
        function(row)
        return qml.state()

    return state


def diagonal_gates(row):
    for k in range(3):
        qml.Hadamard(k)
        qml.PhaseShift(row[k], k)
    for value, pair in zip(row[3:], [(0, 1), (0, 2), (1, 2)]):
        qml.ControlledPhaseShift(value, pair)


def iqp_gates(row):
    diagonal_gates(row)
    for k in range(3):
        qml.Hadamard(k)


REFERENCES = {
    "amplitude": in_pennylane(lambda row: qml.AmplitudeEmbedding(row, range(3), pad_with=0, normalize=True)),
    "basis": in_pennylane(lambda row: qml.BasisEmbedding(row, range(3))),
    "angle": in_pennylane(lambda row: qml.AngleEmbedding(2 * row, range(3), "Y")),
    "phase": in_pennylane(diagonal_gates),
    "iqp-z": in_pennylane(iqp_gates),
    "iqp": in_pennylane(iqp_gates),
    "angle-embedding": in_pennylane(lambda row: qml.AngleEmbedding(row, range(3))),
    "iqp-embedding": in_pennylane(lambda row: qml.IQPEmbedding(row, range(3))),
    "z-feature-map": in_qiskit(z_feature_map(3)),
    "zz-feature-map": in_qiskit(zz_feature_map(3)),
    "pauli-feature-map": in_qiskit(pauli_feature_map(3)),
}


@pytest.mark.parametrize("encoding", CATALOGUE)
def test_every_encoding_and_kind(encoding):
    rows = features(9, 6 if encoding in ("amplitude", "iqp") else 3)
    rows = (rows > 0).astype(int) if encoding == "basis" else rows
    states = [REFERENCES[encoding](row) for row in rows]
    for kind in KINDS:
        want = from_states(states, states, kind)
        np.testing.assert_allclose(qdp.gram(rows, encoding=encoding, kind=kind), want, rtol=0, atol=1e-12)
        got = qdp.gram(rows[:4], rows[4:], encoding=encoding, kind=kind)
        np.testing.assert_allclose(got, want[:4, 4:], rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ["zz-feature-map", "z-feature-map"])
def test_single_precision_on_each_backend(backend, tile_rows, encoding, kind):
    tile_rows(3)
    x = features(5).astype(np.float32)
    states = [REFERENCES[encoding](row) for row in x.astype(float)]
    got = qdp.gram(x, encoding=encoding, kind=kind)
    assert got.dtype == (np.complex64 if kind == "overlap" else np.float32)
    np.testing.assert_allclose(got, from_states(states, states, kind), rtol=0, atol=4e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("encoding", "options"), [("zz-feature-map", {"reps": 1}), ("iqp-embedding", {"n_repeats": 2})]
)
def test_single_precision_at_sixteen_qubits(encoding, options, kind):
    x = (1 + 0.001 * features(4, 16)).astype(np.float32)
    want = qdp.gram(x.astype(float), encoding=encoding, kind=kind, **options)
    assert abs(want).min() > 0.5  # large entries show the rounding
    np.testing.assert_allclose(qdp.gram(x, encoding=encoding, kind=kind, **options), want, rtol=0, atol=4e-6)


def test_known_values():
    got = qdp.gram([[0.1, 0.2], [0.4, 0.9], [0.1, 0.2]], encoding="zz-feature-map")
    assert got.dtype == np.float64 and got.max() <= 1
    np.testing.assert_allclose([got[0, 1], got[1, 2]], 0.121935, atol=1e-6)
    assert got[0, 2] == pytest.approx(1, abs=1e-14)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.integers(0, 45),
    columns=st.none() | st.integers(0, 20),
    height=st.sampled_from([4, 7, 16, 100]),
    kind=st.sampled_from(KINDS),
    encoding=st.sampled_from(["angle", "iqp-z", "amplitude", "iqp-embedding"]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_any_tiling(tile_rows, rows, columns, height, kind, encoding, dtype):
    x = features(rows).astype(dtype)
    x[rows // 2 :] = x[:1]  # repeated rows press against the bound of 1
    y = None if columns is None else features(columns, seed=1).astype(dtype)
    tile_rows(1000)
    want = qdp.gram(x, y, encoding=encoding, kind=kind, dtype="complex128")
    tile_rows(height)
    got = qdp.gram(x, y, encoding=encoding, kind=kind)
    assert got.shape == (rows, rows if y is None else columns)
    np.testing.assert_allclose(got, want, rtol=0, atol=4e-6 if dtype is np.float32 else 1e-13)
    if kind != "overlap":
        assert ((got >= 0) & (got <= 1)).all()
    if y is None:
        assert np.array_equal(got, got.conj().T) and (got.diagonal() == 1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_a_qiskit_circuit_with_weights(kind):
    feature_map, ansatz = zz_feature_map(3), real_amplitudes(3, reps=1)
    circuit, x, weights = ansatz.compose(feature_map), features(4), np.linspace(0, 2, 6)
    states = [in_qiskit(circuit)([*row, *weights]) for row in x]
    got = qdp.gram(x[:1], x[1:], encoding=circuit, inputs=feature_map.parameters, weights=weights, kind=kind)
    np.testing.assert_allclose(got, from_states(states[:1], states[1:], kind), rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_a_pennylane_function_with_weights(tile_rows, kind):
    def ansatz(row, weights):
        qml.StronglyEntanglingLayers(weights, range(3))
        for k in range(3):
            qml.RY(row[k] * row[0], k)

    tile_rows(2)
    x, weights = features(5), features(3)[None]
    states = [in_pennylane(lambda row: ansatz(row, weights))(row) for row in x]
    got = qdp.gram(x[:2], x[2:], encoding=ansatz, weights=weights, kind=kind)
    np.testing.assert_allclose(got, from_states(states[:2], states[2:], kind), rtol=0, atol=1e-12)


def test_complex_amplitudes_beside_real_ones():
    x, y = features(3, 4) + 1j * features(3, 4, seed=1), features(2, 4)
    want = from_states(*(side / np.linalg.norm(side, axis=1, keepdims=True) for side in (x, y)), "overlap")
    np.testing.assert_allclose(qdp.gram(x, y, encoding="amplitude", kind="overlap"), want, rtol=0, atol=1e-14)
    np.testing.assert_allclose(qdp.gram(y, x, encoding="amplitude", kind="overlap"), want.conj().T, rtol=0, atol=1e-14)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-7), (np.float64, 1e-12)])
def test_784_features(dtype, tolerance):
    x = (0.02 * features(12, 784) + 0.7).astype(dtype)
    gaps = x.astype(float)[None] - x.astype(float)[:, None]
    for options, want in [
        ({"encoding": "angle"}, np.cos(gaps).prod(2) ** 2),
        ({"encoding": "phase", "kind": "overlap"}, ((1 + np.exp(1j * gaps)) / 2).prod(2)),
        ({"encoding": "angle", "kind": "projected", "gamma": 0.5}, np.exp(-(np.sin(gaps) ** 2).sum(2))),
    ]:
        np.testing.assert_allclose(qdp.gram(x, **options), want, rtol=0, atol=tolerance)


def test_a_wide_product_circuit_needs_no_state():
    circuit = QuantumCircuit(100)
    for k, parameter in enumerate(ParameterVector("x", 100)):
        circuit.h(k)
        circuit.p(parameter, k)
    x = 0.1 * features(3, 100)
    want = np.cos((x[:, None] - x) / 2).prod(2) ** 2
    np.testing.assert_allclose(qdp.gram(x, encoding=circuit), want, rtol=0, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_wide_basis_states(kind):
    bits = np.zeros((4, 784), bool)
    bits[1, 0] = bits[3, 0] = bits[3, 37] = True
    distances = (bits[:, None] != bits).sum(2)
    want = np.exp(-2.0 * distances) if kind == "projected" else distances == 0
    np.testing.assert_allclose(qdp.gram(bits, encoding="basis", kind=kind), want, rtol=0, atol=1e-12)
    got = qdp.gram([0, 1, 0, 1 + 2**37], encoding="basis", num_qubits=38, kind=kind)
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-12)
    assert np.isnan(qdp.gram([0, 2**38], encoding="basis", num_qubits=38, kind=kind, validate=False)[0, 1])


def test_the_result_follows_the_input(device):
    x = features(4)
    want = qdp.gram(x, encoding="angle")
    assert isinstance(want, np.ndarray)
    assert np.array_equal(qdp.gram(pd.DataFrame(x), x.tolist(), encoding="angle"), want)
    for home in (torch.device("cpu"), device):
        got = qdp.gram(torch.tensor(x, dtype=torch.float32, device=home), encoding="angle")
        assert (got.dtype, got.device) == (torch.float32, home)
    assert qdp.gram(x.astype(np.float32), x, encoding="angle").dtype == np.float64


def test_an_unbatched_row_has_no_axis():
    x = features(4)
    want = qdp.gram(x, encoding="iqp-embedding")
    np.testing.assert_allclose(qdp.gram(x[1], x, encoding="iqp-embedding"), want[1], strict=True)
    np.testing.assert_allclose(qdp.gram(x, x[1], encoding="iqp-embedding"), want[1], strict=True)
    assert float(qdp.gram(x[1], x[2], encoding="iqp-embedding")) == pytest.approx(want[1, 2])
    assert qdp.gram(x[:1], encoding="iqp-embedding").shape == (1, 1)
    assert np.array_equal(qdp.gram([5, 2], [2, 2, 5], encoding="basis", num_qubits=3), [[0, 0, 1], [1, 1, 0]])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ["angle", "amplitude", zz_feature_map(3)])
def test_zero_rows(encoding, kind):
    none, some = features(0), features(2)
    for x, y, shape in [(none, None, (0, 0)), (none, some, (0, 2)), (some, none, (2, 0))]:
        assert qdp.gram(x, y, encoding=encoding, kind=kind).shape == shape


@pytest.mark.parametrize("kind", KINDS)
def test_out_is_filled_on_disk(tile_rows, tmp_path, kind):
    tile_rows(3)
    x, dtype = features(8), np.complex64 if kind == "overlap" else np.float32
    out = np.lib.format.open_memmap(tmp_path / "matrix.npy", "w+", dtype, (8, 8))
    assert qdp.gram(x, encoding="iqp-embedding", kind=kind, out=out) is out
    out.flush()
    want = qdp.gram(x, encoding="iqp-embedding", kind=kind).astype(dtype)
    assert np.array_equal(np.load(tmp_path / "matrix.npy"), want)


GOOD, SPOILT = features(4), features(4) * [[1], [1], [math.nan], [1]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": SPOILT}, "^Features must be finite, but row 2"),
        ({"y": SPOILT}, "In y: Features must be finite, but row 2"),
        ({"x": SPOILT, "y": features(0)}, "In x: Features must be finite"),
        ({"y": GOOD * [[1], [0], [1], [1]], "encoding": "amplitude"}, "In y: .* row 1 has only zeros"),
        ({"y": GOOD * [[1], [1], [1], [1e200]], "encoding": "iqp-embedding"}, "row 3 of y is not finite"),
        ({"x": GOOD * [[1], [1e200], [1], [1]], "encoding": "iqp-embedding", "kind": "projected"}, "row 1 is not"),
        ({"y": features(2, 4), "encoding": "amplitude"}, "same number of features, got 3 and 4"),
        ({"x": pd.DataFrame(GOOD, columns=[*"abc"]), "y": pd.DataFrame(GOOD, columns=[*"acb"])}, "column 1 is 'b'"),
        ({"x": pd.DataFrame(GOOD), "y": pd.DataFrame(GOOD)[[0, 2, 1]]}, "column 1 is 1 in x and 2 in y"),
        ({"x": pd.DataFrame(GOOD, columns=[*"abc"]), "y": pd.Series(GOOD[0], [*"acb"])}, "column 1 is 'b'"),
        ({"x": np.eye(3, 50) * [[1], [2], [1]], "encoding": "basis"}, "Bits must be 0 or 1, but row 1"),
        ({"x": [1, -1], "encoding": "basis", "num_qubits": 30}, "basis index on 30 qubits .* row 1"),
        ({"x": np.eye(2) * [1, 2], "encoding": lambda x: qml.StatePrep(x, 0)}, "row 1 .* norm is not 1"),
        ({"encoding": lambda x: qml.QubitUnitary(2 * np.eye(4), [0, 1])}, "not unitary"),
        ({"encoding": "angel"}, "Unknown encoding 'angel'.*angle"),
        ({"kind": "rbf"}, "Unknown kind 'rbf'.*fidelity, overlap, projected"),
        ({"reps": 2}, "no option 'reps'"),
        ({"gamma": 2}, "gamma belongs to the projected kernel"),
        ({"gamma": -1, "kind": "projected"}, "gamma must be above 0"),
        ({"gamma": math.nan, "kind": "projected"}, "gamma must be a finite"),
        ({"x": features(2, 39), "encoding": "iqp-embedding", "n_repeats": 2}, "all 39 qubits.* fewer layers"),
        ({"x": np.broadcast_to(math.nan, (10**7, 3))}, "10,000,000 x 10,000,000 kernel matrix needs .* GiB"),
        ({"out": np.zeros((4, 3))}, r"real array of shape \[4, 4\]"),
        ({"out": np.zeros((4, 4)), "kind": "overlap"}, "must be a complex array"),
        ({"out": np.zeros((4, 4), int)}, "single or double precision, got int"),
        ({"out": np.broadcast_to(0.0, (4, 4))}, "writable"),
        ({"out": np.zeros((4, 4)), "x": torch.ones(4, 3, requires_grad=True)}, "needs gradients"),
        ({"distributed": True}, "torchrun"),
        ({"distributed": "yes"}, "True, False or a process group"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        qdp.gram(**{"x": GOOD, "encoding": "angle"} | arguments)


def test_nothing_is_overwritten_by_a_refused_call(tile_rows):
    tile_rows(1)
    square = np.full((4, 4), 7.0)
    with pytest.raises(ValueError, match="row 2"):
        qdp.gram(SPOILT, encoding="angle", out=square)
    with pytest.raises(ValueError, match="shares memory"):
        qdp.gram(square[:, :2], encoding="angle", out=square)
    assert (square == 7).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ["angle", "iqp-embedding"])
def test_without_validation_a_bad_row_is_nan(encoding, kind):
    bad = np.arange(4) == 2
    assert np.array_equal(np.isnan(qdp.gram(SPOILT, encoding=encoding, kind=kind, validate=False)), bad | bad[:, None])


@pytest.fixture
def encoded(monkeypatch):
    """The row count of each batch of states, with how many rows' states were alive once it was made."""
    batches, alive, compute_states = [], weakref.WeakSet(), kinds.compute_states

    def recording(circuit, target):
        alive.add(states := compute_states(circuit, target))
        batches.append((len(states), sum(map(len, alive))))
        return states

    monkeypatch.setattr(kinds, "compute_states", recording)
    return batches


@pytest.mark.parametrize("needs_grad", [False, True])
def test_states_held_do_not_grow_with_the_rows(tile_rows, encoded, needs_grad):
    tile_rows(4)
    qdp.gram(torch.tensor(features(40), requires_grad=needs_grad), encoding="iqp-embedding")
    assert max(held for _, held in encoded) == 8


def test_tiles_shrink_to_free_memory(monkeypatch, encoded):
    x = features(30, 10)
    want = qdp.gram(x, encoding="iqp-embedding")
    assert encoded.pop() == (30, 30) and not encoded
    monkeypatch.setattr(memory, "fits", lambda size, device: size <= 1 << 20)
    np.testing.assert_allclose(qdp.gram(x, encoding="iqp-embedding"), want, rtol=0, atol=1e-14)
    assert max(held for _, held in encoded) <= 20


def test_a_square_matrix_takes_half_the_products():
    from torch.utils.flop_counter import FlopCounterMode

    def work(*sides):
        with FlopCounterMode(display=False) as counter:
            qdp.gram(*sides, encoding="amplitude", device="cpu")
        return counter.get_total_flops()

    x = features(512, 16)
    assert 0 < work(x) == work(x, x.copy()) < 0.6 * work(x, x + 1)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_in_a_terminal_only(monkeypatch, tile_rows, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    tile_rows(2)
    qdp.gram(GOOD, encoding="angle")
    assert screen.getvalue() == ""  # too short a run
    monkeypatch.setattr(progress, "DELAY", 0)
    qdp.gram(GOOD, encoding="angle")
    assert ("Kernel matrix" in screen.getvalue()) == terminal


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ["phase", "amplitude", "zz-feature-map"])
def test_no_tensor_strays_from_the_device(monkeypatch, tile_rows, encoding, kind):
    monkeypatch.setenv("QDP_BACKEND", "torch")
    tile_rows(3)
    x = torch.tensor(features(5), dtype=torch.float32, device="meta", requires_grad=True)
    matrix = qdp.gram(x, encoding=encoding, kind=kind, device="meta", validate=False)
    matrix.real.sum().backward()
    assert matrix.is_meta and x.grad.is_meta


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("encoding", ["phase", "iqp-embedding"])
def test_global_settings_change_nothing(backend, tile_rows, encoding, kind):
    tile_rows(2)
    x = torch.tensor(features(3), dtype=torch.float32)
    want = qdp.gram(x, encoding=encoding, kind=kind)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.device("meta"), torch.autocast("cuda" if torch.cuda.is_available() else "cpu"):
            got = qdp.gram(x, encoding=encoding, kind=kind)
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(got, want, rtol=0, atol=1e-6)


def test_threads():
    batches = [features(20, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda x: qdp.gram(x, encoding="zz-feature-map"), batches))
    np.testing.assert_allclose(got, [qdp.gram(x, encoding="zz-feature-map") for x in batches], rtol=0, atol=1e-14)
