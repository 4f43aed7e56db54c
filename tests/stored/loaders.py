"""Saved loaders. `python -m tests.stored.loaders FOLDER` writes them and their files with the installed release."""

import os
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from qdp_plugins import StateLoader

X, Y = np.random.default_rng(0).random((7, 3)).round(2), np.arange(7) % 3
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(kind=Y)
ODD = {"header": True, "skip_lines": 1, "decimal": ",", "text_encoding": "cp1252", "nulls": "fill", "fill_value": 9}


def write_files():
    for folder in ("files/mixed", "files/parts/kind=x", "files/parts/kind=y"):
        Path(folder).mkdir(parents=True)
    FRAME.to_csv("files/index.csv")
    FRAME.to_csv("files/bare.csv", header=False, index=False)
    Path("files/odd.csv").write_bytes("Title\n\n400;410;état\n1,234;;é\n2,500;7;b\n".encode("cp1252"))
    pq.write_table(pa.table({"x": list(X), "kind": Y}), "files/lists.parquet", row_group_size=3)
    FRAME.to_feather("files/table.feather")
    np.save("files/mixed/1.npy", X)
    FRAME[["a", "b", "c"]].to_csv("files/mixed/2.tsv", sep="\t", index=False)
    np.savez("files/pair.npz", X, Y)
    torch.save((torch.tensor(X), torch.tensor(Y)), "files/pair.pt")
    FRAME[["a", "b", "c"]][:4].to_csv("files/parts/kind=x/0.csv", index=False)
    FRAME[["c", "a", "b"]][4:].to_csv("files/parts/kind=y/0.csv", index=False, sep=";")


def loaders():
    shuffle = {"shuffle": True, "seed": 5}
    resumed = StateLoader(X, "angle", 3, label=Y, shuffle_buffer=4, **shuffle)
    resumed.set_epoch(7)
    return [
        resumed,
        StateLoader(X, "zz-feature-map", 4, columns=[2, 0], label=1, reps=1, entanglement={2: [[1, 0]]}),
        StateLoader(X[0], "amplitude", num_qubits=2, bit_order="little", dtype="complex64"),
        StateLoader(Y, "basis", num_qubits=2, rank=1, world_size=2),
        StateLoader((torch.tensor(X), torch.tensor(Y)), None, label=1, dtype="float32"),
        StateLoader({"x": X, "z": X, "kind": Y.astype(str)}, None, columns="z", label="kind"),
        StateLoader(FRAME.set_axis(["1", "0", "0", "id"], axis=1), None, columns=":"),
        StateLoader(FRAME.astype({"kind": str}), None, 2, exclude="b", label="kind", **shuffle),
        StateLoader("files/index.csv", None, columns=["c", 0, "a"], label=-1),
        StateLoader("files/bare.csv", None, 3, label=-1, **shuffle),
        StateLoader("files/odd.csv", None, label=2, **ODD),
        StateLoader("files/lists.parquet", "amplitude", 2, label="kind", **shuffle),
        StateLoader("files/table.feather", None, columns=[2, 1], label=Y[::-1]),
        StateLoader("files/mixed/1.npy", None),
        StateLoader("files/mixed/1.npy", None, exclude=1, label=0),
        StateLoader("files/pair.npz", None, columns="arr_0"),
        StateLoader("files/pair.pt", None, label=1),
        StateLoader("files/mixed", None, 5, **shuffle),
        StateLoader("files/parts", None, label="kind"),
    ]


def two_epochs(loader):
    with warnings.catch_warnings(action="ignore"):
        batches = [batch if isinstance(batch, tuple) else (batch,) for _ in range(2) for batch in loader]
    return [[(str(part.dtype), part.tolist()) for part in batch] for batch in batches]


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_files()
    Path("loaders.pkl").write_bytes(pickle.dumps(made := loaders()))
    Path("batches.pkl").write_bytes(pickle.dumps([two_epochs(loader) for loader in made]))
