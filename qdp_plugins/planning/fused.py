"""What the planner hands a backend: layers merged into stages, and stages into blocks."""

from typing import NamedTuple

from qdp_plugins.layers.angles import Angle
from qdp_plugins.layers.bits import Affine
from qdp_plugins.layers.kinds import Dense, Exchange, Term, Word


class Spin(NamedTuple):
    """exp(-i angle (axis . sigma) / 2), for a unit axis."""

    axis: tuple[float, float, float]
    angle: Angle


Chain = tuple[Spin, ...]  # the rotations of one qubit, in order; they multiply into one SU(2) gate

NO_SPIN = Spin((0.0, 0.0, 1.0), Angle(0.0))


def is_per_row(chain: Chain) -> bool:
    return any(spin.angle.per_row for spin in chain)


class Stage(NamedTuple):
    """A Local layer (either chains or Hadamard gates), a Phase, a Permute, then joint gates. Each may be empty."""

    chains: dict[int, Chain]
    hadamards: int  # a mask
    terms: tuple[Term, ...]
    permutation: Affine | None  # where each amplitude goes
    joint: tuple[Exchange | Dense, ...] = ()  # in order


class Block(NamedTuple):
    """Stages that a backend runs as one program. None is empty, except perhaps the first of a fresh block."""

    num_qubits: int
    stages: tuple[Stage, ...]
    fresh: bool  # it starts from |0...0>, so its first Local layer is a product state
    words: tuple[Word, ...] = ()  # measured at the end

    @property
    def is_product(self) -> bool:
        if not self.fresh or self.words or len(self.stages) > 1:
            return False
        return not (self.stages[0].terms or self.stages[0].permutation or self.stages[0].joint)


def is_lossy(step: object) -> bool:
    """Whether it cannot be undone, so that the backward pass needs the state that went in."""
    return isinstance(step, Dense) and not step.unitary
