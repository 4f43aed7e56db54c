"""Decides how a gate that is given as a matrix runs. Adapters ask in every call, since it depends on the numbers."""

import cmath
import math
from typing import Literal, NamedTuple

import numpy as np


class MatrixGate(NamedTuple):
    """`kind` is part of the structure. "phased_u" is the table's gate, and the other two are a Matrix operation."""

    kind: Literal["phased_u", "unitary", "general"]
    values: tuple[object, ...]  # that gate's four angles, or else the matrix


def classify(matrix: object) -> MatrixGate:
    """Only a plain NumPy matrix is looked at: others may be trained, and Euler angles have poles."""
    if type(matrix) is not np.ndarray or matrix.dtype.hasobject or not is_unitary(matrix):
        return MatrixGate("general", (matrix,))
    return MatrixGate("phased_u", _euler_angles(matrix)) if matrix.shape == (2, 2) else MatrixGate("unitary", (matrix,))


def is_unitary(matrices: np.ndarray) -> bool:
    """To rounding in double precision. One vector with no pattern in it tells, for far less than a matrix product."""
    size = matrices.shape[-1]
    probe = np.exp(1j * np.arange(1, size + 1) ** 2)
    returned = (matrices @ probe).conj()[..., None, :] @ matrices
    return bool(np.abs(returned - probe.conj()).max(initial=0) < 2e-14 * size)


def _euler_angles(matrix: np.ndarray) -> tuple[float, float, float, float]:
    (a, b), (c, d) = matrix.tolist()
    half = cmath.phase(a * d - b * c) / 2
    total, difference = (cmath.phase(entry * cmath.exp(-1j * half)) for entry in (d, c))
    return 2 * math.atan2(abs(c), abs(a)), total + difference, total - difference, half - total
