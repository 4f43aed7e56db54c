"""A data map is written for one row, and runs on the whole batch."""

import math
from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.circuit import ParameterVector
from qiskit.circuit.library import zz_feature_map
from qiskit.quantum_info import Statevector

import qdp_plugins as qdp
from qdp_plugins.encodings import find_encoding
from tests.encodings.samples import distance, sample

X = sample("angle", 3, rows=3)  # as many rows as qubits and pairs, so that a mixed-up axis keeps its shape


def in_place(x):
    result = x[0]
    for value in x:
        result *= value
    return result


SYMBOLIC = [
    np.prod,
    sum,
    in_place,
    lambda x: reduce(lambda a, b: a * b, np.pi - np.array(x)),
    lambda x: np.prod(x * 2),  # a list repeats
    lambda x: np.sum(np.sin(x)),
    lambda x: np.sum(x[0]),
    lambda x: np.dot(x, np.arange(1, len(x) + 1)),
    lambda x: np.sum(x[0] * np.arange(3)),
    lambda x: x[0].cos() / (2 + x[-1].abs()),
    lambda x: np.float64(2) ** x[0] - abs(x[-1]) ** 2,
    lambda x: x[0] if len(x) == 1 else 0.25,
]
NUMERIC = [
    np.mean,
    np.linalg.norm,
    lambda x: np.tanh(x[0]) + np.maximum(x[-1], 0),
    lambda x: (x[0] > 0) * 2.7 + (x[0] == x[-1]) * 0.1,
    lambda x: x[0] % 1.1 + np.arctan2(x[0], x[-1]),
    lambda x: 1,
]


@pytest.mark.parametrize("data_map", SYMBOLIC)
def test_maps_equal_qiskit_s_on_its_own_symbols(data_map):
    circuit = zz_feature_map(3, data_map_func=data_map)
    expected = np.array([Statevector(circuit.assign_parameters(row)).data for row in X])
    assert distance(qdp.encode(X, "zz-feature-map", data_map_func=data_map), expected) < 1e-12


@pytest.mark.parametrize("data_map", SYMBOLIC + NUMERIC)
def test_maps_equal_the_same_function_on_plain_numbers(data_map):
    report = qdp.crosscheck(X.astype(np.float32), "zz-feature-map", data_map_func=data_map, dtype="complex128", reps=1)
    assert report.ok, report


@pytest.mark.parametrize("data_map", SYMBOLIC)
def test_derived_values_are_the_same_for_numbers_symbols_and_columns(data_map):
    encoding = find_encoding("zz-feature-map", 3, options={"data_map_func": data_map})
    expected = encoding.data(torch.from_numpy(X)).numpy()
    assert encoding.row_values(X[0].tolist()) == pytest.approx(expected[0])
    symbols = ParameterVector("x", 3)
    bound = [
        value.bind_all(dict(zip(symbols, X[0]))) if hasattr(value, "bind_all") else value
        for value in encoding.row_values(symbols)
    ]
    assert bound == pytest.approx(expected[0])
    for columns in (X.T, torch.from_numpy(X.T), jnp.asarray(X.T)):
        values = np.broadcast_arrays(*map(np.asarray, encoding.row_values(list(columns))))
        assert np.stack(values, 1) == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_derived_values_are_differentiable_in_jax_and_autograd():
    encoding = find_encoding("z-feature-map", 1, options={"data_map_func": lambda x: 3 * np.sin(x[0])})

    def derived(x):
        return encoding.row_values([x])[1]

    assert jax.grad(derived)(0.5) == pytest.approx(3 * math.cos(0.5))
    assert qml.grad(derived)(qml.numpy.array(0.5)) == pytest.approx(3 * math.cos(0.5))


def test_a_map_may_hold_a_trainable_tensor():
    def states(weight):
        return qdp.encode(X, "zz-feature-map", data_map_func=lambda x: weight * x[0] + x[-1] * weight**2)

    weight = torch.tensor(0.7, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(states, [weight], fast_mode=True, nondet_tol=1e-12)


@dataclass
class Scaled:
    """Mutable and unhashable."""

    factor: float

    def __call__(self, x):
        return self.factor * x[0]


def test_a_map_is_read_afresh_in_every_call():
    scaled = Scaled(1.0)
    for data_map in (scaled, lambda x: scaled(x)):
        for scaled.factor in (1.0, 3.0):
            expected = qdp.encode(scaled.factor * X, "z-feature-map")
            assert distance(qdp.encode(X, "z-feature-map", data_map_func=data_map), expected) < 1e-12


@pytest.mark.parametrize(
    ("data_map", "message"),
    [
        (max, "cannot branch"),
        (lambda x: math.sin(x[0]), "np.sin in place of math.sin"),
        (lambda x: np.where(x[0] > 0, 1, 2), "cannot branch"),
        (lambda x: np.cbrt(x[0]), "cannot use cbrt"),
        (lambda x: x, "one real number, got list"),
        (np.sin, "one real number, got ndarray"),
        (lambda x: None, "one real number, got NoneType"),
        (lambda x: x[0] * torch.ones(3), "one real number"),
        (lambda x: 1j * x[0], "got a complex one"),
        (lambda x: np.log(x[0] - 9), "computed from row 0 is not finite"),
    ],
)
def test_maps_that_have_no_batched_meaning_are_refused(data_map, message):
    with pytest.raises(ValueError, match=message):
        qdp.encode(X, "zz-feature-map", data_map_func=data_map)


def test_many_rows_are_derived_in_parts_or_refused(monkeypatch):
    x = torch.rand(7, 3, dtype=torch.float64, requires_grad=True)

    def states_and_gradient():
        states = qdp.encode(x, "zz-feature-map", data_map_func=np.prod)
        return states, torch.autograd.grad(states.real.sum(), x)

    whole = states_and_gradient()
    monkeypatch.setattr("qdp_plugins.encodings.data_maps.DERIVED_AT_ONCE", 20)
    torch.testing.assert_close(states_and_gradient(), whole)
    monkeypatch.setattr("qdp_plugins.runtime.memory.fits", lambda size, device: size < 1000)
    with pytest.raises(MemoryError, match="Deriving 6 angles for 7 rows"):
        states_and_gradient()
