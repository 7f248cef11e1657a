"""Running sums of pairs. Four are summed in one vector, so that each add need not wait for the one before."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from stagewise.runtime.jit import inline
from stagewise.runtime.lanes import shuffle
from stagewise.runtime.lowering import I64, PairType, SpanType, primitive
from stagewise.runtime.memory import Pair, Span

_TOGETHER = 4
_WORDS = ir.VectorType(I64, 2 * _TOGETHER)


def _accumulate_vectors(pairs: Span[Pair], sums: Span[Pair], running: Pair) -> Pair:
    """`accumulate`, for as many pairs as fill whole vectors."""
    raise NotImplementedError("only kernels call this")


@primitive(_accumulate_vectors, SpanType, SpanType, PairType, result=lambda *kinds: kinds[2](*kinds))
def _emit_accumulate(builder: ir.IRBuilder, kinds: Any, pairs: Any, sums: Any, running: Any) -> ir.Value:
    n_words = _WORDS.count
    source, target = (builder.bitcast(builder.extract_value(each, 0), _WORDS.as_pointer()) for each in (pairs, sums))
    carried = cgutils.alloca_once_value(builder, shuffle(builder, running, running, [0, 1] * _TOGETHER))
    with cgutils.for_range(builder, builder.udiv(builder.extract_value(pairs, 1), I64(_TOGETHER))) as loop:
        words, before = builder.load(builder.gep(source, [loop.index]), align=8), builder.load(carried)
        for lag in 2, 4:
            words = builder.add(words, shuffle(builder, _WORDS(None), words, range(n_words - lag, 2 * n_words - lag)))
        builder.store(builder.add(before, words), builder.gep(target, [loop.index]), align=8)
        last = shuffle(builder, words, words, [n_words - 2, n_words - 1] * _TOGETHER)
        builder.store(builder.add(before, last), carried)
    return shuffle(builder, total := builder.load(carried), total, [0, 1])


@inline
def accumulate(pairs: Span[Pair], sums: Span[Pair], running: Pair) -> Pair:
    """Fill `sums` with `running` plus the pairs so far, and return the last. The two may be the same span."""
    running = _accumulate_vectors(pairs, sums[: len(pairs)], running)
    for index in range(len(pairs) & -_TOGETHER, len(pairs)):
        running += pairs[index]
        sums[index] = running
    return running
