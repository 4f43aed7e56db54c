"""Overlaps of thin circuits' states, for all pairs of two sets of rows at once."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from qdp_plugins.passes.actions import Action
from qdp_plugins.routes.chunks import in_chunks
from qdp_plugins.routes.contraction.evaluation import Evaluation
from qdp_plugins.routes.contraction.kets import Ket
from qdp_plugins.routes.contraction.nodes import MOST_INDICES, OTHER_ROWS, PAIRS, ROWS, Node
from qdp_plugins.routes.contraction.orders import along_couplings, best_tree, patches
from qdp_plugins.routes.costs import Workload
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.circuit import Numbers
from qdp_plugins.runtime.target import Target
from qdp_plugins.runtime.transforms import is_traced

CPU_ENTRIES, GPU_ENTRIES = 1 << 20, 1 << 25  # in the tensors of a block of pairs; on the CPU, what stays in cache
ENTRY_BYTES = torch.complex128.itemsize


class Overlaps:
    """A row's point is the entries of its ket's sites, side by side."""

    def __init__(self, bra: Ket, ket: Ket, evaluation: Evaluation) -> None:
        self.bra, self.ket, self.evaluation = bra, ket, evaluation
        self.pair_entries = max(1, evaluation.entries(PAIRS, all_kept=True))  # that autograd holds for each pair
        self._live_entries = max(1, evaluation.entries(PAIRS, all_kept=False))
        self.row_bytes = ENTRY_BYTES * max(evaluation.entries(rows, all_kept=False) for rows in (ROWS, OTHER_ROWS))

    def cost(self, workload: Workload) -> float:
        """For `workload.rows` rows on each side."""
        return self.evaluation.cost(workload) + 2 * self.ket.evaluation.cost(workload)

    def points(self, ket: Ket, numbers: Numbers, target: Target) -> Tensor:
        """[rows, entries], for `self.bra` or `self.ket`."""
        row_bytes = ENTRY_BYTES * ket.evaluation.entries(ROWS, is_traced(*numbers.tensors))
        return in_chunks(partial(_points, ket, target=target), numbers, row_bytes, target.device)[0]

    def between(self, bras: Tensor, kets: Tensor) -> Tensor:
        """[bras, kets] from their points, differentiably."""
        memory.require(ENTRY_BYTES * self._live_entries, bras.device, "One overlap", "Use fewer layers.")
        pairs = max(1, (CPU_ENTRIES if bras.is_cpu else GPU_ENTRIES) // self._live_entries)
        width = min(len(kets), max(8 * math.isqrt(pairs), pairs // len(bras)), pairs)  # the innermost axis
        columns = [_sites(self.ket, part, ROWS) for part in kets.tensor_split(-(-len(kets) // width))]
        strips = []
        for part in bras.tensor_split(-(-len(bras) // (pairs // width))):
            sites = _sites(self.bra, part.conj_physical(), OTHER_ROWS)
            strips.append(torch.cat([self.evaluation.run([*sites, *others])[0] for others in columns], 1))
        return torch.cat(strips)


def plan_overlaps(
    num_qubits: int, bra: Sequence[Action], ket: Sequence[Action], workload: Workload, limit: int = MOST_INDICES
) -> Overlaps | None:
    """None if a tensor would have more than `limit` indices."""
    if not all(Ket.can_hold(action, limit) for side in (bra, ket) for action in side):
        return None
    if any(_planned(0, patch, patch, workload, limit) is None for patch in patches(ket) if patch):
        return None
    return _planned(num_qubits, bra, ket, workload, limit)


def _planned(
    num_qubits: int, bra_actions: Sequence[Action], actions: Sequence[Action], workload: Workload, limit: int
) -> Overlaps | None:
    line = along_couplings([*actions, *bra_actions]) or list(range(min(1, num_qubits)))  # idle qubits contribute 1
    ket = Ket(line, actions)
    bra = ket if bra_actions is actions else Ket(line, bra_actions)
    common = {bra.ends[qubit]: index for qubit, index in ket.ends.items()}
    sites = [Node(tuple(common.get(index, ~index) for index in site.indices), OTHER_ROWS) for site in bra.sites]
    sites += [Node(site.indices, ROWS) for site in ket.sites]
    qubits = ket.qubits | {~index: qubit for index, qubit in bra.qubits.items()}
    root = best_tree(sites, qubits, line, limit, workload)
    return None if root is None else Overlaps(bra, ket, Evaluation(sites, [root]))


def _points(ket: Ket, numbers: Numbers, target: Target) -> list[Tensor]:
    sites = ket.evaluate(numbers, target)
    return [torch.cat([site.flatten(0, -2).expand(-1, numbers.rows) for site in sites]).T]


def _sites(ket: Ket, points: Tensor, rows: int) -> list[Tensor]:
    lanes = (1, len(points)) if rows == ROWS else (len(points), 1)
    parts = points.T.contiguous().split([1 << len(site.indices) for site in ket.sites])
    return [part.view(*[2] * len(site.indices), *lanes) for part, site in zip(parts, ket.sites)]
