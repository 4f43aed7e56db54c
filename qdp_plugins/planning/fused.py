"""What the planner hands a backend: runs of Local, Phase and Permute layers, merged into stages."""

from typing import NamedTuple

from qdp_plugins.layers.angles import Angle
from qdp_plugins.layers.bits import Affine
from qdp_plugins.layers.kinds import Term


class Spin(NamedTuple):
    """exp(-i angle (axis . sigma) / 2), for a unit axis."""

    axis: tuple[float, float, float]
    angle: Angle


Chain = tuple[Spin, ...]  # the rotations of one qubit, in order; they multiply into one SU(2) gate

NO_SPIN = Spin((0.0, 0.0, 1.0), Angle(0.0))


def is_per_row(chain: Chain) -> bool:
    return any(spin.angle.per_row for spin in chain)


class Stage(NamedTuple):
    """A Local layer (either chains or Hadamard gates), then a Phase, then a Permute. Each may be empty."""

    chains: dict[int, Chain]
    hadamards: int  # a mask
    terms: tuple[Term, ...]
    permutation: Affine | None  # where each amplitude goes


class Block(NamedTuple):
    """Stages that a backend runs as one program."""

    num_qubits: int
    stages: tuple[Stage, ...]
    fresh: bool  # it starts from |0...0>, so its first Local layer is a product state
    parities: tuple[int, ...] = ()  # masks of the Z words to measure at the end

    @property
    def is_product(self) -> bool:
        first, *rest = self.stages
        return self.fresh and not (rest or first.terms or first.permutation or self.parities)
