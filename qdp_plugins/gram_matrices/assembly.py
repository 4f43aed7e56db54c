"""Puts a matrix together from tiles. Ranks share them, and the backward pass computes each again."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.backends.tensors import empty
from qdp_plugins.gram_matrices.derivatives import map_in_turn, pull_back
from qdp_plugins.gram_matrices.ranks import Ranks
from qdp_plugins.gram_matrices.tiles import Tile
from qdp_plugins.progress import progress
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.transforms import is_traced, no_forward_mode


@dataclass
class Assembly:
    circuits: Sequence[Circuit]
    compute: Callable[[Sequence[Circuit], Sequence[Tile]], Iterator[Tensor]]  # these tiles, differentiably
    tiles: Sequence[Tile]
    shape: tuple[int, int]
    dtype: torch.dtype
    home: torch.device  # of the result
    ranks: Ranks
    mirrored: bool = False  # whether a tile off the diagonal also fills its conjugate transpose's place

    def run(self, out: Tensor | None = None) -> Tensor:
        if len(self.tiles) == self.ranks.size == 1 and out is None:
            return next(self.compute(self.circuits, self.tiles)).to(self.home, self.dtype)
        tensors = [tensor for circuit in self.circuits for tensor in circuit.tensors]
        return _Assemble.apply(self, *tensors) if is_traced(*tensors) else self.fill(tensors, out)

    def fill(self, tensors: Sequence[Tensor], out: Tensor | None = None) -> Tensor:
        result = empty(*self.shape, self.dtype, self.home) if out is None else out
        own = self.compute(self._holding(tensors), self._shares()[self.ranks.rank])
        for tiles in self._rounds("Kernel matrix"):
            shared = self.ranks.share(next(own, None), [tile and tile.shape for tile in tiles], self.dtype)
            for tile, values in zip(tiles, shared):
                if tile is not None:
                    values = values.to(self.dtype)
                    result[tile.rows, tile.columns].copy_(values)
                    if self.mirrored and tile.rows != tile.columns:
                        result[tile.columns, tile.rows].copy_(values.mH.contiguous())
        return result

    def gradients(self, tensors: Sequence[Tensor], wanted: Sequence[int], grad: Tensor) -> list[Tensor]:
        """Of the wanted tensors, from this rank's tiles."""
        chosen = [tensors[k] for k in wanted]

        def pull(tile: Tile) -> Sequence[Tensor]:
            def compute(*some: Tensor) -> Tensor:
                new = dict(zip(wanted, some))
                return next(self.compute(self._holding([new.get(k, t) for k, t in enumerate(tensors)]), [tile]))

            seed = grad[tile.rows, tile.columns]
            if self.mirrored and tile.rows != tile.columns:
                seed = seed + grad[tile.columns, tile.rows].mH
            return pull_back(compute, chosen, seed)

        sums = [torch.zeros_like(tensor) for tensor in chosen]
        for tiles in self._rounds("Kernel gradient"):
            if (tile := tiles[self.ranks.rank]) is not None:
                sums = [total + part for total, part in zip(sums, pull(tile))]
            self.ranks.exchange()
        return sums

    def _shares(self) -> list[Sequence[Tile]]:
        """A run of neighbouring tiles for each rank, so that it encodes few bands."""
        count, size = len(self.tiles), self.ranks.size
        return [self.tiles[count * rank // size : count * (rank + 1) // size] for rank in range(size)]

    def _rounds(self, label: str) -> Iterator[tuple[Tile | None, ...]]:
        """A tile for each rank at a time, so that none waits long to learn of a failure."""
        with progress(len(self.tiles), label, "tiles", show=self.ranks.rank == 0) as advance:
            for tiles in zip_longest(*self._shares()):
                yield tiles
                advance(len(tiles) - tiles.count(None))

    def _holding(self, tensors: Sequence[Tensor]) -> list[Circuit]:
        """The circuits, with these tensors in the places of their own."""
        given = iter(tensors)
        return [
            circuit._replace(
                per_row=None if circuit.per_row is None else next(given),
                shared=None if circuit.shared is None else next(given),
                operands=tuple(next(given) for _ in circuit.operands),
            )
            for circuit in self.circuits
        ]


class _Assemble(torch.autograd.Function):
    jvp = staticmethod(no_forward_mode)  # type: ignore[assignment]

    @staticmethod
    def forward(assembly: Assembly, *tensors: Tensor) -> Tensor:
        return assembly.fill(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.assembly = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        assembly, tensors, ranks = ctx.assembly, ctx.saved_tensors, ctx.assembly.ranks
        wanted = [k for k, want in enumerate(ctx.needs_input_grad[1:]) if want]
        if ranks.size == 1:
            grads = assembly.gradients(tensors, wanted, grad)
        else:
            with ranks.together():
                if torch.is_grad_enabled():
                    raise ValueError("A distributed matrix has first derivatives only. Leave create_graph off.")
                # As in DistributedDataParallel, the loss is the mean of the ranks' losses.
                grad = ranks.total(grad).div_(ranks.size)
                grads = [ranks.total(part) for part in assembly.gradients(tensors, wanted, grad)]
        return None, *map(dict(zip(wanted, grads)).get, range(len(tensors)))

    @staticmethod
    def vmap(info: Any, dims: tuple[Any, ...], assembly: Assembly, *tensors: Tensor) -> tuple[Tensor, int]:
        return map_in_turn(lambda *some: _Assemble.apply(assembly, *some), info.batch_size, dims[1:], *tensors)
