"""Teaches Numba the structs, spans and pairs of `memory`."""

import operator
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from stagewise.runtime.memory import Pair, Span, Struct, is_in_place, is_struct, storage

I8, I32, I64, F64 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.DoubleType()
POINTER = I8.as_pointer()
PAIR = ir.VectorType(I64, 2)


class StructType(types.Type):
    def __init__(self, struct: type[Struct]) -> None:
        self.struct = struct
        super().__init__(f"{struct.__module__}.{struct.__name__}")


class SpanType(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        self.item_size = (element.dtype if is_struct(element) else storage(element)).itemsize
        super().__init__(f"Span[{numba_type(element)}, {storage(element).name}]")


class PairType(types.Type):
    def __init__(self) -> None:
        super().__init__("Pair")


def _register(numba_class: type, value_type: ir.Type) -> None:
    @register_model(numba_class)
    class Model(models.PrimitiveModel):
        def __init__(self, manager: Any, front_type: Any) -> None:
            super().__init__(manager, front_type, value_type)


_SPAN = ir.LiteralStructType([POINTER, I64])
_register(StructType, POINTER)
_register(SpanType, _SPAN)
_register(PairType, PAIR)


def numba_type(kind: Any) -> types.Type:
    """The type that a kernel sees for an annotation."""
    if get_origin(kind) is Annotated:
        return numba_type(get_args(kind)[0])
    if get_origin(kind) is Span:
        return SpanType(get_args(kind)[0])
    if is_struct(kind):
        return StructType(kind)
    return {int: types.int64, float: types.float64, bool: types.boolean, Pair: PairType(), None: types.void}[kind]


def _memory_type(kind: Any) -> ir.Type:
    if kind is Pair:
        return PAIR
    if get_origin(kind) is Span:
        return _SPAN
    if is_struct(kind):
        return POINTER
    dtype = storage(kind)
    return F64 if kind is float else ir.IntType(8 * dtype.itemsize)


def load(builder: ir.IRBuilder, address: ir.Value, kind: Any) -> ir.Value:
    """Read one `kind` and widen it."""
    dtype = storage(kind)
    value = builder.load(builder.bitcast(address, _memory_type(kind).as_pointer()), align=dtype.alignment)
    if kind is bool:
        return builder.trunc(value, ir.IntType(1))
    if get_origin(kind) is not Annotated:
        return value
    return (builder.sext if dtype.kind == "i" else builder.zext)(value, I64)


def _store(builder: ir.IRBuilder, address: ir.Value, kind: Any, value: ir.Value) -> None:
    memory_type = _memory_type(kind)
    if value.type != memory_type:
        value = (builder.zext if kind is bool else builder.trunc)(value, memory_type)
    builder.store(value, builder.bitcast(address, memory_type.as_pointer()), align=storage(kind).alignment)


def make_span(builder: ir.IRBuilder, address: ir.Value, length: ir.Value) -> ir.Value:
    return builder.insert_value(builder.insert_value(_SPAN(ir.Undefined), address, 0), length, 1)


def element_address(builder: ir.IRBuilder, span_type: SpanType, span: ir.Value, index: ir.Value) -> ir.Value:
    items = builder.bitcast(builder.extract_value(span, 0), ir.ArrayType(I8, span_type.item_size).as_pointer())
    return builder.bitcast(builder.gep(items, [index], inbounds=True), POINTER)


def _require(builder: ir.IRBuilder, small: ir.Value, relation: str, large: ir.Value) -> None:
    if config.BOUNDSCHECK:
        with builder.if_then(builder.not_(builder.icmp_unsigned(relation, small, large)), likely=False):
            trap = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), "llvm.trap")
            builder.call(trap, [])


def _field(builder: ir.IRBuilder, struct_type: StructType, pointer: ir.Value, name: str) -> tuple[ir.Value, Any]:
    offset = struct_type.struct.dtype.fields[name][1]  # type: ignore[index]
    return builder.gep(pointer, [I64(offset)], inbounds=True), struct_type.struct.kinds[name]


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct_type: StructType, name: str) -> types.Type | None:
        kinds = struct_type.struct.kinds
        return numba_type(kinds[name]) if name in kinds else None


@lower_getattr_generic(StructType)
def _get_field(context: Any, builder: ir.IRBuilder, struct_type: Any, pointer: ir.Value, name: str) -> ir.Value:
    address, kind = _field(builder, struct_type, pointer, name)
    if is_in_place(kind):
        return make_span(builder, address, I64(get_args(kind)[1]))
    return load(builder, address, kind)


