"""What kernels need and Python cannot say, in portable LLVM IR.

Each name is an ordinary function for the reader and the type checker, followed by its LLVM body.
"""

import struct
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.runtime.lowering import (
    F64,
    I8,
    I32,
    I64,
    POINTER,
    SpanType,
    element_address,
    make_span,
    primitive,
)
from stagewise.runtime.memory import Span, UInt8

_NUMBER, _INTEGER, _ANY = types.Number, types.Integer, types.Type
_int, _float = types.int64, types.float64


def bits_of(value: float) -> int:
    """The bits of a float64. They order as the values do, if those are not negative."""
    return struct.unpack("q", struct.pack("d", value))[0]


@primitive(bits_of, types.Float, result=lambda _: _int(_float))
def _bits_of(builder: ir.IRBuilder, kinds: Any, value: ir.Value) -> ir.Value:
    return builder.bitcast(value, I64)


def from_bits(bits: int) -> float:
    return struct.unpack("d", struct.pack("q", bits))[0]


@primitive(from_bits, _INTEGER, result=lambda _: _float(_int))
def _from_bits(builder: ir.IRBuilder, kinds: Any, bits: ir.Value) -> ir.Value:
    return builder.bitcast(bits, F64)


def lesser(left: Any, right: Any) -> Any:
    """`min` as one instruction, and without the compilation that Numba's needs. `right` if either is NaN."""
    return left if left < right else right


def greater(left: Any, right: Any) -> Any:
    return left if left > right else right


def _extreme(function: Any, relation: str) -> None:
    def same(left: types.Type, right: types.Type) -> Any:
        kind = _int if isinstance(left, _INTEGER) and isinstance(right, _INTEGER) else _float
        return kind(kind, kind)

    @primitive(function, _NUMBER, _NUMBER, result=same)
    def body(builder: ir.IRBuilder, kinds: Any, left: ir.Value, right: ir.Value) -> ir.Value:
        compare = builder.icmp_signed if left.type == I64 else builder.fcmp_ordered
        return builder.select(compare(relation, left, right), left, right)


_extreme(lesser, "<")
_extreme(greater, ">")


def choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """A conditional that never becomes a branch, for conditions that no predictor could learn."""
    return chosen if condition else otherwise


@primitive(choose, types.Boolean, _NUMBER, _NUMBER, result=lambda condition, kind, _: kind(condition, kind, kind))
def _choose(builder: ir.IRBuilder, kinds: Any, condition: ir.Value, chosen: ir.Value, other: ir.Value) -> Any:
    result = builder.select(condition, chosen, other)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


def address_of(span: Span[Any]) -> int:
    raise NotImplementedError("only kernels call this")


@primitive(address_of, SpanType, result=lambda span: _int(span))
def _address_of(builder: ir.IRBuilder, kinds: Any, span: ir.Value) -> ir.Value:
    return builder.ptrtoint(builder.extract_value(span, 0), I64)


def floats_at(address: int, length: int) -> Span[float]:
    raise NotImplementedError("only kernels call this")


@primitive(floats_at, _INTEGER, _INTEGER, result=lambda *_: SpanType(float)(_int, _int))
def _floats_at(builder: ir.IRBuilder, kinds: Any, address: ir.Value, length: ir.Value) -> ir.Value:
    return make_span(builder, builder.inttoptr(address, POINTER), length)


def as_integers(span: Span[Any]) -> Span[int]:
    """The same memory as int64. LLVM vectorises loops over these, and not over pairs."""
    raise NotImplementedError("only kernels call this")


@primitive(as_integers, SpanType, result=lambda span: SpanType(int)(span))
def _as_integers(builder: ir.IRBuilder, kinds: Any, span: ir.Value) -> ir.Value:
    length = builder.mul(builder.extract_value(span, 1), I64(kinds[0].item_size // 8))
    return make_span(builder, builder.extract_value(span, 0), length)


def clear(span: Span[Any]) -> None:
    """Set every byte to zero."""


@primitive(clear, SpanType, result=lambda span: types.void(span))
def _clear(builder: ir.IRBuilder, kinds: Any, span: ir.Value) -> None:
    n_bytes = builder.mul(builder.extract_value(span, 1), I64(kinds[0].item_size))
    cgutils.memset(builder, builder.extract_value(span, 0), n_bytes, I8(0))


def copy(source: Span[Any], target: Span[Any]) -> None:
    """Copy all of `source` to the start of `target`. They may overlap."""


@primitive(copy, SpanType, SpanType, result=lambda source, _: types.void(source, source))
def _copy(builder: ir.IRBuilder, kinds: Any, source: ir.Value, target: ir.Value) -> None:
    start, length = builder.extract_value(source, 0), builder.extract_value(source, 1)
    cgutils.raw_memmove(builder, builder.extract_value(target, 0), start, length, kinds[0].item_size)


def prefetch(address: int) -> None:
    """Start loading a cache line. Any address is harmless."""


@primitive(prefetch, _INTEGER, result=lambda _: types.void(_int))
def _prefetch(builder: ir.IRBuilder, kinds: Any, address: ir.Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [POINTER, I32, I32, I32])
    read, second_level, data = I32(0), I32(2), I32(1)
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.inttoptr(address, POINTER), read, second_level, data])


