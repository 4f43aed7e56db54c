"""The CPU's compiled kernels: their values, and how they are built and kept."""

import gc
import math
import platform
import shutil
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import qdp_plugins as qdp
from qdp_plugins.bridges.torch.execution import execute
from qdp_plugins.bridges.torch.paulis import apply_words
from qdp_plugins.layers import Angle, Dense, Flip, Gate, Load, Local, Permute, Word, gates
from qdp_plugins.planning.planner import make_plan
from qdp_plugins.runtime.circuit import Circuit
from qdp_plugins.runtime.target import resolve_target
from tests.core.comparing import assert_same, gradients
from tests.core.processes import ROOT, python
from tests.core.reference import apply_word, random_words, simulate

pytest.importorskip("numba")

from qdp_plugins.backends.numba import compiler
from tests.core import stirred

BOUNDS = {torch.complex64: 2e-6, torch.complex128: 1e-12}


def on_cpu(dtype=torch.complex128, backend="numba"):
    return resolve_target(dtype=dtype, device="cpu", backend=backend)


@pytest.mark.parametrize("seed", range(80))
def test_random_circuits_on_every_path(seed):
    stirred.check(seed, torch.complex64 if seed % 3 == 0 else torch.complex128)


def test_with_bounds_checks():
    python("-m", "tests.core.stirred", "30", NUMBA_BOUNDSCHECK="1")


