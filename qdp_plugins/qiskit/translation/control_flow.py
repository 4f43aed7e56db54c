"""Branches, loops and boxes. A condition becomes the values of the classical bits for which it holds."""

import operator
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import TypeAlias

import numpy as np
from qiskit.circuit import (
    CASE_DEFAULT,
    BoxOp,
    ClassicalRegister,
    Clbit,
    ControlFlowOp,
    ForLoopOp,
    IfElseOp,
    Parameter,
    SwitchCaseOp,
    WhileLoopOp,
)
from qiskit.circuit.classical import expr, types
from qiskit.exceptions import QiskitError

from qdp_plugins.program.operations import Condition
from qdp_plugins.qiskit.translation.scan import Scan
from qdp_plugins.qiskit.translation.steps import PLAIN, Site

MOST_UNROLLED = 1_000_000  # instructions, once the for loops are written out
MOST_BITS = 16  # in an expression, which is evaluated for all their values

Subject: TypeAlias = Clbit | ClassicalRegister | expr.Expr
Places = Mapping[Clbit, int]

_BINARY = {
    "BIT_AND": operator.and_,
    "BIT_OR": operator.or_,
    "BIT_XOR": operator.xor,
    "LOGIC_AND": operator.and_,
    "LOGIC_OR": operator.or_,
    "EQUAL": operator.eq,
    "NOT_EQUAL": operator.ne,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "SHIFT_LEFT": operator.lshift,
    "SHIFT_RIGHT": operator.rshift,
    "ADD": operator.add,
    "SUB": operator.sub,
    "MUL": operator.mul,
}


def read_control_flow(scan: Scan, operation: ControlFlowOp, site: Site, places: Places) -> None:
    match operation:
        case BoxOp():
            scan.circuit(operation.body, site)
        case ForLoopOp():
            _unroll(scan, operation, site)
        case IfElseOp() | WhileLoopOp():
            kind = "if" if isinstance(operation, IfElseOp) else "while"
            with scan.block(kind, operation.name, _condition(operation.condition, places)):
                scan.circuit(operation.blocks[0], site)
                for otherwise in operation.blocks[1:]:
                    scan.add("else", (), PLAIN)
                    scan.circuit(otherwise, site)
        case SwitchCaseOp():
            with ExitStack() as branches:  # each case is the "else" of the one before
                for values, body in operation.cases_specifier():
                    if CASE_DEFAULT in values:
                        scan.circuit(body, site)
                        break
                    branches.enter_context(
                        scan.block("if", operation.name, _is_among(operation.target, values, places))
                    )
                    scan.circuit(body, site)
                    scan.add("else", (), PLAIN)
        case _:
            raise QiskitError(f"Cannot simulate the control flow '{operation.name}'.")


def _unroll(scan: Scan, loop: ForLoopOp, site: Site) -> None:
    indices, counter, body = loop.params
    counted = isinstance(counter, Parameter) and counter in body.parameters
    before = len(scan.steps)
    for turn, index in enumerate(indices):
        scan.circuit(body.assign_parameters({counter: index}) if counted else body, site)
        if not turn and max(1, len(scan.steps) - before) * len(indices) > MOST_UNROLLED:
            raise QiskitError(f"A 'for_loop' of {len(indices):,} turns has over {MOST_UNROLLED:,} gates. Shorten it.")


def _condition(condition: tuple[Subject, int] | expr.Expr, places: Places) -> Condition:
    subject, value = condition if isinstance(condition, tuple) else (condition, 1)
    return _is_among(subject, [value], places)


def _is_among(subject: Subject, values: Iterable[int], places: Places) -> Condition:
    values = frozenset(map(int, values))
    if not isinstance(subject, expr.Expr):
        bits = _bits_of(subject)
        return Condition(tuple(places[bit] for bit in bits), frozenset(v for v in values if v < 1 << len(bits)))
    bits = list(dict.fromkeys(bit for variable in expr.iter_vars(subject) for bit in _bits_of(variable.var)))
    if len(bits) > MOST_BITS:
        raise QiskitError(
            f"A classical expression may read at most {MOST_BITS} bits, got {len(bits)}. "
            "Compare a whole register as (register, value), or nest several conditions."
        )
    settings = np.arange(1 << len(bits))
    results = _evaluate(subject, {bit: settings >> k & 1 for k, bit in enumerate(bits)})
    holds = np.broadcast_to(np.isin(results, list(values)), settings.shape)
    negated = bool(2 * holds.sum() > len(holds))
    return Condition(tuple(places[bit] for bit in bits), frozenset(settings[holds != negated].tolist()), negated)


def _bits_of(storage: object) -> list[Clbit]:
    if not isinstance(storage, Clbit | ClassicalRegister):
        raise QiskitError("Cannot simulate a condition on a classical 'Var'. Use classical bits or registers.")
    return [storage] if isinstance(storage, Clbit) else list(storage)


def _evaluate(node: expr.Expr, bits: Mapping[Clbit, np.ndarray]) -> np.ndarray:
    width = 1 if isinstance(node.type, types.Bool) else getattr(node.type, "width", 64)
    if width > 62:
        raise QiskitError(f"Cannot simulate a classical value of type '{node.type}'. Use bits and short integers.")
    match node:
        case expr.Var():
            result = sum(bits[bit] << k for k, bit in enumerate(_bits_of(node.var)))
        case expr.Value():
            result = node.value
        case expr.Cast():
            operand = _evaluate(node.operand, bits)
            result = operand != 0 if isinstance(node.type, types.Bool) else operand
        case expr.Index():
            result = _evaluate(node.target, bits) >> _evaluate(node.index, bits)
        case expr.Unary() if node.op.name in ("BIT_NOT", "LOGIC_NOT"):
            result = ~_evaluate(node.operand, bits)
        case expr.Binary() if node.op.name in _BINARY:
            result = _BINARY[node.op.name](_evaluate(node.left, bits), _evaluate(node.right, bits))
        case _:
            raise QiskitError(f"Cannot simulate '{getattr(node, 'op', node)}' in a classical expression.")
    return np.asarray(result, np.int64) & (1 << width) - 1
