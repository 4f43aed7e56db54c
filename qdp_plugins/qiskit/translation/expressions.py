"""Parameter expressions: as angles that the kernels compute themselves, or else in torch, for all rows at once.

Qiskit shows an expression's parts only as text. So the text is parsed, and the result is checked against Qiskit's own
value at one point, which catches a release that prints differently.
"""

import cmath
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.exceptions import QiskitError
from torch import Tensor

from qdp_plugins.layers import Angle, Slot

Value = TypeVar("Value")
Leaf = Slot | float | complex  # a parameter's column, or a constant
LEAF = "leaf"

_FUNCTIONS = ("abs", "acos", "asin", "atan", "conj", "cos", "exp", "log", "sign", "sin", "tan")
_BINARY = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3, "**": 4}
_IN_TORCH = {name: getattr(torch, "sgn" if name == "sign" else name) for name in _FUNCTIONS} | {"negative": torch.neg}
_IN_NUMPY = {name: getattr(np, re.sub("^a(?!b)", "arc", name)) for name in _IN_TORCH}
_NAME = r"(?!(?:inf|NaN)i?\b)[^\W\d]\w*(?:\[\d+\])?"
_PARAMETER = re.compile(rf"(?<![\w.])({_NAME})(?![\w(\[])")
_TOKEN = re.compile(r"([a-z]+)\(|((?:\d+\.?\d*(?:e[-+]?\d+)?|inf|NaN)i?)|(\*\*|\S)")
_is_plain = re.compile(_NAME).fullmatch


class Formula(NamedTuple):
    """An expression in postfix form. Each LEAF among the steps takes the next of the leaves."""

    steps: tuple[str, ...]
    leaves: tuple[Leaf, ...]

    @property
    def columns(self) -> list[int]:
        return [leaf.column for leaf in self.leaves if isinstance(leaf, Slot)]


class Term(NamedTuple):
    """A value of a gate."""

    formula: Formula
    summands: Sequence[Angle] | None  # angles that add up to it, if the kernels can compute it themselves


@dataclass
class _Pattern:
    """What expressions share that differ only in their parameters. Column k is the k-th name in the text."""

    term: Term
    is_checked: bool = False


@lru_cache(maxsize=1 << 14)
def column_term(column: int) -> Term:
    return Term(Formula((LEAF,), (Slot(column, True),)), (Angle.at(column),))


def read_expression(expression: ParameterExpression, columns: Mapping[Parameter, int]) -> Term:
    parameters = [expression] if isinstance(expression, Parameter) else expression.parameters
    for parameter in parameters:
        if parameter not in columns:
            raise QiskitError(
                f"The parameter '{parameter}' is unbound: a gate's definition uses it, but the circuit does not list "
                "it. Put it in that gate's params, or compose the definition into the circuit."
            )
    if isinstance(expression, Parameter):
        return column_term(columns[expression])
    named, printed = {parameter.name: parameter for parameter in parameters}, expression
    if not all(map(_is_plain, named)):  # a name such as "a + b" must not be read as a sum
        named = {f"_{parameter.uuid.hex}": parameter for parameter in parameters}
        printed = expression.subs({parameter: Parameter(name) for name, parameter in named.items()})
    parts = _PARAMETER.split(str(printed))
    try:
        pattern, occurrences = _pattern("$".join(parts[::2])), [named[name] for name in parts[1::2]]
        pattern.is_checked = pattern.is_checked or _agrees(pattern.term.formula, occurrences, expression)
    except (KeyError, IndexError):
        pattern = None
    if pattern is None or not pattern.is_checked:
        raise QiskitError(f"Cannot evaluate the expression '{expression!s:.200}' as Qiskit does. Bind it first.")

    (steps, leaves), summands = pattern.term
    slots = [Slot(columns[parameter], True) for parameter in occurrences]
    formula = Formula(steps, tuple([slots[leaf.column] if isinstance(leaf, Slot) else leaf for leaf in leaves]))
    return Term(
        formula, summands and [Angle(a.scale, tuple([slots[k] for k, _ in a.slots]), a.shift) for a in summands]
    )


@lru_cache(maxsize=256)
def _pattern(text: str) -> _Pattern:
    formula = _parse(text)
    return _Pattern(Term(formula, _as_angles(formula)))


