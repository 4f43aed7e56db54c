"""Circuits whose gates stay near each other, so that cones are narrower than the state."""

import math
import random

import torch

from qdp_plugins.layers import (
    Angle,
    Dense,
    Exchange,
    Flip,
    Fourier,
    Gate,
    Load,
    Local,
    Permute,
    Phase,
    Slot,
    Term,
    Word,
    gates,
)
from qdp_plugins.routes import Query
from tests.core.reference import C, expectations, simulate

COLUMNS, SHARED = 5, 6


def local_circuit(seed, n, rows, unitary=False):
    """Layers, and the tensors (per_row, shared, *operands) that they read. Generators stand for unitary operands."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    layers, operands, generators = [], [], set()

    def normal(*shape, dtype=torch.float64):
        operands.append(torch.randn(*shape, dtype=dtype, generator=generator))
        return len(operands) - 1

    def angle():
        slots = [Slot(rng.randrange(COLUMNS), rng.random() < 0.5) for _ in range(rng.choice([0, 1, 1, 2]))]
        return Angle(rng.uniform(-2, 2), tuple(slots), rng.choice([0.0, 0.5]))

    def near(count):
        start = rng.randrange(n)
        return tuple(rng.sample([(start + k) % n for k in range(count)], count))

    for start in range(0, n - 1, 2) if rng.random() < 0.4 else ():
        kind = rng.choice(["normalise", "normalise", "normalise" if unitary else "as-is"])
        data = normal(rng.choice([1, rows]), rng.randint(2, 4), dtype=rng.choice([C, torch.float64]))
        layers.append(Load((start + 1, start), data, kind))
    layers.append(Local(tuple(Gate(rng.choice("XYH"), qubit, angle()) for qubit in range(n))))
    for _ in range(rng.randint(2, 2 * n)):
        match rng.choice("lllppxxXsswfdceS"):
            case "l":
                layers.append(Local(tuple(Gate(rng.choice("XYZH"), qubit, angle()) for qubit in near(3) * 2)))
            case "p":
                layers.append(gates.phase_shift(near(rng.randint(1, 3)), angle()))
            case "x" | "X" as kind:
                layers.append(Permute((Flip(*near(2 if kind == "x" else 1)),)))
            case "s":
                qubits = near(rng.randint(2, 4))
                ladder = [Permute(tuple(map(Flip, qubits[1:], qubits)))]
                layers += [*ladder, Phase((Term(1 << rng.choice(qubits), angle()),)), *gates.inverse(ladder)]
            case "w":
                layers += gates.pauli_rotation([rng.choice("XYZ") for _ in range(3)], near(3), angle())
            case "S":
                layers.append(gates.swap(*rng.sample(range(n), 2)))
            case "f":
                layers.append(Fourier(near(2), rng.random() < 0.5))
            case "c":
                control, target = near(2)
                turn = Local((Gate(rng.choice("XY"), target, angle()),))
                layers += gates.controlled([turn], [control], [rng.randrange(2)])
            case "e":
                qubits = near(rng.randint(2, 4))
                layers.append(Exchange(rng.choice("XY"), qubits, *rng.sample(range(1 << len(qubits)), 2), angle()))
            case "d":
                qubits, k = near(rng.randint(2, 3)), rng.randint(1, 2)
                operand = normal(rng.choice([1, rows]), 1 << k, 1 << k, dtype=C)
                if is_unitary := unitary or rng.random() < 0.7:
                    generators.add(operand)
                value = rng.randrange(1 << len(qubits) - k)
                layers.append(Dense(qubits[:k], operand, qubits[k:], value, rng.random() < 0.5, is_unitary))

    def finished(*raw):
        return tuple(torch.matrix_exp(t - t.mH) if k in generators else t for k, t in enumerate(raw))

    values = [torch.randn(shape, dtype=torch.float64, generator=generator) for shape in ((rows, COLUMNS), (SHARED,))]
    return tuple(layers), [*values, *operands], finished


def random_query(seed, n, layers):
    rng = random.Random(seed)

    def some(most):
        return tuple(rng.sample(range(n), rng.randint(0, most)))

    def word(qubits):
        letters = [rng.choice([(0, 1), (0, 1), (1, 0), (1, 1)]) for _ in qubits]
        return Word(*(sum(bits[k] << qubit for bits, qubit in zip(letters, qubits)) for k in (0, 1)))

    words = tuple(word(some(rng.choice([1, 2, n]))) for _ in range(rng.choice([0, 1, 6])))
    marginals = tuple(some(3) for _ in range(rng.randint(0 if words else 1, 2)))
    return Query(n, layers, words, marginals, tuple(some(3) for _ in range(rng.randint(0, 2))))


def reference_answers(query, numbers):
    states = simulate(query.num_qubits, query.layers, *numbers)

    def reduced(qubits):
        axes = [query.num_qubits - qubit for qubit in reversed(qubits)]
        moved = states.reshape(-1, *[2] * query.num_qubits).movedim(axes, list(range(1, 1 + len(axes))))
        flat = moved.reshape(len(states), 1 << len(qubits), -1)
        return flat @ flat.mH

    marginals = [reduced(qubits).diagonal(0, 1, 2).real for qubits in query.marginals]
    return [*([expectations(states, query.words)] if query.words else []), *marginals, *map(reduced, query.reduced)]


def tilted(n, per_row=True):
    """RY(x_k) on each qubit k."""
    return gates.rotations("Y", range(n), (Angle.at(k, per_row) for k in range(n)))


def ladder(n):
    return Permute(tuple(Flip(k + 1, k) for k in range(n - 1)))


def brickwork(n, depth):
    layers = [tilted(n)]
    for level in range(depth):
        layers += [gates.phase_shift([k, k + 1], Angle(math.pi)) for k in range(level % 2, n - 1, 2)]
        layers.append(gates.rotations("X", range(n), (Angle.at(level * n + k, False) for k in range(n))))
    return tuple(layers)


def each_z(n):
    return tuple(Word(0, 1 << qubit) for qubit in range(n))
