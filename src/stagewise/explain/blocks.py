"""A vector with one float for each row of a block.

A function that makes one takes any block of the same width as `like`. Spans have room for whole blocks.
"""

from typing import Any

from llvmlite import ir
from numba import types

from stagewise.runtime.intrinsics import splat
from stagewise.runtime.lanes import LanesType
from stagewise.runtime.lowering import F64, I8, I64, SpanType, element_address, primitive
from stagewise.runtime.memory import Int8, Span

_INTEGER = types.Integer


def _like_the_last(*kinds: Any) -> Any:
    return kinds[-1](*kinds)


def _pointer(builder: ir.IRBuilder, kinds: Any, span: ir.Value, start: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.bitcast(element_address(builder, kinds[0], span, start), kind.as_pointer())


def zero_block(width: int) -> Any:
    """`width` is a literal."""


@primitive(
    zero_block,
    types.IntegerLiteral,
    result=lambda width: LanesType(types.float64, width.literal_value)(width),
    literal=True,
)
def _zero_block(builder: ir.IRBuilder, kinds: Any, _: Any) -> ir.Value:
    return ir.VectorType(F64, kinds[0].literal_value)(None)


def width_of(block: Any) -> int:
    raise NotImplementedError("only kernels call this")


@primitive(width_of, LanesType, result=lambda block: types.int64(block))
def _width_of(builder: ir.IRBuilder, kinds: Any, _: Any) -> ir.Value:
    return I64(kinds[0].count)


def load_block(span: Span[float], start: int, like: Any) -> Any:
    """The floats from `start` on."""


@primitive(load_block, SpanType, _INTEGER, LanesType, result=_like_the_last)
def _load_block(builder: ir.IRBuilder, kinds: Any, span: ir.Value, start: ir.Value, _: Any) -> ir.Value:
    return builder.load(_pointer(builder, kinds, span, start, ir.VectorType(F64, kinds[-1].count)), align=8)


def store_block(span: Span[float], start: int, block: Any) -> None:
    """The reverse of `load_block`."""


@primitive(store_block, SpanType, _INTEGER, LanesType, result=lambda *kinds: types.void(*kinds))
def _store_block(builder: ir.IRBuilder, kinds: Any, span: ir.Value, start: ir.Value, block: ir.Value) -> None:
    builder.store(block, _pointer(builder, kinds, span, start, block.type), align=8)


def block_of(value: float, like: Any) -> Any:
    """`value` for every row."""


@primitive(block_of, types.Float, LanesType, result=_like_the_last)
def _block_of(builder: ir.IRBuilder, kinds: Any, value: ir.Value, _: Any) -> ir.Value:
    return splat(builder, value, kinds[-1].count)


def goes_right(views: Span[Int8], start: int, mask: int, cut: int, like: Any) -> Any:
    """1.0 for the rows whose byte passes a `Step`'s test, and 0.0 for the others."""


@primitive(goes_right, SpanType, _INTEGER, _INTEGER, _INTEGER, LanesType, result=_like_the_last)
def _goes_right(builder: ir.IRBuilder, kinds: Any, views: Any, start: Any, mask: Any, cut: Any, _: Any) -> ir.Value:
    width = kinds[-1].count
    tested = builder.load(_pointer(builder, kinds, views, start, ir.VectorType(I8, width)), align=1)
    mask, cut = (splat(builder, builder.trunc(each, I8), width) for each in (mask, cut))
    return builder.uitofp(builder.icmp_signed(">", builder.and_(tested, mask), cut), ir.VectorType(F64, width))
