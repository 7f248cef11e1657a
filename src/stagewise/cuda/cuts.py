"""The best cut in a run of cumulative cells, with a thread for each cut: `trees.scan` for a block."""

from stagewise.cuda.batch import Batch
from stagewise.cuda.blocks import block_max
from stagewise.cuda.compiler import on_card
from stagewise.cuda.primitives import thread_index
from stagewise.runtime.memory import Pair
from stagewise.trees.gain import bounded_score, count_of, free_score, hessian_of, rank_of, to_float, unsplit_score


@on_card
def as_floats(job: Batch, cell: Pair) -> tuple[float, float]:
    header = job.header
    return to_float(cell[0], header.gradient_rounder), hessian_of(cell[1], header.hessian_rounder, job.rules.count_bits)


@on_card
def rows_in(job: Batch, cell: Pair) -> int:
    return count_of(cell[1], job.rules.count_bits)


@on_card
def best_rank(job: Batch, answer: int, feature: int, left: Pair, total: Pair, l2: float, min_rows: int) -> int:
    """Each thread offers the left side of its own cut, or the total if it has none. Return the best one's rank."""
    rules, score = job.rules, 0.0
    (left_gradient, left_hessian), (gradient, hessian) = as_floats(job, left), as_floats(job, total)
    right_gradient, right_hessian = gradient - left_gradient, hessian - left_hessian
    has_rows = min_rows <= rows_in(job, left) <= rows_in(job, total) - min_rows
    if has_rows and left_hessian >= rules.min_hessian and right_hessian >= rules.min_hessian:
        if job.has_bounds:
            bounds = job.bounds[answer].lower, job.bounds[answer].upper
            unsplit = unsplit_score(gradient, hessian + rules.l2, rules.l1, bounds)
            sides = (left_gradient, left_hessian + l2), (right_gradient, right_hessian + l2)
            direction = float(rules.monotone[feature]) if thread_index() else 0.0  # cut 0 only parts gaps from values
            score = bounded_score(sides[0], sides[1], rules.l1, bounds, direction, unsplit)
        else:
            score = free_score(left_gradient, left_hessian + l2, right_gradient, right_hessian + l2)
    rank = rank_of(score, thread_index()) if score > 0.0 else 0
    return block_max(rank)
