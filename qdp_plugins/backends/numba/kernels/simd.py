"""Scalars, vectors and memory as Python objects, whose operators emit LLVM's portable instructions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partialmethod, reduce
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils, config

I32, I64, F32, F64 = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.DoubleType()
ELEMENTS = {"bool": ir.IntType(1), "int32": I32, "int64": I64, "float32": F32, "float64": F64}


class Kind(NamedTuple):
    element: str  # a key of ELEMENTS
    lanes: int = 0  # 0 for a scalar

    @staticmethod
    def of(llvm: ir.Type) -> "Kind":
        element, lanes = (llvm.element, llvm.count) if isinstance(llvm, ir.VectorType) else (llvm, 0)
        return Kind(next(name for name, each in ELEMENTS.items() if each == element), lanes)

    @property
    def llvm(self) -> ir.Type:
        return ir.VectorType(ELEMENTS[self.element], self.lanes) if self.lanes else ELEMENTS[self.element]

    @property
    def is_float(self) -> bool:
        return self.element.startswith("float")

    @property
    def bits(self) -> int:
        """Of one element."""
        return 1 if self.element == "bool" else int(self.element[-2:])


class Emitter(NamedTuple):
    builder: ir.IRBuilder
    context: Any  # Numba's, or None while only the types are being worked out

    def constant(self, number: float, kind: Kind) -> "Value":
        number = float(number) if kind.is_float else int(number)
        return Value(self, ir.Constant(kind.llvm, [number] * kind.lanes if kind.lanes else number))


class Value:
    """A scalar or a vector. Where two kinds meet, scalars spread over the lanes and the wider element wins."""

    def __init__(self, emitter: Emitter, llvm: ir.Value) -> None:
        self.emitter, self.builder, self.llvm, self.kind = emitter, emitter.builder, llvm, Kind.of(llvm.type)

    def _new(self, llvm: ir.Value) -> "Value":
        return Value(self.emitter, llvm)

    def to(self, kind: Kind) -> "Value":
        builder, own, result = self.builder, self.kind, self
        if own.element != kind.element:
            if own.is_float and kind.is_float:
                convert = builder.fpext if kind.bits > own.bits else builder.fptrunc
            elif own.is_float or kind.is_float:
                convert = builder.fptosi if own.is_float else builder.sitofp
            else:
                convert = builder.sext if kind.bits > own.bits else builder.trunc
            result = self._new(convert(self.llvm, Kind(kind.element, own.lanes).llvm))
        return vector([result]).shuffled([0] * kind.lanes) if kind.lanes > own.lanes else result

    def alike(self, other: "Value | float") -> tuple["Value", "Value"]:
        if not isinstance(other, Value):
            return self, self.emitter.constant(other, self.kind)
        element = max(self.kind.element, other.kind.element, key=list(ELEMENTS).index)
        kind = Kind(element, max(self.kind.lanes, other.kind.lanes))
        return self.to(kind), other.to(kind)

    def _binary(self, on_ints: str, on_floats: str, other: "Value | float", swapped: bool = False) -> "Value":
        first, second = self.alike(other)[:: -1 if swapped else 1]
        if first.kind.is_float:  # "contract" lets a product and a sum become one multiply-add
            return self._new(getattr(self.builder, on_floats)(first.llvm, second.llvm, flags=["contract"]))
        return self._new(getattr(self.builder, on_ints)(first.llvm, second.llvm))

    def _compare(self, relation: str, other: "Value | float") -> "Value":
        first, second = self.alike(other)
        on_floats = self.builder.fcmp_unordered if relation == "!=" else self.builder.fcmp_ordered
        compare = on_floats if first.kind.is_float else self.builder.icmp_signed
        return self._new(compare(relation, first.llvm, second.llvm))

    __add__ = __radd__ = partialmethod(_binary, "add", "fadd")
    __sub__, __rsub__ = partialmethod(_binary, "sub", "fsub"), partialmethod(_binary, "sub", "fsub", swapped=True)
    __mul__ = __rmul__ = partialmethod(_binary, "mul", "fmul")
    __truediv__, __floordiv__ = partialmethod(_binary, "", "fdiv"), partialmethod(_binary, "sdiv", "")
    __xor__ = __rxor__ = partialmethod(_binary, "xor", "")
    __and__, __or__ = partialmethod(_binary, "and_", ""), partialmethod(_binary, "or_", "")
    __lshift__, __rshift__ = partialmethod(_binary, "shl", ""), partialmethod(_binary, "ashr", "")
    __eq__, __ne__, __lt__ = partialmethod(_compare, "=="), partialmethod(_compare, "!="), partialmethod(_compare, "<")

    def __neg__(self) -> "Value":
        return self._new(self.builder.fneg(self.llvm)) if self.kind.is_float else 0 - self

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    def __bool__(self) -> bool:
        raise TypeError("A Value is not known until the kernel runs. Use `where` or `branch`.")

    def __getitem__(self, lane: int) -> "Value":
        return self._new(self.builder.extract_element(self.llvm, I32(lane)))

    def intrinsic(self, name: str, *options: ir.Value) -> "Value":
        """One of LLVM's element-wise functions, such as "rint" or "ctpop"."""
        kind, arguments = self.kind, [self.llvm, *options]
        suffix = f"v{kind.lanes}" * bool(kind.lanes) + "if"[kind.is_float] + str(kind.bits)
        signature = ir.FunctionType(kind.llvm, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}.{suffix}")
        return self._new(self.builder.call(function, arguments))

    def shuffled(self, picks: Iterable[int], second: "Value | None" = None) -> "Value":
        """The picked lanes, where the second vector's are numbered after this one's."""
        picks = list(picks)
        mask = ir.Constant(ir.VectorType(I32, len(picks)), picks)
        return self._new(self.builder.shuffle_vector(self.llvm, (self if second is None else second).llvm, mask))

    def total(self) -> "Value":
        """The sum over the lanes, in a fixed order."""
        value, half = self, self.kind.lanes
        while half := half // 2:
            value = value.shuffled(range(half)) + value.shuffled(range(half, 2 * half))
        return value[0]

    def any(self) -> "Value":
        bits = self.builder.bitcast(self.llvm, ir.IntType(self.kind.lanes))
        return self._new(self.builder.icmp_unsigned("!=", bits, bits.type(0)))

    def is_odd(self) -> "Value":
        """Whether an odd number of its bits are set."""
        return self.intrinsic("ctpop") & 1 != 0


