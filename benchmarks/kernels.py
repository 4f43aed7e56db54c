"""Each of the CPU's kernels, in a circuit of little else, beside the machine's own multiply-adds or memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import count
from typing import Any

import torch

from benchmarks.harness import ON_GPU, Case, Rival
from qdp_plugins.backends import Numbers, Trail
from qdp_plugins.layers import Angle, Dense, Flip, Gate, Layer, Local, Permute, Phase, Term, Word, gates
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.runtime import pair
from qdp_plugins.runtime.target import resolve_target

QUBITS, ROWS, DEPTH = 10, 1024, 30
CHAINS, STEPS = 12, 1_000_000  # of the limit's loop: enough independent sums to fill the pipelines


@cache
def multiply_adds() -> tuple[Callable[[], Any], int]:
    """A loop that does nothing else, in registers, and how many it does."""
    import numba
    import numpy as np

    from qdp_plugins.backends.numba.kernels.simd import Kind
    from qdp_plugins.backends.numba.kernels.unrolled import unrolled
    from qdp_plugins.backends.numba.kernels.work import lanes_of

    kind = Kind("float32", lanes_of("float32"))
    start = unrolled(lambda seed: [(seed + k).to(kind) for k in range(CHAINS)])
    advance = unrolled(lambda sums: [each * 0.5 + 1 for each in sums])
    total = unrolled(lambda sums: sum(sums[1:], sums[0]).total())

    @numba.njit
    def loop(seed: float, steps: int) -> float:
        sums = start(seed)
        for _ in range(steps):
            sums = advance(sums)
        return total(sums)

    return partial(loop, np.float32(1), STEPS), CHAINS * STEPS * kind.lanes


def passes(n: int, rows: int, layers: Sequence[Layer], words: Sequence[Word] = ()) -> list[Callable[[], Any]]:
    """Forward and backward, without autograd."""
    target, generator = resolve_target(dtype=torch.complex64), torch.Generator().manual_seed(0)
    plan = make_plan(
        n, [gates.rotations("X", range(n), map(Angle.at, range(n))), *layers], words or [Word(1, 0)], False
    )
    matrices = [torch.linalg.qr(torch.randn(1, k, k, dtype=target.dtype, generator=generator))[0] for k in (4, 16)]
    numbers = Numbers(
        rows, torch.rand(rows, n, generator=generator), torch.rand(4096, generator=generator), (*matrices,)
    )
    final, expectations = pair.forward(plan, numbers, target, keep=True)
    return [
        lambda: pair.forward(plan, numbers, target).expectations,
        lambda: pair.backward(plan, numbers, target, [True, True, False, False], Trail(final, None, expectations))[1],
    ]


def arithmetic(
    name: str, layers: Sequence[Layer], needs: Sequence[float], words: Sequence[Word] = ()
) -> Iterator[Case]:
    """`needs` is the fewest multiply-adds for each amplitude, forward and backward."""
    for direction, call, each in zip(("forward", "backward"), passes(QUBITS, ROWS, layers, words), needs):
        loop, done = multiply_adds()
        scale = each * (ROWS << QUBITS) / done / torch.get_num_threads()
        limit = Rival("multiply-add limit", lambda loop=loop: loop, scale=scale, compare=False)
        yield Case(f"Kernel: {name}, {direction}", f"{QUBITS}x{ROWS}", call, [limit])


def copy(n: int) -> Callable[[], Any]:
    source, target = (torch.ones(1 << n, dtype=torch.complex64) for _ in range(2))
    return partial(target.copy_, source)


def cases() -> Iterator[Case]:
    if ON_GPU:
        return
    weights, qubits = map(partial(Angle.at, per_row=False), count()), range(QUBITS)
    ring = Permute(tuple(Flip((q + 1) % QUBITS, q) for q in qubits))  # it costs nothing, and keeps the layers apart

    def repeated(layer: Callable[[], Sequence[Layer]]) -> list[Layer]:
        return [each for _ in range(DEPTH) for each in (ring, *layer())]

    def turns(axes: str) -> list[Layer]:
        return [Local(tuple(Gate(axis, q, next(weights)) for q in qubits for axis in axes))]

    each_qubit = DEPTH * QUBITS
    yield from arithmetic("real rotations", repeated(lambda: turns("Y")), [2 * each_qubit, 6 * each_qubit])
    layered = [DEPTH * (2 * QUBITS + 4), DEPTH * (6 * QUBITS + 10)]
    yield from arithmetic("real rotations and shared diagonals", repeated(lambda: turns("ZYZ")), layered)
    yield from arithmetic("general gates", repeated(lambda: turns("XYXY")), [8 * each_qubit, 22 * each_qubit])
    coupling = Phase(tuple(Term(3 << q, Angle.at(q)) for q in qubits[:-1]))
    per_row = [DEPTH * (2 * QUBITS + 4 + 12), DEPTH * (6 * QUBITS + 8 + 12)]  # a sine and a cosine take 12
    yield from arithmetic("real rotations and per-row diagonals", repeated(lambda: [coupling, *turns("Y")]), per_row)
    exchanges = [gates.exchange("X", (q, q - 1), next(weights))[0] for _ in range(DEPTH) for q in qubits[1:]]
    yield from arithmetic("exchanges", exchanges, [2 * len(exchanges), 5 * len(exchanges)])
    for operand, targets in enumerate((2, 4)):
        layers = [Dense(tuple(range(k % 6, k % 6 + targets)), operand) for k in range(DEPTH)]
        yield from arithmetic(f"matrices on {targets} qubits", layers, [DEPTH * 4 << targets, DEPTH * 8 << targets])
    words = [Word(x, 0) for x in range(1, 201)]
    yield from arithmetic("Pauli words", [], [len(words), 2 * len(words)], words)

    n, copies = 24, 2  # three sweeps: a write, a read and a write, and a read
    wide = [Phase((Term((1 << n) - 1, next(weights)),)), gates.rotations("Y", range(n), weights)]
    limit = Rival("copy limit", partial(copy, n), scale=copies, compare=False)
    yield Case("Kernel: one layer of a wide row, forward", f"{n}x1", passes(n, 1, wide, [Word(0, 1)])[0], [limit])
