"""Parameter expressions: as angles that the kernels compute themselves, or else in torch, for all rows at once."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from qiskit.circuit import Parameter, ParameterExpression
from qiskit.exceptions import QiskitError
from torch import Tensor

from qdp_plugins.layers import Angle, Slot

Step = tuple[str, bool, bool]  # an operation, and whether its left and its right operand are leaves

_FUNCTIONS = ("ABS", "ACOS", "ASIN", "ATAN", "CONJ", "COS", "EXP", "LOG", "SIN", "TAN")
_UNARY = {name: getattr(torch, name.lower()) for name in _FUNCTIONS} | {"SIGN": torch.sgn}
_BINARY = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul, "DIV": operator.truediv, "POW": operator.pow}


class Formula(NamedTuple):
    """An expression in postfix form. An operand that is not a leaf comes off the stack."""

    steps: tuple[Step, ...]
    leaves: tuple[Slot | float | complex, ...]  # parameters and constants

    @property
    def columns(self) -> list[int]:
        return [leaf.column for leaf in self.leaves if isinstance(leaf, Slot)]

    @property
    def is_complex(self) -> bool:
        return any(isinstance(leaf, complex) for leaf in self.leaves)


def read_formula(expression: ParameterExpression, columns: Mapping[Parameter, int]) -> Formula:
    def leaf(value: Any) -> Slot | float | complex:
        if not isinstance(value, ParameterExpression):
            return complex(value) if value.imag else float(value.real)
        if value not in columns:
            raise QiskitError(
                f"The parameter '{value}' is unbound: a gate's definition uses it, but the circuit does not list it. "
                "Put it in that gate's params, or compose the definition into the circuit."
            )
        return Slot(columns[value], True)

    if isinstance(expression, Parameter):
        return Formula((), (leaf(expression),))
    # What QPY saves: Qiskit's only form of an expression that needs no computer algebra.
    replay = [(repr(entry.op).removeprefix("OpCode."), entry.lhs, entry.rhs) for entry in expression._qpy_replay]
    if not replay:
        return Formula((), (leaf(expression.numeric(strict=False)),))
    for name, _, _ in replay:
        if name not in _UNARY and name.removeprefix("R") not in _BINARY:
            raise QiskitError(f"The expression {expression} uses {name}, which cannot be evaluated. Bind it first.")
    steps = tuple((name, left is not None, right is not None) for name, left, right in replay)
    return Formula(steps, tuple(leaf(value) for _, *sides in replay for value in sides if value is not None))


def _run(steps: Sequence[Step], leaves: Iterable[Any], functions: Mapping[str, Callable[..., Any]]) -> Any:
    leaves = iter(leaves)
    stack: list[Any] = []
    for name, *are_leaves in steps:
        if name in _UNARY:
            stack.append(functions[name](next(leaves) if are_leaves[0] else stack.pop()))
            continue
        left, right = (next(leaves) if is_leaf else None for is_leaf in are_leaves)
        right = stack.pop() if right is None else right
        left = stack.pop() if left is None else left
        stack.append(functions[name](left, right) if name in _BINARY else functions[name[1:]](right, left))
    return stack.pop() if steps else next(leaves)


def evaluate(steps: Sequence[Step], leaves: Sequence[Tensor]) -> Tensor:
    """[rows, formulas], from [rows or 1, formulas] leaves."""
    return _run(steps, leaves, _UNARY | _BINARY)


class _NoAngleError(Exception):
    """The formula is more than a sum of angles."""


def as_angles(formula: Formula) -> list[Angle] | None:
    """Angles that add up to the formula, if there are such. Their slots are the parameters' columns."""
    if formula.is_complex:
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
    "ADD": operator.iadd,
    "SUB": lambda left, right: operator.iadd(left, [-angle for angle in right]),
    "MUL": _product,
    "DIV": lambda left, right: _product(left, [Angle(1 / _constant(right))]),
    "POW": _square,
}
