"""Summing nodes' rows into the pool.

A *stripe* is up to 32 narrow features of every row, row after row, so a gathered row is one memory sector.
A block keeps a stripe's cells in shared memory as four planes of 32-bit halves, each by code and then lane.
A lane then has a memory bank to itself, and the threads of a warp always work on different lanes, so no add
waits for another however the codes fall. A wide category is summed straight into the pool.
"""

import functools
from typing import Annotated

import numpy as np

from stagewise.cuda.batch import FLUSH_ROWS, Batch
from stagewise.cuda.blocks import BLOCK, block_share, task_at, thread_share
from stagewise.cuda.columns import read_code
from stagewise.cuda.compiler import CardKernel, card_kernel, on_card
from stagewise.cuda.primitives import (
    add_atomically,
    add_to_half,
    block_index,
    count_blocks,
    load_pair,
    shared_span,
    sync_block,
    thread_index,
)
from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.intrinsics import as_integers, greater, lesser, shift_right
from stagewise.runtime.memory import Int32, Pair, Span
from stagewise.trees.state import NONE

SUM_THREADS = 1024
WORD_LANES = 8
_SKEW = 4  # between planes, so that a cell's two words are in different banks
_CLEARED_AT_A_TIME = 2 * BLOCK
_shared_halves = shared_span(Annotated[int, np.uint32])


def shared_bytes_for(n_lanes: int) -> int:
    return 4 * 4 * (BYTE_CODES * n_lanes + _SKEW)


