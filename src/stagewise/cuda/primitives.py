"""What only a card can do: know its thread, wait for its block, talk within a warp and share memory.

As in `runtime.intrinsics`, each name is an ordinary function for the reader, followed by its LLVM body.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.runtime.lowering import (
    I8,
    I64,
    PAIR,
    POINTER,
    SpanType,
    StructType,
    element_address,
    make_span,
    numba_type,
    primitive,
)
from stagewise.runtime.memory import Pair, Span, Struct

Fields = TypeVar("Fields", bound=Struct)

WARP = 32
_INTEGER, _int = types.Integer, types.int64

DEFINITIONS = """
@shared = external addrspace(3) global [0 x i8], align 16

define i64 @card_thread_index() alwaysinline {
  %index = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %wide = zext i32 %index to i64
  ret i64 %wide
}
define i64 @card_block_index() alwaysinline {
  %index = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %wide = zext i32 %index to i64
  ret i64 %wide
}
define i64 @card_count_blocks() alwaysinline {
  %count = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %wide = zext i32 %count to i64
  ret i64 %wide
}
define i64 @card_sync_block() alwaysinline {
  call void @llvm.nvvm.barrier0()
  ret i64 0
}
define i64 @card_shuffle(i64 %value, i64 %lane) alwaysinline {
  %source = trunc i64 %lane to i32
  %halves = bitcast i64 %value to <2 x i32>
  %low = extractelement <2 x i32> %halves, i32 0
  %high = extractelement <2 x i32> %halves, i32 1
  %new_low = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %low, i32 %source, i32 31)
  %new_high = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %high, i32 %source, i32 31)
  %half = insertelement <2 x i32> poison, i32 %new_low, i32 0
  %both = insertelement <2 x i32> %half, i32 %new_high, i32 1
  %result = bitcast <2 x i32> %both to i64
  ret i64 %result
}
define i64 @card_vote(i64 %flag) alwaysinline {
  %is_set = icmp ne i64 %flag, 0
  %votes = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 %is_set)
  %wide = zext i32 %votes to i64
  ret i64 %wide
}
define ptr @card_shared_memory() alwaysinline {
  ret ptr addrspacecast (ptr addrspace(3) @shared to ptr)
}
define i64 @card_add_atomically(ptr %words, i64 %index, i64 %amount) alwaysinline {
  %word = getelementptr inbounds i64, ptr %words, i64 %index
  %before = atomicrmw add ptr %word, i64 %amount monotonic
  ret i64 %before
}
define i64 @card_add_to_half(ptr %halves, i64 %index, i64 %amount) alwaysinline {
  %half = getelementptr inbounds i32, ptr %halves, i64 %index
  %low = trunc i64 %amount to i32
  %before = atomicrmw add ptr %half, i32 %low monotonic
  %wide = zext i32 %before to i64
  ret i64 %wide
}

declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
declare i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
declare void @llvm.nvvm.barrier0()
declare i32 @llvm.nvvm.shfl.sync.idx.i32(i32, i32, i32, i32)
declare i32 @llvm.nvvm.vote.ballot.sync(i32, i1)
"""


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, arguments: list[ir.Value]) -> ir.Value:
    kind = ir.FunctionType(result, [each.type for each in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"card_{name}")
    return builder.call(function, arguments)


def _defined(*patterns: Any) -> Callable[[Any], Any]:
    """Make a function stand for its namesake in `DEFINITIONS`, which takes a span as its address."""

    def result(*kinds: types.Type) -> Any:
        return _int(*(kind if isinstance(kind, SpanType) else _int for kind in kinds))

    def register(function: Any) -> Any:
        @primitive(function, *patterns, result=result)
        def body(builder: ir.IRBuilder, kinds: Any, *arguments: ir.Value) -> ir.Value:
            plain = [each if each.type == I64 else builder.extract_value(each, 0) for each in arguments]
            return _call(builder, function.__name__, I64, plain)

        return function

    return register


@_defined()
def thread_index() -> int:
    """Within the block."""
    raise NotImplementedError("only card kernels call this")


@_defined()
def block_index() -> int:
    raise NotImplementedError("only card kernels call this")


@_defined()
def count_blocks() -> int:
    raise NotImplementedError("only card kernels call this")


@_defined()
def sync_block() -> None:
    """Wait for all of the block's threads, and see what they wrote."""


