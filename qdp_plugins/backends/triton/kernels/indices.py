"""Where a tile's amplitudes are. An affine map is stored as its offset, T columns for the bits of a position within
the tile, and then columns for the bits of the tile's number."""

import triton
import triton.language as tl


@triton.jit
def place(n: tl.tensor, T: tl.constexpr, WIDE: tl.constexpr):
    """This program's row, and its tile's number within the row."""
    program = tl.program_id(0)
    outer = n - T if WIDE else 0
    return (program >> outer).to(tl.int64), program & ((1 << outer) - 1)


@triton.jit
def mapped(columns: tl.tensor, tile: tl.tensor, n: tl.tensor, TYPE: tl.constexpr, T: tl.constexpr):
    """[2^T]: where the map sends each position."""
    origin = tl.load(columns).to(TYPE)
    for k in range(n - T):
        origin ^= tl.load(columns + 1 + T + k).to(TYPE) * ((tile >> k) & 1)
    position = tl.arange(0, 1 << T)
    index = tl.zeros([1 << T], TYPE) + origin
    for k in tl.static_range(T):
        index ^= tl.where((position >> k) & 1 == 1, tl.load(columns + 1 + k).to(TYPE), 0)
    return index


@triton.jit
def state_indices(columns: tl.tensor, tile: tl.tensor, n: tl.tensor, T: tl.constexpr, WIDE: tl.constexpr):
    """Indices within the row, and which exist: the narrowest states are padded with idle qubits."""
    index = mapped(columns, tile, n, tl.int64 if WIDE else tl.int32, T)
    return index, tl.full([1 << T], 1, tl.int1) if WIDE else (index >> n) == 0
