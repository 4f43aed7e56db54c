"""A kernel matrix between the rows of two circuits."""

import math
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.gram_matrices import kinds, wide
from qdp_plugins.gram_matrices.assembly import Assembly
from qdp_plugins.gram_matrices.comparison import compare
from qdp_plugins.gram_matrices.kept import kept_points
from qdp_plugins.gram_matrices.norms import require_unit_states
from qdp_plugins.gram_matrices.ranks import Ranks
from qdp_plugins.gram_matrices.tiles import Tile, band_height, bands, tiling
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import Target
from qdp_plugins.runtime.transforms import is_traced
from qdp_plugins.torch_modes import in_transform

COPIES, TRACED_COPIES = 3, 12  # of a tile's points, at the peak
TILES_PER_RANK = 2  # at least, where the rows allow


class Gram:
    """Refuses a job that cannot be done when it is made, and does the work in `compute`.

    Without `y` the matrix is that of `x` with itself. It lands in `out`, or else in a new tensor on `home`.
    """

    def __init__(
        self,
        x: Circuit,
        y: Circuit | None,
        target: Target,
        home: torch.device,
        kind: str = "fidelity",
        gamma: float = 1.0,
        validate: bool = True,
        ranks: Ranks | None = None,
        out: Tensor | None = None,
    ) -> None:
        self.circuits = [x] if y is None else [x, y]
        self.target, self.home, self.validate, self.ranks, self.out = target, home, validate, ranks or Ranks(), out
        self.shape = x.rows, self.circuits[-1].rows
        self.dtype = target.dtype if kind == "overlap" else target.dtype.to_real()
        self.traced = is_traced(*(tensor for circuit in self.circuits for tensor in circuit.tensors))
        self._check_request()

        self.circuits = wide.without_idle_qubits(self.circuits)
        self.ranks.require_same(self.circuits, kind, gamma, target.dtype, self.traced)

        bra, ket = self.circuits[0].plan, self.circuits[-1].plan
        product, squared, rows = wide.is_product(bra) and wide.is_product(ket), kind == "fidelity", max(self.shape)
        # Projecting states leaves so little that it is done once, beforehand, and not again for each band.
        self.projects_first = kind == "projected" and not product
        self.method: Hashable  # tells this way of making points from the others
        if kind == "projected":
            for plan in () if product else (bra, ket):
                wide.bloch_route(plan, rows, target.device)  # refuses now, if it must
            embed = partial(kinds.bloch_vectors, rows=rows, target=target)
            self.space, self.method = kinds.projected_space(bra, embed, gamma), kind
        elif product:
            self.space, self.method = kinds.product_space(bra, target, squared), "product"
        elif overlaps := wide.contracted_overlaps(bra, ket, rows, target.device):
            self.space, self.method = (
                kinds.contracted_space(overlaps, bra, target, squared),
                frozenset(overlaps.ket.ends),
            )
        else:
            self.space, self.method = kinds.state_space(ket.num_qubits, target, squared), "states"
        self.height = self._band_height(self.space.row_bytes)
        self.kept: Tensor | None = None  # the points of the first columns

    def compute(self) -> Tensor:
        for circuit in self.circuits if self.validate else ():
            require_unit_states(circuit)
        if not self.traced:
            columns, embed, device = self.circuits[-1], self.space.embed, self.target.device
            method = self.method, columns.plan.num_qubits, self.target
            self.kept = kept_points(columns, method, embed, self.space.row_bytes, device, len(self.circuits) == 1)
        circuits = self.circuits
        if self.projects_first:
            circuits = [self._projected(side) for side in range(len(circuits))]
        symmetric = len(circuits) == 1
        tiles = tiling(self.shape[0], None if symmetric else self.shape[1], self.height)
        assembly = Assembly(circuits, self._tiles, tiles, self.shape, self.dtype, self.home, self.ranks, symmetric)
        return assembly.run(self.out)

    def _check_request(self) -> None:
        first, last = (self.circuits[k].plan.num_qubits for k in (0, -1))
        if first != last:
            raise ValueError(f"x and y must be encoded on the same qubits, got {first} and {last}. Pass num_qubits.")
        if self.ranks.size > 1 and in_transform():
            raise ValueError("A distributed matrix cannot be used in torch.func transforms. Call backward() instead.")
        if self.out is None:
            what = f"A {self.shape[0]:,} x {self.shape[1]:,} kernel matrix"
            remedy = "Pass fewer rows, or write it to disk with out=numpy.lib.format.open_memmap(...)."
            memory.require(self._result_bytes(), self.home, what, remedy)
        elif self.traced:
            raise ValueError("out cannot hold a result that needs gradients. Leave it out, or use torch.no_grad().")
        elif self.out.shape != self.shape or self.out.is_complex() != self.dtype.is_complex:
            raise ValueError(
                f"out must be a {'complex' if self.dtype.is_complex else 'real'} array of shape {list(self.shape)}, "
                f"got {str(self.out.dtype).removeprefix('torch.')} of shape {list(self.out.shape)}."
            )

    def _result_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def _band_height(self, row_bytes: int) -> int:
        """What the rank with the least memory can hold, and few enough rows that every rank has work."""
        device = self.target.device
        reserved = self._result_bytes() if self.out is None and self.home == device else 0
        height = band_height(self.shape, row_bytes * (TRACED_COPIES if self.traced else COPIES), reserved, device)
        if self.ranks.size > 1:
            pairs = math.prod(self.shape) * len(self.circuits) // 2
            height = min(height, max(1, math.isqrt(pairs // (TILES_PER_RANK * self.ranks.size))))
        return min(self.ranks.exchange(height))

    def _embed(self, circuit: Circuit, side: int, rows: slice) -> Tensor:
        """The points of some rows of x, which is side 0, or of y."""
        kept = self.kept if side == len(self.circuits) - 1 else None
        if kept is None or rows.start >= len(kept):
            return self.space.embed(circuit.take(rows))
        if rows.stop <= len(kept):
            return kept[rows]
        return torch.cat([kept[rows], self.space.embed(circuit.take(slice(len(kept), rows.stop)))])

    def _projected(self, side: int) -> Circuit:
        """The same rows, with their Bloch vectors in the place of their values."""

        def vectors(circuits: Sequence[Circuit], tiles: Sequence[Tile]) -> Iterator[Tensor]:
            return (self._embed(circuits[0], side, tile.rows) for tile in tiles)

        circuit = self.circuits[side]
        shape = circuit.rows, 3 * circuit.plan.num_qubits
        tiles = [Tile(rows, slice(0, shape[1])) for rows in bands(circuit.rows, self.height)]
        assembly = Assembly([circuit], vectors, tiles, shape, torch.float64, self.target.device, self.ranks)
        return Circuit(circuit.plan, circuit.rows, per_row=assembly.run())

    def _tiles(self, circuits: Sequence[Circuit], tiles: Sequence[Tile]) -> Iterator[Tensor]:
        def points(side: int, rows: slice) -> Any:
            return circuits[side].take(rows).per_row if self.projects_first else self._embed(circuits[side], side, rows)

        band: Any = None
        for k, (rows, columns) in enumerate(tiles):
            if k == 0 or rows != tiles[k - 1].rows:
                del band  # before its successor takes memory
                band = points(0, rows)
            on_diagonal = len(circuits) == 1 and rows == columns
            yield self._tile(band, None if on_diagonal else points(len(circuits) - 1, columns), tiles[k])

    def _tile(self, x: Tensor, y: Tensor | None, tile: Tile) -> Tensor:
        values = compare(self.space, x, y)
        # A bad point spoils its whole row or column.
        if self.validate and has_nan(torch.cat([values[0], values[:, 0]])):
            name, points, rows = ("x", x, tile.rows) if y is None or has_nan(x) else ("y", y, tile.columns)
            row = next((k for k, point in enumerate(points, rows.start) if has_nan(point)), rows.start)
            where = f"row {row}" if len(self.circuits) == 1 else f"row {row} of {name}"
            raise ValueError(
                f"An angle or amplitude computed from {where} is not finite. "
                "Rescale the features, or check the weights and any function of yours."
            )
        return values
