"""Bad input never becomes a state, and the error gives the rule, the row and the remedy."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import qdp_plugins as qdp
from qdp_plugins.encodings import Encoding, encoding
from qdp_plugins.runtime import memory
from tests.encodings.samples import NAMES, sample


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("value", "dtype"), [(np.nan, np.float32), (-np.inf, np.float64)])
def test_a_non_finite_feature_names_its_row_and_spoils_no_other(backend, small_tiles, name, value, dtype):
    x = sample(name, 6 if name in ("amplitude", "basis", "angle", "iqp") else 2, rows=3).astype(dtype)
    x[1, -1] = x[2, 0] = value
    with pytest.raises(ValueError, match=rf"must be finite, but row 1 has {value} in column {x.shape[1] - 1}\. Fill"):
        qdp.encode(x, name)
    assert qdp.encode(x, name, validate=False).isnan().any(1).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("iqp-embedding", {"n_repeats": 0}),
        ("angle-embedding", {"rotation": "Z"}),
        ("z-feature-map", {"alpha": 0}),
        ("z-feature-map", {"data_map_func": lambda x: np.arctan(x[0])}),
        ("zz-feature-map", {"reps": 0}),
        ("zz-feature-map", {"entanglement": {2: [(0, 1)]}}),
        ("pauli-feature-map", {"paulis": ["II"]}),
    ],
)
def test_a_feature_that_the_state_ignores_must_be_finite_too(backend, name, options):
    with pytest.raises(ValueError, match="row 1 has inf in column 2"):
        qdp.encode([[1, 2, 3], [1, 2, np.inf]], name, **options)


BAD_ROWS = [
    ([[0.6, 0.8], [0, 0]], "amplitude", None, "non-zero row to normalise, but row 1 has only zeros. Drop"),
    ([[1, 0], [0, 0], [np.nan, 1]], "amplitude", None, "row 1 has only zeros"),
    ([[1, 1j], [1, complex(0, np.inf)]], "amplitude", None, "must be finite, but row 1"),
    ([0, -1], "basis", 2, "whole number from 0 to 3, but row 1 has -1. Round"),
    ([3, 4], "basis", 2, "row 1 has 4."),
    ([0, 1.5], "basis", 2, "row 1 has 1.5."),
    ([0, -0.5], "basis", 2, "row 1 has -0.5."),
    ([0, 2**32 + 1], "basis", 2, "row 1 has 4294967297."),
    ([0, 1e30], "basis", 2, r"row 1 has 1e\+30."),
    ([0, np.nan], "basis", 2, "must be finite, but row 1"),
    (np.array([0, 2**64 - 1], np.uint64), "basis", 2, "row 1 has 18446744073709551615."),
    ([[0, 1], [2, 0]], "basis", None, "Bits must be 0 or 1, but row 1 has 2 in column 0"),
    ([[0, 1], [1, 0.5]], "basis", None, "row 1 has 0.5 in column 1"),
    ([[1, 1], [1e200, 1e200]], "zz-feature-map", None, "computed from row 1 is not finite. Rescale"),
]


@pytest.mark.parametrize(("x", "name", "num_qubits", "message"), BAD_ROWS)
def test_bad_rows(backend, x, name, num_qubits, message):
    with pytest.raises(ValueError, match=message):
        qdp.encode(x, name, num_qubits)
    assert qdp.encode(x, name, num_qubits, validate=False).isnan().any(1)[:2].tolist() == [False, True]


@pytest.mark.parametrize(("x", "name", "num_qubits", "message"), BAD_ROWS)
def test_bad_rows_under_torch_func(x, name, num_qubits, message):
    def loss(features):
        return qdp.encode(features, name, num_qubits).real.sum()

    x = torch.from_numpy(np.array(x))
    transformed = [lambda: torch.vmap(loss, in_dims=-1)(x.reshape(len(x), 1, -1).permute(1, 2, 0) if x.ndim > 1 else x)]
    if x.is_floating_point():
        transformed += [lambda: torch.func.grad(loss)(x), lambda: torch.vmap(torch.func.grad(loss))(x[:, None])]
    for call in transformed:
        with pytest.raises(ValueError, match=message):
            call()


MASKED = np.ma.array([[1, 2], [3, 4]], mask=[[0, 0], [1, 0]])
NOT_FEATURES = [
    ([[1, 2], [3, 4], [5]], "row 0 has 2 values and row 2 has 1. Pad"),
    ([torch.ones(2), torch.ones(3)], "row 0 has 2 values and row 1 has 3"),
    ([[1, 2], [3, "4"]], "must be numbers that fit float64, got '4' in row 1. Convert"),
    ([[1, 2], [None, 4]], "got None in row 1"),
    ([[1, 2], [10**400, 4]], "got 1000.* in row 1"),
    (None, "got None"),
    ({"a": 1}, "must be numbers"),
    ((value for value in [1, 2]), "got <generator"),
    (np.array([["2020-01-01"]], "datetime64[ns]"), "must be numbers"),
    (pd.DataFrame({"a": [1, 2], "b": pd.to_timedelta([1, 2])}), "got Timedelta.* in row 0"),
    (pd.DataFrame({"a": [1, 2], "b": [1, "x"]}), "got 'x' in row 1"),
    (pd.DataFrame({"a": [1, 2], "b": pd.array([1, None])}), "row 1 has nan in column 1"),
    (pd.DataFrame({"a": [1, 2], "b": pd.array([True, None])}), "got <NA> in row 1"),
    (pd.array([1, None]), "row 0 has nan in column 1"),
    (MASKED, "row 1 has nan in column 0"),
    (list(MASKED), "row 1 has nan in column 0"),
    (np.ones((2, 3, 3)), r"got shape \[2, 3, 3\]. Flatten"),
    ([], "at least one feature"),
    (np.ones((2, 0)), "at least one feature"),
    ([1j, 2], "takes real features"),
]


@pytest.mark.parametrize(("x", "message"), NOT_FEATURES)
def test_input_that_is_not_rows_of_numbers(x, message):
    with pytest.raises(ValueError, match=message):
        qdp.encode(x, "angle")


BAD_REQUESTS = [
    ("angel", {}, "Unknown encoding 'angel'. Use one of: amplitude, basis, angle,"),
    (None, {}, "Unknown encoding None"),
    (np.ones(2), {}, "Unknown encoding array"),
    ("angle", {"num_qubits": 3}, "got 4 features for 3 qubits. Use 4 qubits"),
    ("angle", {"num_qubits": 5}, "got 4 features for 5 qubits"),
    ("angle-embedding", {"num_qubits": 3}, "got 4 features for 3 qubits"),
    ("amplitude", {"num_qubits": 1}, "at most 2 features, got 4. Use 2 qubits"),
    ("basis", {"num_qubits": 3}, "one index or 3 bits per row, got 4"),
    ("iqp", {}, "3 features on 2 qubits; got 4"),
    ("iqp", {"num_qubits": 4}, "10 features on 4 qubits; got 4"),
    *(("amplitude", {"num_qubits": bad}, "num_qubits must be a whole number") for bad in (0, -2, 2.0, True, "2", [2])),
    ("angle", {"bit_order": "msb"}, "Use one of: little, big"),
    ("angle", {"dtype": torch.float32}, "complex64 or complex128"),
    ("angle", {"device": "gpu"}, "Unknown device"),
    ("angle", {"device": "cuda:99"}, "torch sees"),
    ("angle", {"reps": 2}, "has no option 'reps'. It takes none"),
    ("iqp-embedding", {"reps": 2}, "Its options are: n_repeats, pattern"),
    *(("angle-embedding", {"rotation": bad}, "Use one of: X, Y, Z") for bad in ("x", "XY", "", None)),
    *(("iqp-embedding", {"n_repeats": bad}, "whole number of at least 0") for bad in (-1, 1.5, True)),
    *(
        ("iqp-embedding", {"pattern": bad}, "must list 2 different qubits from 0 to 3")
        for bad in ([[0, 4]], [[0, -1]], [[1, 1]], [[0, 1, 2]], [0, 1], [[0, 0.5]], "full")
    ),
    *(("z-feature-map", {"alpha": bad}, "finite real number") for bad in (np.nan, 1j, "2", [1, 2])),
    ("z-feature-map", {"alpha": torch.tensor(2.0, requires_grad=True)}, "options are constants"),
    *(("z-feature-map", {"entanglement": bad}, "Use one of: full, linear") for bad in ("ring", None, 5)),
    ("zz-feature-map", {"entanglement": {"2": [[0, 1]]}}, "Each key of entanglement must be a whole number"),
    ("zz-feature-map", {"entanglement": {2: [[0, 1, 2]]}}, "must list 2 different"),
    ("zz-feature-map", {"entanglement": [[0, 7]]}, "from 0 to 3"),
    ("zz-feature-map", {"entanglement": lambda rep: "ring"}, "Unknown entanglement 'ring'"),
    ("zz-feature-map", {"data_map_func": "sin"}, "must be a function"),
    ("pauli-feature-map", {"paulis": "ZZ"}, "must be a list of labels"),
    *(("pauli-feature-map", {"paulis": [bad]}, "letters I, X, Y and Z") for bad in ("ZA", "", 3)),
    ("pauli-feature-map", {"paulis": ["ZZZZZ"]}, "needs at least 5 features, got 4"),
    ("pauli-feature-map", {"paulis": ["ZZZ"], "entanglement": "pairwise"}, "at most 2 qubits"),
    ("iqp-embedding", {"n_repeats": 10**12}, "at most 200,000 gates"),
    ("zz-feature-map", {"reps": 10**12}, "at most 200,000 gates"),
]


@pytest.mark.parametrize(("name", "options", "message"), BAD_REQUESTS)
def test_bad_names_widths_and_options(name, options, message):
    with pytest.raises(ValueError, match=message):
        qdp.encode(np.ones((2, 4)), name, **options)


def test_indices_need_a_width():
    with pytest.raises(ValueError, match="needs num_qubits"):
        qdp.encode([1, 2], "basis")


def test_too_many_terms_are_refused_before_they_are_listed():
    with pytest.raises(ValueError, match="at most 200,000 gates"):
        encoding.find_encoding("pauli-feature-map", 40, options={"paulis": ["Z" * 20]})


@pytest.mark.parametrize("name", NAMES)
def test_a_state_too_large_for_memory(backend, name):
    x = [[1.0]] if name == "amplitude" else sample(name, 39, rows=1)
    with pytest.raises(ValueError, match=r"needs [\d,.]+ GiB on .*, and [\d,.]+ GiB is available"):
        qdp.encode(x, name, 39)


@pytest.mark.parametrize(
    ("x", "name", "options"),
    [
        (np.ones((2, 150_528)), "angle", {}),
        (np.ones((2, 784)), "zz-feature-map", {}),
        (np.ones((2, 784)), "basis", {}),
        ([1], "amplitude", {"num_qubits": 10**9}),
        (np.ones((10**5, 30)), "pauli-feature-map", {"paulis": ["ZZZ"]}),
    ],
)
def test_oversized_requests_are_refused_before_any_work(monkeypatch, x, name, options):
    monkeypatch.setattr(Encoding, "bind", lambda *_: pytest.fail("The request was planned."))
    with pytest.raises(memory.TooLargeError, match="GiB"):
        qdp.encode(x, name, **options)


CAPPED = """
import resource, numpy, torch, qdp_plugins as qdp
torch.set_num_threads(1)
qdp.encode([1.0], "angle", device="cpu")
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, resource.getrlimit(resource.RLIMIT_AS)[1]))
for name in ["amplitude", "basis", "angle", "iqp-embedding"]:
    try:
        qdp.encode(numpy.ones((1024, 16)), name, 16, device="cpu")
    except ValueError as error:
        print(error)
    assert qdp.encode(numpy.ones((128, 16)), name, 16, device="cpu").shape == (128, 2**16)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_under_a_memory_cap_what_fits_runs_and_the_rest_is_refused(monkeypatch):
    monkeypatch.setenv("QDP_BACKEND", "torch")
    result = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("GiB is available") == 4
