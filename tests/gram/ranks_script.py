"""What each rank runs in test_distributed.py. It reports by a file in the current directory."""

import os
import pickle
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

import qdp_plugins as qdp
from qdp_plugins.gram_matrices import KINDS, kinds

RANK = int(os.environ["RANK"])
X = np.random.default_rng(0).uniform(0, 2, (11, 3))


def matrices(distributed):
    results = {
        (encoding, kind, y is None): qdp.gram(X, y, encoding=encoding, kind=kind, distributed=distributed)
        for encoding in ("angle", "zz-feature-map")
        for kind in KINDS
        for y in (None, X[:4] + 1)
    }
    for kind in KINDS:
        chain = {"encoding": "zz-feature-map", "entanglement": "linear", "kind": kind}
        results["wide", kind] = qdp.gram(0.02 * np.tile(X, 15), **chain, distributed=distributed)
    results["one row"] = qdp.gram(X[:1], encoding="iqp-z", distributed=distributed)
    results["no rows"] = qdp.gram(X[:0], X, encoding="iqp-z", distributed=distributed)
    results["out"] = qdp.gram(X, encoding="amplitude", out=np.zeros((11, 11)), distributed=distributed)
    for kind in KINDS:
        x = torch.tensor(X, requires_grad=True)
        matrix = qdp.gram(x, encoding="iqp-embedding", kind=kind, distributed=distributed)
        share = RANK + 1 if distributed else (dist.get_world_size() + 1) / 2  # the mean of the ranks' losses
        (share * matrix * torch.arange(11)).abs().square().sum().sqrt().backward()
        results["gradient", kind] = x.grad.numpy()
    return results


def failure(x, on_encode=None, backward=False):
    """The error that this rank meets when rank 1 has other features, or trouble in its second batch of states."""
    compute_states, calls = kinds.compute_states, count()

    def troubled(circuit, target):
        if RANK == 1 and on_encode and backward == torch.is_grad_enabled() and next(calls):
            on_encode()
        return compute_states(circuit, target)

    kinds.compute_states = troubled
    try:
        features = torch.tensor(x if RANK == 1 else X, requires_grad=True)
        qdp.gram(features, encoding="zz-feature-map", distributed=True).sum().backward()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    finally:
        kinds.compute_states = compute_states
    return "no error"


def run_out_of_memory():
    raise MemoryError("no room")


report = {"shared": matrices(True), "alone": matrices(False)}
pair = dist.new_group([1, 2])
if RANK > 0:
    report["subgroup"] = qdp.gram(X, encoding="angle", distributed=pair)
report["bad row"] = failure(X * np.nan)
report["other data"] = failure(X[::-1].copy())
report["forward"] = failure(X, run_out_of_memory)
report["backward"] = failure(X, run_out_of_memory, backward=True)
report["afterwards"] = qdp.gram(X, encoding="angle", distributed=True)
Path(f"rank{RANK}.pickle").write_bytes(pickle.dumps(report))
Path(f"rank{RANK}.death").write_text(failure(X, lambda: os._exit(9)))