@pytest.mark.skipif("+avx2" not in compiler.FEATURES or platform.machine() != "x86_64", reason="It needs AVX2.")
def test_compiled_for_avx2_alone():
    assert python("-m", "tests.core.stirred", "30", NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma") == "8"


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("axis", "XY")
def test_rotations_keep_the_error_bound_at_any_angle(backend, dtype, axis):
    """Where a cosine is zero or tiny, its tangent is as large as can be, in every gate of a pass at once."""
    special = [0, math.pi, -math.pi, 3 * math.pi, math.pi / 2, 2 * math.pi, math.pi + 1e-9, math.pi - 1e-4, 1e3]
    n, x = 6, torch.tensor(special[: 2 if backend == "triton" else None], dtype=torch.float64)[:, None]
    entangle = Permute(tuple(Flip(q, q - 1) for q in range(1, n)))
    layers = [gates.rotations("Y", range(n), [Angle(0.4 + q) for q in range(n)])]
    layers += [entangle, gates.rotations(axis, range(n), [Angle.at(0)] * n)] * 2
    plan = make_plan(n, layers)

    def ours(x):
        return torch.view_as_real(execute(Circuit(plan, len(x), x), resolve_target(dtype=dtype)).states).cpu().double()

    (states, (slopes,)), (exact, (exact_slopes,)) = (
        gradients(function, [x]) for function in (ours, lambda x: torch.view_as_real(simulate(n, layers, len(x), x)))
    )
    assert ((states - exact).flatten(1).norm(dim=1) < BOUNDS[dtype] + 1e-15 * 2 * n * x[:, 0].abs()).all()
    assert_close(slopes, exact_slopes, rtol=0, atol=50 * BOUNDS[dtype])


@pytest.mark.parametrize("n", [3, 9, 13])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_angle_spoils_all_of_its_row_and_no_other(n, bad):
    layers = [gates.hadamards(range(n)), *gates.exchange("Y", (0, n - 1), Angle.at(0)), gates.hadamards([1])]
    x = torch.ones(20, 1, dtype=torch.float64).index_fill(0, torch.tensor([5, 19]), bad)
    spoilt = execute(Circuit(make_plan(n, layers), 20, x), on_cpu()).states.isnan()
    assert torch.equal(spoilt, ~x.isfinite().expand_as(spoilt))


@pytest.mark.parametrize("kind", ["as-is", "index"])
@pytest.mark.parametrize("qubits", [(0, 1, 2), (4, 0, 2)])
def test_loads_match_the_twin(kind, qubits):
    data = torch.tensor([5, 0, 7]) if kind == "index" else torch.randn(3, 7, dtype=torch.complex128)
    plan = make_plan(5, [Load(qubits, 0, kind), gates.rotations("X", range(5), [Angle.at(0, False)] * 5)])

    def on(backend):
        def states(shared, operand=data):
            return torch.view_as_real(execute(Circuit(plan, 3, None, shared, (operand,)), on_cpu(backend=backend))[0])

        return states

    assert_same(on("numba"), on("torch"), [torch.rand(1, dtype=torch.float64), *[data] * (kind != "index")])


def test_numbers_that_do_not_fit_the_plan_are_refused():
    """The kernels would read past their end."""
    turn, matrix = make_plan(1, [Local((Gate("X", 0, Angle.at(2)),))]), make_plan(2, [Dense((0, 1), 0)])
    for circuit, message in [
        (Circuit(turn, 2, torch.ones(2, 2)), "values lack"),
        (Circuit(turn, 3, torch.ones(2, 3)), "3 rows"),
        (Circuit(matrix, 1, operands=(torch.eye(2)[None],)), "matrix on 2 qubits"),
        (Circuit(make_plan(1, [Load((0,), 0)]), 1, operands=(torch.ones(1, 3),)), "too many amplitudes"),
    ]:
        with pytest.raises(ValueError, match=message):
            execute(circuit, on_cpu())


def test_a_sum_of_words_acts_on_states_with_all_its_derivatives(backend):
    words, generator = random_words(3, 4, diagonal=False), torch.Generator().manual_seed(0)
    tensors = [torch.randn(2, 6, dtype=torch.float64, generator=generator)]
    tensors.append(1e4 * torch.randn(2, 16, dtype=torch.complex128, generator=generator))

    def ours(weights, states):
        target = resolve_target()
        return torch.view_as_real(apply_words(words, weights, states.to(target.device), target)).cpu()

    def theirs(weights, states):
        return torch.view_as_real(sum(weights[:, k, None] * apply_word(word, states) for k, word in enumerate(words)))

    assert_same(ours, theirs, tensors, 1e-9)


def test_a_new_circuit_compiles_nothing():
    def train(n, depth):
        layer = [gates.rotations("Y", range(n), map(Angle.at, range(n))), Permute((Flip(0, n - 1), Flip(1, 0)))]
        x = torch.ones(20, n, requires_grad=True)
        plan = make_plan(n, layer * depth, [Word(0, 1), Word(2, 0)], states=False)
        execute(Circuit(plan, 20, x), on_cpu(torch.complex64)).expectations.sum().backward()

    train(7, 2), train(6, 2), train(8, 2)
    known = len(compiler._kept)
    train(9, 5)
    assert len(compiler._kept) == known


@pytest.mark.parametrize(
    ("name", "x", "n"),
    [
        ("amplitude", torch.randn(6, 5, dtype=torch.complex64).mH, None),
        ("amplitude", torch.rand(3), 4),
        ("angle", torch.rand(3, 8)[:, ::2], None),
        ("angle", torch.arange(3), None),
        ("basis", torch.tensor([3, 1]), 2),
        ("basis", torch.tensor([[1, 0, 1]]), None),
        ("zz-feature-map", torch.rand(17, 3, dtype=torch.float64), None),
    ],
)
def test_small_calls_of_encode_match_the_twin(monkeypatch, name, x, n):
    results = []
    for backend in ("numba", "numba", "torch"):
        monkeypatch.setenv("QDP_BACKEND", backend)
        results.append(qdp.encode(x, name, n, device="cpu"))
    assert_close(results[:2], [results[2]] * 2)
    assert results[0].data_ptr() != results[1].data_ptr()


BASIS = "import qdp_plugins as qdp; print(qdp.encode([1], 'basis', 1).real.tolist())"


def test_numba_loads_when_it_is_needed_and_torch_stands_in_without_it():
    script = "import sys, qdp_plugins; from qdp_plugins import encode; assert 'numba' not in sys.modules; "
    assert python("-c", f"{script}sys.modules['numba'] = None; {BASIS}") == "[[0.0, 1.0]]"


def test_the_cache_serves_no_stale_code_and_may_be_unwritable(tmp_path):
    package = shutil.copytree(ROOT / "qdp_plugins", tmp_path / "qdp_plugins", ignore=lambda *_: ["__pycache__"])
    kernels = package / "backends/numba/kernels"
    assert python("-c", BASIS, cwd=tmp_path) == "[[0.0, 1.0]]" and list(kernels.glob("__pycache__/*basis*.nbc"))

    # A change in another file than the kernel's own, which doubles every float that is stored.
    stored, source = "else value.to(self.kind)", (kernels / "simd.py").read_text()
    (kernels / "simd.py").write_text(source.replace(stored, f"{stored} * (1 + self.kind.is_float)"))
    assert python("-c", BASIS, cwd=tmp_path) == "[[0.0, 2.0]]"

    shutil.rmtree(kernels / "__pycache__")
    (kernels / "__pycache__").touch()  # nobody can make a folder in a file, whereas root ignores permissions
    nowhere = str(kernels / "__pycache__")
    assert python("-c", BASIS, cwd=tmp_path, HOME=nowhere, XDG_CACHE_HOME=nowhere) == "[[0.0, 2.0]]"


def test_processes_that_compile_at_once_share_a_cache(tmp_path):
    def encode(dtype):
        return python("-c", BASIS.replace("'basis', 1", f"'basis', 1, dtype='{dtype}'"), NUMBA_CACHE_DIR=str(tmp_path))

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(encode, ["complex64", "complex128", "complex64"])) == {"[[0.0, 1.0]]"}
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    assert encode("complex128") == "[[0.0, 1.0]]"
    assert written and written == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}


def test_ten_thousand_steps_leave_nothing_behind():
    """The number of rows keeps changing, and tracemalloc sees the tables and the scratch memory too."""
    layers = [gates.rotations("Y", range(3), map(Angle.at, range(3))), Permute((Flip(0, 1),)), gates.hadamards([0])]
    plan, target = make_plan(3, layers, [Word(0, 1)], states=False), on_cpu()

    def memory_after(steps):
        for step in steps:
            x = torch.ones(1 + step // 20, 3, dtype=torch.float64, requires_grad=True)
            execute(Circuit(plan, len(x), x), target).expectations.sum().backward()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    memory_after(range(100))
    tracemalloc.start()
    try:
        before = memory_after(range(1000))
        assert memory_after(range(1000, 10_000)) - before < 200_000
    finally:
        tracemalloc.stop()
