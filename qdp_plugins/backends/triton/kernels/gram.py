"""Overlaps of all pairs of states. A program computes one block of the matrix, and mirrors it if that is symmetric."""

import triton
import triton.language as tl

SCALE = tl.constexpr(2.0**14)  # lifts the low halves of small amplitudes clear of float16's underflow
MODES = ["height", "width", "squared", "symmetric"]  # run-time values, so that one binary serves every matrix


@triton.jit
def split_halves(states, halves, length, PADDED: tl.constexpr, BLOCK: tl.constexpr):
    """From [rows, length] floats to [rows, 4, PADDED] float16: high and low halves of a state, then of -i times it."""
    program = tl.program_id(0).to(tl.int64)
    row, k = program // (PADDED // BLOCK), program % (PADDED // BLOCK) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(states + row * length + k, k < length, 0.0) * SCALE
    re, im = tl.split(tl.reshape(values, [BLOCK // 2, 2]))
    turned = tl.reshape(tl.join(im, -re), [BLOCK])
    _store_halves(halves + 4 * row * PADDED + k, values, PADDED)
    _store_halves(halves + (4 * row + 2) * PADDED + k, turned, PADDED)


@triton.jit
def _store_halves(places, values, PADDED: tl.constexpr):
    high = values.to(tl.float16)
    tl.store(places, high)
    tl.store(places + PADDED, (values - high.to(tl.float32)).to(tl.float16))


@triton.jit(do_not_specialize=[*MODES, "steps"])
def state_overlaps(
    x,
    y,
    out,
    height,
    width,
    squared,
    symmetric,
    steps,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """Three float16 products on tensor cores stand for each float32 one; low times low is below its precision.

    Tensor cores cut each product off at the last bit of the largest addend. So they sum only DEPTH entries at a time,
    the small products first, and ordinary additions do the rest. A program takes `steps` such runs. If that is only a
    segment of the states, `out` has a matrix for each segment.
    """
    segment, top, left = _block(height, width, ROWS, COLUMNS)
    if (symmetric == 0) | (top < left + COLUMNS):
        rows, columns = top + tl.arange(0, ROWS), left + tl.arange(0, COLUMNS)
        # Rows past the edge repeat the last one, which spares the loop its masks.
        first = segment * steps * DEPTH + tl.arange(0, DEPTH)
        bras = x + tl.minimum(rows, height - 1).to(tl.int64)[:, None] * 4 * PADDED + first[None, :]
        kets = y + tl.minimum(columns, width - 1).to(tl.int64)[None, :] * 4 * PADDED + first[:, None]
        re, im = tl.zeros([ROWS, COLUMNS], tl.float32), tl.zeros([ROWS, COLUMNS], tl.float32)
        run_re, run_im = tl.zeros_like(re), tl.zeros_like(im)
        for _ in range(steps):
            high, low, turned = tl.load(bras), tl.load(bras + PADDED), kets + PADDED + PADDED
            ket_high, ket_low = tl.load(kets), tl.load(kets + PADDED)
            turned_high, turned_low = tl.load(turned), tl.load(turned + PADDED)
            run_re = tl.dot(high, ket_high, tl.dot(low, ket_high, tl.dot(high, ket_low, run_re)))
            run_im = tl.dot(high, turned_high, tl.dot(low, turned_high, tl.dot(high, turned_low, run_im)))
            # Kahan's summation: what the addition lost starts the next run.
            new_re, new_im = re + run_re, im + run_im
            run_re, run_im = run_re - (new_re - re), run_im - (new_im - im)
            re, im = new_re, new_im
            bras, kets = bras + DEPTH, kets + DEPTH
        re, im = re * (1 / (SCALE * SCALE)), im * (1 / (SCALE * SCALE))
        _store_block(out + 2 * segment * height * width, re, im, rows, columns, height, width, squared, symmetric)


@triton.jit(do_not_specialize=[*MODES, "factors", "size"])
def product_overlaps(x, y, out, height, width, squared, symmetric, factors, size, ROWS: tl.constexpr):
    """`x` and `y` are [factors, size, 2, rows] float64: the real and imaginary parts of each factor's amplitudes."""
    _, top, left = _block(height, width, ROWS, ROWS)
    if (symmetric == 0) | (top <= left):
        rows, columns = top + tl.arange(0, ROWS), left + tl.arange(0, ROWS)
        bras, kets = x + tl.minimum(rows, height - 1)[:, None], y + tl.minimum(columns, width - 1)[None, :]
        re, im = tl.full([ROWS, ROWS], 1, tl.float64), tl.zeros([ROWS, ROWS], tl.float64)
        for _factor in range(factors):
            factor_re, factor_im = tl.zeros_like(re), tl.zeros_like(im)
            for _amplitude in range(size):
                bra_re, bra_im = tl.load(bras), tl.load(bras + height)
                ket_re, ket_im = tl.load(kets), tl.load(kets + width)
                factor_re = factor_re + bra_re * ket_re + bra_im * ket_im
                factor_im = factor_im + bra_re * ket_im - bra_im * ket_re
                bras, kets = bras + 2 * height, kets + 2 * width
            re, im = re * factor_re - im * factor_im, re * factor_im + im * factor_re
        _store_block(out, re, im, rows, columns, height, width, squared, symmetric)


@triton.jit
def _block(height, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's segment, first row and first column."""
    program, down, across = tl.program_id(0), tl.cdiv(height, ROWS), tl.cdiv(width, COLUMNS)
    return (program // (down * across)).to(tl.int64), program % down * ROWS, program // down % across * COLUMNS


@triton.jit
def _store_block(out, re, im, rows, columns, height, width, squared, symmetric):
    """Writes the overlaps or their squared magnitudes. NaN stays NaN."""
    rows, columns = rows[:, None], columns[None, :]
    if symmetric != 0:
        on_diagonal = (rows == columns) & (re == re)
        re, im = tl.where(on_diagonal, 1.0, re), tl.where(on_diagonal, 0.0, im)
        _store(out, re, im, rows, columns, width, (rows <= columns) & (columns < width), squared)
        _store(out, re, -im, columns, rows, width, (rows < columns) & (columns < width), squared)
    else:
        _store(out, re, im, rows, columns, width, (rows < height) & (columns < width), squared)


@triton.jit
def _store(out, re, im, rows, columns, width, wanted, squared):
    starts = rows.to(tl.int64) * width
    if squared != 0:
        fidelity = re * re + im * im
        tl.store(out + starts + columns, tl.where(fidelity > 1, 1.0, fidelity), wanted)
    else:
        tl.store(out + 2 * starts + 2 * columns, re, wanted)
        tl.store(out + 2 * starts + 2 * columns + 1, im, wanted)
