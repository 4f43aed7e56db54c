"""Where a tile's amplitudes are. An affine map is stored as its offset, T columns for the bits of a position within
the tile, and then columns for the bits of the tile's number."""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.tile import bit, by_thread, flat

PADDED_TO = tl.constexpr(7)  # the qubits of a warp's worth, the smallest tile
SIDES_SHIFT = tl.constexpr(12)  # a thread's entry for a gather is its origin, with its sides above that


@triton.jit
def place(n: tl.tensor, T: tl.constexpr, WIDE: tl.constexpr):
    """This program's row, and its tile's number within the row."""
    program = tl.program_id(0)
    outer = n - T if WIDE else 0
    return (program >> outer).to(tl.int64), program & ((1 << outer) - 1)


@triton.jit
def mapped(columns: tl.tensor, tile: tl.tensor, n: tl.tensor, SIZES: tl.constexpr, WIDE: tl.constexpr):
    """A cube: where the map sends each position."""
    T: tl.constexpr = SIZES[0]
    G: tl.constexpr = SIZES[1]
    TYPE: tl.constexpr = tl.int64 if WIDE else tl.int32
    offset = tl.load(columns)
    # This adds 0. Otherwise the compiler keeps the threads' bits in registers for a whole sweep, and spills.
    threads, index = by_thread(G, 1 << (T - G)) + (offset >> 62).to(tl.int32), offset.to(TYPE)
    if WIDE:
        for k in range(n - T):
            index ^= tl.load(columns + 1 + T + k) * ((tile >> k) & 1)
    for k in tl.static_range(T - G):
        index ^= tl.where((threads >> k) & 1 == 1, tl.load(columns + 1 + k).to(TYPE), 0)
    for axis in tl.static_range(G):
        index ^= bit(G, axis) * tl.load(columns + T - axis).to(TYPE)
    return index


@triton.jit
def state_indices(columns: tl.tensor, tile: tl.tensor, n: tl.tensor, SIZES: tl.constexpr, WIDE: tl.constexpr):
    """Flat indices within the row, and which exist: the narrowest states are padded with idle qubits."""
    index = flat(mapped(columns, tile, n, SIZES, WIDE))
    return index, tl.full(index.shape, 1, tl.int1) if WIDE or SIZES[0] > PADDED_TO else (index >> n) == 0


@triton.jit
def gathered(columns: tl.tensor, lookup: tl.tensor, SIZES: tl.constexpr):
    """The [2^T] positions that the next frame's amplitudes come from, and that frame's sides.

    The lookup has each thread's share of the map, and there is a column for each axis.
    """
    G: tl.constexpr = SIZES[1]
    share = tl.load(lookup + by_thread(G, 1 << (SIZES[0] - G))).to(tl.int32)
    origins = share & ((1 << SIZES[0]) - 1)
    for k in tl.static_range(G):
        origins ^= bit(G, k) * tl.load(columns + k).to(tl.int32)
    return flat(origins), share >> SIDES_SHIFT
