"""Starting a tree's rows, and dealing a node's rows to its children.

Tiles claim their places as they finish, so the order within a node varies from run to run. No sum depends on it.
"""

from stagewise.cuda.batch import MOVE_TILE_ROWS, Batch
from stagewise.cuda.blocks import BLOCK, EXCHANGE_WORDS, across_warps, block_share, shared_words, task_at
from stagewise.cuda.columns import goes_left, read_code
from stagewise.cuda.compiler import card_kernel, on_card
from stagewise.cuda.primitives import WARP, add_atomically, private_span, sync_block, thread_index, vote
from stagewise.runtime.hashing import mix
from stagewise.runtime.intrinsics import count_ones, lesser
from stagewise.runtime.memory import Int32, Pair, Span, Struct
from stagewise.trees.gain import row_mass, to_fixed

_THREAD_ROWS = MOVE_TILE_ROWS // BLOCK
_row_integers = private_span(int, _THREAD_ROWS)
LEFT_MASK = 0xFFFFFFFF  # of a cursor


class Planting(Struct):
    gradients: Span[float]
    hessians: Span[float]
    gradient_factor: float
    hessian_factor: float
    gradient_rounder: float
    hessian_rounder: float
    count_bits: int
    row_cells: Span[Pair]
    sample_key: int
    sample_threshold: int
    order: Span[Int32]
    cursor: Span[int]


@on_card
def _first_place(tile: int) -> int:
    """A warp takes a run of the tile, so neighbouring rows stay neighbours. A thread's rows are a warp apart."""
    return tile * MOVE_TILE_ROWS + thread_index() // WARP * WARP * _THREAD_ROWS + thread_index() % WARP


@on_card
def _deal(rows: Span[int], lefts: int, rights: int, cursor: Span[int], target: Span[Int32]) -> None:
    """Write the rows whose bits are in `lefts` from the start of `target` on, and those in `rights` from its end."""
    n_left = n_right = 0
    for turn in range(_THREAD_ROWS):
        n_left += count_ones(vote(lefts >> turn & 1))
        n_right += count_ones(vote(rights >> turn & 1))
    before, total = across_warps(Pair(n_left, n_right))
    claimed = shared_words(EXCHANGE_WORDS, 1)
    if thread_index() == 0:
        claimed[0] = add_atomically(cursor, 0, total[0] + (total[1] << 32))
    sync_block()
    left, right = (claimed[0] & LEFT_MASK) + before[0], len(target) - 1 - (claimed[0] >> 32) - before[1]
    earlier = (1 << (thread_index() % WARP)) - 1
    for turn in range(_THREAD_ROWS):
        is_left = lefts >> turn & 1
        left_votes, right_votes = vote(is_left), vote(rights >> turn & 1)
        n_earlier = count_ones((left_votes if is_left else right_votes) & earlier)
        if (lefts | rights) >> turn & 1:
            target[left + n_earlier if is_left else right - n_earlier] = rows[turn]
        left, right = left + count_ones(left_votes), right - count_ones(right_votes)


@card_kernel(BLOCK, registers=48)
def plant(job: Planting) -> None:
    """Turn gradients into cells, and list the sampled rows."""
    n_rows, rows = len(job.row_cells), _row_integers()
    for tile in block_share((n_rows + MOVE_TILE_ROWS - 1) // MOVE_TILE_ROWS):
        sampled = 0
        for turn in range(_THREAD_ROWS):
            row = rows[turn] = _first_place(tile) + turn * WARP
            if row < n_rows:
                gradient = to_fixed(job.gradients[row] * job.gradient_factor, job.gradient_rounder)
                mass = row_mass(job.hessians[row] * job.hessian_factor, job.hessian_rounder, job.count_bits)
                job.row_cells[row] = Pair(gradient, mass)
                sampled |= (mix(job.sample_key, row) < job.sample_threshold) << turn
        _deal(rows, sampled, 0, job.cursor, job.order)


@card_kernel(BLOCK, registers=48)
def partition(job: Batch) -> None:
    rows, codes = _row_integers(), _row_integers()
    for tile in block_share(job.header.n_move_tiles):
        index = task_at(job.moves[: job.header.n_moves], tile)
        move, split = job.moves[index], job.move_splits[index]
        first, n_rows, source = _first_place(tile - move.start), move.n_rows, job.order[move.source :]
        for turn in range(_THREAD_ROWS):
            rows[turn] = source[lesser(first + turn * WARP, n_rows - 1)]
        for turn in range(_THREAD_ROWS):
            codes[turn] = read_code(job.memory, move.first_stride * job.stride, move.is_wide, rows[turn])
        lefts = present = 0
        cut, zero_left, levels, n_levels = split.cut, split.zero_left, split.levels, split.n_levels
        for turn in range(_THREAD_ROWS):
            lefts |= goes_left(codes[turn], cut, zero_left, levels, n_levels) << turn
            present |= (first + turn * WARP < n_rows) << turn
        _deal(rows, lefts & present, ~lefts & present, job.cursors[index:], job.order[move.target :][:n_rows])
