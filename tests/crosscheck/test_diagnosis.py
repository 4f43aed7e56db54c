"""Each common mistake, alone or with others, is named."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import qdp_plugins as qdp
from tests.encodings.samples import sample

X = sample("iqp", rows=2)[:, :3]
PHASES = torch.tensor([[0.3], [-2.0]], dtype=torch.float64).mul(1j).exp()


def encoded(x, name, **options):
    return qdp.encode(x, name, **options).cpu()


def causes(states, name, x=X, **options):
    report = qdp.crosscheck(x, name, states=states, **options)
    assert not report.ok
    assert len({comparison.causes for comparison in report.comparisons}) == 1
    return set(report.causes)


@pytest.mark.parametrize(
    ("name", "mistake", "expected"),
    [
        ("angle", lambda: encoded(X, "angle", bit_order="big"), "bit order"),
        ("angle", lambda: encoded(X, "angle-embedding", rotation="Y", bit_order="little"), "half angle"),
        ("angle", lambda: encoded(-X, "angle"), "negated angle"),
        ("angle-embedding", lambda: encoded(2 * X, "angle-embedding"), "double angle"),
        ("phase", lambda: encoded(X, "phase").conj(), "conjugation"),
        ("phase", lambda: encoded(X, "phase") * 8**0.5, "normalisation"),
        ("iqp-z", lambda: encoded(X, "iqp-z") * PHASES, "global phase"),
        ("iqp-embedding", lambda: encoded(X / 2, "iqp-embedding"), "half angle"),
        ("zz-feature-map", lambda: encoded(X, "zz-feature-map", alpha=1), "half angle"),
        ("zz-feature-map", lambda: encoded(X, "zz-feature-map", dtype="complex64").cdouble(), "precision"),
        ("amplitude", lambda: np.pad(X, ((0, 0), (0, 1))), "normalisation"),
        ("amplitude", lambda: encoded(X, "amplitude").real.half(), "precision"),
        ("amplitude", lambda: encoded(X, "amplitude").real.bfloat16(), "precision"),
    ],
)
def test_single_mistakes(name, mistake, expected):
    assert causes(mistake(), name) == {expected}


def test_angles_rounded_to_float32_are_a_matter_of_precision():
    x = 1000 * X
    assert causes(encoded(x.astype(np.float32), "phase"), "phase", x) == {"precision"}


def test_a_reversed_basis_index():
    assert causes(encoded([4, 3], "basis", num_qubits=3), "basis", [1, 6], num_qubits=3) == {"bit order"}


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.sets(st.sampled_from(["bit order", "conjugation", "global phase", "normalisation", "precision"]), min_size=1),
    st.sampled_from([None, "half angle", "double angle"]),
)
def test_combinations(mistakes, angle):
    states = encoded(
        X,
        "zz-feature-map",
        alpha={None: 2, "half angle": 1, "double angle": 4}[angle],
        bit_order="big" if "bit order" in mistakes else None,
        dtype="complex64" if "precision" in mistakes else None,
    ).cdouble()
    states = states.conj() if "conjugation" in mistakes else states
    states = states * (PHASES if "global phase" in mistakes else 1) * (3 if "normalisation" in mistakes else 1)
    assert causes(states, "zz-feature-map") == mistakes | {angle} - {None}


@pytest.mark.parametrize("scale", [1, 1000])
def test_other_faults_are_not_blamed_on_a_common_one(scale):
    x = scale * X
    for states in (encoded(x, "iqp-embedding"), encoded(x[::-1], "zz-feature-map"), np.zeros((2, 8))):
        assert causes(states, "zz-feature-map", x) == set()
    assert "none of the common ones" in str(qdp.crosscheck(x, "zz-feature-map", states=np.zeros((2, 8))))
