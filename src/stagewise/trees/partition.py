"""A shard's rows through one tree: starting it, moving rows to a node's children, and adding its values."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from stagewise.runtime.hashing import HASH_RANGE, row_hash
from stagewise.runtime.intrinsics import address_of, copy, count_ones, invoke, prefetch, splat
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lowering import I8, I32, I64, SpanType, element_address, load, primitive
from stagewise.runtime.memory import CACHE_LINE, Int32, Span, UInt8
from stagewise.trees.shards import Scratch, Segment, Shards
from stagewise.trees.state import Split

_HAND, _DECK = 8, 32  # rows moved at a time, and rows whose sides are found at a time


@kernel
def plant_shard(held: Shards, index: int, thread: int) -> None:
    """Put the shard's sampled rows first, as the root."""
    shard = held.shards[index]
    first, n_rows = shard.first_training, shard.stop_training - shard.first_training
    order, n_sampled = shard.order, n_rows
    if held.sample_threshold < HASH_RANGE or len(held.row_factors):
        key, threshold, factors, n_sampled = held.sample_key, held.sample_threshold, held.row_factors, 0
        numbers = held.row_numbers
        for row in range(n_rows):  # the others fill the same stretch from its far end
            order[n_sampled] = order[n_rows - 1 - (row - n_sampled)] = first + row
            n_sampled += factors[first + row] > 0.0 if len(factors) else row_hash(key, numbers, first + row) < threshold
    else:
        _count_from(first, order[:n_rows])
    _count_from(shard.first_validation, order[n_rows:])
    shard.segments[0].start, shard.segments[0].stop = 0, n_sampled
    shard.passengers[0].start, shard.passengers[0].stop = n_sampled, len(order)


@inline
def _count_from(first: int, rows: Span[Int32]) -> None:
    for place in range(len(rows)):
        rows[place] = first + place


def _deal(rows: Span[Int32], sides: int, left: Span[Int32], right: Span[Int32]) -> None:
    """Write those of `_HAND` rows whose bit in `sides` is set to `left`, and the others to `right`, in order.

    Both get a whole vector. LLVM turns the lane-by-lane choice into one permutation.
    """


@primitive(_deal, SpanType, types.Integer, SpanType, SpanType, result=lambda *kinds: types.void(*kinds))
def _emit_deal(builder: ir.IRBuilder, kinds: Any, rows: Any, sides: Any, left: Any, right: Any) -> None:
    hand, order = ir.VectorType(I32, _HAND), ir.VectorType(I8, _HAND)
    orders = [sorted(range(_HAND), key=lambda place: not bits >> place & 1) for bits in range(1 << _HAND)]
    table = cgutils.global_constant(
        builder, builder.module.get_unique_name("orders"), ir.ArrayType(order, len(orders))(list(map(order, orders)))
    )
    held = builder.load(builder.bitcast(builder.extract_value(rows, 0), hand.as_pointer()), align=4)
    for bits, target in [(sides, left), (builder.xor(sides, I64(len(orders) - 1)), right)]:
        places, dealt = builder.zext(builder.load(builder.gep(table, [I64(0), bits])), hand), hand(ir.Undefined)
        for lane in map(I32, range(_HAND)):
            row = builder.extract_element(held, builder.extract_element(places, lane))
            dealt = builder.insert_element(dealt, row, lane)
        builder.store(dealt, builder.bitcast(builder.extract_value(target, 0), hand.as_pointer()), align=4)


def _are_within(codes: Span[UInt8], rows: Span[Int32], first: int, stop: int) -> int:
    """A bit for each of `_DECK` rows: whether its code is from `first` up to `stop`. They are compared as a vector."""
    raise NotImplementedError("only kernels call this")


@primitive(_are_within, SpanType, SpanType, types.Integer, types.Integer, result=lambda *kinds: types.int64(*kinds))
def _emit_are_within(builder: ir.IRBuilder, kinds: Any, codes: Any, rows: Any, first: Any, stop: Any) -> ir.Value:
    found = ir.VectorType(I8, _DECK)(ir.Undefined)
    for lane in range(_DECK):
        row = load(builder, element_address(builder, kinds[1], rows, I64(lane)), Int32)
        found = builder.insert_element(found, builder.load(element_address(builder, kinds[0], codes, row)), I32(lane))
    low, width = (splat(builder, builder.trunc(each, I8), _DECK) for each in (first, builder.sub(stop, first)))
    bits = builder.icmp_unsigned("<", builder.sub(found, low), width)
    return builder.zext(builder.bitcast(bits, ir.IntType(_DECK)), I64)


@inline
def _look_up_sides(rows: Span[Int32], codes: Span[int], scratch: Scratch, first_deck: int) -> None:
    """Fill `scratch.sides` from this deck on, by `goes_left`."""
    goes_left, sides, n_decks = scratch.goes_left, scratch.sides, len(rows) // _DECK
    for deck in range(first_deck, n_decks):
        bits = 0
        for place in range(_DECK):
            bits += goes_left[codes[rows[deck * _DECK + place]]] << place
        sides[deck] = bits
    bits = 0
    for place in range(n_decks * _DECK, len(rows)):
        bits += goes_left[codes[rows[place]]] << (place % _DECK)
    sides[n_decks] = bits


