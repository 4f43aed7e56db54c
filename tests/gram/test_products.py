"""Each backend's products of ready states, against complex128 arithmetic."""

import math

import numpy as np
import pytest
import torch

import qdp_plugins as qdp
from qdp_plugins.runtime.target import resolve_target

BOUND = 3e-6  # in docs/kernels.md


@pytest.fixture
def products(backend):
    return resolve_target().backend


def unit(rows, *shape, seed=0, dtype=torch.complex64, spread=None):
    """Random states. With a small spread they are close together, which is where rounding shows."""
    values = torch.randn(rows + 1, *shape, dtype=torch.complex128, generator=torch.Generator().manual_seed(seed))
    values = values[1:] if spread is None else values[0] + spread * values[1:]
    return torch.nn.functional.normalize(values, dim=-1).to(dtype)


def exact(x, y, squared):
    overlaps = x.cdouble().conj() @ (x if y is None else y).cdouble().T
    return overlaps.abs().square() if squared else overlaps


def assert_matches(got, want, symmetric, tolerance):
    assert got.shape == want.shape
    assert (got - want).abs().max() < tolerance
    if symmetric:
        assert torch.equal(got, got.mH)
        assert (got.diagonal() == 1).all()
    if not got.is_complex():
        assert got.min() >= 0 and got.max() <= 1


@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize(
    ("rows", "columns", "qubits"), [(1, None, 1), (1, 1, 2), (3, 70, 4), (131, 5, 7), (65, None, 8), (200, None, 3)]
)
def test_any_shape(products, device, rows, columns, qubits, squared):
    x = unit(rows, 1 << qubits, spread=0.5).to(device)
    y = None if columns is None else unit(columns, 1 << qubits, seed=1).to(device)
    got = products.state_gram(x, y, squared)
    assert got.dtype is (torch.float32 if squared else torch.complex64)
    assert_matches(got, exact(x, y, squared), y is None, BOUND)


def flat(size):
    """Equal terms, whose roundings all go the same way."""
    return torch.polar(torch.full((6, size), size**-0.5), torch.linspace(0.1, 2, 6)[:, None].expand(-1, size))


def peaked(size):
    """One large amplitude, then so many small ones that a float32 sum would drop each 256 of them."""
    tail = 1.2e-5
    states = torch.full((6, size), tail, dtype=torch.complex128)
    states[:, 0] = math.sqrt(1 - (size - 1) * tail**2)
    return states.cfloat()


@pytest.mark.parametrize("make", [flat, peaked])
def test_wide_states_keep_single_precision(products, backend, device, monkeypatch, make):
    if backend == "triton":  # one program takes the whole width, as it does for thousands of rows
        monkeypatch.setattr("qdp_plugins.backends.triton.gram.BUSY", 1)
        if device.type == "cpu":  # the interpreter's time goes by the size of a block and the number of steps
            from qdp_plugins.backends.triton import gram

            monkeypatch.setattr(gram, "PIPELINES", [gram.Pipeline(16, 16, 64, 1)])
    x = make(1 << 14).to(device) if backend == "triton" and device.type == "cpu" else make(1 << 16).to(device)
    got = products.state_gram(x[:2], x[2:], False)
    assert_matches(got, exact(x[:2], x[2:], False), False, BOUND)


def truncating_product(a, b, sums, group, extra_bits):
    """A tensor core aligns `group` products and their sum so far to the largest, cuts each off, and cuts the result."""

    def cut(values, largest, bits):
        unit = np.ldexp(1.0, np.frexp(largest)[1] - bits)
        return np.trunc(values / unit) * unit

    for k in range(0, a.shape[1], group):
        addends = np.concatenate([a.T[k : k + group, :, None].astype(float) * b[k : k + group, None], sums[None]])
        sums = cut(addends, np.abs(addends).max(0), 24 + extra_bits).sum(0)
        sums = cut(sums, sums, 24)
    return sums.astype(np.float32)


def nearly_dropped(size):
    """A large amplitude, then products that are each just under the last bit that a tensor core keeps."""
    tails = torch.tensor([1.2e-4, 1.7e-4, 2.4e-4]).repeat(2)[:, None]
    states = torch.complex(tails, tails).repeat(1, size)
    states[:, 0] = (1 - 2 * (size - 1) * tails[:, 0] ** 2).sqrt()
    return states


@pytest.mark.parametrize("make", [flat, nearly_dropped, lambda size: unit(6, size, spread=0.01)])
@pytest.mark.parametrize(("pipeline", "group", "extra_bits"), [(0, 16, 2), (1, 8, 1)], ids=["H100", "A100"])
def test_the_bound_holds_when_tensor_cores_truncate(monkeypatch, make, pipeline, group, extra_bits):
    if not pytest.importorskip("triton").knobs.runtime.interpret:
        pytest.skip("the model of a tensor core plugs into the interpreter")
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    from qdp_plugins.backends.triton import gram

    def dot(builder, a, b, sums, *options):
        return TensorHandle(truncating_product(a.data, b.data, sums.data, group, extra_bits), sums.dtype.scalar)

    monkeypatch.setattr(InterpreterBuilder, "create_dot", dot)
    monkeypatch.setattr(gram, "PIPELINES", [gram.PIPELINES[pipeline]._replace(rows=16, columns=16)])
    x = make(512)
    got, want = gram.state_gram(x, x.clone(), True), exact(x, None, True)
    print(float((got - want).abs().max()))
    assert_matches(got, want, False, BOUND)


@pytest.mark.parametrize(("squared", "columns"), [(True, None), (False, None), (True, 3)])
def test_few_wide_rows_are_shared_among_programs(products, backend, device, monkeypatch, squared, columns):
    if backend == "triton":
        monkeypatch.setattr("qdp_plugins.backends.triton.gram.SEGMENT", 512)
    x = unit(5, 512, spread=0.3).to(device)
    y = columns and unit(columns, 512, spread=0.2).to(device)
    assert_matches(products.state_gram(x, y, squared), exact(x, y, squared), y is None, BOUND)


@pytest.mark.parametrize("squared", [True, False])
@pytest.mark.parametrize(("rows", "columns", "factors"), [(1, 1, 1), (35, None, 3), (4, 37, 2), (33, 2, 5)])
def test_product_states(products, device, rows, columns, factors, squared):
    x = unit(rows, factors, 8, dtype=torch.complex128, spread=0.3).to(device)
    y = columns and unit(columns, factors, 8, dtype=torch.complex128, spread=0.4).to(device)
    want = torch.einsum("ikb,jkb->ijk", x.conj(), x if y is None else y).prod(2)
    assert_matches(products.product_gram(x, y, squared), want.abs().square() if squared else want, y is None, 1e-14)


@pytest.mark.parametrize("squared", [True, False])
def test_nan_spoils_its_row_and_column_only(products, device, squared):
    states, factors = unit(4, 8).to(device), unit(4, 3, 2, dtype=torch.complex128).to(device)
    states[2, 0] = factors[2, 1] = math.nan
    bad = torch.arange(4, device=device) == 2
    for got in products.state_gram(states, None, squared), products.product_gram(factors, None, squared):
        assert torch.equal(got.isnan(), bad | bad[:, None])


def test_wide_basis_rows_are_converted_in_parts(monkeypatch):
    monkeypatch.setattr("qdp_plugins.api.gram.CHECKED_AT_ONCE", 30)
    indices = np.array([[5], [4000], [5], [0], [4000]])
    for x in (indices, indices >> np.arange(12) & 1):
        np.testing.assert_allclose(qdp.gram(x, encoding="basis", num_qubits=12), indices == indices.T, atol=1e-12)
