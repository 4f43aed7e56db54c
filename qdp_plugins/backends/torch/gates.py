"""Multiplies chains of rotations into SU(2) gates. A gate [[p, -q*], [q, p*]] is held as its column (p, q)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qdp_plugins.backends import Numbers
from qdp_plugins.backends.tensors import table
from qdp_plugins.backends.torch.angles import Angles
from qdp_plugins.planning.fused import NO_SPIN, Chain


class Prepared(NamedTuple):
    """Lists along the chains, of [2, rows or 1, gates] complex128. A rotation maps v to same * v + cross * flip(v)."""

    same: Sequence[Tensor]
    cross: Sequence[Tensor]
    columns: Sequence[Tensor]  # after each rotation

    @property
    def column(self) -> Tensor:
        return self.columns[-1]


class Gates:
    def __init__(self, chains: Sequence[Chain], device: torch.device) -> None:
        self.depth = max(1, *map(len, chains))
        spins = [chain[k] if k < len(chain) else NO_SPIN for k in range(self.depth) for chain in chains]
        self.halves = Angles([spin.angle * 0.5 for spin in spins], device)
        # -i (axis . sigma), as its diagonal and its off-diagonal: each [depth, 2, 1, gates].
        x, y, z = np.reshape([spin.axis for spin in spins], (self.depth, 1, -1, 3)).transpose(3, 0, 1, 2)
        self.diagonal = table(np.stack([-1j * z, 1j * z], 1), np.complex128, device)
        self.off_diagonal = table(np.stack([-1j * x - y, -1j * x + y], 1), np.complex128, device)

    def prepare(self, values: Numbers) -> Prepared:
        halves = self.halves.evaluate(values)
        halves = halves.view(len(halves), self.depth, 1, -1).permute(1, 2, 0, 3).contiguous()
        cos, sin = halves.cos().to(torch.complex128), halves.sin().to(torch.complex128)
        same, cross = torch.addcmul(cos, sin, self.diagonal).unbind(), (sin * self.off_diagonal).unbind()
        columns = [torch.stack([same[0][0], cross[0][1]])]
        for k in range(1, self.depth):
            columns.append(torch.addcmul(same[k] * columns[-1], cross[k], columns[-1].flip(0)))
        return Prepared(same, cross, columns)

    def deposit(self, torque: Tensor, prepared: Prepared, values: Numbers, sums: Numbers) -> None:
        """`torque` is [3, rows or 1, gates]: Im <cotangent|X, Y, Z|state>, taken just after each gate."""
        x, y, z = torque
        # The columns' gradient is -i (torque . sigma) column. It then walks back like any cotangent.
        p, q = prepared.column
        lower, spin = torch.complex(y, -x), z * -1j
        cotangents = [torch.stack([spin * p - lower.conj() * q, lower * p - spin * q])]
        for k in range(self.depth - 1, 0, -1):
            last = cotangents[-1]
            cotangents.append(torch.addcmul(prepared.same[k].flip(0) * last, prepared.cross[k], last.flip(0), value=-1))
        columns = torch.stack(list(prepared.columns))
        tangents = torch.addcmul(self.diagonal * columns, self.off_diagonal, columns.flip(1))
        grad = (torch.stack(cotangents[::-1]).conj() * tangents).real
        self.halves.deposit((grad[:, 0] + grad[:, 1]).transpose(0, 1).flatten(1), values, sums)
