"""What the threads of a block work out together. Every thread of the block must make the same calls."""

from typing import Any

from stagewise.cuda.compiler import on_card
from stagewise.cuda.primitives import WARP, block_index, count_blocks, shared_span, shuffle, sync_block, thread_index
from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.intrinsics import greater
from stagewise.runtime.memory import Pair, Span

BLOCK = BYTE_CODES  # threads: one for each cut of a number
N_WARPS = BLOCK // WARP
EXCHANGE_WORDS = 2 * N_WARPS  # the start of shared memory, through which warps pass their results
_WARP_STEPS = 5

shared_words, shared_pairs = shared_span(int), shared_span(Pair)


@on_card
def block_share(n_tasks: int) -> range:
    """The tasks that fall to this block."""
    return range(block_index(), n_tasks, count_blocks())


@on_card
def thread_share(n_tasks: int) -> range:
    """The tasks that fall to this thread."""
    return range(block_index() * BLOCK + thread_index(), n_tasks, count_blocks() * BLOCK)


@on_card
def task_at(tasks: Span[Any], position: int) -> int:
    """Among tasks laid end to end, the last one whose `start` is at most `position`."""
    index, n_candidates = 0, len(tasks)
    while n_candidates > 1:
        half = n_candidates >> 1
        index += half * (tasks[index + half].start <= position)
        n_candidates -= half
    return index


@on_card
def warp_sum(value: int) -> int:
    for step in range(_WARP_STEPS):
        value += shuffle(value, thread_index() ^ (1 << step))
    return value


@on_card
def warp_max(value: int) -> int:
    for step in range(_WARP_STEPS):
        value = greater(value, shuffle(value, thread_index() ^ (1 << step)))
    return value


@on_card
def block_max(value: int) -> int:
    by_warp, value = shared_words(0, N_WARPS), warp_max(value)
    sync_block()
    by_warp[thread_index() // WARP] = value
    sync_block()
    for warp in range(N_WARPS):
        value = greater(value, by_warp[warp])
    return value


@on_card
def across_warps(own: Pair) -> tuple[Pair, Pair]:
    """Given each warp's amount by its last thread: the sum over the earlier warps, and over all."""
    by_warp, before, total = shared_pairs(0, N_WARPS), Pair(0, 0), Pair(0, 0)
    sync_block()
    if thread_index() % WARP == WARP - 1:
        by_warp[thread_index() // WARP] = own
    sync_block()
    for warp in range(N_WARPS):
        if warp == thread_index() // WARP:
            before = total
        total += by_warp[warp]
    return before, total


@on_card
def running_sum(cell: Pair) -> tuple[Pair, Pair]:
    """The sum of the cells of the threads up to this one, and of all."""
    lane = thread_index() % WARP
    for step in range(_WARP_STEPS):
        source = lane - (1 << step)
        earlier = Pair(shuffle(cell[0], source), shuffle(cell[1], source))
        if source >= 0:
            cell += earlier
    before, total = across_warps(cell)
    return before + cell, total