@inline
def _divide(rows: Span[Int32], scratch: Scratch) -> int:
    """Move the left rows to the front and the others behind them, in order and without branches."""
    spare, sides, n_left, n_decks = scratch.spare_rows, scratch.sides, 0, len(rows) // _DECK
    for deck in range(n_decks):
        bits = sides[deck]
        for hand in range(_DECK // _HAND):
            place, own = deck * _DECK + hand * _HAND, (bits >> hand * _HAND) & ((1 << _HAND) - 1)
            _deal(rows[place:], own, rows[n_left:], spare[place - n_left :])
            n_left += count_ones(own)
    bits = sides[n_decks]
    for place in range(n_decks * _DECK, len(rows)):
        rows[n_left] = spare[place - n_left] = rows[place]
        n_left, bits = n_left + (bits & 1), bits >> 1
    copy(spare[: len(rows) - n_left], rows[n_left:])
    return n_left


@inline
def _mark(split: Split, flipped: int, goes_left: Span[UInt8], mark: int) -> None:
    for place in range(split.n_levels):
        goes_left[split.levels[place]] = mark
    if flipped:
        for code in range(split.cut + 1):
            goes_left[code ^ flipped] = mark
    elif split.n_levels == 0:
        for code in range(split.cut + 1):
            goes_left[code] = mark
    goes_left[flipped] = mark & split.zero_left


@kernel
def split_segment(held: Shards, index: int, node: int, of_passengers: int, thread: int) -> None:
    shard, split, scratch = held.shards[index], held.growth.splits[node], held.scratch[thread]
    segments, goes_left = shard.passengers if of_passengers else shard.segments, scratch.goes_left
    start, stop = segments[node].start, segments[node].stop
    column, rows = held.columns[split.feature], shard.order[start:stop]
    _mark(split, column.usual_code, goes_left, 1)
    listed = held.listed_rows[column.start * column.is_listed : column.stop]
    for entry in range(len(listed)):
        scratch.spread[listed[entry]] = held.listed_codes[column.start + entry]
    # Sides are found apart from dealing, whose stores would hold these loads back.
    if column.is_wide:
        _look_up_sides(rows, held.wide[column.start :], scratch, 0)
    else:
        codes, sides = scratch.spread if column.is_listed else held.narrow[column.start :], scratch.sides
        n_compared = 0 if split.n_levels or column.usual_code else len(rows) // _DECK
        first_code, stop_code = 1 - split.zero_left, split.cut + 1
        for deck in range(n_compared):
            sides[deck] = _are_within(codes, rows[deck * _DECK :], first_code, stop_code)
        _look_up_sides(rows, codes, scratch, n_compared)
    n_left = _divide(rows, scratch)
    for entry in range(len(listed)):
        scratch.spread[listed[entry]] = 0
    _mark(split, column.usual_code, goes_left, 0)
    left = held.growth.nodes[node].left
    segments[left].start, segments[left].stop = start, start + n_left
    segments[left + 1].start, segments[left + 1].stop = start + n_left, stop


@kernel
def partition_shard(held: Shards, task: int, thread: int) -> None:
    n_expanded = held.growth.n_expanded
    index = task // n_expanded
    invoke(held.split_segment, held, index, held.growth.expanded[task - index * n_expanded], 0, thread)


@inline
def _write_leaves(held: Shards, order: Span[Int32], segments: Span[Segment]) -> None:
    leaves = held.leaves[held.first_output * held.n_rows :]
    for leaf in range(held.growth.n_splits + 1):
        segment = segments[held.growth.leaf_nodes[leaf]]
        rows = order[segment.start : segment.stop]
        for place in range(len(rows)):
            leaves[rows[place]] = leaf


@kernel
def finish_shard(held: Shards, index: int, thread: int) -> None:
    """Route the rows that growth did not need to, and add each leaf's values to its rows' scores."""
    growth, shard, n_outputs = held.growth, held.shards[index], held.growth.rules.n_outputs
    for of_passengers in range(1 + (shard.passengers[0].start < shard.passengers[0].stop)):
        for split in range(growth.n_splits):
            node = growth.split_nodes[split]
            if of_passengers or not growth.nodes[node].is_partitioned:
                invoke(held.split_segment, held, index, node, of_passengers, thread)
        segments = shard.passengers if of_passengers else shard.segments
        if len(held.leaves):
            _write_leaves(held, shard.order, segments)
            continue
        for output in range(n_outputs):
            scores = held.scores[(held.first_output + output) * held.n_rows :]
            for row in range(shard.first_training, shard.stop_training * (not of_passengers), CACHE_LINE // 8):
                prefetch(address_of(scores[row:]))  # in order, which is far quicker than missing leaf by leaf
            for leaf in range(growth.n_splits + 1):
                segment, value = segments[growth.leaf_nodes[leaf]], growth.values[leaf * n_outputs + output]
                rows = shard.order[segment.start : segment.stop]
                for place in range(len(rows)):
                    scores[rows[place]] += value
