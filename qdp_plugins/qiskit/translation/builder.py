"""Turns a circuit's steps into the core's operations, once per structure and choice of the per-row parameters."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress, count, islice
from typing import Any, NamedTuple

from qdp_plugins.caches import plan_cache
from qdp_plugins.encodings import Encoding
from qdp_plugins.layers import Angle, Load
from qdp_plugins.program import Inputs, Program
from qdp_plugins.program.evolution import evolution
from qdp_plugins.program.inputs import Input
from qdp_plugins.program.measurements import Measurement
from qdp_plugins.program.operations import Apply, Controlled, Encode, If, Inverse, Matrix, Operation, While
from qdp_plugins.qiskit.translation.columns import Formulas, Roles
from qdp_plugins.qiskit.translation.expressions import Formula, Term, column_term, read_expression
from qdp_plugins.qiskit.translation.steps import PLAIN, Step, Structure

MOST_SUMMANDS = 2  # a rotation by a longer sum gets a column, since each summand would cost a gate
_ADDITIVE = {"rx", "ry", "rz", "p", "rxx", "ryy", "rzz", "rzx", "cp", "crx", "cry", "crz"}  # U(a + b) = U(a) U(b)
_TAKE_ROWS = {"check", "encoding", "load", "row by row"}  # their values are features, and not angles


class Source(NamedTuple):
    """Where one of the program's inputs finds its value in each call, after the three of `Columns`."""

    formulas: Formulas | None = None  # without them, the value is the scan's next payload
    bits_of: Encoding | None = None  # the formulas are its features, and the value is the bits that they spell
    parameters: tuple[int, ...] = ()  # the formulas are these of the circuit's, and the next payload is bound to them


