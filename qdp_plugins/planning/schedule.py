"""Cuts a block into sweeps. A sweep is one pass over the states, and needs only a tile's worth of qubits at a time.

A Triton program and a SIMD lane each hold one tile. The backward pass runs the same sweeps mirrored.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from qdp_plugins.layers import Affine, Dense, Exchange, mask_of, qubits_of
from qdp_plugins.layers.bits import place_bits
from qdp_plugins.layers.gates import support
from qdp_plugins.planning.fused import Block, Stage, is_lossy
from qdp_plugins.planning.lowering import lowered
from qdp_plugins.planning.steps import Diagonal, Gates, Hadamards, Move, Product, TileStep
from qdp_plugins.planning.words import families, packed

MOST_STAGES = 32  # in a sweep. Its tables exist all at once, so this and the next keep memory flat in depth.
MOST_PIECES = 512
LOOKAHEAD = 128  # pieces that a sweep passes over, in search of more that it can take


class Tiling(NamedTuple):
    tile: int  # qubits in a tile: all of them, or at least four more than `contiguous`
    contiguous: int  # the lowest qubits, which every tile includes so that reads and writes fill cache lines
    matrix_qubits: int = 4  # a matrix on more targets stays outside the sweeps
    lossy: int = 0  # the most non-unitary matrices in a sweep; with 0 they too stay outside
    rewrites: bool = True  # whether there are enough amplitudes to repay the search for cheaper steps


class Sweep(NamedTuple):
    qubits: int  # the tile's, as a mask
    source: Affine | None  # the index that each amplitude is read from. It is written back to its own.
    steps: tuple[TileStep, ...]

    @property
    def is_lossy(self) -> bool:
        return any(map(is_lossy, self.steps))


class Schedule(NamedTuple):
    passes: tuple[Sweep | Dense, ...]
    readings: tuple[Sweep, ...]  # these only measure. They read the cotangent, and write it back, through `source`.


class _Piece(NamedTuple):
    """As little of a stage as can be scheduled by itself."""

    stage: int
    step: TileStep
    touches: int  # it keeps its order with other pieces on these qubits
    needs: int  # the qubits that must be in the tile


def schedule(block: Block, tiling: Tiling) -> Schedule:
    n = block.num_qubits
    pieces = deque(_pieces(block, whole=n <= tiling.tile))
    passes: list[Sweep | Dense] = []
    while pieces:
        step = pieces[0].step
        if isinstance(step, Dense) and _stays_outside(step, tiling):
            passes.append(step)
            pieces.popleft()
        else:
            passes.append(_next_sweep(pieces, n, tiling))

    measures = families(block.words)
    if passes and isinstance(last := passes[-1], Sweep):
        passes[-1] = last._replace(steps=(*last.steps, *(each for each in measures if not each.x & ~last.qubits)))
        measures = [each for each in measures if each.x & ~last.qubits]
    groups = packed(measures, n, tiling.tile, tiling.contiguous)
    readings = tuple(Sweep(_filled(qubits, n, tiling), source, steps) for qubits, source, steps in groups)
    return Schedule(tuple(passes), readings)


def flipped(layer: Exchange) -> int:
    """The mask of the qubits in which the two patterns differ."""
    return place_bits(layer.zero ^ layer.one, layer.qubits)


def _stays_outside(layer: Dense, tiling: Tiling) -> bool:
    return len(layer.targets) > tiling.matrix_qubits or not (layer.unitary or tiling.lossy)


def _filled(qubits: int, num_qubits: int, tiling: Tiling) -> int:
    """Makes up a whole tile with the lowest qubits left."""
    return qubits | mask_of(qubits_of((1 << num_qubits) - 1 & ~qubits)[: tiling.tile - qubits.bit_count()])


def _next_sweep(pieces: deque[_Piece], num_qubits: int, tiling: Tiling) -> Sweep:
    """Takes every piece that fits the tile and does not wait for one that was passed over."""
    everything, qubits = (1 << num_qubits) - 1, (1 << min(num_qubits, tiling.contiguous)) - 1
    source: Affine | None = None
    taken: list[_Piece] = []
    passed: list[_Piece] = []
    touched = blocked = lossy = 0
    last_stage = pieces[0].stage + MOST_STAGES
    while pieces and pieces[0].stage < last_stage and blocked != everything:
        piece = pieces.popleft()
        step = piece.step
        is_ready = not piece.touches & blocked
        if isinstance(step, Dense):
            is_ready = is_ready and not _stays_outside(step, tiling) and (step.unitary or lossy < tiling.lossy)
        if is_ready and (qubits | piece.needs).bit_count() <= tiling.tile:
            taken.append(piece)
            qubits, touched, lossy = qubits | piece.needs, touched | piece.touches, lossy + is_lossy(step)
        elif is_ready and isinstance(step, Move) and not piece.touches & touched:
            source = step.destination.inverse() if source is None else source.after(step.destination.inverse())
        else:
            passed.append(piece)
            blocked |= piece.touches
        if len(taken) == MOST_PIECES or len(passed) == LOOKAHEAD:
            break
    pieces.extendleft(reversed(passed))
    qubits = _filled(qubits, num_qubits, tiling)
    return Sweep(qubits, source, tuple(lowered(_rejoined(taken), qubits, tiling.rewrites)))


def _rejoined(pieces: Iterable[_Piece]) -> Iterator[TileStep]:
    """The gates that were taken from one stage are rewritten together."""
    for (_, are_gates), group in groupby(pieces, lambda piece: (piece.stage, isinstance(piece.step, Gates))):
        steps = [piece.step for piece in group]
        if are_gates:
            yield Gates({q: chain for step in steps if isinstance(step, Gates) for q, chain in step.chains.items()})
        else:
            yield from steps


def _pieces(block: Block, whole: bool) -> Iterator[_Piece]:
    """With `whole`, the state is one tile and no layer needs to be split."""
    everything = (1 << block.num_qubits) - 1
    for k, stage in enumerate(block.stages):
        if block.fresh and k == 0:
            yield _Piece(k, Product(stage.chains, stage.hadamards), everything, 0)
            stage = stage._replace(chains={}, hadamards=0)
        yield from _whole_layers(k, stage, everything) if whole else _split_layers(k, stage)
        for layer in stage.joint:
            needs = flipped(layer) if isinstance(layer, Exchange) else mask_of(layer.targets)
            yield _Piece(k, layer, support(layer), needs)


def _whole_layers(k: int, stage: Stage, everything: int) -> Iterator[_Piece]:
    steps: list[TileStep] = [Gates(stage.chains), Hadamards(stage.hadamards), Diagonal(stage.terms)]
    steps += [Move(stage.permutation)] if stage.permutation else []
    return (_Piece(k, step, everything, everything) for step, filled in zip(steps, stage) if filled)


def _split_layers(k: int, stage: Stage) -> Iterator[_Piece]:
    for qubit, chain in stage.chains.items():
        yield _Piece(k, Gates({qubit: chain}), 1 << qubit, 1 << qubit)
    for qubit in qubits_of(stage.hadamards):
        yield _Piece(k, Hadamards(1 << qubit), 1 << qubit, 1 << qubit)
    if stage.terms:
        for j, part in enumerate(_connected(mask for mask, _ in stage.terms) or [0]):
            terms = tuple(term for term in stage.terms if term.mask & part or not (term.mask or j))
            yield _Piece(k, Diagonal(terms), part, 0)
    if stage.permutation:
        columns, offset = stage.permutation
        links = [column | 1 << q for q, column in enumerate(columns) if column != 1 << q or offset >> q & 1]
        for part in _connected(links):
            own = tuple(column if part >> q & 1 else 1 << q for q, column in enumerate(columns))
            yield _Piece(k, Move(Affine(own, offset & part)), part, part)


def _connected(masks: Iterable[int]) -> list[int]:
    """The sets of qubits that the masks link together."""
    parts: list[int] = []
    for mask in filter(None, masks):
        parts = [part for part in parts if not part & mask] + [mask | sum(part for part in parts if part & mask)]
    return sorted(parts)
