"""Random circuits through the CPU's kernels, with limits so low that small states take the paths of large ones."""

import random
import sys
from unittest import mock

import torch

from qdp_plugins.backends.numba import launch, phases, program, threads
from qdp_plugins.planning import schedule
from qdp_plugins.runtime import target
from tests.core.comparing import MODES, assert_same, both_ways

LIMITS = [
    (target, "TILE_QUBITS", [5, 5, 7, 12]),
    (schedule, "MOST_STAGES", [2, 32]),
    (program, "MOST_LOSSY", [1, 2, 12]),
    (phases, "CHECKPOINT_QUBITS", [0, 21]),
    (launch, "SHORTEST_PART", [1e-9, 2e-5]),
    (launch, "SLAB_QUBITS", [7, 9, 16]),
    (launch, "SPLIT_QUBITS", [9, 11, 19]),
    (launch, "CORES", [2, 16]),
    (launch, "MOST_PARTS", [3, 64]),
    (threads, "WORTHWHILE", [0, 1]),
    (threads, "count", [lambda: 3]),
]


def check(seed, dtype):
    rng = random.Random(seed)
    with mock.patch.dict("os.environ", QDP_BACKEND="numba"), mock.patch.object(target, "_has_gpu", bool):
        patches = [mock.patch.object(module, name, rng.choice(choices)) for module, name, choices in LIMITS]
        n = rng.randint(1, 11)
        rows, length = rng.choice([1, 2, 3, 9, 17, 40] if n < 8 else [1, 2, 3, 5]), rng.randint(0, 16)
        *functions, tensors = both_ways(seed, n, rows, length, rng.choice(MODES), dtype, fused_only=rng.random() < 0.3)
        tensors = [tensor.to(dtype if tensor.is_complex() else dtype.to_real()) for tensor in tensors]
        trained = [seed % 2 or rng.random() < 0.5 for _ in tensors]

        def partly_trained(function):
            return lambda *some: function(*(t if on else t.detach() for t, on in zip(some, trained)))

        try:
            for patch in patches:
                patch.start()
            assert_same(*map(partly_trained, functions), tensors, 1e-4 if dtype is torch.complex64 else 1e-10)
        finally:
            for patch in patches:
                patch.stop()


if __name__ == "__main__":
    for seed in range(int(sys.argv[1])):
        check(seed, torch.complex64)
    print(program.lanes_of("float32"))
