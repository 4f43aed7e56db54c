"""Turns layers into a plan: what to load, which steps to run, what to measure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from qdp_plugins.caches import count_plan
from qdp_plugins.layers import Dense, Fourier, Layer, Load, Local, Permute, Phase, Word, mask_of
from qdp_plugins.layers.bits import combine, transposed
from qdp_plugins.planning.fused import Block, Stage
from qdp_plugins.planning.fusion import Fuser

STAGES_PER_BLOCK = 32  # a block's gate tables exist all at once, so this keeps memory flat in depth
GATES_PER_WORD = 32  # a measured word's tables weigh about as much as this many gates

Step = Block | Dense | Fourier


@dataclass(frozen=True, eq=False)
class Plan:
    """A circuit's structure, ready to run on any backend with any numbers. Callers cache it under their own key."""

    num_qubits: int
    layers: tuple[Layer, ...]
    words: tuple[Word, ...]
    states: bool  # whether the caller wants the states, global phase included
    loads: tuple[Load, ...]
    steps: tuple[Step, ...]
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)  # backends' tables, built on first use

    @cached_property
    def has_xy_words(self) -> bool:
        return any(word.x for word in self.words)

    @cached_property
    def exposes_state(self) -> bool:
        """Whether the final state is read after the steps. Z words alone are measured within the last one."""
        return self.states or self.has_xy_words

    @property
    def is_product(self) -> bool:
        return len(self.steps) == 1 and isinstance(self.steps[0], Block) and self.steps[0].is_product

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "derived": {}}


def make_plan(num_qubits: int, layers: Iterable[Layer], words: Sequence[Word] = (), states: bool = True) -> Plan:
    layers = tuple(layers)
    count_plan(GATES_PER_WORD * len(words) + sum(map(_gate_count, layers)))
    loads = _hoisted_loads(layers)
    steps: list[Step] = []
    fuser = Fuser(num_qubits, not loads, states)
    for layer in layers:
        if isinstance(layer, Dense | Fourier):
            steps += [*_blocks(num_qubits, fuser), layer]
            fuser = Fuser(num_qubits, False, states)
        elif not isinstance(layer, Load):
            fuser.add(layer)
    steps += _blocks(num_qubits, fuser)

    if parities := tuple(word.z for word in words if not word.x):
        last = steps[-1] if steps else None
        if isinstance(last, Block):
            steps.pop()
        else:
            last = Block(num_qubits, (Stage({}, 0, (), None),), fresh=False)
        steps.append(_measuring(last, parities, keep_state=states or len(parities) < len(words)))
    return Plan(num_qubits, layers, tuple(words), states, loads, tuple(steps))


def _gate_count(layer: Layer) -> int:
    match layer:
        case Local(gates) | Phase(gates) | Permute(gates):
            return len(gates)
    return 1


def _hoisted_loads(layers: Sequence[Layer]) -> tuple[Load, ...]:
    """A Load on untouched qubits commutes with everything before it."""
    last = max((k for k, layer in enumerate(layers) if isinstance(layer, Load)), default=-1)
    used = 0
    for layer in layers[: last + 1]:
        if isinstance(layer, Load) and used & support(layer):
            raise ValueError("A Load needs qubits that no earlier layer has touched.")
        used |= support(layer)
    return tuple(layer for layer in layers if isinstance(layer, Load))


def support(layer: Layer) -> int:
    """The mask of the qubits that a layer touches."""
    match layer:
        case Local(gates):
            return mask_of(gate.qubit for gate in gates)
        case Phase(terms):
            mask = 0
            for term in terms:
                mask |= term.mask
            return mask
        case Permute(flips):
            return mask_of(qubit for flip in flips for qubit in flip if qubit is not None)
        case Dense():
            return mask_of(layer.targets + layer.controls)
    return mask_of(layer.qubits)


def _blocks(num_qubits: int, fuser: Fuser) -> list[Block]:
    stages = [stage for k, stage in enumerate(fuser.finish()) if any(stage) or (fuser.fresh and k == 0)]
    return [
        Block(num_qubits, tuple(stages[start : start + STAGES_PER_BLOCK]), fuser.fresh and start == 0)
        for start in range(0, len(stages), STAGES_PER_BLOCK)
    ]


def _measuring(block: Block, parities: tuple[int, ...], keep_state: bool) -> Block:
    """Where nobody reads the state, closing CNOTs move into the masks and cost nothing."""
    *stages, last = block.stages
    if keep_state or last.permutation is None or last.permutation.offset:
        return block._replace(parities=parities)
    rows = transposed(last.permutation.columns)
    return block._replace(
        stages=(*stages, last._replace(permutation=None)), parities=tuple(combine(rows, mask) for mask in parities)
    )
