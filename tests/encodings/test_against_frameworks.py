"""Every encoding and option equals both frameworks' simulators, within the documented bound."""

from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from qiskit import QuantumCircuit
from qiskit.circuit.library import StatePreparation
from qiskit.quantum_info import Statevector
from sklearn.datasets import load_digits

import qdp_plugins as qdp
from qdp_plugins.encodings.entanglement import LAYOUTS
from tests.encodings.samples import ANGLES, DTYPES, NAMES, distance, sample, width_of


def assert_agrees(x, name, num_qubits=None, **options):
    report = qdp.crosscheck(x, name, num_qubits, **options)
    assert report.ok, report
    assert [comparison.framework for comparison in report.comparisons] == ["pennylane", "qiskit"]
    return report


def fitting(name, n):
    return {"paulis": ["Y"]} if name == "pauli-feature-map" and n == 1 else {}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n", [1, 3, 6])
def test_both_precisions_and_bit_orders(backend, small_tiles, name, n):
    n = max(n, 2) if name == "zz-feature-map" else n
    cases = list(product(DTYPES, ("little", "big")))
    for dtype, bit_order in cases if backend == "torch" else cases[1:3] if n == 6 else cases[::3]:
        x = sample(name, n, rows=1 if n == 6 else 2)
        report = assert_agrees(x, name, dtype=dtype, bit_order=bit_order, **fitting(name, n))
        assert report.comparisons[0].backend == backend


@pytest.mark.parametrize("name", NAMES)
def test_wide_states_in_the_default_bit_order(name):
    assert_agrees(sample(name, 13, rows=1).astype(np.float32), name)