@_defined(_INTEGER, _INTEGER)
def shuffle(value: int, lane: int) -> int:
    """The `value` of another thread of the warp, counted modulo its size. The whole warp must call this."""
    raise NotImplementedError("only card kernels call this")


@_defined(_INTEGER)
def vote(flag: int) -> int:
    """A bit for each thread of the warp whose flag is not 0. The whole warp must call this."""
    raise NotImplementedError("only card kernels call this")


@_defined(SpanType, _INTEGER, _INTEGER)
def add_atomically(words: Span[int], index: int, amount: int) -> int:
    """Add, and return the value from before. Unlike `atomic_add` it orders no other access, so it needs no fence."""
    raise NotImplementedError("only card kernels call this")


@_defined(SpanType, _INTEGER, _INTEGER)
def add_to_half(halves: Span[Any], index: int, amount: int) -> int:
    """`add_atomically` for unsigned 32-bit words, which are the widest that shared memory adds natively."""
    raise NotImplementedError("only card kernels call this")


def with_length(span: Span[Any], length: int) -> Span[Any]:
    """The same start with another length, for a reader that takes the length as a stride."""
    raise NotImplementedError("only card kernels call this")


@primitive(with_length, SpanType, _INTEGER, result=lambda span, _: span(span, _int))
def _with_length(builder: ir.IRBuilder, kinds: Any, span: ir.Value, length: ir.Value) -> ir.Value:
    return builder.insert_value(span, length, 1)


def load_pair(pairs: Span[Pair], index: int) -> Pair:
    """`pairs[index]` in one access, which needs them to lie at multiples of 16 bytes."""
    return pairs[index]


@primitive(load_pair, SpanType, _INTEGER, result=lambda span, _: numba_type(Pair)(span, _int))
def _load_pair(builder: ir.IRBuilder, kinds: Any, pairs: ir.Value, index: ir.Value) -> ir.Value:
    return builder.load(builder.bitcast(element_address(builder, kinds[0], pairs, index), PAIR.as_pointer()), align=16)


def shared_span(element: Any) -> Callable[[int, int], Span[Any]]:
    """Make a function that views the block's shared memory as elements, from a first one and for a length."""

    def view(first: int, length: int) -> Span[Any]:
        raise NotImplementedError("only card kernels call this")

    kind = SpanType(element)

    @primitive(view, _INTEGER, _INTEGER, result=lambda *_: kind(_int, _int))
    def body(builder: ir.IRBuilder, kinds: Any, first: ir.Value, length: ir.Value) -> ir.Value:
        whole = make_span(builder, _call(builder, "shared_memory", POINTER, []), length)
        return make_span(builder, element_address(builder, kind, whole, first), length)

    return view


def _reserve(builder: ir.IRBuilder, n_bytes: int) -> ir.Value:
    memory = cgutils.alloca_once(builder, ir.ArrayType(I8, n_bytes))
    memory.align = 16
    return builder.bitcast(memory, POINTER)


def private_span(element: Any, length: int) -> Callable[[], Span[Any]]:
    """Make a function that gives a thread elements of its own. Indexed by constants, they stay in registers."""

    def reserve() -> Span[Any]:
        raise NotImplementedError("only card kernels call this")

    kind = SpanType(element)
    primitive(reserve, result=lambda: kind())(
        lambda builder, kinds: make_span(builder, _reserve(builder, length * kind.item_size), I64(length))
    )
    return reserve


def private_copy(struct: Fields) -> Fields:
    """A copy in the thread's registers, to write to or to read in one access. It lasts until the caller returns."""
    raise NotImplementedError("only card kernels call this")


@primitive(private_copy, StructType, result=lambda kind: kind(kind))
def _private_copy(builder: ir.IRBuilder, kinds: Any, source: ir.Value) -> ir.Value:
    n_bytes = kinds[0].struct.dtype.itemsize
    words, copy = ir.VectorType(I64, n_bytes // 8).as_pointer(), _reserve(builder, n_bytes)
    # Buffers are aligned, so the elements of a span of 16-byte structs are too.
    value = builder.load(builder.bitcast(source, words), align=16 if n_bytes == 16 else 8)
    builder.store(value, builder.bitcast(copy, words), align=16)
    return copy
