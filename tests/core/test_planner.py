"""What the planner promises of a plan's size. test_execution.py checks that the meaning is kept."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qdp_plugins.bridges.torch.execution import execute
from qdp_plugins.encodings import find_encoding
from qdp_plugins.layers import Affine, Angle, Flip, Gate, Load, Local, Permute, Term, Word, gates
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.planning.schedule import Tiling, schedule
from qdp_plugins.planning.steps import Rotations
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import resolve_target


def stages(plan):
    return [stage for block in plan.steps for stage in block.stages]


def cnot(control, target):
    return Permute((Flip(target, control),))


def one(name, qubit, column=0):
    return Local((Gate(name, qubit, Angle.at(column)),))


def test_a_cnot_ladder_around_a_rotation_is_one_term():
    ladder = [cnot(0, 1), cnot(1, 2)]
    (stage,) = stages(make_plan(3, [gates.hadamards(range(3)), *ladder, one("Z", 2), *ladder[::-1]]))
    assert stage.terms == (Term(0b111, Angle.at(0)),) and stage.permutation is None


def test_gates_written_one_by_one_make_one_stage_per_layer():
    layer = [*(one(axis, q) for q in range(5) for axis in "ZYZ"), *(cnot(q, (q + 1) % 5) for q in range(5))]
    planned = stages(make_plan(5, layer * 7))
    assert len(planned) == 7 and all(len(stage.chains) == 5 and not stage.terms for stage in planned)


def test_closing_cnots_move_into_the_measured_masks():
    (block,) = make_plan(2, [one("Y", 0), cnot(0, 1)], [Word(0, 0b10)], states=False).steps
    assert block.words == (Word(0, 0b11),) and block.stages[0].permutation is None


@pytest.mark.parametrize("name", ["angle", "phase", "iqp-z", "angle-embedding", "z-feature-map"])
def test_encodings_without_entanglement_are_product_states(name):
    assert find_encoding(name, 6).plan.is_product


def test_a_load_needs_fresh_qubits():
    assert make_plan(2, [one("Y", 0), Load((1,), 0)]).loads
    with pytest.raises(ValueError, match="no earlier layer"):
        make_plan(2, [one("Y", 0), Load((0,), 0)])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.permutations(range(6))), st.integers(0, 63))
def test_an_affine_map_s_inverse_undoes_it(orders, offset):
    columns = [1 << k for k in range(6)]
    for first, second, *_ in orders:
        columns[first] ^= columns[second]
    affine = Affine(tuple(columns), offset)
    assert [affine.inverse()(affine(index)) for index in range(64)] == list(range(64))
    assert affine.inverse().after(affine) == Affine.identity(6)


def test_z_words_need_no_closing_phases():
    qubits = range(3)
    rot = [gates.rotations(axis, qubits, (Angle.at(3 * k + q) for q in qubits)) for k, axis in enumerate("ZYZ")]
    layers = [gates.hadamards(qubits), Permute((Flip(0, 1), Flip(1, 2))), *rot]

    def last_gates(word, states):
        (block,) = make_plan(3, layers, [word], states).steps
        return type(schedule(block, Tiling(3, 0)).passes[-1].steps[-2])

    assert last_gates(Word(0, 3), states=False) is Rotations
    assert Rotations not in (last_gates(Word(0, 3), states=True), last_gates(Word(1, 2), states=False))
    values = torch.ones(2, 9).index_put((torch.tensor(0), torch.tensor(8)), torch.tensor(torch.inf))
    circuit = Circuit(make_plan(3, layers, [Word(0, 1)], states=False), 2, values)
    assert execute(circuit, resolve_target()).expectations.isnan().flatten().tolist() == [True, False]
