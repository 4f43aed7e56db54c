"""Whatever holds the numbers, the states are the same, and the caller's data stays as it was."""

import warnings
from decimal import Decimal
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pennylane as qml
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import qdp_plugins as qdp
from qdp_plugins.runtime.arrays import as_tensor
from tests.encodings.samples import NAMES, SMOOTH, distance, sample

SINGLE, DOUBLE = torch.complex64, torch.complex128
BITS = np.array([[1, 0, 1], [0, 1, 1]])  # exact in every dtype, and valid for every encoding
FLOATS = BITS.astype(float)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def packed(array):
    """Unaligned, with strides that are no multiple of the item size."""
    records = np.zeros(array.shape, [("flag", "u1"), ("value", "f8")])
    records["value"] = array
    return records["value"]


HOLDERS = {
    "list": (BITS.tolist(), DOUBLE),
    "tuples": (tuple(map(tuple, FLOATS.tolist())), DOUBLE),
    "decimals": ([[Decimal(1), Fraction(0), True], [0, 1, 1.0]], DOUBLE),
    "list of arrays": (list(BITS.astype(np.float32)), SINGLE),
    "list of tensors": (list(torch.tensor(BITS).float()), SINGLE),
    "numbers among tensors": ([[torch.tensor(1.0), 0.0, 1.0], [0.0, 1.0, 1.0]], DOUBLE),
    **{f"numpy {code}": (BITS.astype(code), SINGLE if code in "ef" else DOUBLE) for code in "?bhilqBHILQefdgO"},
    "big-endian": (BITS.astype(">f4"), SINGLE),
    "big-endian integers": (BITS.astype(">i2"), DOUBLE),
    "fortran": (np.asfortranarray(FLOATS), DOUBLE),
    "reversed": (FLOATS[::-1, ::-1].copy()[::-1, ::-1], DOUBLE),
    "stepped": (FLOATS.repeat(2, 0).repeat(3, 1)[::2, ::3], DOUBLE),
    "packed": (packed(FLOATS), DOUBLE),
    "read-only": (read_only(FLOATS), DOUBLE),
    "records": (np.rec.fromarrays(FLOATS.T), DOUBLE),
    "nothing masked": (np.ma.array(FLOATS, mask=False), DOUBLE),
    "scipy": (scipy.sparse.csr_matrix(FLOATS), DOUBLE),
    "pennylane": (qml.numpy.array(FLOATS), DOUBLE),
    "frame": (pd.DataFrame(FLOATS, index=[7, 3], columns=["c", "toarray", "a"]), DOUBLE),
    "float32 frame": (pd.DataFrame(BITS, dtype=np.float32), SINGLE),
    "mixed frame": (pd.DataFrame(BITS).astype({0: bool, 1: float}), DOUBLE),
    "nullable frame": (pd.DataFrame(BITS).astype({0: "boolean", 1: "Int64", 2: "Float64"}), DOUBLE),
    "arrow frame": (pd.DataFrame(FLOATS).astype("float32[pyarrow]"), SINGLE),
    "categories": (pd.DataFrame(BITS).astype("category"), DOUBLE),
    "column of lists": (pd.Series(BITS.tolist(), index=[5, 6]), DOUBLE),
    "arrow": (pa.table(list(FLOATS.T), names=list("abc")), DOUBLE),
    "jax": (jnp.asarray(BITS, jnp.float32), SINGLE),
    "jax bfloat16": (jnp.asarray(BITS, jnp.bfloat16), SINGLE),
    "jax integers": (jnp.asarray(BITS, jnp.int32), DOUBLE),
    **{
        str(dtype): (torch.tensor(BITS).to(dtype), SINGLE)
        for dtype in (torch.float8_e4m3fn, torch.bfloat16, torch.float16, torch.float32)
    },
    **{
        str(dtype): (torch.tensor(BITS).to(dtype), DOUBLE)
        for dtype in (torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int32, torch.uint64, torch.int64)
    },
    "transposed tensor": (torch.tensor(FLOATS.T.copy()).T, DOUBLE),
    "sliced tensor": (torch.tensor(np.pad(FLOATS.repeat(2, 1), 1))[1:-1, 1:-1:2], DOUBLE),
    "negated view": (torch.tensor(-1j * FLOATS).conj().imag, DOUBLE),
    "sparse tensor": (torch.tensor(FLOATS).to_sparse(), DOUBLE),
    "parameter": (torch.nn.Parameter(torch.tensor(FLOATS)), DOUBLE),
}
LAYOUTS = ["fortran", "stepped", "sliced tensor", "negated view", "torch.bool", "torch.float16", "torch.int32"]


