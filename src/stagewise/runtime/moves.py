"""Moving vectors of `lanes` to and from spans."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.runtime.intrinsics import splat
from stagewise.runtime.lanes import LanesType, call_llvm, shuffle
from stagewise.runtime.lowering import F64, I32, I64, SpanType, element_address, primitive
from stagewise.runtime.memory import Int32, Pair, Span

N_FLOATS = 8
N_PAIRS = 8
# Pairs are split into two vectors in the order that needs no shuffle across halves of a register.
_PAIR_ORDER = [0, 2, 1, 3, 4, 6, 5, 7]
_FLOATS, _WORDS = LanesType(types.float64, N_FLOATS), LanesType(types.int64, N_PAIRS)


def _move(builder: ir.IRBuilder, kinds: Any, span: Any, start: Any, kind: ir.VectorType, vector: Any = None) -> Any:
    """Load a vector, or store one. Lanes past the end of the span are masked, on a path of their own."""
    pointer = builder.bitcast(element_address(builder, kinds[0], span, start), kind.as_pointer())
    n_left = builder.mul(builder.sub(builder.extract_value(span, 1), start), I64(kinds[0].item_size // 8))
    with builder.goto_entry_block():
        loaded = builder.alloca(kind)
    with builder.if_else(builder.icmp_signed("<", n_left, I64(kind.count)), likely=False) as (short, whole):
        with short:
            numbers = ir.VectorType(I64, kind.count)(list(range(kind.count)))
            mask = builder.icmp_signed("<", numbers, splat(builder, n_left, kind.count))
            suffix = f"v{kind.count}{kind.element.intrinsic_name}.p0"
            if vector is None:
                builder.store(
                    call_llvm(builder, f"masked.load.{suffix}", kind, pointer, I32(8), mask, kind(None)), loaded
                )
            else:
                call_llvm(builder, f"masked.store.{suffix}", ir.VoidType(), vector, pointer, I32(8), mask)
        with whole:
            if vector is None:
                builder.store(builder.load(pointer, align=8), loaded)
            else:
                builder.store(vector, pointer, align=8)
    return builder.load(loaded) if vector is None else None


def _gather(builder: ir.IRBuilder, source: ir.Value, rows: ir.Value, n_rows: int, width: int) -> ir.Value:
    """One vector of `width` words from each of the first `n_rows` rows."""
    numbers = builder.bitcast(builder.extract_value(rows, 0), I32.as_pointer())
    records = builder.bitcast(builder.extract_value(source, 0), ir.VectorType(I64, width).as_pointer())
    places = (builder.load(builder.gep(numbers, [I64(row)])) for row in range(n_rows))
    parts = [builder.load(builder.gep(records, [builder.zext(place, I64)]), align=8) for place in places]
    while len(parts) > 1:
        order = range(2 * parts[0].type.count)
        parts = [shuffle(builder, first, second, order) for first, second in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _unzip(builder: ir.IRBuilder, words: ir.Value) -> ir.Value:
    halves = [shuffle(builder, words, words, [2 * pair + word for pair in _PAIR_ORDER]) for word in range(2)]
    return cgutils.pack_array(builder, halves)


def load_floats(span: Span[float], start: int) -> Any:
    """`N_FLOATS` values; zeros past the end of the span."""


@primitive(load_floats, SpanType, types.Integer, result=lambda span, _: _FLOATS(span, types.int64))
def _load_floats(builder: ir.IRBuilder, kinds: Any, span: ir.Value, start: ir.Value) -> ir.Value:
    return _move(builder, kinds, span, start, ir.VectorType(F64, N_FLOATS))


def store_floats(span: Span[float], start: int, values: Any) -> None:
    """Store the lanes that fit in the span. One float stands for itself in every lane."""


@primitive(
    store_floats, SpanType, types.Integer, types.Type, result=lambda span, _, kind: types.void(span, types.int64, kind)
)
def _store_floats(builder: ir.IRBuilder, kinds: Any, span: ir.Value, start: ir.Value, values: ir.Value) -> None:
    values = splat(builder, values, N_FLOATS) if values.type == F64 else values
    _move(builder, kinds, span, start, values.type, values)


def load_pairs(span: Span[Pair], start: int) -> tuple[Any, Any]:
    """The first and the second words of `N_PAIRS` pairs, in the order of `pair_indices`."""
    raise NotImplementedError("only kernels call this")


@primitive(load_pairs, SpanType, types.Integer, result=lambda span, _: types.UniTuple(_WORDS, 2)(span, types.int64))
def _load_pairs(builder: ir.IRBuilder, kinds: Any, span: ir.Value, start: ir.Value) -> ir.Value:
    return _unzip(builder, _move(builder, kinds, span, start, ir.VectorType(I64, 2 * N_PAIRS)))


def gather_pairs(span: Span[Any], rows: Span[Int32]) -> tuple[Any, Any]:
    """`load_pairs` for the pairs of words at the first `N_PAIRS` of `rows`."""
    raise NotImplementedError("only kernels call this")


@primitive(gather_pairs, SpanType, SpanType, result=lambda *kinds: types.UniTuple(_WORDS, 2)(*kinds))
def _gather_pairs(builder: ir.IRBuilder, kinds: Any, span: ir.Value, rows: ir.Value) -> ir.Value:
    return _unzip(builder, _gather(builder, span, rows, N_PAIRS, 2))


def store_pairs(span: Span[Pair], start: int, firsts: Any, seconds: Any) -> None:
    """The reverse of `load_pairs`."""


@primitive(
    store_pairs,
    SpanType,
    types.Integer,
    LanesType,
    LanesType,
    result=lambda span, _, *both: types.void(span, types.int64, *both),
)
def _store_pairs(builder: ir.IRBuilder, kinds: Any, span: Any, start: Any, firsts: Any, seconds: Any) -> None:
    order = [_PAIR_ORDER.index(pair) + word * N_PAIRS for pair in range(N_PAIRS) for word in range(2)]
    words = shuffle(builder, firsts, seconds, order)
    _move(builder, kinds, span, start, words.type, words)


def transpose_rows(source: Span[int], width: int, rows: Span[Int32], target: Span[int], stride: int) -> None:
    """For four rows of `source`, `target[word * stride + i] = source[rows[i] * width + word]`. `width` is a literal."""


@primitive(
    transpose_rows,
    SpanType,
    types.IntegerLiteral,
    SpanType,
    SpanType,
    types.Integer,
    result=lambda *kinds: types.void(*kinds),
    literal=True,
)
def _transpose_rows(
    builder: ir.IRBuilder, kinds: Any, source: Any, _: Any, rows: Any, target: Any, stride: Any
) -> None:
    width = kinds[1].literal_value
    words = _gather(builder, source, rows, 4, width)
    for word in range(width):
        column = shuffle(builder, words, words, range(word, 4 * width, width))
        address = element_address(builder, kinds[3], target, builder.mul(stride, I64(word)))
        builder.store(column, builder.bitcast(address, column.type.as_pointer()), align=8)


def pair_indices(start: int) -> Any:
    """The index of the pair in each lane of `load_pairs(span, start)`."""


@primitive(pair_indices, types.Integer, result=lambda _: _WORDS(types.int64))
def _pair_indices(builder: ir.IRBuilder, kinds: Any, start: ir.Value) -> ir.Value:
    return builder.add(splat(builder, start, N_PAIRS), ir.VectorType(I64, N_PAIRS)(_PAIR_ORDER))
