"""The one split scan: the best cut in a run of cumulative cells, for a number or for ordered levels."""

from stagewise.runtime.intrinsics import as_integers, choose, clear, greater, invoke
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Pair, Span, Struct
from stagewise.trees.gain import (
    bounded_score,
    count_of,
    cut_of,
    free_score,
    hessian_of,
    rank_of,
    score_of,
    to_float,
    unsplit_score,
)
from stagewise.trees.state import Growth, Node, Split


class Search(Struct, own_cache_line=True):
    """One thread's scan in hand, and the best splits that it has found in this batch."""

    growth: Growth
    best_cut: int  # the kernel `best_free_cut` or `best_bounded_cut`
    offer_best_cut: int
    search_category: int

    node: Node
    feature: int
    answer: int  # the place of the node's candidate
    cells: Span[Pair]  # cumulative; by output, then cell. Each output's last cell is its total.
    n_cells: int
    without_zero: bool  # move cell 0 from the left side to the right
    l2: float

    candidates: Span[Split]
    left_sums: Span[Pair]

    by_cut: Span[float]  # room for `best_bounded_cut`
    ranks: Span[int]  # room for `search_category`
    ordered: Span[Pair]


@inline
def _sides(search: Search, output: int) -> tuple[Span[int], int, int, float, float]:
    """An output's words, the two words to take off the left side, and its total gradient and hessian.

    Fixed-point values are exact as floats, so the right side is found by subtraction after conversion.
    """
    growth, cells = search.growth, search.cells[output * search.n_cells :]
    moved, total = cells[0] if search.without_zero else Pair(0, 0), cells[search.n_cells - 1]
    gradient = to_float(total[0], growth.gradient_rounders[output])
    hessian = hessian_of(total[1], growth.hessian_rounders[output], growth.rules.count_bits)
    return as_integers(cells), moved[0], moved[1], gradient, hessian


@kernel
def best_free_cut(search: Search, first: int, stop: int) -> int:
    """For one output and no bounds, where the score has a closed form."""
    growth = search.growth
    count_bits, min_hessian, l2 = growth.rules.count_bits, growth.rules.min_hessian, search.l2
    gradient_rounder, hessian_rounder = growth.gradient_rounders[0], growth.hessian_rounders[0]
    words, moved_gradient, moved_mass, gradient, hessian = _sides(search, 0)
    best = 0
    for cut in range(first, stop):
        left_gradient = to_float(words[2 * cut] - moved_gradient, gradient_rounder)
        left_hessian = hessian_of(words[2 * cut + 1] - moved_mass, hessian_rounder, count_bits)
        right_hessian = hessian - left_hessian
        score = free_score(left_gradient, left_hessian + l2, gradient - left_gradient, right_hessian + l2)
        is_valid = (left_hessian >= min_hessian) & (right_hessian >= min_hessian)
        best = greater(best, rank_of(score, cut) if is_valid else 0)
    return best


@kernel
def best_bounded_cut(search: Search, first: int, stop: int) -> int:
    """For any number of outputs, with an L1 penalty, bounds on the step and a monotone direction."""
    growth, rules, n_cuts = search.growth, search.growth.rules, stop - first
    bounds, l1, l2 = (search.node.lower, search.node.upper), rules.l1, search.l2
    direction, count_bits = float(rules.monotone[search.feature]), rules.count_bits
    scores, left_hessians, all_hessians = search.by_cut[:n_cuts], search.by_cut[n_cuts : 2 * n_cuts], 0.0
    clear(search.by_cut[: 2 * n_cuts])
    for output in range(rules.n_outputs):
        gradient_rounder, hessian_rounder = growth.gradient_rounders[output], growth.hessian_rounders[output]
        words, moved_gradient, moved_mass, gradient, hessian = _sides(search, output)
        all_hessians += hessian
        words, unsplit = words[2 * first :], unsplit_score(gradient, hessian + rules.l2, l1, bounds)
        for cut in range(n_cuts):
            left_gradient = to_float(words[2 * cut] - moved_gradient, gradient_rounder)
            left_hessian = hessian_of(words[2 * cut + 1] - moved_mass, hessian_rounder, count_bits)
            left_hessians[cut] += left_hessian
            left, right = (
                (left_gradient, left_hessian + l2),
                (gradient - left_gradient, hessian - left_hessian + l2),
            )
            scores[cut] += bounded_score(left, right, l1, bounds, direction if first + cut else 0.0, unsplit)
    best, min_hessian = 0, rules.min_hessian
    for cut in range(n_cuts):
        is_valid = (left_hessians[cut] >= min_hessian) & (all_hessians - left_hessians[cut] >= min_hessian)
        best = greater(best, rank_of(scores[cut], first + cut) if is_valid else 0)
    return best


@inline
def beats(score: float, feature: int, best: Split) -> bool:
    """Ties go to the lowest feature, so the order in which features are scanned does not matter."""
    return score > best.score or (score == best.score and score > 0.0 and feature < best.feature)


@kernel
def offer_best_cut(search: Search, min_rows: int) -> int:
    """Scan `search.cells`. If their best cut beats the node's candidate, make it the candidate and return 1."""
    rules, cells, n_cells = search.growth.rules, search.cells, search.n_cells
    words, count_bits = as_integers(cells), rules.count_bits
    n_rows, zero_rows = count_of(words[2 * n_cells - 1], count_bits), count_of(words[1], count_bits)
    moved_rows = zero_rows if search.without_zero else 0

    # Counts only rise along the cells, so the cuts that leave both sides enough rows form one run.
    fewest, most = min_rows + moved_rows, n_rows - min_rows + moved_rows
    first = stop = 0
    length = n_cells - 1
    while length > 1:
        half = length >> 1
        first += choose(count_of(words[2 * (first + half) - 1], count_bits) < fewest, half, 0)
        stop += choose(count_of(words[2 * (stop + half) - 1], count_bits) <= most, half, 0)
        length -= half
    first += count_of(words[2 * first + 1], count_bits) < fewest
    stop += count_of(words[2 * stop + 1], count_bits) <= most
    if first >= stop:
        return 0

    rank, candidate = invoke(search.best_cut, search, first, stop), search.candidates[search.answer]
    score, cut = score_of(rank), cut_of(rank)
    if not beats(score, search.feature, candidate):
        return 0
    for output in range(rules.n_outputs):
        moved = cells[output * n_cells] if search.without_zero else Pair(0, 0)
        search.left_sums[search.answer * rules.n_outputs + output] = cells[output * n_cells + cut] - moved
    candidate.score, candidate.feature, candidate.cut, candidate.n_levels = score, search.feature, cut, 0
    left_is_larger = 2 * count_of(words[2 * cut + 1], count_bits) >= n_rows
    candidate.zero_left = not search.without_zero if zero_rows else left_is_larger
    return 1