class Built:
    def __init__(self, structure: Structure, roles: Roles) -> None:
        self.num_qubits, self.sources = structure.num_qubits, list[Source]()
        self._inputs, self._places = Inputs(), roles.per_row + roles.shared
        self._widths = len(roles.per_row), len(roles.shared), structure.symbolic.count(0)
        terms = self._terms(structure)
        taken = [list(islice(terms, step.num_values)) for step in structure.steps]

        owners = (step.kind for step in structure.steps for _ in range(step.num_values))
        numbers = [owner for owner, symbolic in zip(owners, structure.symbolic) if not symbolic]
        for names in (*([structure.parameters[k].name for k in places] for places in roles), numbers):
            self._inputs.angles((len(names),), tuple(names))
        self._derived = self._derive(structure, taken)
        self.operations = tuple(self._body(zip(structure.steps, taken))[0])
        self.inputs = self._inputs.declared()

    def _terms(self, structure: Structure) -> Iterator[Term]:
        columns = {structure.parameters[k]: column for column, k in enumerate(self._places)}
        expressions, numbers = iter(structure.expressions), count(len(columns))
        for symbolic in structure.symbolic:
            yield read_expression(next(expressions), columns) if symbolic else column_term(next(numbers))

    def _derive(self, structure: Structure, taken: Sequence[Sequence[Term]]) -> dict[Formula, Angle]:
        """Declares the angles that torch computes: those that differ by row, and then the others."""
        pairs = ((step, term) for step, terms in zip(structure.steps, taken) for term in terms)
        needed = {term.formula: None for step, term in pairs if step.kind not in _TAKE_ROWS and not _fits(step, term)}
        derived: dict[Formula, Angle] = {}
        symbolic = (term.formula for term in compress(chain(*taken), structure.symbolic))
        texts = dict(zip(symbolic, structure.expressions)) if needed else {}
        for by_row in (True, False):
            if some := [each for each in needed if any(k < self._widths[0] for k in each.columns) == by_row]:
                names = tuple(f"{texts[formula]!s:.80}" for formula in some)
                derived.update(zip(some, self._inputs.angles((len(some),), names)))
                self.sources.append(Source(Formulas(some, self._widths)))
        return derived

    def _body(self, steps: Iterator[tuple[Step, list[Term]]]) -> tuple[list[Operation], str | None]:
        """The operations up to the next "else" or "end", and which of the two it was."""
        operations: list[Operation] = []
        for step, terms in steps:
            if step.kind in ("else", "end"):
                return operations, step.kind
            if step.kind in ("if", "while"):
                body, ending = self._body(steps)
                otherwise = self._body(steps)[0] if ending == "else" else ()
                condition: Any = step.detail
                is_loop = step.kind == "while"
                operations.append(While(condition, (*body,)) if is_loop else If(condition, (*body,), (*otherwise,)))
                continue
            made = _KINDS.get(step.kind, Built._gate)(self, step, terms)
            if step.context != PLAIN:
                controls, values, inverse = step.context
                made = [Inverse(tuple(made))] if inverse else made
                made = [Controlled(tuple(made), controls, values)] if controls else made
            operations += made
        return operations, None

    def _gate(self, step: Step, terms: list[Term]) -> Sequence[Operation]:
        if not terms and not step.detail:
            return [Apply(step.kind, step.qubits)]
        if len(terms) == 1 and _fits(step, terms[0]):
            return [Apply(step.kind, step.qubits, (angle,)) for angle in terms[0].summands or ()]
        fixed: Any = step.detail or ()
        return [Apply(step.kind, step.qubits, (*map(Angle, fixed), *map(self._angle, terms)))]

    def _angle(self, term: Term) -> Angle:
        return term.summands[0] if term.summands and len(term.summands) == 1 else self._derived[term.formula]

    def _row(self, terms: list[Term], must_be_real: bool = True) -> Formulas:
        return Formulas([term.formula for term in terms], self._widths, must_be_real)

    def _encoding(self, step: Step, terms: list[Term]) -> Sequence[Operation]:
        encoding: Any = step.detail
        if not encoding.takes_indices:
            self.sources.append(Source(self._row(terms)))
            return [Encode(encoding, step.qubits, self._inputs.features(encoding))]
        self.sources.append(Source(self._row(terms), encoding))
        bits = self._inputs.angles((len(step.qubits),), ("a bit, which must be 0 or 1",) * len(step.qubits))
        return [Apply("x_if", (qubit,), (bit,)) for qubit, bit in zip(step.qubits, bits)]

    def _load(self, step: Step, terms: list[Term]) -> Sequence[Operation]:
        encoding: Any = step.detail
        self.sources.append(Source(self._row(terms, must_be_real=encoding.takes_indices)))
        operand = self._inputs.operand("indices" if encoding.takes_indices else "amplitudes", 1, encoding)
        return [Load(step.qubits, operand, "index" if encoding.takes_indices else "normalise")]

    def _check(self, step: Step, terms: list[Term]) -> Sequence[Operation]:
        """Features that are used in another form. Declaring them makes the core refuse bad ones, and say why."""
        self._load(step, terms)
        return []

    def _amplitudes(self, step: Step, terms: list[Term]) -> Sequence[Operation]:
        self.sources.append(Source())
        return [Load(step.qubits, self._inputs.operand("amplitudes"))]

    def _matrix(self, step: Step, terms: list[Term]) -> Sequence[Operation]:
        self.sources.append(Source())
        return [Matrix(step.qubits, self._inputs.operand("matrix", name="unitary"), unitary=bool(step.detail))]

    def _row_by_row(self, step: Step, terms: list[Term]) -> Sequence[Operation]:
        parameters = tuple(self._places[column] for term in terms for column in term.formula.columns)
        self.sources.append(Source(self._row(terms), parameters=parameters))
        return [Matrix(step.qubits, self._inputs.operand("matrix", name=str(step.detail)))]


def _fits(step: Step, term: Term) -> bool:
    """Whether the gate can take the summands as they are."""
    if term.summands is None:
        return False
    return len(term.summands) <= (MOST_SUMMANDS if step.kind in _ADDITIVE else 1) or step.kind == "global_phase"


_KINDS: dict[str, Callable[[Built, Any, list[Term]], Sequence[Operation]]] = {
    "amplitudes": Built._amplitudes,
    "check": Built._check,
    "encoding": Built._encoding,
    "evolution": lambda built, step, terms: evolution(step.detail, built._angle(terms[0])),
    "load": Built._load,
    "matrix": Built._matrix,
    "ready": lambda built, step, terms: [step.detail],
    "row by row": Built._row_by_row,
}

build = plan_cache(Built)


@plan_cache
def find_program(built: Built, measurement: Measurement, num_coefficients: int) -> Program:
    coefficients = [Input("coefficients", 1, range(num_coefficients))] * bool(num_coefficients)
    return Program(built.num_qubits, built.operations, (measurement,), (*built.inputs, *coefficients))