def vector(scalars: Sequence[Value]) -> Value:
    first = scalars[0]
    llvm = ir.Constant(first.kind._replace(lanes=len(scalars)).llvm, ir.Undefined)
    for lane, scalar in enumerate(scalars):
        llvm = first.builder.insert_element(llvm, scalar.llvm, I32(lane))
    return Value(first.emitter, llvm)


def where(condition: Value, chosen: Value, otherwise: Value | float) -> Value:
    first, second = chosen.alike(otherwise)
    kind = first.kind._replace(lanes=max(first.kind.lanes, condition.kind.lanes))
    return Value(first.emitter, first.builder.select(condition.llvm, first.to(kind).llvm, second.to(kind).llvm))


def branch(condition: Value, then: Callable[[], Value | None], otherwise: Callable[[], Value | None]) -> Value | None:
    """Runs only one of the two, by a scalar condition."""
    builder, ends = condition.builder, []
    with builder.if_else(condition.llvm) as blocks:
        for block, emit in zip(blocks, (then, otherwise)):
            with block:
                ends.append((emit(), builder.block))
    if ends[0][0] is None:
        return None
    result = builder.phi(ends[0][0].llvm.type)
    for value, block in ends:
        result.add_incoming(value.llvm, block)
    return Value(condition.emitter, result)


@dataclass
class Span:
    """Memory that holds values of one kind. With NUMBA_BOUNDSCHECK=1, every access is checked."""

    address: Value
    size: Value  # in bytes
    kind: Kind

    def _pointer(self, index: Value | int, kind: Kind) -> ir.Value:
        emitter, step = self.address.emitter, self.kind.bits // 8 * max(1, self.kind.lanes)
        index = self.address.alike(index)[1]
        if config.BOUNDSCHECK and emitter.context is not None:
            limit = self.size - (kind.bits // 8 * max(1, kind.lanes) - 1)
            cgutils.do_boundscheck(emitter.context, emitter.builder, (index * step).llvm, limit.llvm)
        first = emitter.builder.inttoptr(self.address.llvm, self.kind.llvm.as_pointer())
        return emitter.builder.bitcast(emitter.builder.gep(first, [index.llvm]), kind.llvm.as_pointer())

    def load(self, index: Value | int, lanes: int) -> Value:
        """So many elements from here on, as one vector."""
        pointer = self._pointer(index, self.kind._replace(lanes=lanes))
        return Value(self.address.emitter, self.address.builder.load(pointer, align=self.kind.bits // 8))

    def store(self, index: Value | int, value: Value) -> None:
        value = value.to(self.kind._replace(lanes=value.kind.lanes))
        self.address.builder.store(value.llvm, self._pointer(index, value.kind), align=self.kind.bits // 8)

    def prefetch(self, index: Value) -> None:
        builder, address = self.address.builder, self.address + index * (self.kind.bits // 8)
        pointer = builder.inttoptr(address.llvm, cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(function, [pointer, I32(1), I32(3), I32(1)])  # data to write, into every level of the cache

    def __getitem__(self, index: Value | int) -> Value:
        return self.load(index, self.kind.lanes)

    def __setitem__(self, index: Value | int, value: Value | float) -> None:
        is_known = not isinstance(value, Value)
        self.store(index, self.address.emitter.constant(value, self.kind) if is_known else value.to(self.kind))


class Complex(NamedTuple):
    re: Value
    im: Value

    def conj(self) -> "Complex":
        return Complex(self.re, -self.im)

    def __neg__(self) -> "Complex":
        return Complex(-self.re, -self.im)

    def __mul__(self, other: "Complex") -> "Complex":
        return Complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)

    def plus(self, a: "Complex", b: "Complex") -> "Complex":
        """self + a * b, in four multiply-adds."""
        return Complex(self.re + a.re * b.re - a.im * b.im, self.im + a.re * b.im + a.im * b.re)

    def to(self, kind: Kind) -> "Complex":
        return Complex(self.re.to(kind), self.im.to(kind))

    def only(self, condition: Value, otherwise: float) -> "Complex":
        return Complex(where(condition, self.re, otherwise), where(condition, self.im, 0))


def product(values: Iterable[Any]) -> Any:
    return reduce(lambda a, b: a * b, values)
