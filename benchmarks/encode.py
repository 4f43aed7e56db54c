"""`qdp.encode` beside Mahout QDP, PennyLane's simulator and the memory's own speed."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

import qdp_plugins as qdp
from benchmarks.harness import DEVICE, ON_GPU, Case, Rival
from qdp_plugins.backends.tensors import empty

Call = Callable[[], Any]

# Qubits and rows. The last of each list are not target sizes.
LARGE = (
    [(12, 16384), (16, 1024), (20, 64), (28, 1), (15, 1000)] if ON_GPU else [(12, 1024), (16, 64), (20, 4), (9, 999)]
)
SMALL = [(8, 64), (12, 64), (5, 1)]
# The least ratio to Mahout QDP on a GPU, at large and at small sizes. On the CPU it is 2 throughout.
MAHOUT = {"amplitude": (1, 1), "basis": (1, 2), "angle": (25, 2), "phase": (2, 1), "iqp-z": (25, 5), "iqp": (15, 5)}


def features(name: str, n: int, rows: int, dtype: torch.dtype) -> Tensor:
    generator = torch.Generator().manual_seed(n)
    if name == "basis":
        return torch.randint(1 << n, (rows, 1), generator=generator).to(DEVICE)
    width = {"amplitude": 1 << n, "iqp": n * (n + 1) // 2}.get(name, n)
    return torch.rand(rows, width, generator=generator, dtype=dtype).to(DEVICE)


def precision(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def mahout_cuda(x: Tensor, name: str, n: int, dtype: torch.dtype) -> Call:
    from qumat_qdp import QdpEngine

    engine = QdpEngine(precision=precision(dtype))
    data = x.double() if name in ("phase", "iqp", "iqp-z") else x  # these three read float64 only
    return lambda: torch.from_dlpack(engine.encode(data, n, name))


def mahout_triton(x: Tensor, name: str, n: int, dtype: torch.dtype) -> Call:
    """Written for AMD, but nothing in it needs that. Without a GPU its torch code runs."""
    from qumat_qdp.triton_amd import TritonAmdEngine

    class Anywhere(TritonAmdEngine):
        def check_runtime(self) -> None:
            pass

        def _device(self) -> str:
            return str(DEVICE)

        def _can_use_triton_phase_kernel(self, num_qubits: int) -> bool:
            return ON_GPU and super()._can_use_triton_phase_kernel(num_qubits)

    return partial(Anywhere(precision=precision(dtype)).encode, x, n, name)


def mahout_torch(x: Tensor, name: str, n: int, dtype: torch.dtype) -> Call:
    from qumat_qdp import torch_ref

    if name == "iqp-z":
        return partial(torch_ref.iqp_encode, x, n, enable_zz=False)
    return partial(torch_ref.encode, x.to(dtype) if n < 24 else x, n, name)


def default_qubit(x: Tensor, n: int) -> Call:
    import pennylane as qml

    @qml.qnode(qml.device("default.qubit", wires=n))
    def circuit() -> Any:
        qml.AngleEmbedding(x, range(n))
        return qml.state()

    return partial(on_device, circuit)


def on_device(call: Call) -> Any:
    with torch.device(DEVICE):  # default.qubit makes its constants on torch's default device
        return call()


def fill(n: int, rows: int, dtype: torch.dtype) -> Call:
    return lambda: empty(rows, 1 << n, dtype.to_complex(), DEVICE).fill_(1j)


def fill_share(name: str, n: int) -> float:
    """The target as a share of a fill's speed, from the bytes that must move."""
    if name in ("iqp", "zz-feature-map"):  # a write, then a read and a write for each further sweep
        return 0.7 / (1 + 2 * -(-(n - 12) // 8))
    return 0.85 / (1.5 if name == "amplitude" else 1)


def case(name: str, n: int, rows: int, dtype: torch.dtype = torch.float32, validate: bool = True) -> Case:
    x, large = features(name, n, rows, dtype), (n, rows) in LARGE
    is_target = dtype is torch.float32 and (n, rows) not in (LARGE[-1], SMALL[-1])
    rivals = []
    if name in MAHOUT:
        is_slow_on_cpu = not ON_GPU and name not in ("amplitude", "basis")  # those can take Mahout under 30 us
        counts = is_target and (large or is_slow_on_cpu or (ON_GPU and not validate))
        target = (MAHOUT[name][not large] if ON_GPU else 2) if counts else None
        engines = {"torch": mahout_torch} if name != "phase" else {"Triton": mahout_triton}
        engines |= {"CUDA": mahout_cuda, "Triton": mahout_triton} if ON_GPU else {}
        for label, engine in engines.items():
            rivals.append(Rival(f"Mahout {label}", partial(engine, x, name, n, dtype), target, needs="qumat_qdp"))
    if name == "angle-embedding":
        rivals.append(Rival("default.qubit", partial(default_qubit, x, n), 20 if ON_GPU else None, needs="pennylane"))
    if large:
        share = round(fill_share(name, n), 2) if ON_GPU and is_target else None
        rivals.append(Rival("plain fill", partial(fill, n, rows, dtype), share, compare=False))
    work = f"Encode {name}" + ", complex128" * (dtype is torch.float64) + ", validate=False" * (not validate)
    ours = partial(qdp.encode, x, name, n, dtype=dtype.to_complex(), validate=validate)
    return Case(work, f"{n}x{rows}", ours, rivals, tolerance=1e-3)


def cases() -> Iterator[Case]:
    for name in [*MAHOUT, "angle-embedding", "zz-feature-map"]:
        for size in LARGE:
            yield case(name, *size)
        yield case(name, *LARGE[1], torch.float64)
    for name in MAHOUT:
        for size in SMALL:
            yield case(name, *size)
            if ON_GPU:
                yield case(name, *size, validate=False)
