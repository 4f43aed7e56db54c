"""Turns layers into a plan: what to load, which steps to run, what to measure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from qdp_plugins.caches import count_plan
from qdp_plugins.layers import Dense, Exchange, Fourier, Layer, Load, Local, Permute, Phase, Word
from qdp_plugins.layers.bits import combine, transposed
from qdp_plugins.layers.gates import expanded, support
from qdp_plugins.planning.fused import Block, Chain, Stage
from qdp_plugins.planning.fusion import AXES, Fuser

JOINT_TARGETS = 4  # a matrix on more is a step of its own, for a library's matrix product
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
    derived: dict[Any, Any] = field(default_factory=dict, repr=False)  # backends' programs, built on first use

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """What follows the loads. The last is a Block if there are words, and it measures them."""
        steps: list[Step] = []
        fuser = Fuser(self.num_qubits, not self.loads, self.states)
        for layer in self.layers:
            if isinstance(layer, Fourier) or (isinstance(layer, Dense) and len(layer.targets) > JOINT_TARGETS):
                steps += [*self._finished(fuser), layer]
                fuser = Fuser(self.num_qubits, False, self.states)
            elif not isinstance(layer, Load):
                fuser.add(layer)
        return (*steps, *self._finished(fuser, self.words))

    def _finished(self, fuser: Fuser, words: tuple[Word, ...] = ()) -> list[Block]:
        block = Block(self.num_qubits, tuple(fuser.finish()), fuser.fresh, words)
        if words and block.stages and not self.states:
            block = _without_closing_flips(_without_closing_phases(block))
            if not any(block.stages[-1]) and len(block.stages) > block.fresh:
                block = block._replace(stages=block.stages[:-1])
        return [block] if block.stages or words else []

    @property
    def is_fused(self) -> bool:
        """Whether it is at most one Load and one Block, which the CPU's kernels run in one call."""
        return len(self.loads) <= 1 and len(self.steps) <= 1 and all(isinstance(step, Block) for step in self.steps)

    @cached_property
    def matrices(self) -> frozenset[int]:
        """The operands that Dense layers read."""
        return frozenset(layer.operand for layer in self.layers if isinstance(layer, Dense))

    @property
    def is_product(self) -> bool:
        return len(self.steps) == 1 and isinstance(self.steps[0], Block) and self.steps[0].is_product

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "derived": {}}


def make_plan(num_qubits: int, layers: Iterable[Layer], words: Sequence[Word] = (), states: bool = True) -> Plan:
    layers = tuple(layers)
    count_plan(GATES_PER_WORD * len(words) + sum(map(_gate_count, layers)))
    return Plan(num_qubits, layers, tuple(words), states, _hoisted_loads(layers))


def without_joint_gates(block: Block) -> list[Block | Dense]:
    """The block's gates as plain stages, cut at each matrix. Its words are left out."""
    runs: list[list[Stage]] = [[]]
    matrices: list[Dense] = []
    for stage in block.stages:
        runs[-1].append(stage._replace(joint=()))
        for layer in stage.joint:
            if isinstance(layer, Exchange):
                fuser = Fuser(block.num_qubits, fresh=False, keep_global_phase=True)
                for part in expanded(layer):
                    assert isinstance(part, Local | Phase | Permute)
                    fuser.add(part)
                runs[-1] += fuser.finish()
            else:
                runs.append([])
                matrices.append(layer)
    steps: list[Block | Dense] = []
    for k, run in enumerate(runs):
        fresh = block.fresh and k == 0
        if stages := tuple(stage for j, stage in enumerate(run) if any(stage) or (fresh and j == 0)):
            steps.append(Block(block.num_qubits, stages, fresh))
        steps += matrices[k : k + 1]
    return steps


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


def _without_closing_phases(block: Block) -> Block:
    """Z words do not see the phases that end a circuit, which spares a whole diagonal."""
    *stages, last = block.stages
    if last.joint or any(word.x for word in block.words) or any(term.angle.slots for term in last.terms):
        return block

    def shortened(chain: Chain) -> Chain:
        end = max((k + 1 for k, spin in enumerate(chain) if spin.axis != AXES["Z"]), default=len(chain))
        # A value that is not finite must still spoil its row. Times 0, it joins the phases before the chain.
        return *(spin._replace(angle=spin.angle * 0) for spin in chain[end:] if spin.angle.slots), *chain[:end]

    chains = {qubit: shortened(chain) for qubit, chain in last.chains.items()}
    return block._replace(stages=(*stages, last._replace(chains=chains, terms=())))


def _without_closing_flips(block: Block) -> Block:
    """Where nobody reads the state, closing CNOTs move into the masks of Z words and cost nothing."""
    *stages, last = block.stages
    if last.permutation is None or last.permutation.offset or last.joint or any(word.x for word in block.words):
        return block
    rows = transposed(last.permutation.columns)
    words = tuple(Word(0, combine(rows, word.z)) for word in block.words)
    return block._replace(stages=(*stages, last._replace(permutation=None)), words=words)
