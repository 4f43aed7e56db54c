"""Some of the PennyLane adapter's tests again, on the Triton backend."""

# ruff: noqa: F401
import pytest

from tests.pennylane.conftest import rng
from tests.pennylane.test_embedding import test_in_mid_circuit, test_states_equal_encode_on_every_device
from tests.pennylane.test_layer import test_bad_rows_are_named_in_every_call
from tests.pennylane.test_measurements import (
    test_impossible_postselection_gives_nan_and_not_noise,
    test_mid_circuit_measurements,
    test_observables,
    test_other_measurements,
)
from tests.pennylane.test_operations import (
    test_amplitudes_anywhere,
    test_gradient_of_a_batch_of_matrices,
    test_named_gates,
    test_other_operations,
    test_templates,
    test_wire_order,
)
from tests.pennylane.test_shots import test_samples_follow_the_wires_and_share_their_draws
from tests.pennylane.test_special_values import test_amplitudes_of_zero

pytestmark = pytest.mark.usefixtures("on_triton")
