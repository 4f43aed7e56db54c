"""Lets Numba's loops call plain Python that works on the objects of simd.py, and hold those objects in variables."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import default_manager
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global
from numba.extending import intrinsic, lower_builtin, lower_getattr_generic, models, register_model

from qdp_plugins.backends.numba.kernels.simd import I64, Emitter, Kind, Span, Value
from qdp_plugins.backends.numba.kernels.work import Flavour, Work

Function = TypeVar("Function", bound=Callable[..., Any])


class _Described(types.Type):
    def __init__(self, description: Kind | Flavour) -> None:
        self.description = description
        super().__init__(f"{type(self).__name__}{tuple(description)}")


class VectorType(_Described):
    @property
    def llvm(self) -> ir.Type:
        return self.description.llvm


class SpanType(_Described):
    llvm = ir.LiteralStructType([I64, I64])


class WorkType(_Described):
    llvm = I64


@register_model(VectorType)
@register_model(SpanType)
@register_model(WorkType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, described: _Described) -> None:
        super().__init__(manager, described, described.llvm)


def _from_numba(emitter: Emitter, numba_type: types.Type, llvm: ir.Value) -> Any:
    if isinstance(numba_type, types.NamedTupleClass):
        return numba_type.instance_class
    if isinstance(numba_type, WorkType):
        return Work(Value(emitter, llvm), numba_type.description)
    if isinstance(numba_type, SpanType):
        return Span(*(Value(emitter, emitter.builder.extract_value(llvm, k)) for k in range(2)), numba_type.description)
    if isinstance(numba_type, types.BaseTuple):
        parts = [_from_numba(emitter, t, emitter.builder.extract_value(llvm, k)) for k, t in enumerate(numba_type)]
        return numba_type.instance_class(*parts) if isinstance(numba_type, types.BaseNamedTuple) else tuple(parts)
    return Value(emitter, llvm)


def _type_of(result: Any) -> types.Type:
    if isinstance(result, Value):
        kind = result.kind
        return VectorType(result.kind) if kind.lanes else getattr(types, kind.element.replace("bool", "boolean"))
    if isinstance(result, Span):
        return SpanType(result.kind)
    if isinstance(result, Work):
        return WorkType(result.flavour)
    if isinstance(result, list | tuple):
        return types.BaseTuple.from_types(
            list(map(_type_of, result)), type(result) if hasattr(result, "_make") else None
        )
    return types.none if result is None else types.int64


def _to_numba(emitter: Emitter, result: Any) -> ir.Value:
    if isinstance(result, Span):
        return cgutils.make_anonymous_struct(emitter.builder, [result.address.llvm, result.size.llvm])
    if isinstance(result, Work):
        return result.address.llvm
    if isinstance(result, list | tuple):
        return emitter.context.make_tuple(emitter.builder, _type_of(result), [_to_numba(emitter, p) for p in result])
    if isinstance(result, int):
        return I64(result)
    return emitter.context.get_dummy_value() if result is None else result.llvm


@cache
def _result_type(function: Callable[..., Any], arguments: tuple[types.Type, ...], *known: str) -> types.Type:
    """Found by a dry run, into a function that is thrown away."""
    signature = ir.FunctionType(ir.VoidType(), [default_manager[each].get_value_type() for each in arguments])
    sketch = ir.Function(ir.Module(), signature, "sketch")
    emitter = Emitter(ir.IRBuilder(sketch.append_basic_block()), None)
    return _type_of(function(*(_from_numba(emitter, *each) for each in zip(arguments, sketch.args)), *known))


def _emit(
    function: Callable[..., Any], emitter: Emitter, arguments: Sequence[tuple[Any, Any]], *known: str
) -> ir.Value:
    return _to_numba(emitter, function(*(_from_numba(emitter, *each) for each in arguments), *known))


def _register(function: Callable[..., Any], *pattern: Any) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: tuple[types.Type, ...], keywords: Any) -> Any:
            arguments = tuple(map(types.unliteral, arguments))
            if pattern[0] is SpanType and not isinstance(arguments[0], SpanType):
                return None
            return _result_type(function, arguments)(*arguments)

    infer_global(function, types.Function(Template))

    @lower_builtin(function, *pattern)
    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        return _emit(function, Emitter(builder, context), list(zip(signature.args, values)))


def unrolled(function: Function) -> Function:
    """Kernels may call this function. It runs as they compile, so its own loops and lists cost nothing later."""
    _register(function, types.VarArg(types.Any))
    return function


_register(operator.getitem, SpanType, types.Integer)
_register(operator.setitem, SpanType, types.Integer, types.Any)


@infer_getattr
class _WorkAttributes(AttributeTemplate):
    key = WorkType

    def generic_resolve(self, work: WorkType, name: str) -> types.Type:
        return _result_type(getattr, (work,), name)


@lower_getattr_generic(WorkType)
def _lower_attribute(context: Any, builder: ir.IRBuilder, work: WorkType, value: ir.Value, name: str) -> ir.Value:
    return _emit(getattr, Emitter(builder, context), [(work, value)], name)


@intrinsic
def call(typing: Any, address: types.Type, work: WorkType, record: types.Type) -> Any:
    """Calls the kernel at an address, in Numba's own convention. So each kernel compiles apart, and only if used."""

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Sequence[ir.Value]) -> ir.Value:
        convention, arguments = context.call_conv, (work, types.int64)
        kernel = builder.inttoptr(values[0], convention.get_function_type(types.none, arguments).as_pointer())
        status, _ = convention.call_function(builder, kernel, types.none, arguments, values[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, work, types.int64), lower
