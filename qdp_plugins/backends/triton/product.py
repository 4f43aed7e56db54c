"""A block that only makes a product state, in one launch."""

import numpy as np
from torch import Tensor, view_as_real

from qdp_plugins.backends import Needs, Numbers, Outcome, Program, Sums, Trail
from qdp_plugins.backends.tensors import in_use, table
from qdp_plugins.backends.triton.kernels.product import product
from qdp_plugins.backends.triton.launch import blocks, kernel_for
from qdp_plugins.backends.triton.sweeps import Sweeps, ValuePointers
from qdp_plugins.backends.triton.tables import chain_words
from qdp_plugins.planning.fused import Chain


class ProductState(Program):
    """One warp to a program, so that the factors travel by shuffles: 4 amplitudes a thread, written 32 times.

    `sweeps` does the same work, and gives the gradients.
    """

    def __init__(self, chains: dict[int, Chain], sweeps: Sweeps) -> None:
        self.sweeps, self.num_qubits = sweeps, sweeps.leg.num_qubits
        n, tile = self.num_qubits, sweeps.leg.shape.tile
        words, self.depth = chain_words([chains.get(qubit, ()) for qubit in range(n)])
        self.table = table(words, np.int64, sweeps.device)
        low = min(n, 7, tile - 2 if sweeps.outer else n)
        high = min(n - low, 5, tile - low if sweeps.outer else n)
        self.rows_at_once, self.outer = 1 if high else 128 >> low, n - low - high
        lanes = max(2, 1 << (n - 1).bit_length())
        self.kernel = kernel_for(product, (self.rows_at_once, lanes, low, high), sweeps.device, num_warps=1)

    def warm_up(self, numbers: Numbers) -> None:
        self.sweeps.warm_up(numbers)

    def forward(self, numbers: Numbers, state: Tensor | None, keep: bool) -> Outcome:
        rows, values = numbers.rows, ValuePointers.of(numbers, self.sweeps.no_reals)
        state, programs = self.sweeps.new_states(rows), blocks(rows, self.rows_at_once) << self.outer
        in_use(self.sweeps.device, self.table)
        dtypes = state.dtype, values.per_row.dtype, values.shared.dtype
        self.kernel(programs, dtypes, self.table, self.num_qubits, self.depth, rows, *values, view_as_real(state))
        return Outcome(state, None)

    def backward(self, numbers: Numbers, trail: Trail, sums: Sums, carry: bool) -> None:
        self.sweeps.backward(numbers, trail, sums, carry)

    def needs(self, rows: int, backward: bool) -> Needs:
        return self.sweeps.needs(rows, backward) if backward else {}
