"""A vector with one float for each row of a block. `width` is a literal, and spans have room for whole blocks."""

from typing import Any

from llvmlite import ir
from numba import types

from stagewise.runtime.intrinsics import splat
from stagewise.runtime.lanes import LanesType
from stagewise.runtime.lowering import F64, I8, SpanType, element_address, primitive
from stagewise.runtime.memory import Int8, Span

_INTEGER, _WIDTH = types.Integer, types.IntegerLiteral


def _block(*kinds: Any) -> Any:
    return LanesType(types.float64, kinds[-1].literal_value)(*map(types.unliteral, kinds[:-1]), kinds[-1])


def _pointer(builder: ir.IRBuilder, kinds: Any, span: ir.Value, start: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.bitcast(element_address(builder, kinds[0], span, start), kind.as_pointer())


def load_block(span: Span[float], start: int, width: int) -> Any:
    """`span[start : start + width]`."""


@primitive(load_block, SpanType, _INTEGER, _WIDTH, result=_block, literal=True)
def _load_block(builder: ir.IRBuilder, kinds: Any, span: ir.Value, start: ir.Value, _: Any) -> ir.Value:
    return builder.load(_pointer(builder, kinds, span, start, ir.VectorType(F64, kinds[-1].literal_value)), align=8)


def store_block(span: Span[float], start: int, block: Any) -> None:
    """The reverse of `load_block`."""


@primitive(store_block, SpanType, _INTEGER, LanesType, result=lambda *kinds: types.void(*kinds))
def _store_block(builder: ir.IRBuilder, kinds: Any, span: ir.Value, start: ir.Value, block: ir.Value) -> None:
    builder.store(block, _pointer(builder, kinds, span, start, block.type), align=8)


def block_of(value: float, width: int) -> Any:
    """`value` for every row."""


@primitive(block_of, types.Float, _WIDTH, result=_block, literal=True)
def _block_of(builder: ir.IRBuilder, kinds: Any, value: ir.Value, _: Any) -> ir.Value:
    return splat(builder, value, kinds[-1].literal_value)


def goes_right(views: Span[Int8], start: int, mask: int, cut: int, width: int) -> Any:
    """1.0 for the rows whose byte passes a `Step`'s test, and 0.0 for the others."""


@primitive(goes_right, SpanType, _INTEGER, _INTEGER, _INTEGER, _WIDTH, result=_block, literal=True)
def _goes_right(builder: ir.IRBuilder, kinds: Any, views: Any, start: Any, mask: Any, cut: Any, _: Any) -> ir.Value:
    width = kinds[-1].literal_value
    tested = builder.load(_pointer(builder, kinds, views, start, ir.VectorType(I8, width)), align=1)
    mask, cut = (splat(builder, builder.trunc(each, I8), width) for each in (mask, cut))
    return builder.uitofp(builder.icmp_signed(">", builder.and_(tested, mask), cut), ir.VectorType(F64, width))
