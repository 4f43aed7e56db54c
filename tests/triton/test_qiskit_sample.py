"""Some of the Qiskit adapter's tests again, on the Triton backend."""

# ruff: noqa: F401
import pytest

from tests.qiskit.test_lowering import (
    test_clifford_gates_around_entanglers,
    test_leading_preparations,
    test_other_operations,
    test_random_circuits,
    test_standard_gates_plain_inverted_and_controlled,
)
from tests.qiskit.test_primitives import (
    circuit,
    run,
    test_bad_values_are_named,
    test_projectors,
    test_random_circuits_and_observables,
    test_sampler_without_shots_is_exact,
)

pytestmark = pytest.mark.usefixtures("on_triton")
