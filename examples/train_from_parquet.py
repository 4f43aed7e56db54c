"""Trains a classifier of handwritten digits on amplitude-encoded states, streamed from a Parquet file.

The model learns a measurement: each class has a few vectors, and its score is the state's weight on them.
"""

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from sklearn.datasets import load_digits
from torch import Tensor

import qdp_plugins as qdp

QUBITS, CLASSES, VECTORS = 6, 10, 4


def write_files() -> None:
    pixels, digits = load_digits(return_X_y=True)
    table = pa.table({"pixels": list(pixels.astype("float32")), "digit": digits})
    pq.write_table(table[:1500], "digits-train.parquet", row_group_size=250)
    pq.write_table(table[1500:], "digits-test.parquet")


def scores(states: Tensor, vectors: Tensor) -> Tensor:
    """[rows, classes], from [rows, 2^n] states and [2^n, classes * vectors] weights."""
    return (states @ vectors).abs().square().unflatten(1, (CLASSES, VECTORS)).sum(2)


def main() -> None:
    write_files()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    train = qdp.StateLoader("digits-train.parquet", "amplitude", 64, label="digit", shuffle=True, device=device)
    test = qdp.StateLoader("digits-test.parquet", "amplitude", 256, label="digit", device=device)
    vectors = torch.randn(2**QUBITS, CLASSES * VECTORS, dtype=torch.complex64, device=device).div(4).requires_grad_()
    optimiser = torch.optim.Adam([vectors], lr=0.02)

    for epoch in range(8):
        for states, digits in train:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(scores(states, vectors), digits).backward()
            optimiser.step()
        with torch.no_grad():
            correct = torch.cat([scores(states, vectors).argmax(1) == digits for states, digits in test])
        print(f"Epoch {epoch}: test accuracy {correct.float().mean():.1%}")


if __name__ == "__main__":
    main()
