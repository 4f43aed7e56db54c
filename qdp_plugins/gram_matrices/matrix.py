"""A kernel matrix between the rows of two circuits."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from qdp_plugins.gram_matrices import kinds
from qdp_plugins.gram_matrices.assembly import Assembly
from qdp_plugins.gram_matrices.comparison import compare
from qdp_plugins.gram_matrices.norms import require_unit_states
from qdp_plugins.gram_matrices.ranks import Ranks
from qdp_plugins.gram_matrices.tiles import Tile, band_height, bands, tiling
from qdp_plugins.runtime import memory
from qdp_plugins.runtime.arrays import has_nan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import Target
from qdp_plugins.runtime.transforms import in_transform, is_traced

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

        n, product = x.plan.num_qubits, all(circuit.plan.is_product for circuit in self.circuits)
        # Projecting states leaves so little that it is done once, beforehand, and not again for each band.
        self.projects_first = kind == "projected" and not product
        if kind == "projected":
            embed = partial(kinds.bloch_vectors, target=target) if product else _stored_points
            self.space = kinds.projected_space(x.plan, embed, gamma)
        elif product:
            self.space = kinds.product_space(x.plan, target, squared=kind == "fidelity")
        else:
            self.space = kinds.state_space(n, target, squared=kind == "fidelity")
        self.ranks.require_same(self.circuits, kind, gamma, target.dtype, self.traced)
        self.height = self._band_height(self.space.row_bytes)
        self.projection_height = self._band_height(kinds.state_bytes(n, target)) if self.projects_first else 0

    def compute(self) -> Tensor:
        for circuit in self.circuits if self.validate else ():
            require_unit_states(circuit)
        circuits = [self._projected(circuit) for circuit in self.circuits] if self.projects_first else self.circuits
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

    def _projected(self, circuit: Circuit) -> Circuit:
        """The same rows, with their Bloch vectors in the place of their values."""

        def vectors(circuits: Sequence[Circuit], tiles: Sequence[Tile]) -> Iterator[Tensor]:
            return (kinds.bloch_vectors(circuits[0].take(tile.rows), self.target) for tile in tiles)

        shape = circuit.rows, 3 * circuit.plan.num_qubits
        tiles = [Tile(rows, slice(0, shape[1])) for rows in bands(circuit.rows, self.projection_height)]
        assembly = Assembly([circuit], vectors, tiles, shape, torch.float64, self.target.device, self.ranks)
        return Circuit(circuit.plan, circuit.rows, per_row=assembly.run())

    def _tiles(self, circuits: Sequence[Circuit], tiles: Sequence[Tile]) -> Iterator[Tensor]:
        band: Any = None
        for k, (rows, columns) in enumerate(tiles):
            if k == 0 or rows != tiles[k - 1].rows:
                del band  # before its successor takes memory
                band = self.space.embed(circuits[0].take(rows))
            on_diagonal = len(circuits) == 1 and rows == columns
            yield self._tile(band, None if on_diagonal else self.space.embed(circuits[-1].take(columns)), tiles[k])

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


def _stored_points(circuit: Circuit) -> Any:
    return circuit.per_row