@lower_setattr_generic(StructType)
def _set_field(context: Any, builder: ir.IRBuilder, signature: Any, args: Any, name: str) -> None:
    address, kind = _field(builder, signature.args[0], args[0], name)
    _store(builder, address, kind, context.cast(builder, args[1], signature.args[1], numba_type(kind)))


def primitive(
    function: Any, *patterns: Any, result: Callable[..., Any], literal: bool = False
) -> Callable[[Any], None]:
    """Give `function` an LLVM body for arguments that match `patterns`; `result` maps their types to its own.

    The body takes the builder, the argument types and the arguments. Unlike an overload, it is emitted
    in place and costs no compilation of its own.
    """

    def matches(*arguments: types.Type) -> bool:
        return len(arguments) == len(patterns) and all(map(isinstance, arguments, patterns))

    def register(body: Any) -> None:
        @lower_builtin(function, *patterns)
        def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
            value = body(builder, signature.args, *args)
            return context.get_dummy_value() if value is None else value

        class Template(AbstractTemplate):
            key = function

            def generic(self, arguments: Any, keywords: Any) -> Any:
                if not matches(*arguments):
                    return None
                return result(*(arguments if literal else map(types.unliteral, arguments)))

        infer_global(function, types.Function(Template))

    return register


_INTEGER, _ANY = types.Integer, types.Type


@primitive(operator.getitem, SpanType, _INTEGER, result=lambda span, _: numba_type(span.element)(span, types.int64))
def _get_item(builder: ir.IRBuilder, kinds: Any, span: ir.Value, index: ir.Value) -> ir.Value:
    _require(builder, index, "<", builder.extract_value(span, 1))
    address = element_address(builder, kinds[0], span, index)
    return address if is_struct(kinds[0].element) else load(builder, address, kinds[0].element)


@primitive(
    operator.setitem,
    SpanType,
    _INTEGER,
    _ANY,
    result=lambda span, *_: types.void(span, types.int64, numba_type(span.element)),
)
def _set_item(builder: ir.IRBuilder, kinds: Any, span: ir.Value, index: ir.Value, value: ir.Value) -> None:
    _require(builder, index, "<", builder.extract_value(span, 1))
    address = element_address(builder, kinds[0], span, index)
    if is_struct(kinds[0].element):
        cgutils.raw_memmove(builder, address, value, I64(1), kinds[0].item_size)
    else:
        _store(builder, address, kinds[0].element, value)


@primitive(operator.getitem, SpanType, types.SliceType, result=lambda span, bounds: span(span, bounds))
def _get_slice(builder: ir.IRBuilder, kinds: Any, span: ir.Value, bounds: ir.Value) -> ir.Value:
    """The stop is clipped to the span, as in Python; the start must lie within it."""
    start, stop = builder.extract_value(bounds, 0), builder.extract_value(bounds, 1)
    length = builder.extract_value(span, 1)
    stop = builder.select(builder.icmp_signed("<", stop, length), stop, length)
    _require(builder, start, "<=", stop)
    return make_span(builder, element_address(builder, kinds[0], span, start), builder.sub(stop, start))


@primitive(len, SpanType, result=lambda span: types.int64(span))
def _length(builder: ir.IRBuilder, kinds: Any, span: ir.Value) -> ir.Value:
    return builder.extract_value(span, 1)


@primitive(Pair, _INTEGER, _INTEGER, result=lambda *_: PairType()(types.int64, types.int64))
def _make_pair(builder: ir.IRBuilder, kinds: Any, first: ir.Value, second: ir.Value) -> ir.Value:
    return builder.insert_element(builder.insert_element(PAIR(ir.Undefined), first, I32(0)), second, I32(1))


@primitive(operator.getitem, PairType, _INTEGER, result=lambda pair, _: types.int64(pair, types.int64))
def _get_lane(builder: ir.IRBuilder, kinds: Any, pair: ir.Value, lane: ir.Value) -> ir.Value:
    return builder.extract_element(pair, lane)


for _operator, _instruction in [
    (operator.add, ir.IRBuilder.add),
    (operator.iadd, ir.IRBuilder.add),
    (operator.sub, ir.IRBuilder.sub),
    (operator.isub, ir.IRBuilder.sub),
]:
    primitive(_operator, PairType, PairType, result=lambda left, right: left(left, right))(
        lambda builder, kinds, left, right, instruction=_instruction: instruction(builder, left, right)
    )
