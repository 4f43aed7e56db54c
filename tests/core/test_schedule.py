"""What a schedule promises of its size, with no state at all."""

import itertools
import math
import random
from functools import reduce
from operator import or_

import pytest

from qdp_plugins.layers import Angle, Dense, Exchange, Flip, Gate, Local, Permute, Word, gates, mask_of
from qdp_plugins.planning.checkpoints import most_held, retrace
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.planning.schedule import Tiling, flipped, schedule
from qdp_plugins.planning.steps import Diagonal, Gates, Measure, Move, Product, Rotations

TILING = Tiling(tile=12, contiguous=3, lossy=12)


def scheduled(n, layers, words=(), tiling=TILING):
    (block,) = make_plan(n, layers, words).steps
    return schedule(block, tiling)


def layered(n, axes, depth):
    columns, ring = itertools.count(), Permute(tuple(Flip((q + 1) % n, q) for q in range(n)))
    turns = (tuple(Gate(a, q, Angle.at(next(columns), False)) for q in range(n) for a in axes) for _ in range(depth))
    return [layer for some in turns for layer in (Local(some), ring)]


def involved(affine):
    links = [column | 1 << qubit for qubit, column in enumerate(affine.columns) if column != 1 << qubit]
    return reduce(or_, links, affine.offset)


def test_general_rotations_become_real_ones_with_one_shared_diagonal_a_layer():
    (sweep,), _ = scheduled(12, layered(12, "ZYZ", 4))
    assert [type(step) for step in sweep.steps] == [Product, Move, Diagonal, *[Rotations, Diagonal, Move] * 3]
    assert all(step.tabulated for step in sweep.steps if isinstance(step, Diagonal))


def test_long_chains_stay_general_gates():
    (sweep,), _ = scheduled(3, layered(3, "XYZXYZ", 2))
    assert [type(step) for step in sweep.steps] == [Product, Move, Gates, Move]


def test_a_matrix_leaves_the_stage_open_on_other_qubits():
    turn = [gates.rotations("Y", [2], [Angle.at(0)])]
    (block,) = make_plan(3, [*turn, Dense((0, 1), 0), *turn, Dense((1, 0), 1), *turn]).steps
    (stage,) = block.stages
    assert len(stage.chains[2]) == 3 and len(stage.joint) == 2


def test_excitations_and_controlled_rotations_are_one_step_each():
    layers = gates.exchange("Y", (0, 1, 2, 3), Angle.at(0))
    layers += gates.controlled([gates.rotations("X", [4], [Angle.at(1)])], [0, 2], [1, 0])
    (sweep,), _ = scheduled(5, layers)
    assert [type(step) for step in sweep.steps] == [Product, Exchange, Exchange]


def test_channels_on_neighbouring_qubits_share_a_pass():
    passes, _ = scheduled(20, [Dense((q, q + 10), 0, unitary=False) for q in range(10)] * 2)
    assert len(passes) == 2


def test_many_pauli_words_take_few_passes():
    words = [Word(x << q, z << q) for q in range(22) for x, z in [(1, 0), (1, 1), (0, 1)]]
    passes, readings = scheduled(22, layered(22, "Y", 1)[:1], [*words, Word((1 << 22) - 1, 0)])
    assert len(passes) + len(readings) == 3


@pytest.mark.parametrize("seed", range(5))
def test_every_step_fits_its_tile_and_joint_gates_keep_their_order(seed):
    rng, n, layers = random.Random(seed), 30, []
    for k in range(400):
        qubits = tuple(rng.sample(range(n), 4))
        joint = rng.choice([Dense(qubits[:2], k, qubits[2:]), Exchange("Y", qubits, 3, 12, Angle.at(k))])
        layers += [joint, Permute((Flip(*rng.sample(range(n), 2)),)), gates.rotations("X", qubits, [Angle.at(k)] * 4)]
    words = [Word(rng.getrandbits(n), rng.getrandbits(n)) for _ in range(50)]
    passes, readings = scheduled(n, layers, words)
    needs = {
        Dense: lambda step: mask_of(step.targets),
        Exchange: flipped,
        Rotations: lambda step: mask_of(step.angles),
        Gates: lambda step: mask_of(step.chains),
        Move: lambda step: involved(step.destination),
        Measure: lambda step: step.x,
    }
    for sweep in (*passes, *readings):
        assert sweep.qubits.bit_count() == TILING.tile
        assert not any(needs[type(step)](step) & ~sweep.qubits for step in sweep.steps if type(step) in needs)
    steps = [step for sweep in passes for step in sweep.steps]
    for qubit in range(n):
        given, run = (
            [each for each in some if isinstance(each, Dense | Exchange) and gates.support(each) >> qubit & 1]
            for some in (layers, steps)
        )
        assert given == run


@pytest.mark.parametrize("count", [0, 1, 2, 30, 400])
@pytest.mark.parametrize("has_final", [False, True])
def test_the_walk_back_holds_the_square_root_of_the_lossy_steps(count, has_final):
    lossy = [True] * count + [False] * (count + 1)
    random.Random(count).shuffle(lossy)
    visits, held = retrace(lossy, len(lossy) * has_final), {0, len(lossy) * has_final}
    for visit in visits:
        assert visit.reads == visit.step + (visit.backward and not lossy[visit.step]) and visit.reads in held
        held = held - {visit.reads} if visit.frees else held
        held |= {visit.makes}
    assert [visit.step for visit in visits if visit.backward] == list(reversed(range(len(lossy))))
    assert most_held(visits) <= 2 * math.sqrt(count) + 1 and len(visits) <= 3 * len(lossy)
