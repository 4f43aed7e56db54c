"""Packs layers into as few stages as their order allows."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from qdp_plugins.layers import Affine, Angle, Dense, Exchange, Flip, Gate, Local, Permute, Phase, Slot, Term, qubits_of
from qdp_plugins.layers.bits import combine, transposed
from qdp_plugins.layers.gates import support
from qdp_plugins.planning.fused import Chain, Spin, Stage

AXES = {"X": (1.0, 0.0, 0.0), "Y": (0.0, 1.0, 0.0), "Z": (0.0, 0.0, 1.0)}
HALF_TURN, HALF_TURN_BACK = Angle(math.pi), Angle(-math.pi)
HADAMARD = Spin((math.sqrt(0.5), 0.0, math.sqrt(0.5)), HALF_TURN)  # H is i times this
LONGEST_RUN = 8  # gates of a qubit in one stage: backends pad every chain to the longest


@dataclass
class _Draft:
    """A stage under construction. Its permutation sets bit q to parity(index & rows[q]) XOR bit q of `flipped`."""

    rows: list[int]
    flipped: int = 0
    gates: defaultdict[int, list[Gate]] = field(default_factory=lambda: defaultdict(list))
    terms: list[Term] = field(default_factory=list)
    joint: list[Exchange | Dense] = field(default_factory=list)
    closed: int = 0  # qubits that take no more gates here, since a term, a flip or a joint gate has touched them
    sealed: int = 0  # those that take no more terms or flips either, since a joint gate has

    def add_term(self, mask: int, angle: Angle) -> None:
        """Pulls the term back through the permutation. So CNOTs stay together, and cancel around a parity."""
        self.closed |= mask
        self.terms.append(Term(combine(self.rows, mask), -angle if (mask & self.flipped).bit_count() & 1 else angle))


class Fuser:
    """Takes layers in order, and puts each gate into the earliest stage that can hold it."""

    def __init__(self, num_qubits: int, fresh: bool, keep_global_phase: bool) -> None:
        self.fresh = fresh
        self.keep_global_phase = keep_global_phase
        self.identity = Affine.identity(num_qubits)
        self.drafts = [_Draft(list(self.identity.columns))]
        self.depth = [0] * num_qubits  # each qubit's latest stage
        self.waiting: defaultdict[int, list[Angle]] = defaultdict(list)  # Z rotations that the next gate will place
        self.global_angles: list[Angle] = []

    def add(self, layer: Local | Phase | Permute | Exchange | Dense) -> None:
        match layer:
            case Local(gates):
                for gate in gates:
                    self._add_gate(gate)
            case Phase(terms):
                for term in terms:
                    self._add_term(term)
            case Permute(flips):
                for flip in flips:
                    self._add_flip(flip)
            case _:
                self._add_joint(layer)

    def _add_gate(self, gate: Gate) -> None:
        qubit = gate.qubit
        draft = self.drafts[self.depth[qubit]]
        starts_product = self.fresh and self.depth[qubit] == 0
        if not draft.closed >> qubit & 1 and (starts_product or len(draft.gates[qubit]) < LONGEST_RUN):
            draft.gates[qubit].append(gate)
        elif gate.name == "Z":
            self.waiting[qubit].append(gate.angle)
        else:
            if draft.terms and not draft.sealed >> qubit & 1:
                self._settle(qubit)
            self._advance(qubit)
            for waited in [*(Gate("Z", qubit, angle) for angle in self.waiting.pop(qubit, ())), gate]:
                self._add_gate(waited)

    def _add_term(self, term: Term) -> None:
        qubits = qubits_of(term.mask)
        if len(qubits) > 1:
            self._meet(qubits).add_term(*term)
        elif qubits:
            self._add_gate(Gate("Z", qubits[0], term.angle))
        else:
            self.global_angles.append(term.angle)

    def _add_flip(self, flip: Flip) -> None:
        target, control = flip
        if control is not None:
            draft = self._meet([target, control])
            draft.rows[target] ^= draft.rows[control]
            draft.flipped ^= (draft.flipped >> control & 1) << target
            draft.closed |= 1 << target | 1 << control
        elif self.drafts[self.depth[target]].closed >> target & 1:
            draft = self._meet([target])
            draft.flipped ^= 1 << target
            draft.closed |= 1 << target
        else:
            self._add_gate(Gate("X", target, HALF_TURN))
            self.global_angles.append(HALF_TURN_BACK)

    def _add_joint(self, layer: Exchange | Dense) -> None:
        mask = support(layer)
        draft = self._meet(qubits_of(mask), follows_joint=True)
        draft.joint.append(layer)
        draft.closed |= mask
        draft.sealed |= mask

    def _advance(self, qubit: int) -> None:
        self.depth[qubit] += 1
        if self.depth[qubit] == len(self.drafts):
            self.drafts.append(_Draft(list(self.identity.columns)))

    def _settle(self, qubit: int) -> None:
        for angle in self.waiting.pop(qubit, ()):
            self.drafts[self.depth[qubit]].add_term(1 << qubit, angle)

    def _meet(self, qubits: list[int], follows_joint: bool = False) -> _Draft:
        """The first stage that all these qubits have reached. Only a joint gate can follow another in one stage."""
        for qubit in qubits:
            if self.drafts[self.depth[qubit]].sealed >> qubit & 1 and (qubit in self.waiting or not follows_joint):
                self._advance(qubit)
        depth = max([self.depth[qubit] for qubit in qubits], default=0)
        for qubit in qubits:
            self.depth[qubit] = depth
            if qubit in self.waiting:
                self._settle(qubit)
        return self.drafts[depth]

    def finish(self) -> list[Stage]:
        for qubit in list(self.waiting):
            self._meet([qubit])
        stages = [self._stage(draft) for draft in self.drafts]
        if self.keep_global_phase and (terms := merged(Term(0, angle) for angle in self.global_angles)):
            stages = self._with_global_phase(stages, [term.angle for term in terms])
        return [stage for k, stage in enumerate(stages) if any(stage) or (self.fresh and k == 0)]

    def _stage(self, draft: _Draft) -> Stage:
        if draft.terms:
            # Z rotations that end a run join the Phase, if what stays behind no longer depends on any value.
            for qubit, gates in draft.gates.items():
                if not gates or gates[-1].name != "Z":
                    continue
                end = max((k + 1 for k, gate in enumerate(gates) if gate.name != "Z"), default=0)
                if not any(gate.angle.slots for gate in gates[:end]):
                    draft.terms += [Term(1 << qubit, gate.angle) for gate in gates[end:]]
                    del gates[end:]
        runs = {qubit: gates for qubit, gates in sorted(draft.gates.items()) if gates}
        moves = draft.flipped or tuple(draft.rows) != self.identity.columns
        permutation = Affine(transposed(draft.rows), draft.flipped) if moves else None
        rest = merged(draft.terms) if draft.terms else (), permutation, tuple(draft.joint)
        if all(len(gates) == 1 and gates[0].name == "H" for gates in runs.values()):
            return Stage({}, sum(1 << qubit for qubit in runs), *rest)
        self.global_angles += [HALF_TURN_BACK for gates in runs.values() for gate in gates if gate.name == "H"]
        chains = {qubit: _folded(map(_spin, gates)) for qubit, gates in runs.items()}
        return Stage(chains, 0, *rest)

    def _with_global_phase(self, stages: list[Stage], angles: list[Angle]) -> list[Stage]:
        """A global phase joins a Phase layer, or else a product state: on |0>, RZ is a global phase."""
        host = next((k for k, stage in enumerate(stages) if stage.terms), None)
        if host is None and self.fresh and not stages[0].hadamards:
            chains = dict(stages[0].chains)
            for k, angle in enumerate(sorted(angles, key=lambda angle: bool(angle.slots))):
                qubit = k % len(self.depth)
                chains[qubit] = _folded((Spin(AXES["Z"], angle), *chains.get(qubit, ())))
            return [stages[0]._replace(chains=chains), *stages[1:]]
        host = host or 0
        stages[host] = stages[host]._replace(terms=(*stages[host].terms, *(Term(0, angle) for angle in angles)))
        return stages


def _spin(gate: Gate) -> Spin:
    return HADAMARD if gate.name == "H" else Spin(AXES[gate.name], gate.angle)


def merged(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Adds up the terms that differ only in scale, and drops those that come to nothing."""
    alike: defaultdict[tuple[int, tuple[Slot, ...], float], list[Term]] = defaultdict(list)
    for term in terms:
        alike[term.mask, term.angle.slots, term.angle.shift].append(term)
    sums = [
        Term(mask, Angle(math.fsum([term.angle.scale for term in some]), slots, shift)) if len(some) > 1 else some[0]
        for (mask, slots, shift), some in alike.items()
    ]
    return tuple([term for term in sums if term.angle.slots or term.angle.scale % (4 * math.pi)])


def _folded(spins: Iterable[Spin]) -> Chain:
    """Multiplies neighbouring constant rotations into one."""
    chain: list[Spin] = []
    for spin in spins:
        if chain and not spin.angle.slots and not chain[-1].angle.slots:
            (a, b, c, d), (w, x, y, z) = quaternion(spin), quaternion(chain.pop())
            axis = (a * x + b * w + c * z - d * y, a * y - b * z + c * w + d * x, a * z + b * y - c * x + d * w)
            sine = math.hypot(*axis)
            angle = Angle(2 * math.atan2(sine, a * w - b * x - c * y - d * z))
            spin = Spin((axis[0] / sine, axis[1] / sine, axis[2] / sine) if sine else AXES["Z"], angle)
        chain.append(spin)
    return tuple(chain)


def quaternion(spin: Spin) -> list[float]:
    half = spin.angle.scale / 2
    return [math.cos(half), *(math.sin(half) * part for part in spin.axis)]
