"""Random noisy and dynamic programs, and a slow simulator that keeps one density matrix for each value of the bits."""

import random
from collections import defaultdict

import numpy as np
from scipy.linalg import expm

from qdp_plugins.program import Inputs
from qdp_plugins.program.operations import (
    RESETTING,
    Apply,
    Channel,
    Condition,
    Constant,
    Controlled,
    If,
    Measure,
    Misread,
    Reset,
)

PAULIS = {"x": np.array([[0, 1], [1, 0]]), "y": np.array([[0, -1j], [1j, 0]]), "z": np.diag([1, -1])}
BITS = 3


def widened(matrix, qubits, n):
    """The matrix on all n qubits; qubits[0] is its lowest bit."""
    index = np.arange(1 << n)
    own = sum((index >> qubit & 1) << k for k, qubit in enumerate(qubits)) + 0 * index
    rest = index & ~sum(1 << qubit for qubit in qubits)
    return np.asarray(matrix)[own[:, None], own] * (rest[:, None] == rest)


def unitary_of(op, n, row):
    if isinstance(op, Controlled):
        index = np.arange(1 << n)
        on = np.diag(np.all([index >> q & 1 == v for q, v in zip(op.controls, op.values)], 0) * 1.0)
        return on @ unitary_of(op.body[0], n, row) + np.eye(1 << n) - on
    angle = op.angles[0].evaluate(row) if op.angles else None
    if op.gate == "global_phase":
        return np.exp(1j * angle) * np.eye(1 << n)
    fixed = {**PAULIS, "h": (PAULIS["x"] + PAULIS["z"]) / 2**0.5, "cx": np.eye(4)[[0, 3, 2, 1]]}
    return widened(fixed[op.gate] if op.gate in fixed else expm(-0.5j * angle * PAULIS[op.gate[1]]), op.qubits, n)


def kraus_of(channel, operands):
    array = channel.operand.array if isinstance(channel.operand, Constant) else operands[channel.operand]
    if channel.form == "kraus":
        return array
    weights, vectors = np.linalg.eigh(array)
    return [np.outer(v * max(w, 0) ** 0.5, e) for w, v in zip(weights, vectors.T) for e in np.eye(len(array))]


def evolve(operations, n, row, operands, mixture=None):
    """The density matrix for each value of the bits, weighted by its probability."""
    mixture = {0: np.diag(np.eye(1 << n)[0]) + 0j} if mixture is None else mixture
    for op in operations:
        after = defaultdict(lambda: 0)
        for bits, rho in mixture.items():
            for new, part in _step(op, n, row, operands, bits, rho):
                after[new] = after[new] + part
        mixture = dict(after)
    return mixture


def _step(op, n, row, operands, bits, rho):
    def spelled(some):
        return sum((bits >> bit & 1) << k for k, bit in enumerate(some))

    def written(some, value):
        return bits & ~sum(1 << bit for bit in some) | sum((value >> k & 1) << bit for k, bit in enumerate(some))

    match op:
        case If(condition, body, otherwise):
            holds = (spelled(condition.bits) in condition.values) != condition.negated
            return evolve(body if holds else otherwise, n, row, operands, {bits: rho}).items()
        case Measure(qubit, bit, wanted):
            cuts = {v: widened(np.diag(np.eye(2)[v]), [qubit], n) for v in (0, 1) if wanted in (None, v)}
            return [(written([bit], v), cut @ rho @ cut) for v, cut in cuts.items()]
        case Misread(some, table):
            return [(written(some, v), chance * rho) for v, chance in enumerate(table.array[:, spelled(some)])]
        case Reset(qubit):
            matrices = [widened(k, [qubit], n) for k in RESETTING.array]
        case Channel():
            matrices = [widened(k, op.qubits, n) for k in kraus_of(op, operands)]
        case _:
            matrices = [unitary_of(op, n, row)]
    return [(bits, matrix @ rho @ matrix.conj().T) for matrix in matrices]


def random_kraus(rng, size, count=3):
    tall = rng.normal(size=(count * size, size)) + 1j * rng.normal(size=(count * size, size))
    return np.linalg.qr(tall)[0].reshape(count, size, size)


def random_operations(seed, n, kinds, length=12):
    """Operations, their inputs, and the values: [2, 4] angles, then operands."""
    pick, rng, inputs = random.Random(seed), np.random.default_rng(seed), Inputs()
    angles, values = inputs.angles((4,)), [rng.normal(size=(2, 4))]

    def operand(kind, array):
        values.append(array)
        return inputs.operand(kind)

    def one(depth):
        qubit, some = pick.randrange(n), tuple(pick.sample(range(n), pick.randint(1, 2)))
        bits = tuple(pick.sample(range(BITS), pick.randint(1, 2)))
        match pick.choice("gggxx" + kinds):
            case "x":
                return Apply("cx", tuple(pick.sample(range(n), 2)))
            case "m":
                return Measure(qubit, bits[0])
            case "p" if not depth:
                return Measure(qubit, bits[0], pick.randrange(2))
            case "r":
                return Reset(qubit)
            case "i" if depth < 2:
                chosen = frozenset(pick.sample(range(1 << len(bits)), pick.randint(1, len(bits))))
                arms = (tuple(one(depth + 1) for _ in range(pick.randint(least, 2))) for least in (1, 0))
                return If(Condition(bits, chosen, pick.random() < 0.3), *arms)
            case "c":
                kraus = random_kraus(rng, 1 << len(some))
                return Channel(some, Constant(kraus) if pick.random() < 0.5 else operand("kraus", kraus))
            case "d":
                root = random_kraus(rng, 1 << len(some))[0]
                return Channel(some, operand("density", root @ root.conj().T / np.vdot(root, root)), "density")
            case "e":
                return Misread(bits, Constant(rng.dirichlet(np.ones(1 << len(bits)), 1 << len(bits)).T))
        return Apply(pick.choice(["rx", "ry", "rz"]), (qubit,), (pick.choice(angles) * pick.uniform(0.5, 2),))

    start = [Apply("ry", (qubit,), (angles[qubit % 4],)) for qubit in range(n)]
    operations = (*start, *(one(0) for _ in range(length)))
    return operations, inputs, values