@card_kernel(BLOCK)
def pack_stripes(job: Batch) -> None:
    n_rows, row_words = len(job.row_cells), job.stripe_lanes // WORD_LANES
    for row in thread_share(n_rows):
        for word in range(job.n_stripes * row_words):
            packed = 0
            for lane in range(WORD_LANES):
                feature = job.lane_features[word * WORD_LANES + lane]
                if feature != NONE:
                    packed |= (
                        read_code(job.memory, job.features[feature].first_stride * job.stride, False, row) << 8 * lane
                    )
            job.stripes[(word // row_words * n_rows + row) * row_words + word % row_words] = packed


@card_kernel(BLOCK)
def clear_slots(job: Batch) -> None:
    n_parts = (job.n_cells + _CLEARED_AT_A_TIME - 1) // _CLEARED_AT_A_TIME
    for task in block_share(job.header.n_sums * n_parts):
        cells = job.pool[job.sums[task // n_parts].slot * job.n_cells :][: job.n_cells]
        words = as_integers(cells[task % n_parts * _CLEARED_AT_A_TIME :][:_CLEARED_AT_A_TIME])
        for word in range(thread_index(), len(words), BLOCK):
            words[word] = 0


@on_card
def _add_row(n_lanes: int, first_lane: int, turn: int, codes: int, cell: Pair) -> None:
    """Add a cell under each of a word's eight codes, starting `turn` lanes into the word."""
    plane = BYTE_CODES * n_lanes + _SKEW
    halves = _shared_halves(0, 4 * plane)
    codes = shift_right(codes, 8 * turn) | (codes << (-8 * turn & 63))
    for step in range(WORD_LANES):
        at = (codes >> 8 * step & 0xFF) * n_lanes + first_lane + (turn + step) % WORD_LANES
        # Whoever overflows a low half carries. A small gradient of either sign then leaves the high half alone.
        gradient_high = (cell[0] + add_to_half(halves, at, cell[0])) >> 32
        mass_high = (cell[1] + add_to_half(halves, at + 2 * plane, cell[1])) >> 32
        add_to_half(halves, at + 3 * plane, mass_high)
        if gradient_high:
            add_to_half(halves, at + plane, gradient_high)


@on_card
def _sweep_stripe(job: Batch, n_lanes: int, stripe: int, rows: Span[Int32]) -> None:
    """A thread takes one word of two rows at a time, while the next two and two more row numbers are on their way."""
    row_words = n_lanes // WORD_LANES
    place, word, step = thread_index() // row_words, thread_index() % row_words, SUM_THREADS // row_words
    words, cells, last = job.stripes[stripe * len(job.row_cells) * row_words + word :], job.row_cells, len(rows) - 1
    first_lane, turn = word * WORD_LANES, place % WORD_LANES
    row, other_row = rows[lesser(place, last)], rows[lesser(place + step, last)]
    next_codes, next_other_codes = words[row * row_words], words[other_row * row_words]
    next_cell, next_other_cell = load_pair(cells, row), load_pair(cells, other_row)
    row, other_row = rows[lesser(place + 2 * step, last)], rows[lesser(place + 3 * step, last)]
    while place <= last:
        codes, other_codes, cell, other_cell = next_codes, next_other_codes, next_cell, next_other_cell
        next_codes, next_other_codes = words[row * row_words], words[other_row * row_words]
        next_cell, next_other_cell = load_pair(cells, row), load_pair(cells, other_row)
        row, other_row = rows[lesser(place + 4 * step, last)], rows[lesser(place + 5 * step, last)]
        _add_row(n_lanes, first_lane, turn, codes, cell)
        if place + step <= last:
            _add_row(n_lanes, first_lane, turn, other_codes, other_cell)
        place += 2 * step


@on_card
def _flush(job: Batch, n_lanes: int, stripe: int, words: Span[int]) -> None:
    """Move the block's cells to the pool. Four neighbouring threads fill one sector there."""
    plane, thread = BYTE_CODES * n_lanes + _SKEW, thread_index()
    halves, word, lane = _shared_halves(0, 4 * plane), thread & 1, (thread >> 2) % n_lanes
    feature = job.lane_features[stripe * n_lanes + lane]
    if feature == NONE:  # padding, whose code is always 0
        halves[2 * word * plane + lane] = halves[(2 * word + 1) * plane + lane] = 0
        return
    own, first_code = (
        words[2 * job.features[feature].cell_start + word :],
        (thread >> 2) // n_lanes * 2 + (thread >> 1 & 1),
    )
    for code in range(first_code, BYTE_CODES, SUM_THREADS // (2 * n_lanes)):
        at = 2 * word * plane + code * n_lanes + lane
        total = halves[at] | halves[at + plane] << 32
        if total:
            halves[at] = halves[at + plane] = 0
            add_atomically(own, 2 * code, total)


@on_card
def _sweep_wide(job: Batch, index: int, rows: Span[Int32], words: Span[int]) -> None:
    feature, word = job.features[job.wide_features[index]], thread_index() & 1
    for place in range(thread_index() >> 1, len(rows), SUM_THREADS // 2):
        code = read_code(job.memory, feature.first_stride * job.stride, True, rows[place])
        add_atomically(
            words, 2 * (feature.cell_start + code) + word, as_integers(job.row_cells)[2 * rows[place] + word]
        )


@functools.cache
def sum_kernel(n_lanes: int) -> CardKernel:
    """Lanes are a constant of the kernel, so that the planes are constant offsets from one address."""

    def sum_rows(job: Batch) -> None:
        # Every sweep of every node is laid end to end, and each block takes an equal stretch of that line.
        n_sweeps = job.n_stripes + len(job.wide_features)
        cost = job.header.sum_cost * n_sweeps
        share = greater((cost + count_blocks() - 1) // count_blocks(), FLUSH_ROWS)
        position, stop = block_index() * share, lesser((block_index() + 1) * share, cost)
        if position >= stop:
            return
        halves = _shared_halves(0, 4 * (BYTE_CODES * n_lanes + _SKEW))
        for at in range(thread_index(), len(halves), SUM_THREADS):
            halves[at] = 0
        index = task_at(job.sums[: job.header.n_sums], position // n_sweeps)
        while position < stop:
            task = job.sums[index]
            length, passed = FLUSH_ROWS + task.n_rows, position - task.start * n_sweeps
            sweep = passed // length
            first = passed - sweep * length
            end = lesser(first + stop - position, length)
            position += end - first
            index += sweep == n_sweeps - 1
            if end <= FLUSH_ROWS:
                continue
            rows = job.order[task.source + greater(first - FLUSH_ROWS, 0) : task.source + end - FLUSH_ROWS]
            words = as_integers(job.pool[task.slot * job.n_cells :])
            if sweep >= job.n_stripes:
                _sweep_wide(job, sweep - job.n_stripes, rows, words)
                continue
            sync_block()
            _sweep_stripe(job, n_lanes, sweep, rows)
            sync_block()
            _flush(job, n_lanes, sweep, words)

    return CardKernel(sum_rows, SUM_THREADS, f"in_{n_lanes}_lanes")