def _counter(builder: ir.IRBuilder, kinds: Any, counters: ir.Value, index: ir.Value) -> ir.Value:
    return builder.bitcast(element_address(builder, kinds[0], counters, index), I64.as_pointer())


def atomic_add(counters: Span[int], index: int, amount: int) -> int:
    """Add, and return the value from before. Earlier writes are visible to whoever sees the sum."""
    raise NotImplementedError("only kernels call this")


@primitive(atomic_add, SpanType, _INTEGER, _INTEGER, result=lambda span, *_: _int(span, _int, _int))
def _atomic_add(builder: ir.IRBuilder, kinds: Any, counters: ir.Value, index: ir.Value, amount: Any) -> Any:
    return builder.atomic_rmw("add", _counter(builder, kinds, counters, index), amount, "acq_rel")


def atomic_read(counters: Span[int], index: int) -> int:
    raise NotImplementedError("only kernels call this")


@primitive(atomic_read, SpanType, _INTEGER, result=lambda span, _: _int(span, _int))
def _atomic_read(builder: ir.IRBuilder, kinds: Any, counters: ir.Value, index: ir.Value) -> ir.Value:
    return builder.load_atomic(_counter(builder, kinds, counters, index), "acquire", 8)


def atomic_write(counters: Span[int], index: int, value: int) -> None:
    """Write so that earlier writes are visible to whoever reads the value."""


@primitive(atomic_write, SpanType, _INTEGER, _INTEGER, result=lambda span, *_: types.void(span, _int, _int))
def _atomic_write(builder: ir.IRBuilder, kinds: Any, counters: ir.Value, index: ir.Value, value: Any) -> None:
    builder.store_atomic(value, _counter(builder, kinds, counters, index), "release", 8)


def invoke(address: int, *arguments: Any) -> int:
    """Call the kernel or C function at `address`. The result means something only if that returns an integer."""
    raise NotImplementedError("only kernels call this")


def _invoke(builder: ir.IRBuilder, kinds: Any, address: ir.Value, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(I64, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


for _n_arguments in range(7):
    primitive(invoke, _INTEGER, *[_ANY] * _n_arguments, result=lambda *kinds: _int(*kinds))(_invoke)


def pointer_of(struct: Any) -> int:
    """The address of a struct, to hand to `invoke` later."""
    raise NotImplementedError("only kernels call this")


@primitive(pointer_of, _ANY, result=lambda kind: _int(kind))
def _pointer_of(builder: ir.IRBuilder, kinds: Any, pointer: ir.Value) -> ir.Value:
    return builder.ptrtoint(pointer, I64)


def splat(builder: ir.IRBuilder, value: ir.Value, n_lanes: int) -> ir.Value:
    """A vector with `value` in every lane."""
    empty = ir.VectorType(value.type, n_lanes)(ir.Undefined)
    lanes = ir.VectorType(I32, n_lanes)([0] * n_lanes)
    return builder.shuffle_vector(builder.insert_element(empty, value, I32(0)), empty, lanes)


def count_below(edges: Span[float], value: float) -> int:
    """How many of the first 16 edges are below `value`, by vector comparison. None is below NaN."""
    raise NotImplementedError("only kernels call this")


@primitive(count_below, SpanType, types.Float, result=lambda span, _: _int(span, _float))
def _count_below(builder: ir.IRBuilder, kinds: Any, edges: ir.Value, value: ir.Value) -> ir.Value:
    vector = builder.bitcast(builder.extract_value(edges, 0), ir.VectorType(F64, 16).as_pointer())
    below = builder.fcmp_ordered("<", builder.load(vector, align=8), splat(builder, value, 16))
    return builder.ctpop(builder.zext(builder.bitcast(below, ir.IntType(16)), I64))


def count_ones(value: int) -> int:
    return value.bit_count()


@primitive(count_ones, _INTEGER, result=lambda _: _int(_int))
def _count_ones(builder: ir.IRBuilder, kinds: Any, value: ir.Value) -> ir.Value:
    return builder.ctpop(value)


def as_bytes(span: Span[Any]) -> Span[UInt8]:
    raise NotImplementedError("only kernels call this")


@primitive(as_bytes, SpanType, result=lambda span: SpanType(UInt8)(span))
def _as_bytes(builder: ir.IRBuilder, kinds: Any, span: ir.Value) -> ir.Value:
    length = builder.mul(builder.extract_value(span, 1), I64(kinds[0].item_size))
    return make_span(builder, builder.extract_value(span, 0), length)


def shift_right(value: int, n_bits: int) -> int:
    """`>>` for a value that is not negative. AVX2 has no instruction for the signed kind."""
    return value >> n_bits


@primitive(shift_right, _INTEGER, _INTEGER, result=lambda *_: _int(_int, _int))
def _shift_right(builder: ir.IRBuilder, kinds: Any, value: ir.Value, n_bits: ir.Value) -> ir.Value:
    return builder.lshr(value, n_bits)
