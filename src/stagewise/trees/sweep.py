"""Adding a tile of a node's rows to cells. This is most of a large fit, and is bound by one store a cell.

A tile's words are first copied side by side. The CPU holds loads back until the addresses of earlier stores
are known, so a code that misses the L1 cache stalls everything: reading codes in place takes twice as long.
"""

import functools
import sys
from typing import Any

from llvmlite import ir
from numba import types

from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.intrinsics import (
    address_of,
    as_integers,
    clear,
    copy,
    from_bits,
    greater,
    invoke,
    lesser,
    prefetch,
)
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lanes import call_llvm
from stagewise.runtime.lowering import I64, SpanType, make_span, primitive
from stagewise.runtime.memory import CACHE_LINE, Pair, Span
from stagewise.runtime.moves import N_PAIRS, gather_pairs, store_pairs, transpose_rows
from stagewise.trees.gain import pack, row_mass, to_fixed
from stagewise.trees.layout import STRIPE_WORDS, WORD_LANES, Sweep
from stagewise.trees.shards import Scratch, Shards


def padded(n_rows: int) -> int:
    """Room for a tile, and for the empty rows that round it up."""
    return n_rows + 2 * CACHE_LINE


@inline
def _slopes(held: Shards, output: int) -> Span[float]:
    return held.slopes[(held.first_output + output) * held.n_training * (2 - held.unit_hessians) :]


@inline
def gather_rows(held: Shards, scratch: Scratch, node: int, first: int, n_rows: int, n_ahead: int) -> None:
    """Collect the numbers of `n_rows` of a node's rows from all shards, and those of the next ones."""
    rows, passed = scratch.rows, 0
    for index in range(len(held.shards)):
        shard = held.shards[index]
        own = shard.order[shard.segments[node].start : shard.segments[node].stop]
        start, stop = greater(first - passed, 0), lesser(first + n_rows + n_ahead - passed, len(own))
        if start < stop:
            copy(own[start:stop], rows[passed + start - first :])
        passed += len(own)
    scratch.n_rows, scratch.n_ahead, scratch.stripe_start = n_rows, n_ahead, -1
    scratch.stride = (n_rows | (CACHE_LINE - 1)) + 1 + WORD_LANES  # never a power of two, which would share cache sets


@kernel
def gather(held: Shards, scratch: Scratch, node: int, first: int, n_rows: int, n_ahead: int) -> None:
    """Collect some of a node's rows, with their cells."""
    gather_rows(held, scratch, node, first, n_rows, n_ahead)
    growth, count_bits, rows = held.growth, held.growth.rules.count_bits, scratch.rows
    for output in range(growth.rules.n_outputs):
        slopes, cells = _slopes(held, output), scratch.cells[output * scratch.stride :]
        gradient_rounder, hessian_rounder = growth.gradient_rounders[output], growth.hessian_rounders[output]
        if scratch.is_packed:
            words = as_integers(cells)
            for place in range(n_rows):
                words[place] = pack(to_fixed(slopes[rows[place]], gradient_rounder), count_bits)
            clear(words[n_rows : n_rows + STRIPE_WORDS])
            continue
        if held.unit_hessians:
            mass = row_mass(1.0, hessian_rounder, count_bits)
            for place in range(n_rows):
                cells[place] = Pair(to_fixed(slopes[rows[place]], gradient_rounder), mass)
        else:
            for place in range(0, n_rows, N_PAIRS):  # row numbers past the tile are stale, but valid
                gradients, hessians = gather_pairs(slopes, rows[place:])
                masses = row_mass(from_bits(hessians), hessian_rounder, count_bits)
                store_pairs(cells, place, to_fixed(from_bits(gradients), gradient_rounder), masses)
        clear(cells[n_rows : n_rows + STRIPE_WORDS])


@kernel
def add_wide(held: Shards, scratch: Scratch, sweep: Sweep, output: int) -> None:
    """Add the gathered cells to `scratch.target`, for a wide category."""
    rows, cells, codes = scratch.rows, scratch.cells[output * scratch.stride :], scratch.words
    column, target, scratch.stripe_start = held.wide[sweep.stripe_start :], scratch.target, -1
    for place in range(scratch.n_rows):
        codes[place] = column[rows[place]]
    if scratch.is_packed:
        packed_target, words = scratch.packed_target, as_integers(cells)
        for place in range(scratch.n_rows):
            packed_target[codes[place]] += words[place]
        return
    for place in range(scratch.n_rows):
        target[codes[place]] += cells[place]


