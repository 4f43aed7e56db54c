"""Parameter expressions: as angles that the kernels compute themselves, or else in torch, for all rows at once.

Qiskit shows an expression's parts only as text. So the text is parsed, and the result is checked against Qiskit's own
value at one point, which catches a release that prints differently.
"""

import cmath
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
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
_TOKEN = re.compile(rf"({_NAME})(\(?)|((?:\d+\.?\d*(?:e[-+]?\d+)?|inf|NaN)i?)|(\*\*|\S)")
_is_plain = re.compile(_NAME).fullmatch


class Formula(NamedTuple):
    """An expression in postfix form. Each LEAF among the steps takes the next of the leaves."""

    steps: tuple[str, ...]
    leaves: tuple[Leaf, ...]

    @staticmethod
    def of(leaf: Leaf) -> "Formula":
        return Formula((LEAF,), (leaf,))

    @property
    def columns(self) -> list[int]:
        return [leaf.column for leaf in self.leaves if isinstance(leaf, Slot)]


def read_formula(expression: ParameterExpression, columns: Mapping[Parameter, int]) -> Formula:
    if isinstance(expression, Parameter) and expression in columns:
        return Formula.of(Slot(columns[expression], True))
    parameters = list(expression.parameters)
    for parameter in parameters:
        if parameter not in columns:
            raise QiskitError(
                f"The parameter '{parameter}' is unbound: a gate's definition uses it, but the circuit does not list "
                "it. Put it in that gate's params, or compose the definition into the circuit."
            )
    point = {parameter: 0.2 + 0.6 * (k * 0.618034 % 1) for k, parameter in enumerate(parameters)}
    names = {parameter: parameter.name for parameter in parameters}
    printed = expression
    if not all(map(_is_plain, names.values())):  # a name such as "a + b" must not be read as a sum
        names = {parameter: f"_{parameter.uuid.hex}" for parameter in parameters}
        printed = expression.subs({parameter: Parameter(name) for parameter, name in names.items()})
    try:
        formula = _parse(str(printed), {names[parameter]: columns[parameter] for parameter in parameters})
        found = _value_at(formula, {columns[parameter]: value for parameter, value in point.items()})
        expected = expression.bind_all(point)
        if cmath.isclose(found, expected, rel_tol=1e-6, abs_tol=1e-9) or not cmath.isfinite(found * expected):
            return formula
    except (KeyError, IndexError):
        pass
    raise QiskitError(f"Cannot evaluate the expression '{expression!s:.200}' as Qiskit does. Bind it first.")


def _parse(text: str, columns: Mapping[str, int]) -> Formula:
    """By the shunting yard, which needs no recursion: a transpiled circuit's phase is a sum of thousands of terms."""
    steps: list[str] = []
    leaves: list[Leaf] = []
    waiting = ["("]  # operators, brackets, and functions, which stand for their own bracket
    after_operand = False
    for name, called, number, sign in _TOKEN.findall(text + ")"):
        if called or sign == "(":
            waiting.append(name or sign)
        elif not sign:
            constant = complex(0, float(number[:-1])) if number.endswith("i") else float(number or 0)
            leaves.append(Slot(columns[name], True) if name else constant)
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
        after_operand = sign == ")" or not (sign or called)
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


def _value_at(formula: Formula, point: Mapping[int, float]) -> complex:
    numbers = np.array([point[leaf.column] if isinstance(leaf, Slot) else leaf for leaf in formula.leaves])
    with np.errstate(all="ignore"):
        return complex(_run(formula.steps, numbers, _IN_NUMPY | _BINARY))


def evaluate(steps: Sequence[str], leaves: Sequence[Tensor]) -> Tensor:
    """[..., formulas], from leaves that broadcast to that shape."""
    return _run(steps, leaves, _IN_TORCH | _BINARY)


class _NoAngleError(Exception):
    """The formula is more than a sum of angles."""


def as_angles(formula: Formula) -> list[Angle] | None:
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
