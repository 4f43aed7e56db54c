"""Shots, drawn where the states are: from exact probabilities, or along trajectories where those would cost more."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.bridges.frameworks import Array
from qdp_plugins.caches import plan_cache
from qdp_plugins.program import Program
from qdp_plugins.program.measurements import Probabilities
from qdp_plugins.program.operations import Channel, Dynamic, If, Measure, Postselect, Unlisted, While
from qdp_plugins.program.traversal import qubits_in, walk
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.readings import draw_outcomes, uniform
from qdp_plugins.runtime.target import Target
from qdp_plugins.simulation.diagnosis import check_results, check_values
from qdp_plugins.simulation.outcomes import recorded_bits
from qdp_plugins.simulation.packing import Layout, Packed, find_layout
from qdp_plugins.simulation.preparation import find_simulation, made_static
from qdp_plugins.simulation.settings import Settings, home_of
from qdp_plugins.simulation.trajectories import find_trajectories
from qdp_plugins.torch_modes import refuse_graph

WIDEST_TRAJECTORY = 28  # a wider circuit can only be sampled through its light cones
WIDEST_EXACT = 24  # index bits, past which trajectories are preferred at any number of shots
MOST_CASES = 256  # of a condition, past which a controlled gate for each costs more than trajectories
BYTES_PER_DRAW = 32  # at the peak


class Samples(NamedTuple):
    """The shots of one measurement, on the device that drew them."""

    outcomes: Tensor  # [rows, shots] int64: bit k is the measurement's qubit k
    bits: Tensor  # [rows, shots, bits] uint8


class Draws(NamedTuple):
    samples: list[Samples]  # for each measurement
    is_batch: bool  # if not, there is one row
    kept: Tensor | None = None  # [rows, shots]: which shots passed postselection, if any could fail


@torch.no_grad()
def draw(
    program: Program,
    values: Sequence[Array],
    shots: int,
    rng: np.random.Generator,
    settings: Settings,
    fill_shots: bool = False,
) -> Draws:
    """Draws from each of the program's measurements, which are all Probabilities. Every row has draws of its own.

    The values are NumPy's or torch's. With `fill_shots`, every shot is drawn from what passes postselection.
    """
    refuse_graph("A circuit with shots")
    layout = find_layout(program, values)
    batch, target = layout.count_rows(values), settings.target(settings.precision(program, values), home_of(values))
    rows, wanted = 1 if batch is None else batch, [m for m in program.measurements if isinstance(m, Probabilities)]
    size = rows * shots * (BYTES_PER_DRAW + sum(8 + len(each.bits) for each in wanted))
    memory.require(size, target.device, f"Drawing {shots:,} shots for {rows:,} rows", "Use fewer at a time.")
    packed = layout.pack(values, rows, target.device)
    if settings.validate:
        check_values(layout, values, packed, settings.name_row)
    if rows and _prefers_trajectories(program, shots.bit_length(), fill_shots):
        outcomes, bits, kept = find_trajectories(layout).run(packed.numbers, shots, target, rng)
        samples = [Samples(drawn, bits[..., list(each.bits)]) for drawn, each in zip(outcomes, wanted)]
    else:
        samples, kept = _from_probabilities(layout, wanted, packed, shots, target, rng, fill_shots)
    if settings.validate and kept is None and shots and samples:
        check_results([samples[0].outcomes[:, :1].double().sqrt()], settings.name_row)
    return Draws(samples, batch is not None, kept)


@plan_cache
def _prefers_trajectories(program: Program, shot_bits: int, fill_shots: bool) -> bool:
    """They cost at most a state for each shot, against one state of the added qubits, or one density matrix."""
    operations = list(walk(program.operations))
    if not any(isinstance(operation, Dynamic | Channel) for operation in operations):
        return False
    if any(isinstance(operation, While) for operation in operations):
        return True
    selects = any(isinstance(operation, Measure) and operation.postselect is not None for operation in operations)
    if (selects and fill_shots) or any(isinstance(operation, Postselect) for operation in operations):
        return False
    width = len(qubits_in((*program.operations, *program.measurements)))
    cases = (operation.condition.values for operation in operations if isinstance(operation, If))
    if width <= WIDEST_TRAJECTORY and any(isinstance(each, Unlisted) or len(each) > MOST_CASES for each in cases):
        return True
    exact = made_static(program).bits
    return width <= WIDEST_TRAJECTORY and exact > width and exact >= min(width + shot_bits, WIDEST_EXACT + 1)


def _from_probabilities(
    layout: Layout,
    wanted: Sequence[Probabilities],
    packed: Packed,
    shots: int,
    target: Target,
    rng: np.random.Generator,
    fill_shots: bool,
) -> tuple[list[Samples], Tensor | None]:
    simulation = find_simulation(layout, packed.numbers.rows, target.device)
    results, chance = simulation.run(packed, target, lambda weights: draw_outcomes(weights, shots, rng), spare_states=2)
    samples = []
    for k, (drawn, each) in enumerate(zip(results, wanted)):
        if k in simulation.outcomes:
            bits = recorded_bits(drawn, simulation.outcomes[k], packed.numbers.operands, rng)
            samples.append(
                Samples(drawn.where(drawn < 0, _spelled(bits, len(each.qubits))), bits[..., len(each.qubits) :])
            )
        else:
            samples.append(Samples(drawn, drawn.new_empty(*drawn.shape, 0, dtype=torch.uint8)))
    if chance is None:
        return samples, None
    if not fill_shots:
        return samples, uniform((len(chance), shots), rng, chance.device) < chance
    if chance.isnan().any():
        raise RuntimeError("The postselected outcome has probability 0, so no shot can be filled.")
    return samples, None


def _spelled(bits: Tensor, count: int) -> Tensor:
    """The number that the first bits spell."""
    number = bits.new_zeros(bits.shape[:-1], dtype=torch.int64)
    for k in range(count):
        number |= bits[..., k].long() << k
    return number
