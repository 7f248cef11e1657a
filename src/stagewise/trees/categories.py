"""Splitting a category: order its levels by their step, and scan the sets that start from either end."""

from stagewise.runtime.intrinsics import greater, invoke, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Pair, Span
from stagewise.trees.gain import count_of, hessian_of, level_rank, to_float
from stagewise.trees.scan import Search
from stagewise.trees.state import FEW_LEVELS, MAX_SET_LEVELS, Rules

CODE_MASK = 0xFFFF


@inline
def level_cell(cells: Span[Pair], code: int) -> Pair:
    return cells[code] - (cells[code - 1] if code else Pair(0, 0))


@inline
def sort_lowest(ranks: Span[int], flip: int, lowest: Span[int]) -> None:
    """Fill `lowest` with the lowest of `ranks ^ flip`, in order. Most of a long list fails one comparison."""
    for index in range(len(ranks)):
        rank, place = ranks[index] ^ flip, lesser(index, len(lowest) - 1)
        if place == index or rank < lowest[place]:
            while place and rank < lowest[place - 1]:
                lowest[place] = lowest[place - 1]
                place -= 1
            lowest[place] = rank


@inline
def rows_to_place(rules: Rules, n_cells: int) -> int:
    """That a level needs to be placed by its own gradients."""
    return greater(rules.min_level_rows, rules.min_rows_among_many * (n_cells > MAX_SET_LEVELS + 1))


@inline
def penalise_sets(search: Search, n_cells: int) -> int:
    """Choosing among many sets overfits, so penalise their scores. Return the rows that each side then needs."""
    rules, has_many = search.growth.rules, n_cells > FEW_LEVELS + 1
    search.l2 = rules.l2 + (rules.set_l2 if has_many else 0.0)
    return greater(rules.min_rows, rules.min_set_rows if has_many else 0)


@inline
def order_cells(search: Search, cells: Span[Pair], n_cells: int, chosen: Span[int], flip: int) -> None:
    """Have `search` scan the levels of `chosen ^ flip` in that order, and then all the others as one."""
    search.cells, search.n_cells = search.ordered, len(chosen) + 1
    for output in range(search.growth.rules.n_outputs):
        own, ordered, running = cells[output * n_cells :], search.ordered[output * search.n_cells :], Pair(0, 0)
        for place in range(len(chosen)):
            running += level_cell(own, (chosen[place] ^ flip) & CODE_MASK)
            ordered[place] = running
        ordered[len(chosen)] = own[n_cells - 1]


@kernel
def search_category(search: Search) -> None:
    """Offer the best set of levels. With several outputs, each in turn gives the order."""
    growth, rules, cells, n_cells = search.growth, search.growth.rules, search.cells, search.n_cells
    count_bits, ranks, candidate = (
        rules.count_bits,
        search.ranks[MAX_SET_LEVELS:],
        search.candidates[search.answer],
    )
    n_rows, has_zero = count_of(cells[n_cells - 1][1], count_bits), count_of(cells[0][1], count_bits) > 0
    min_rows = penalise_sets(search, n_cells)
    if n_rows < 2 * min_rows:
        return
    for leading in range(rules.n_outputs):
        n_levels = 0
        for code in range(n_cells):
            level = level_cell(cells[leading * n_cells :], code)
            if count_of(level[1], count_bits) >= rows_to_place(rules, n_cells):
                gradient = to_float(level[0], growth.gradient_rounders[leading])
                hessian = hessian_of(level[1], growth.hessian_rounders[leading], count_bits)
                ranks[n_levels] = level_rank(gradient, hessian + rules.level_smoothing, code)
                n_levels += 1
        chosen = search.ranks[: lesser((n_levels + 1) >> 1, MAX_SET_LEVELS)]
        for end in range(2):
            sort_lowest(ranks[:n_levels], -end, chosen)
            order_cells(search, cells, n_cells, chosen, -end)
            if invoke(search.offer_best_cut, search, min_rows):
                candidate.n_levels = candidate.cut + 1
                zero_left = not has_zero and 2 * count_of(search.ordered[candidate.cut][1], count_bits) >= n_rows
                for place in range(candidate.n_levels):
                    code = candidate.levels[place] = (chosen[place] ^ -end) & CODE_MASK
                    zero_left |= code == 0
                candidate.zero_left = zero_left
