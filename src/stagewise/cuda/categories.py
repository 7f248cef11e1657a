"""Splitting a category with a block of threads: `trees.categories` for the card."""

from stagewise.cuda.batch import Batch
from stagewise.cuda.blocks import BLOCK, block_max, running_sum
from stagewise.cuda.compiler import on_card
from stagewise.cuda.cuts import as_floats, best_rank, rows_in
from stagewise.cuda.primitives import thread_index
from stagewise.runtime.intrinsics import greater, lesser
from stagewise.runtime.memory import Pair, Span
from stagewise.trees.categories import CODE_MASK, level_cell
from stagewise.trees.gain import cut_of, level_rank, score_of
from stagewise.trees.state import FEW_LEVELS, MAX_SET_LEVELS

_ABOVE_ALL = (1 << 63) - 1
_BELOW_ALL = ~_ABOVE_ALL


@on_card
def _highest_below(job: Batch, cells: Span[Pair], flip: int, limit: int) -> tuple[int, int]:
    """Among this thread's levels that have rows enough: the highest `rank ^ flip` below `limit`, and their number."""
    highest, n_levels = _BELOW_ALL, 0
    for code in range(thread_index(), len(cells), BLOCK):
        level = level_cell(cells, code)
        if rows_in(job, level) >= job.rules.min_level_rows:
            gradient, hessian = as_floats(job, level)
            rank = level_rank(gradient, hessian + job.rules.level_smoothing, code) ^ flip
            highest, n_levels = greater(highest, rank) if rank < limit else highest, n_levels + 1
    return highest, n_levels


@on_card
def _choose_levels(job: Batch, cells: Span[Pair], flip: int) -> int:
    """Draw levels from one end of their order. Thread i gets the code of the i-th, or -1 if there is none."""
    highest, n_levels = _highest_below(job, cells, flip, _ABOVE_ALL)
    n_levels, code = running_sum(Pair(n_levels, 0))[1][0], -1
    for place in range(lesser((n_levels + 1) >> 1, MAX_SET_LEVELS)):
        drawn = block_max(highest)
        if place == thread_index():
            code = (drawn ^ flip) & CODE_MASK
        if drawn == highest:
            highest = _highest_below(job, cells, flip, drawn)[0]
    return code


@on_card
def search_category(job: Batch, answer: int, feature: int, cells: Span[Pair], reports: bool) -> float:
    """Return the best set's score; with `reports`, also write it out as the answer."""
    rules, total, thread = job.rules, cells[len(cells) - 1], thread_index()
    has_many = len(cells) > FEW_LEVELS + 1
    l2 = rules.l2 + (rules.set_l2 if has_many else 0.0)
    min_rows = greater(rules.min_rows, rules.min_set_rows if has_many else 0)
    if rows_in(job, total) < 2 * min_rows:
        return 0.0
    best, best_code, best_left = 0, -1, total
    for end in range(2):
        code = _choose_levels(job, cells, end - 1)
        left = running_sum(level_cell(cells, code) if code >= 0 else Pair(0, 0))[0]
        rank = best_rank(job, answer, feature, left if code >= 0 else total, total, l2, min_rows)
        if score_of(rank) > score_of(best):
            best, best_code, best_left = rank, code, left
    if reports:
        split, cut = job.found[answer], cut_of(best)
        holds_zero = block_max(int(thread <= cut and best_code == 0)) > 0
        if thread <= cut:
            split.levels[thread] = best_code
        if thread == cut:
            is_larger = 2 * rows_in(job, best_left) >= rows_in(job, total)
            split.cut, split.n_levels, job.found_sums[answer] = cut, cut + 1, best_left
            split.zero_left = holds_zero if rows_in(job, cells[0]) else is_larger
    return score_of(best)
