"""The split of a symmetric tree's level: the one whose gains, summed over the open leaves, are highest.

Every leaf's histogram is in the pool. One thread takes a feature through the leaves in order, so the sums of
floats do not depend on the threads.
"""

import functools

from stagewise.runtime.intrinsics import (
    address_of,
    bits_of,
    choose,
    clear,
    from_bits,
    greater,
    invoke,
    lesser,
    pointer_of,
    prefetch,
)
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lanes import largest
from stagewise.runtime.memory import CACHE_LINE, Pair, Span
from stagewise.runtime.moves import N_PAIRS, load_floats, pair_indices, store_floats
from stagewise.runtime.team import run_tasks
from stagewise.trees.categories import CODE_MASK, level_cell, order_cells, penalise_sets, rows_to_place, sort_lowest
from stagewise.trees.gain import count_of, cut_of, free_score, hessian_of, level_rank, rank_of, score_of, to_float
from stagewise.trees.grow import gain_of, is_worth_making
from stagewise.trees.histogram import kept_cells
from stagewise.trees.layout import Feature
from stagewise.trees.listed import cumulate_listed, is_ample
from stagewise.trees.scan import Search, allowed_cuts, beats, bounded_scores, left_sides, output_of
from stagewise.trees.shards import Scratch, Shards
from stagewise.trees.state import MAX_SET_LEVELS, Split


@functools.cache
def add_gains(has_bounds: bool) -> kernel:
    """Add a node's gain from each cut of `search.cells` to `search.gains`, where the node could take that cut."""

    def add(search: Search, index: int, min_rows: int) -> None:
        rules, gains, output, l2 = search.growth.rules, search.gains, output_of(search, 0), search.l2
        (first, stop), unsplit = allowed_cuts(search, min_rows), -gain_of(search.growth, index, 0.0)
        min_gain, min_hessian, upcoming = rules.min_gain, rules.min_hessian, search.next_cells
        for cut in range(first & -N_PAIRS, stop, N_PAIRS):
            prefetch(upcoming + 16 * cut)
            prefetch(upcoming + 16 * cut + CACHE_LINE)
            if has_bounds:  # known when compiling
                score, lighter = bounded_scores(search, cut)
            else:
                left_gradient, left_hessian = left_sides(output, cut)
                right_gradient, right_hessian = output.gradient - left_gradient, output.hessian - left_hessian
                score = free_score(left_gradient, left_hessian + l2, right_gradient, right_hessian + l2)
                lighter = lesser(left_hessian, right_hessian)
            cuts, gain = pair_indices(cut), score - unsplit
            is_valid = (cuts >= first) & (cuts < stop) & (lighter >= min_hessian)
            is_taken = is_valid & is_worth_making(gain, score, min_gain)
            store_floats(gains, cut, load_floats(gains, cut) + choose(is_taken, gain, 0.0))

    return kernel(add, "bounded" if has_bounds else "free")


@inline
def _take_up(held: Shards, scratch: Scratch, position: int, feature: Feature) -> bool:
    """Point the search at an open node's cumulative cells. False if the feature cannot split it."""
    growth, search = held.growth, scratch.search
    index, following = growth.open[position], growth.open[lesser(position + 1, growth.n_open - 1)]
    cells = kept_cells(held, index, feature, scratch.unkept)
    search.next_cells = address_of(kept_cells(held, following, feature, cells))
    if held.columns[feature.index].is_listed:
        if not is_ample(held, cells[feature.usual_code]):
            return False
        cumulate_listed(held, index, feature, cells, scratch.unkept)
        cells = scratch.unkept
    search.node, search.feature = growth.nodes[index], feature.index
    search.cells, search.n_cells = cells, feature.n_cells
    return True


@inline
def _offer_gains(search: Search, feature: int, n_cells: int) -> bool:
    """Make the best cut this thread's candidate, if it beats it, and clear the gains."""
    best, candidate = from_bits(pair_indices(0) & 0), search.candidates[0]
    for cut in range(0, n_cells, N_PAIRS):
        best = greater(from_bits(rank_of(load_floats(search.gains, cut), pair_indices(cut))), best)
        store_floats(search.gains, cut, 0.0)
    rank = bits_of(largest(best))
    if not beats(score_of(rank), feature, candidate):
        return False
    candidate.score, candidate.feature, candidate.cut, candidate.n_levels = score_of(rank), feature, cut_of(rank), 0
    candidate.zero_left = not search.without_zero
    return True


@kernel
def search_level_feature(held: Shards, place: int, thread: int) -> None:
    growth, scratch, feature = held.growth, held.scratch[thread], held.features[place]
    search, n_gaps = scratch.search, 0
    if not growth.allowed[feature.index]:
        return
    if feature.is_category:
        invoke(search.search_category, held, scratch, feature)
        return
    for turn in range(2):
        search.without_zero, search.l2 = turn == 1, growth.rules.l2
        for position in range(growth.n_open):
            if _take_up(held, scratch, position, feature):
                n_gaps += count_of(search.cells[0][1], growth.rules.count_bits)
                invoke(search.add_gains, search, growth.open[position], growth.rules.min_rows)
        _offer_gains(search, feature.index, feature.n_cells)
        if not n_gaps:
            break