def _parse(text: str) -> Formula:
    """By the shunting yard, which needs no recursion: a transpiled circuit's phase is a sum of thousands of terms."""
    columns = count()  # each $ stands for a parameter
    steps: list[str] = []
    leaves: list[Leaf] = []
    waiting = ["("]  # operators, brackets, and functions, which stand for their own bracket
    after_operand = False
    for function, number, sign in _TOKEN.findall(text + ")"):
        if function or sign == "(":
            waiting.append(function or sign)
        elif number or sign == "$":
            constant = complex(0, float(number[:-1])) if number.endswith("i") else float(number or 0)
            leaves.append(constant if number else Slot(next(columns), True))
            steps.append(LEAF)
        elif sign == "-" and not after_operand:
            waiting.append("negative")
        else:
            level = 1 if sign == ")" else _PRECEDENCE[sign] + (sign == "**")
            while _PRECEDENCE.get(waiting[-1], 0) >= level:
                steps.append(waiting.pop())
            if sign != ")":
                waiting.append(sign)
            elif (opening := waiting.pop()) != "(":
                steps.append(opening)
        after_operand = bool(number) or sign in (")", "$")
    return Formula(tuple(steps), tuple(leaves))


def _run(steps: Sequence[str], leaves: Iterable[Value], functions: Mapping[str, Callable[..., Value]]) -> Value:
    remaining = iter(leaves)
    stack: list[Value] = []
    for step in steps:
        if step == LEAF:
            stack.append(next(remaining))
        elif step in _BINARY:
            right = stack.pop()
            stack[-1] = functions[step](stack[-1], right)
        else:
            stack[-1] = functions[step](stack[-1])
    return stack.pop()


def _agrees(formula: Formula, occurrences: Sequence[Parameter], expression: ParameterExpression) -> bool:
    point = {parameter: 0.2 + 0.6 * (k * 0.618034 % 1) for k, parameter in enumerate(expression.parameters)}
    numbers = np.array([point[occurrences[leaf.column]] if isinstance(leaf, Slot) else leaf for leaf in formula.leaves])
    with np.errstate(all="ignore"):
        found, expected = complex(_run(formula.steps, numbers, _IN_NUMPY | _BINARY)), expression.bind_all(point)
    return cmath.isclose(found, expected, rel_tol=1e-6, abs_tol=1e-9) or not cmath.isfinite(found * expected)


def evaluate(steps: Sequence[str], leaves: Sequence[Tensor]) -> Tensor:
    """[..., formulas], from leaves that broadcast to that shape."""
    return _run(steps, leaves, _IN_TORCH | _BINARY)


class _NoAngleError(Exception):
    """The formula is more than a sum of angles."""


def _as_angles(formula: Formula) -> list[Angle] | None:
    """Angles that add up to the formula, if there are such. Their slots are the parameters' columns."""
    if not all(isinstance(leaf, Slot) or (isinstance(leaf, float) and cmath.isfinite(leaf)) for leaf in formula.leaves):
        return None
    leaves = ([Angle(1.0, (leaf,)) if isinstance(leaf, Slot) else Angle(leaf.real)] for leaf in formula.leaves)
    try:
        return _tidied(_run(formula.steps, leaves, _ON_SUMS))
    except (_NoAngleError, KeyError, ZeroDivisionError):
        return None


def _tidied(angles: list[Angle]) -> list[Angle]:
    """With one constant at most, which a lone linear term takes in as its shift."""
    constant = sum(angle.scale for angle in angles if not angle.slots)
    varying = [angle for angle in angles if angle.slots and angle.scale]
    if constant and len(varying) == 1 and len(varying[0].slots) == 1:
        return [Angle(varying[0].scale, varying[0].slots, varying[0].shift + constant / varying[0].scale)]
    return [*varying, Angle(constant)] if constant or not varying else varying


def _constant(angles: list[Angle]) -> float:
    if any(angle.slots for angle in angles):
        raise _NoAngleError
    return sum(angle.scale for angle in angles)


def _product(left: list[Angle], right: list[Angle]) -> list[Angle]:
    for factor, other in ((left, right), (right, left)):
        if not any(angle.slots for angle in factor):
            scale = _constant(factor)
            return [angle * scale for angle in other]
    first, second, *more = _tidied(left) + _tidied(right)
    if more or len(first.slots) != 1 or len(second.slots) != 1 or first.shift != second.shift:
        raise _NoAngleError
    return [Angle(first.scale * second.scale, first.slots + second.slots, first.shift)]


def _square(base: list[Angle], exponent: list[Angle]) -> list[Angle]:
    if _constant(exponent) != 2:
        raise _NoAngleError
    return _product(base, base)


_ON_SUMS: dict[str, Callable[..., list[Angle]]] = {
    "+": operator.iadd,
    "-": lambda left, right: operator.iadd(left, [-angle for angle in right]),
    "*": _product,
    "/": lambda left, right: _product(left, [Angle(1 / _constant(right))]),
    "**": _square,
    "negative": lambda angles: [-angle for angle in angles],
}
