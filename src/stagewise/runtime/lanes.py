"""Explicit vectors. Scalar maths written with operators and `choose` runs on them unchanged.

They serve where LLVM's own vectoriser adds scalar tails, overlap checks and shuffles to a short hot loop.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from stagewise.runtime.intrinsics import bits_of, choose, from_bits, greater, lesser, shift_right, splat
from stagewise.runtime.lowering import F64, I32, I64, primitive

_ELEMENTS = {types.float64: F64, types.int64: I64, types.boolean: ir.IntType(1)}


class LanesType(types.Type):
    def __init__(self, element: types.Type, count: int) -> None:
        self.element, self.count = element, count
        super().__init__(f"Lanes[{element} x {count}]")


@register_model(LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: LanesType) -> None:
        super().__init__(manager, lanes, ir.VectorType(_ELEMENTS[lanes.element], lanes.count))


def _lanewise(function: Any, n_operands: int, body: Any, element: types.Type | None = None) -> None:
    """Define `function` wherever an operand is a vector; scalars are spread over its lanes.

    `body` takes the builder, whether the last operand is real, and the vectors. The result's lanes are of
    type `element`, or else of the last operand's type.
    """

    def result(*kinds: Any) -> Any:
        vectors = [kind for kind in kinds if isinstance(kind, LanesType)]
        last = kinds[-1].element if isinstance(kinds[-1], LanesType) else kinds[-1]
        return LanesType(element or last, vectors[0].count)(*kinds)

    def emit(builder: ir.IRBuilder, kinds: Any, *operands: ir.Value) -> ir.Value:
        count = next(kind.count for kind in kinds if isinstance(kind, LanesType))
        vectors = [each if isinstance(each.type, ir.VectorType) else splat(builder, each, count) for each in operands]
        return body(builder, vectors[-1].type.element == F64, *vectors)

    for pattern in itertools.product([LanesType, types.Number], repeat=n_operands):
        if LanesType in pattern:
            primitive(function, *pattern, result=result)(emit)


def _retyped(builder: ir.IRBuilder, vector: ir.Value, element: ir.Type) -> ir.Value:
    return builder.bitcast(vector, ir.VectorType(element, vector.type.count))


def _compare(builder: ir.IRBuilder, is_real: bool, relation: str, left: ir.Value, right: ir.Value) -> ir.Value:
    return (builder.fcmp_ordered if is_real else builder.icmp_signed)(relation, left, right)


def _magnitude(builder: ir.IRBuilder, is_real: bool, vector: ir.Value) -> ir.Value:
    return call_llvm(builder, f"fabs.v{vector.type.count}f64", vector.type, vector)


for _name, _integer, _real in [
    ("add", "add", "fadd"),
    ("sub", "sub", "fsub"),
    ("mul", "mul", "fmul"),
    ("truediv", "", "fdiv"),
    ("and", "and_", ""),
    ("or", "or_", ""),
    ("lshift", "shl", ""),
    ("rshift", "ashr", ""),
]:
    for _form in (f"__{_name}__", f"__i{_name}__"):
        _lanewise(
            getattr(operator, _form),
            2,
            lambda builder, is_real, *both, names=(_integer, _real): getattr(builder, names[is_real])(*both),
        )
for _name, _relation in [("lt", "<"), ("gt", ">"), ("ge", ">="), ("eq", "==")]:
    _lanewise(
        getattr(operator, _name),
        2,
        lambda builder, is_real, *both, relation=_relation: _compare(builder, is_real, relation, *both),
        types.boolean,
    )
for _function, _relation in [(lesser, "<"), (greater, ">")]:
    _lanewise(
        _function,
        2,
        lambda builder, is_real, *both, relation=_relation: builder.select(
            _compare(builder, is_real, relation, *both), *both
        ),
    )
_lanewise(operator.neg, 1, lambda builder, _, vector: builder.fneg(vector))
_lanewise(abs, 1, _magnitude)
_lanewise(choose, 3, lambda builder, _, *operands: builder.select(*operands))
_lanewise(shift_right, 2, lambda builder, _, *both: builder.lshr(*both))
_lanewise(bits_of, 1, lambda builder, _, vector: _retyped(builder, vector, I64), types.int64)
_lanewise(from_bits, 1, lambda builder, _, vector: _retyped(builder, vector, F64), types.float64)


def call_llvm(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), arguments)


def shuffle(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, order: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(order))(list(order)))


def largest(values: Any) -> float:
    """The largest lane of a vector of floats, none of them NaN."""
    raise NotImplementedError("only kernels call this")


@primitive(largest, LanesType, result=lambda lanes: types.float64(lanes))
def _largest(builder: ir.IRBuilder, kinds: Any, values: ir.Value) -> ir.Value:
    while (half := values.type.count // 2) > 0:
        first, second = (shuffle(builder, values, values, range(start, start + half)) for start in (0, half))
        values = builder.select(builder.fcmp_ordered(">", first, second), first, second)
    return builder.extract_element(values, I32(0))


def any_negative(values: Any) -> bool:
    """Whether the sign bit of any float lane is set."""
    raise NotImplementedError("only kernels call this")


@primitive(any_negative, LanesType, result=lambda lanes: types.boolean(lanes))
def _any_negative(builder: ir.IRBuilder, kinds: Any, values: ir.Value) -> ir.Value:
    bits, half = _retyped(builder, values, I64), values.type.count // 2
    either = builder.or_(*(shuffle(builder, bits, bits, range(start, start + half)) for start in (0, half)))
    signs = builder.bitcast(builder.icmp_signed("<", either, either.type(None)), ir.IntType(half))
    return builder.icmp_unsigned("!=", signs, signs.type(0))