@pytest.mark.parametrize("name", ANGLES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_huge_angles_cost_no_accuracy(backend, name, dtype):
    has_products = name in ("iqp-embedding", "zz-feature-map", "pauli-feature-map")
    report = assert_agrees(sample(name, 4, scale=3e3 if has_products else 1e7).astype(dtype), name)
    assert report.comparisons[0].bounds.max() < 3e-6  # float32 angles would be wrong by about 1


@pytest.mark.parametrize("name", NAMES)
def test_unscaled_digits(backend, name):
    pixels = load_digits().data[: 12 if backend == "torch" else 3]
    x = {"amplitude": pixels, "basis": pixels[:, 26:32] > 8}.get(name, pixels[:, 26 : 26 + width_of(name, 5)])
    assert_agrees(x.astype(np.float32), name)
    assert_agrees(x[:3], name)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("n", [2, 3, 4, 5])
def test_entanglement_layouts_with_labels_whose_order_matters(layout, n):
    labels = [label for label in ("Y", "XZ", "ZYX") if len(label) <= min(n, 2 if layout == "pairwise" else 3)]
    assert_agrees(sample("angle", n, rows=1), "pauli-feature-map", entanglement=layout, paulis=labels, reps=n + 2)


OPTIONS = [
    ("angle-embedding", {"rotation": "Y"}),
    ("angle-embedding", {"rotation": "Z"}),
    ("angle-embedding", {"num_qubits": 6}),
    ("angle-embedding", {"num_qubits": 5, "bit_order": "little"}),
    ("iqp-embedding", {"n_repeats": 0}),
    ("iqp-embedding", {"n_repeats": 3}),
    ("iqp-embedding", {"pattern": []}),
    ("iqp-embedding", {"pattern": [[3, 0], [1, 2], [0, 3]], "n_repeats": 2}),
    ("iqp-embedding", {"pattern": np.array([[0, 2]]), "bit_order": "little"}),
    ("z-feature-map", {"reps": 1}),
    ("z-feature-map", {"reps": 5, "alpha": -0.7}),
    ("z-feature-map", {"entanglement": [[0], [2]]}),
    ("z-feature-map", {"data_map_func": lambda x: x[0] ** 2 + 1}),
    ("zz-feature-map", {"reps": 0}),
    ("zz-feature-map", {"reps": 1, "alpha": 0}),
    ("zz-feature-map", {"reps": np.int64(3), "alpha": np.float32(1.5), "entanglement": "sca"}),
    ("zz-feature-map", {"entanglement": [(0, 3), (2, 1)]}),
    ("zz-feature-map", {"entanglement": []}),
    ("zz-feature-map", {"entanglement": {1: [(0,), (0,)], 2: [(3, 1)]}}),
    ("zz-feature-map", {"entanglement": {2: [(0, 1)]}}),
    ("zz-feature-map", {"entanglement": lambda rep: ["linear", {2: [(0, 2)]}][rep]}),
    ("zz-feature-map", {"entanglement": "sca", "data_map_func": lambda x: x[0] - np.sin(x[-1]) / 3}),
    ("pauli-feature-map", {"paulis": []}),
    ("pauli-feature-map", {"paulis": ["X", "yy"], "entanglement": "linear"}),
    ("pauli-feature-map", {"paulis": ["I", "II", "IY", "XI"], "reps": 1}),
    ("pauli-feature-map", {"paulis": ["XIY"], "reps": 1, "bit_order": "big"}),
    ("pauli-feature-map", {"paulis": ["ZZZ", "ZXYZ"], "entanglement": "circular", "reps": 1}),
]


@pytest.mark.parametrize(("name", "options"), OPTIONS)
def test_options(backend, name, options):
    assert_agrees(sample(name, 4), name, **options)


def test_options_may_be_iterators():
    assert_agrees(sample("angle"), "iqp-embedding", pattern=zip([0, 1], [1, 2]))
    assert_agrees(sample("angle"), "zz-feature-map", entanglement={2: zip([0, 1], [1, 2])})


@st.composite
def feature_maps(draw):
    n = draw(st.integers(1, 5))
    layout = draw(st.sampled_from(LAYOUTS))
    label = st.text("IXYZ", min_size=1, max_size=min(n, 2 if layout == "pairwise" else 4))
    row = st.lists(st.floats(-20, 20, width=32), min_size=n, max_size=n)
    return draw(row), {
        "entanglement": layout,
        "paulis": draw(st.lists(label, max_size=3)),
        "reps": draw(st.integers(0, 3)),
        "alpha": draw(st.floats(-3, 3)),
        "dtype": draw(st.sampled_from(DTYPES)),
        "bit_order": draw(st.sampled_from([None, "big"])),
    }


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(feature_maps())
def test_random_pauli_feature_maps(case):
    assert_agrees(case[0], "pauli-feature-map", **case[1])


AMPLITUDES = {
    "complex": sample("amplitude") + 1j * sample("amplitude", seed=1),
    "one value": [[-2.0]],
    "nearly unit": [[0.6, 0.8000004]],
    "extreme": [[3e300, -4e300, 1], [3e-300, 4e-300, 0], [5e-324, 1e-323, 0], [1.7e308, 1.7e308, 1]],
    "extreme complex": [[1.7e308 + 1.7e308j, 1], [3e-310j, 4e-310]],
    "sparse": [[0, 0, 1e-11, 0, -1]],
}


@pytest.mark.parametrize("kind", AMPLITUDES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_amplitudes(backend, small_tiles, kind, dtype):
    assert_agrees(AMPLITUDES[kind], "amplitude", dtype=dtype)
    assert_agrees(AMPLITUDES[kind], "amplitude", 7, dtype=dtype, bit_order="big")


def test_amplitudes_equal_qiskit_s_synthesised_gates():
    x = AMPLITUDES["complex"][0]
    circuit = QuantumCircuit(3)
    circuit.append(StatePreparation([*x, 0], normalize=True), range(3))
    assert distance(qdp.encode(x, "amplitude"), Statevector(circuit).data) < 1e-12


@pytest.mark.parametrize("bit_order", ["little", "big"])
def test_basis_indices_address_the_output_in_either_order(backend, small_tiles, bit_order):
    assert_agrees([0, 6, 41, 63], "basis", 6, bit_order=bit_order)
    assert qdp.encode([0, 6, 41, 63], "basis", 6, bit_order=bit_order).abs().argmax(1).tolist() == [0, 6, 41, 63]


@pytest.mark.parametrize("name", NAMES)
def test_rows_far_into_a_long_batch(name):
    x = torch.from_numpy(sample(name, 3, rows=70_000)).float()
    chosen = [0, 8191, 8192, 65_536, 69_999]
    assert_agrees(x[chosen], name, states=qdp.encode(x, name)[chosen])