@kernel
def add_word(held: Shards, scratch: Scratch, sweep: Sweep, output: int) -> None:
    """Add the gathered cells to `scratch.target`, for a word."""
    n_rows, stride, words, rows = scratch.n_rows, scratch.stride, scratch.words, scratch.rows
    if scratch.stripe_start != sweep.stripe_start:
        scratch.stripe_start, stripe = sweep.stripe_start, held.stripes[sweep.stripe_start :]
        for place in range(0, n_rows, 4):
            if sweep.row_words == STRIPE_WORDS:
                transpose_rows(stripe, 4, rows[place:], words[place:], stride)
            elif sweep.row_words == 2:
                transpose_rows(stripe, 2, rows[place:], words[place:], stride)
            else:
                transpose_rows(stripe, 1, rows[place:], words[place:], stride)

    # Each sweep of a stripe prefetches a share of the next, so that memory works while cells are added.
    wraps = sweep.next_stripe_start == 0
    scratch.upcoming = rows[wraps * n_rows + sweep.word * (n_rows // sweep.row_words) :]
    scratch.next_stripe = address_of(held.stripes[sweep.next_stripe_start :])
    scratch.next_row_bytes = WORD_LANES * sweep.next_row_words * (scratch.n_ahead > 0 or not wraps)
    scratch.next_slopes = address_of(_slopes(held, 0))
    scratch.next_slope_bytes = 8 * (2 - held.unit_hessians) * (scratch.n_ahead > 0 and wraps)
    invoke(sweep.add_packed_cells if scratch.is_packed else sweep.add_cells, scratch, sweep.word, output)


def cell_of(target: Span[Any], word: int, lane: int) -> Span[Any]:
    """`target` from the cell on that the word's byte `lane` names.

    One rotation and one mask give its offset. Loading each byte instead takes a load that the cells need.
    """
    raise NotImplementedError("only kernels call this")


@primitive(cell_of, SpanType, types.Integer, types.Integer, result=lambda span, *_: span(span, *[types.int64] * 2))
def _emit_cell_of(builder: ir.IRBuilder, kinds: Any, target: Any, word: Any, lane: Any) -> ir.Value:
    scale = I64(kinds[0].item_size.bit_length() - 1)
    byte = lane if sys.byteorder == "little" else builder.sub(I64(WORD_LANES - 1), lane)
    turned = call_llvm(builder, "fshr.i64", I64, word, word, builder.sub(builder.mul(byte, I64(8)), scale))
    # Through no instructions at all: if LLVM knew the mask, it would go back to extracting a byte and shifting it.
    mask = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [builder.shl(I64(BYTE_CODES - 1), scale)], False)
    mask.attributes.add("readnone")
    mask.attributes.add("nounwind")
    offset = builder.and_(turned, mask)
    length = builder.sub(builder.extract_value(target, 1), builder.lshr(offset, scale))
    return make_span(builder, builder.gep(builder.extract_value(target, 0), [offset]), length)


@functools.cache
def add_cells(n_lanes: int, row_words: int, is_packed: bool) -> kernel:
    """The inner loop, unrolled for a number of lanes, with a prefetch for every `row_words` rows."""

    def add(scratch: Scratch, word: int, output: int) -> None:
        target: Any
        cells: Any
        if is_packed:  # known when compiling
            target, cells = scratch.packed_target, as_integers(scratch.cells[output * scratch.stride :])
        else:
            target, cells = scratch.target, scratch.cells[output * scratch.stride :]
        codes, upcoming = scratch.words[word * scratch.stride :], scratch.upcoming
        next_stripe, row_bytes = scratch.next_stripe, scratch.next_row_bytes
        next_slopes, slope_bytes = scratch.next_slopes, scratch.next_slope_bytes
        for turn in range((scratch.n_rows + row_words - 1) // row_words):
            prefetch(next_stripe + upcoming[turn] * row_bytes)
            prefetch(next_slopes + upcoming[turn] * slope_bytes)
            for step in range(row_words):
                place = turn * row_words + step
                cell, lanes = cells[place], codes[place]
                for lane in range(n_lanes):
                    cell_of(target, lanes, lane)[lane * BYTE_CODES] += cell

    return kernel(add, f"{n_lanes}x{row_words}x{1 if is_packed else 2}")
