"""The passes that fuse gates and find light cones. Only the last test needs a state."""

import pytest
from torch.testing import assert_close

from qdp_plugins.encodings import find_encoding
from qdp_plugins.layers import Angle, Dense, Flip, Gate, Load, Local, Permute, Word, gates, mask_of, qubits_of
from qdp_plugins.layers.noise import Superoperator
from qdp_plugins.passes.actions import Action, to_actions, to_layers
from qdp_plugins.passes.cones import LightCones
from tests.core.reference import simulate
from tests.routes.circuits import brickwork, ladder, local_circuit, tilted

ANGLE = Angle.at(0)


def x(*qubits):
    return Word(mask_of(qubits), 0)


def z(*qubits):
    return Word(0, mask_of(qubits))


def reach(n, layers, operator):
    """The qubits of each independent part."""
    return sorted(qubits_of(cone.qubits) for cone in LightCones(n, to_actions(layers), operator).parts(operator))


def cx_p_cx(*qubits):
    down = Permute(tuple(map(Flip, qubits[1:], qubits)))
    return [down, Local((Gate("Z", qubits[-1], ANGLE),)), *gates.inverse([down])]


def test_a_ladder_is_one_term():
    assert to_actions(cx_p_cx(3, 900, 4, 17)) == [Action("Z", (3, 4, 17, 900), ANGLE)]


def test_a_turn_inside_a_ladder_keeps_its_cnots():
    cnot = Permute((Flip(1, 0),))
    for between in (Local((Gate("X", 0, ANGLE),)), Local((Gate("H", 1),)), Permute((Flip(2, 1),))):
        assert len(to_actions([cnot, between, cnot])) == 3


@pytest.mark.parametrize("reps", [1, 2, 3])
def test_diagonal_gates_widen_a_cone_only_by_their_own_reach(reps):
    n = 200
    named = find_encoding("zz-feature-map", n, options={"entanglement": "linear", "reps": reps}).layers
    as_gates = [gates.hadamards(range(n)), *(layer for k in range(n - 1) for layer in cx_p_cx(k, k + 1))] * reps
    for layers in (named, as_gates):
        assert reach(n, layers, x(100)) == [list(range(100 - reps, 101 + reps))]
        assert reach(n, layers, z(100)) == [list(range(101 - reps, 100 + reps))]


@pytest.mark.parametrize("letter", "XY")
def test_so_do_commuting_gates_in_another_basis(letter):
    couplings = [layer for k in range(49) for layer in gates.pauli_rotation(2 * letter, [k, k + 1], ANGLE)]
    assert reach(50, [tilted(50), *couplings], z(20)) == [[19, 20, 21]]


def test_a_cnot_carries_z_to_its_control_and_x_to_its_target():
    assert reach(9, [ladder(9)], z(4)) == [[0, 1, 2, 3, 4]]
    assert reach(9, [ladder(9)], x(4)) == [[4, 5]]


def test_far_qubits_are_separate_parts():
    assert reach(100, brickwork(100, 1), z(0, 50, 51, 99)) == [[0, 1], [50, 51], [98, 99]]
    assert reach(100, brickwork(100, 1), z()) == []


def test_what_does_not_come_apart():
    layers = [Load((0, 7), 0), Dense((1, 2), 1, controls=(0,)), Superoperator((2, 3), 2), Superoperator((5, 6), 2)]
    assert reach(9, layers, z(3)) == [[0, 1, 2, 3, 7]]
    assert reach(9, layers, z(0)) == [[0, 7]]
    assert reach(9, [*layers, Dense((5,), 3, unitary=False)], z(0)) == [[0, 7], [5, 6]]


@pytest.mark.parametrize("seed", range(25))
def test_fusing_keeps_the_state_and_its_global_phase(seed):
    layers, (per_row, shared, *raw), finished = local_circuit(seed, n=4, rows=2)
    mirrored = gates.inverse([layer for layer in layers[-4:] if not isinstance(layer, Load)])
    layers, numbers = [*layers, *mirrored], (2, per_row, shared, finished(*raw))
    assert_close(simulate(4, to_layers(to_actions(layers)), *numbers), simulate(4, layers, *numbers))