def assert_encodes_the_bits(holder, device):
    x, dtype = HOLDERS[holder]
    for name in ("amplitude", "basis", "angle", "iqp-embedding"):
        with warnings.catch_warnings(action="error"):
            warnings.filterwarnings("ignore", category=DeprecationWarning, module="triton")  # 3.6's interpreter
            states = qdp.encode(x, name)
        assert (states.dtype, states.device) == (dtype, device)
        assert distance(states, qdp.encode(FLOATS, name)) < (2e-6 if dtype is SINGLE else 1e-12)


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_kind_of_input(holder, device):
    assert_encodes_the_bits(holder, device)


@pytest.mark.parametrize("holder", LAYOUTS)
def test_backends_read_any_layout(backend, holder, device):
    assert_encodes_the_bits(holder, device)


@pytest.mark.parametrize("name", ["amplitude", "angle", "zz-feature-map"])
def test_broadcast_input(backend, name):
    for x in (np.broadcast_to([0.1, 0.2, 0.3], (4, 3)), torch.tensor([[0.5], [0.7]]).double().expand(2, 3)):
        assert distance(qdp.encode(x, name), qdp.encode(x.tolist(), name)) < 1e-12


def test_strided_indices(backend):
    assert qdp.encode(torch.arange(8)[1::3], "basis", 3).abs().argmax(1).tolist() == [1, 4, 7]


def test_complex_views(backend):
    x = torch.tensor([[1 + 2j, 3j], [-1, 2 - 1j], [4j, 1]])
    for view in (x.conj(), x.T, x.mH, x[:, ::2], x.numpy().astype(np.clongdouble), x.numpy().astype(">c8")):
        plain = np.array(view.tolist(), complex)
        expected = plain / np.linalg.norm(plain, axis=1, keepdims=True)
        assert distance(qdp.encode(view, "amplitude", 2)[:, : plain.shape[1]], expected) < 2e-6


def test_a_read_only_memory_map_is_read_in_place(tmp_path):
    np.save(tmp_path / "x.npy", FLOATS)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    tensor = as_tensor(mapped)
    assert tensor.data_ptr() == mapped.ctypes.data
    del mapped
    assert tensor.tolist() == FLOATS.tolist()


def test_gradients_reach_tensors_in_a_list():
    angle = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    qdp.encode([0.0, angle], "angle")[2].real.backward()
    assert angle.grad.item() == pytest.approx(np.cos(0.3))


@pytest.mark.parametrize("name", NAMES)
def test_no_rows_and_one_row(backend, name):
    x = sample(name)
    assert qdp.encode(x[:0], name).shape == (0, 8)
    assert distance(qdp.encode(x[:1], name), qdp.encode(x, name)[:1]) < 1e-12
    if name != "basis":
        assert distance(qdp.encode(pd.Series(x[0]), name), qdp.encode(x, name)[0]) < 1e-12


@pytest.mark.parametrize("name", SMOOTH)
def test_no_rows_still_have_a_gradient(name):
    x = torch.from_numpy(sample(name, rows=0)).requires_grad_()
    qdp.encode(x, name).abs().sum().backward()
    assert x.grad.shape == x.shape


def test_no_rows_with_derived_angles_or_indices():
    assert qdp.encode(np.empty((0, 3)), "pauli-feature-map", paulis=["ZZZ"]).shape == (0, 8)
    assert qdp.encode([], "basis", 2).shape == (0, 4)


@pytest.mark.parametrize("dtype", [torch.complex64, np.complex64, np.dtype("complex64"), jnp.complex64, "complex64"])
def test_any_spelling_of_dtype(dtype):
    assert qdp.encode(FLOATS, "angle", dtype=dtype).dtype is SINGLE


@pytest.mark.parametrize(("name", "kind"), [*((name, float) for name in NAMES), ("amplitude", complex)])
def test_the_caller_s_data_is_neither_changed_nor_shared(backend, name, kind):
    x = np.eye(2, 4, dtype=kind) if name == "amplitude" else sample(name)  # already states, so tempting to return
    before = x.copy()
    states = qdp.encode(x, name)
    expected = states.clone()
    states.zero_()
    assert np.array_equal(x, before)
    assert torch.equal(qdp.encode(x, name), expected)
