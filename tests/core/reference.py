"""Random circuits, and a slow simulator for them: one explicit matrix per gate, differentiated by autograd."""

import math
import random
from functools import reduce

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

C = torch.complex128
MATRICES = {
    "I": torch.eye(2, dtype=C),
    "X": torch.tensor([[0, 1], [1, 0]], dtype=C),
    "Y": torch.tensor([[0, -1j], [1j, 0]], dtype=C),
    "Z": torch.tensor([[1, 0], [0, -1]], dtype=C),
    "H": torch.tensor([[1, 1], [1, -1]], dtype=C) / math.sqrt(2),
}
COLUMNS, SHARED = 3, 4


def apply(matrix, state, qubits):
    """`matrix` is [2^k, 2^k] or [rows, 2^k, 2^k]; qubits[0] is its lowest bit."""
    n = state.shape[1].bit_length() - 1
    axes, last = [n - qubit for qubit in reversed(qubits)], list(range(-len(qubits), 0))
    moved = state.reshape(-1, *[2] * n).movedim(axes, last)
    result = moved.reshape(len(state), -1, 1 << len(qubits)) @ matrix.mT
    return result.reshape(moved.shape).movedim(last, axes).reshape(state.shape)


def apply_word(word, state):
    for qubit in range(max(word).bit_length()):
        state = apply(MATRICES["IXZY"[(word.x >> qubit & 1) + 2 * (word.z >> qubit & 1)]], state, [qubit])
    return state


def with_controls(matrix, count, value):
    picked = torch.eye(1 << count, dtype=C)[value].diag()
    idle = torch.kron(torch.eye(1 << count) - picked, torch.eye(matrix.shape[-1]))
    return torch.stack([torch.kron(picked, one.contiguous()) + idle for one in matrix])


def simulate(n, layers, rows, per_row=None, shared=None, operands=()):
    def evaluate(angle):
        factors = [(per_row[:, s.column, None] if s.per_row else shared[s.column]).double() for s in angle.slots]
        return reduce(torch.mul, [f + angle.shift for f in factors], torch.tensor(angle.scale, dtype=torch.float64))

    def rotate(state, word, angle):
        theta = evaluate(angle)
        return (theta / 2).cos() * state - 1j * (theta / 2).sin() * apply_word(word, state)

    state = torch.eye(1 << n, dtype=C)[:1].repeat(rows, 1)
    for layer in layers:
        match layer:
            case Local():
                for name, q, angle in layer.gates:
                    word = Word((name != "Z") << q, (name != "X") << q)
                    state = apply(MATRICES["H"], state, [q]) if name == "H" else rotate(state, word, angle)
            case Phase():
                for mask, angle in layer.terms:
                    state = rotate(state, Word(0, mask), angle)
            case Permute():
                for target, control in layer.flips:
                    extra = [] if control is None else [control]
                    state = apply(with_controls(MATRICES["X"][None], len(extra), len(extra)), state, [target, *extra])
            case Exchange(axis, qubits, zero, one, angle):
                half, patterns = (
                    evaluate(angle).reshape(-1, 1, 1) / 2,
                    torch.eye(1 << len(qubits), dtype=C)[[zero, one]],
                )
                change = (half.cos() - 1) * MATRICES["I"] - 1j * half.sin() * MATRICES[axis]
                state = state + apply(patterns.T @ change @ patterns, state, qubits)
            case Fourier():
                k = torch.arange(1 << len(layer.qubits), dtype=torch.float64)
                matrix = torch.exp(2j * math.pi * k[:, None] * k / len(k)) / len(k) ** 0.5
                state = apply(matrix.mH if layer.inverse else matrix, state, layer.qubits)
            case Dense():
                matrix = operands[layer.operand].to(C)
                matrix = with_controls(matrix.mH if layer.adjoint else matrix, len(layer.controls), layer.control_value)
                state = apply(matrix, state, layer.targets + layer.controls)
            case Load():
                data, size = operands[layer.operand].to(C), 1 << len(layer.qubits)
                data = data / data.norm(dim=1, keepdim=True) if layer.kind == "normalise" else data
                column = torch.nn.functional.pad(data, (0, size - data.shape[1]))
                state = apply(column[:, :, None] * torch.eye(size)[0], state, layer.qubits)
    return state


def expectations(state, words):
    return torch.stack([(state.conj() * apply_word(word, state)).real.sum(1) for word in words], 1)


def random_circuit(seed, n, rows, length, fused_only=False):
    """Layers, and the tensors (per_row, shared, *operands) that they read."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    layers, operands = [], []

    def normal(*shape, dtype=torch.float64):
        return torch.randn(*shape, dtype=dtype, generator=generator)

    def angle():
        per_row = rng.random() < 0.3
        slots = [Slot(rng.randrange(COLUMNS), per_row and rng.random() < 0.8) for _ in range(rng.choice([0, 1, 1, 2]))]
        return Angle(rng.uniform(-2, 2), tuple(slots), rng.choice([0.0, 0.5]))

    def some(most):
        return tuple(rng.sample(range(n), rng.randint(1, min(most, n))))

    def operand(tensor):
        operands.append(tensor)
        return len(operands) - 1

    if not fused_only and rng.random() < 0.4:
        qubits = rng.choice([tuple(range(n)), some(n)])
        for part in filter(None, (qubits[:2], qubits[2:]) if rng.random() < 0.5 else (qubits,)):
            data = normal(rng.choice([1, rows]), rng.randint(2, 1 << len(part)), dtype=rng.choice([C, torch.float64]))
            layers.append(Load(part, operand(data)))
    for _ in range(length):
        match rng.choice("llllhppxxxse" if fused_only else "llllhppxxxseddf"):
            case "l":
                layers.append(Local(tuple(Gate(rng.choice("XYZZH"), q, angle()) for q in some(n) * rng.randint(1, 3))))
            case "h":
                layers.append(gates.hadamards(rng.choice([range(n), some(n)])))
            case "p":
                layers.append(Phase(tuple(Term(rng.randrange(1 << n), angle()) for _ in range(rng.randint(1, 12)))))
            case "x":
                layers.append(Permute(tuple(Flip(*some(2)) for _ in range(rng.randint(1, n)))))
            case "s" if len(pair := some(2)) == 2:
                layers += [Permute((Flip(*pair),)), Local((Gate("Z", pair[0], angle()),)), Permute((Flip(*pair),))]
            case "e":
                qubits = some(5)
                zero, flips = rng.randrange(1 << len(qubits)), rng.randrange(1, min(16, 1 << len(qubits)))
                layers.append(Exchange(rng.choice("XY"), qubits, zero, zero ^ flips, angle()))
            case "f":
                layers.append(Fourier(some(n), rng.random() < 0.5))
            case "d":
                qubits, unitary = some(4), rng.random() < 0.7
                k = rng.randint(1, len(qubits))
                matrix = torch.linalg.qr(normal(rng.choice([1, rows]), 1 << k, 1 << k, dtype=C))[0]
                matrix = matrix if unitary else matrix * torch.linspace(0, 1.3, 1 << k)
                value = rng.randrange(1 << len(qubits) - k)
                layers.append(Dense(qubits[:k], operand(matrix), qubits[k:], value, rng.random() < 0.5, unitary))
    return layers, [normal(rows, COLUMNS), normal(SHARED), *operands]


def random_words(seed, n, diagonal):
    rng = random.Random(seed)
    return [
        Word(0 if diagonal or rng.random() < 0.3 else rng.randrange(1 << n), rng.randrange(1 << n)) for _ in range(6)
    ]