@inline
def _pool_codes(search: Search, output: int) -> None:
    """Add what each code's rows have left of their gradients once their leaf has taken its own step."""
    whole, pooled = output_of(search, output), search.pooled
    for code in range(search.n_cells):
        cell = level_cell(whole.cells, code)
        hessian = hessian_of(cell[1], whole.hessian_rounder, whole.count_bits)
        pooled[3 * code] += to_float(cell[0], whole.gradient_rounder) - hessian * (whole.gradient / whole.hessian)
        pooled[3 * code + 1] += hessian
        pooled[3 * code + 2] += count_of(cell[1], whole.count_bits)


@kernel
def search_level_category(held: Shards, scratch: Scratch, feature: Feature) -> None:
    """Like `search_category`, with one order of the codes for all the leaves."""
    growth, rules, search = held.growth, held.growth.rules, scratch.search
    ranks, pooled, min_rows = search.ranks[MAX_SET_LEVELS:], search.pooled, penalise_sets(search, feature.n_cells)
    search.without_zero = False
    for leading in range(rules.n_outputs):
        clear(pooled[: 3 * feature.n_cells])
        for position in range(growth.n_open):
            if _take_up(held, scratch, position, feature):
                _pool_codes(search, leading)
        n_ranked = 0
        for code in range(feature.n_cells):
            if pooled[3 * code + 2] >= rows_to_place(rules, feature.n_cells):
                ranks[n_ranked] = level_rank(pooled[3 * code], pooled[3 * code + 1] + rules.level_smoothing, code)
                n_ranked += 1
        chosen = search.ranks[: lesser((n_ranked + 1) >> 1, MAX_SET_LEVELS)]
        for end in range(2 * (n_ranked > 0)):
            sort_lowest(ranks[:n_ranked], -end, chosen)
            for position in range(growth.n_open):
                if _take_up(held, scratch, position, feature):
                    order_cells(search, search.cells, feature.n_cells, chosen, -end)
                    invoke(search.add_gains, search, growth.open[position], min_rows)
            if _offer_gains(search, feature.index, len(chosen) + 1):
                candidate = search.candidates[0]
                candidate.n_levels, candidate.zero_left = candidate.cut + 1, False
                for place in range(candidate.n_levels):
                    code = candidate.levels[place] = (chosen[place] ^ -end) & CODE_MASK
                    candidate.zero_left |= code == 0


@kernel
def search_level(held: Shards) -> None:
    """Give the level's split, with its gain, to each open node that can take it, and a gain of 0 to the others."""
    growth, scratch = held.growth, held.scratch[0]
    run_tasks(held.crew, scratch.search.search_level_feature, pointer_of(held), len(held.features))
    best, place = scratch.search.candidates[0], 0
    for thread in range(1, len(held.scratch)):
        candidate = held.scratch[thread].search.candidates[0]
        if beats(candidate.score, candidate.feature, best):
            scratch.search.candidates[0] = candidate
        candidate.score = 0.0
    for position in range(growth.n_open):
        growth.nodes[growth.open[position]].gain = 0.0
    if best.score > 0.0:
        while held.features[place].index != best.feature:
            place += 1
        _hand_out(held, scratch, held.features[place], best)
    best.score = 0.0  # so that the first candidate of the next level beats it


@inline
def _hand_out(held: Shards, scratch: Scratch, feature: Feature, split: Split) -> None:
    growth, rules, search = held.growth, held.growth.rules, scratch.search
    search.without_zero, search.l2 = not (split.zero_left or feature.is_category), rules.l2
    min_rows = penalise_sets(search, feature.n_cells) if feature.is_category else rules.min_rows
    chosen, n_gaps, left_excess = search.ranks[: split.n_levels], 0, 0
    for place in range(len(chosen)):
        chosen[place] = split.levels[place]
    for position in range(growth.n_open):
        index = growth.open[position]
        if not _take_up(held, scratch, position, feature):
            continue
        own_gaps = count_of(search.cells[0][1], rules.count_bits)
        if feature.is_category:
            order_cells(search, search.cells, feature.n_cells, chosen, 0)
        first, stop = allowed_cuts(search, min_rows)
        if not first <= split.cut < stop:
            continue
        score = score_of(invoke(search.best_cut, search, split.cut, split.cut + 1))
        gain = gain_of(growth, index, score)
        if is_worth_making(gain, score, rules.min_gain):
            growth.nodes[index].gain, n_gaps = gain, n_gaps + own_gaps
            left_excess += _note_left_sums(search, split.cut, growth.left_sums[index * rules.n_outputs :])
    if not n_gaps:  # then code 0 follows the larger side
        split.zero_left = left_excess >= 0
    for position in range(growth.n_open):
        growth.splits[growth.open[position]] = split


@inline
def _note_left_sums(search: Search, cut: int, left_sums: Span[Pair]) -> int:
    """Return how many more rows go left than right."""
    for index in range(search.growth.rules.n_outputs):
        output = output_of(search, index)
        left_sums[index] = output.cells[cut] - output.moved
    count_bits = search.growth.rules.count_bits
    return 2 * count_of(left_sums[0][1], count_bits) - count_of(search.cells[search.n_cells - 1][1], count_bits)
