"""States written straight from data. A program covers R rows and 2^W columns."""

import triton
import triton.language as tl

from qdp_plugins.backends.triton.kernels.numbers import store_rows

UP = tl.constexpr(2.0**600)
DOWN = tl.constexpr(2.0**-600)


@triton.jit
def _place(program: tl.tensor, tiles: tl.tensor, R: tl.constexpr, W: tl.constexpr):
    """The [R, 1] rows and the first column."""
    return (program // tiles).to(tl.int64) * R + tl.arange(0, R)[:, None], (program % tiles).to(tl.int64) << W


@triton.jit(do_not_specialize=["stride", "rows", "n"], do_not_specialize_on_alignment=["indices"])
def one_hot(
    indices: tl.tensor, stride: tl.int64, out: tl.tensor, rows: tl.int64, n: tl.int32, R: tl.constexpr, W: tl.constexpr
):
    row, first = _place(tl.program_id(0), 1 << (n - W), R, W)
    index = tl.load(indices + row * stride, row < rows, other=0).to(tl.float64)
    valid = (index >= 0) & (index < (tl.full([], 1, tl.int64) << n).to(tl.float64)) & (index == tl.floor(index))
    place = tl.where(valid, index, 0.0).to(tl.int64) - first
    near = tl.where((place >> W) == 0, place, -1).to(tl.int32)
    re = tl.where(tl.arange(0, 1 << W)[None, :] == near, tl.where(valid, 1.0, float("nan")), 0.0)
    store_rows(out, row, rows, n, first, re, tl.zeros_like(re))


@triton.jit
def _read(data: tl.tuple, row: tl.tensor, first: tl.tensor, W: tl.constexpr, COMPLEX: tl.constexpr):
    """In float64, whose range holds the square of any float32."""
    base, rows, width, row_stride, stride = data
    column = first + tl.arange(0, 1 << W)[None, :]
    at, live = base + row * row_stride + column * stride, (row < rows) & (column < width)
    re = tl.load(at, live, other=0.0).to(tl.float64)
    im = tl.load(at + 1, live, other=0.0).to(tl.float64) if COMPLEX else tl.zeros_like(re)
    return re, im


@triton.jit
def _squares(re: tl.tensor, im: tl.tensor, SCALE: tl.constexpr, COMPLEX: tl.constexpr):
    squares = (re * SCALE) * (re * SCALE)
    if COMPLEX:
        squares += (im * SCALE) * (im * SCALE)
    return tl.sum(squares, 1, keep_dims=True)


@triton.jit
def _sums(re: tl.tensor, im: tl.tensor, DOUBLE: tl.constexpr, COMPLEX: tl.constexpr):
    """Sums of squares at three scales, of which one is always in range (Blue's method)."""
    plain = _squares(re, im, 1.0, COMPLEX)
    up = _squares(re, im, UP, COMPLEX) if DOUBLE else plain
    down = _squares(re, im, DOWN, COMPLEX) if DOUBLE else plain
    return plain, up, down


@triton.jit(do_not_specialize=["rows", "tiles"])
def sum_squares(
    base: tl.tensor,
    rows: tl.int64,
    width: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    sums: tl.tensor,
    tiles: tl.int32,
    W: tl.constexpr,
    COMPLEX: tl.constexpr,
):
    """Fills sums [rows, tiles, 3], for rows too wide for one program."""
    row, first = _place(tl.program_id(0), tiles, 1, W)
    re, im = _read((base, rows, width, row_stride, stride), row, first, W, COMPLEX)
    plain, up, down = _sums(re, im, base.dtype.element_ty == tl.float64, COMPLEX)
    at = sums + 3 * (row * tiles + (first >> W))
    tl.store(at, plain)
    tl.store(at + 1, up)
    tl.store(at + 2, down)


@triton.jit(do_not_specialize=["rows", "n"])
def normalise(
    base: tl.tensor,
    rows: tl.int64,
    width: tl.tensor,
    row_stride: tl.tensor,
    stride: tl.tensor,
    sums: tl.tensor,
    out: tl.tensor,
    n: tl.int32,
    R: tl.constexpr,
    W: tl.constexpr,
    COMPLEX: tl.constexpr,
):
    """`sums` is [rows, 3], or None when a row's data fits one program."""
    # Last tile first: what sum_squares read last is still in the L2 cache.
    row, first = _place(tl.num_programs(0) - 1 - tl.program_id(0), 1 << (n - W), R, W)
    re, im = _read((base, rows, width, row_stride, stride), row, first, W, COMPLEX)
    if sums is None:
        plain, up, down = _sums(re, im, base.dtype.element_ty == tl.float64, COMPLEX)
    else:
        plain, up, down = tl.load(sums + 3 * row), tl.load(sums + 3 * row + 1), tl.load(sums + 3 * row + 2)
    small, large = plain < DOWN, plain > UP
    total = tl.where(small, up, tl.where(large, down, plain))
    if base.dtype.element_ty == tl.float64:
        one = tl.full(total.shape, 1.0, tl.float64)
        scale = tl.where(small, one * UP, tl.where(large, one * DOWN, one))
        re, im = re * scale, im * scale
    # An infinite total gives NaN here, and a zero one below. Tiles of padding alone stay zero.
    inverse = tl.where(first < width, 1.0 / tl.sqrt(total) + (total - total), 0.0)
    store_rows(out, row, rows, n, first, re * inverse, im * inverse if COMPLEX else im)
