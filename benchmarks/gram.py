"""Kernel matrices, from features to the finished matrix."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

import qdp_plugins as qdp
from benchmarks.harness import DEVICE, ON_GPU, Case, Rival

ZZ = "zz-feature-map"
RANKS = 2


def features(rows: int, width: int) -> np.ndarray:
    """Close together, so that the entries are large enough to compare."""
    return 1 + np.random.default_rng(0).uniform(0, 1 / width, (rows, width))


def ready_product(x: torch.Tensor) -> Callable[[], Any]:
    states = qdp.encode(x, ZZ)
    return lambda: (states.conj() @ states.T).abs().square()


def stock_kernel(x: np.ndarray) -> Callable[[], Any]:
    from qiskit.circuit.library import zz_feature_map
    from qiskit_machine_learning.kernels import FidelityStatevectorKernel

    return partial(FidelityStatevectorKernel(feature_map=zz_feature_map(x.shape[1])).evaluate, x)


def our_kernel(x: np.ndarray) -> Callable[[], Any]:
    from qiskit.circuit.library import zz_feature_map

    from qdp_plugins.qiskit import QdpKernel

    return partial(QdpKernel(feature_map=zz_feature_map(x.shape[1])).evaluate, x)


def classify(kernel: Any, x: np.ndarray, new_rows: int) -> Callable[[], np.ndarray]:
    """Fits and predicts half of the rows each; or with `new_rows`, only predicts that many with a fitted machine."""
    from sklearn.svm import SVC

    train, test = np.split(x, 2)
    labels = train[:, 0] > train[:, 1]
    if new_rows:
        return partial(SVC(kernel=kernel).fit(train, labels).decision_function, test[:new_rows])
    return lambda: SVC(kernel=kernel).fit(train, labels).decision_function(test)


def classifier_case(qubits: int, rows: int, new_rows: int = 0) -> Case:
    from qdp_plugins.sklearn import QuantumKernel

    def stock() -> Callable[[], np.ndarray]:
        from qiskit.circuit.library import zz_feature_map
        from qiskit_machine_learning.kernels import FidelityStatevectorKernel

        kernel = FidelityStatevectorKernel(feature_map=zz_feature_map(qubits), auto_clear_cache=not new_rows)
        return classify(kernel.evaluate, x, new_rows)

    x = features(2 * rows, qubits)
    work = "QuantumKernel in SVC, " + ("predicting one row" if new_rows else "fit and predict")
    rival = Rival("FidelityStatevectorKernel", stock, needs="qiskit_machine_learning")
    return Case(work, f"{qubits}x{rows}", classify(QuantumKernel(ZZ), x, new_rows), [rival], tolerance=1e-2)


def join_ranks(store: str, rank: int, threads: int) -> None:
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, LOCAL_RANK=str(rank))
    torch.set_num_threads(threads)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)


def shared_gram(qubits: int, rows: int) -> np.ndarray:
    """Only the first row travels back."""
    return qdp.gram(features(rows, qubits), encoding=ZZ, dtype="complex64", distributed=True)[0]


@contextmanager
def on_ranks(qubits: int, rows: int) -> Iterator[Callable[[], np.ndarray]]:
    """Processes that share this one's threads."""
    threads, spawn = max(1, torch.get_num_threads() // RANKS), get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        ranks = [ProcessPoolExecutor(1, spawn, join_ranks, (f"{folder}/store", k, threads)) for k in range(RANKS)]

        def call() -> np.ndarray:
            results = [job.result() for job in [rank.submit(shared_gram, qubits, rows) for rank in ranks]]
            return results[0]

        try:
            yield call
        finally:
            for rank in ranks:
                rank.shutdown()


def cosines(x: torch.Tensor) -> Callable[[], Any]:
    """The closed form of the `angle` kernel, a row at a time."""
    return lambda: torch.stack([(x - row).cos_().prod(1) for row in x]).square()


def alignment_step(kernel: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    scales = torch.ones_like(x[0], requires_grad=True)
    matrix, labels = kernel(x * scales), (x[:, 0] - x[:, 1]).sign()
    return torch.autograd.grad(labels @ matrix @ labels / matrix.norm(), scales)[0]


def plain_kernel(x: torch.Tensor) -> torch.Tensor:
    states = qdp.encode(x, ZZ)
    return (states.conj() @ states.T).abs().square()


def cases() -> Iterator[Case]:
    tuned = [(12, 4096), (16, 4096)] if ON_GPU else []
    for qubits, rows in tuned + ([(14, 3000), (22, 100)] if ON_GPU else [(12, 1000), (16, 200)]):
        x = torch.tensor(features(rows, qubits), dtype=torch.float32, device=DEVICE)
        target = 5 if (qubits, rows) in tuned else None
        rival = Rival("torch product of ready states", partial(ready_product, x), target)
        yield Case("Gram, complex64", f"{qubits}x{rows}", partial(qdp.gram, x, encoding=ZZ), [rival], tolerance=1e-3)

    for qubits, rows in [(4, 300), (7, 130), (10, 200), (14, 60)]:
        array = features(rows, qubits)
        stock = Rival("FidelityStatevectorKernel", partial(stock_kernel, array), 50, needs="qiskit_machine_learning")
        yield Case("Gram, complex128", f"{qubits}x{rows}", partial(qdp.gram, array, encoding=ZZ), [stock], 1e-10)
        if qubits == 10 and find_spec("qiskit_machine_learning"):
            yield Case("QdpKernel", f"{qubits}x{rows}", our_kernel(array), [stock], 1e-10)

    rows = 4000 if ON_GPU else 1000
    x = torch.tensor(features(rows, 784) * 28, dtype=torch.float32, device=DEVICE)
    rival = Rival("closed form in torch", partial(cosines, x))
    yield Case("Gram, product states", f"784x{rows}", partial(qdp.gram, x, encoding="angle"), [rival])

    x = torch.tensor(features(rows // 2, 10), device=DEVICE)
    rival = Rival("our states, torch product", lambda: partial(alignment_step, plain_kernel, x))
    yield Case("Alignment step", f"10x{len(x)}", partial(alignment_step, partial(qdp.gram, encoding=ZZ), x), [rival])

    if find_spec("sklearn"):
        yield classifier_case(8, 150)
        yield classifier_case(12, 300, new_rows=1)

    qubits, rows = 12, 8000 if ON_GPU else 2000
    alone = partial(qdp.gram, features(rows, qubits), encoding=ZZ, dtype="complex64")
    with on_ranks(qubits, rows) as call:
        rival = Rival("limit: one process with all the threads", lambda: lambda: alone()[0])
        yield Case("Gram over two ranks", f"{qubits}x{rows}", call, [rival])
