"""The one split scan: the best cut in a run of cumulative cells, for a number or for ordered levels."""

from typing import Any, NamedTuple

from stagewise.runtime.hashing import mix
from stagewise.runtime.intrinsics import (
    address_of,
    as_integers,
    bits_of,
    choose,
    count_ones,
    from_bits,
    greater,
    invoke,
    lesser,
    prefetch,
    shift_right,
)
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lanes import any_negative, largest
from stagewise.runtime.memory import CACHE_LINE, Int32, Pair, Span, Struct, UInt8
from stagewise.runtime.moves import N_PAIRS, load_pairs, pair_indices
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
from stagewise.trees.state import NONE, Growth, Node, Split

_PREFETCH_BYTES = 4096
_MARGIN = 1e-6  # far more than the two forms of the score can differ by, so the first pass never changes a split


class Search(Struct, own_cache_line=True):
    """One thread's scan in hand, and the best splits that it has found in this batch."""

    growth: Growth
    best_cut: int  # the kernel `best_free_cut`, `best_shared_cut` or `best_bounded_cut`
    is_free: bool  # whether it is the first
    offer_best_cut: int
    search_category: int

    node: Node
    feature: int
    answer: int  # the place of the node's candidate
    cells: Span[Pair]  # cumulative; by output, then cell. Each output's last cell is its total.
    n_cells: int
    n_outputs: int
    outputs: Span[int]  # in order: for `best_shared_cut`, which takes the others to have no gradient
    without_zero: bool  # move cell 0 from the left side to the right
    l2: float
    is_compact: bool  # the cells are only those of `codes_in_use`
    codes_in_use: Span[UInt8]
    places: Span[Int32]  # by row, for `search_lists`: 1 plus its place among those gathered; zero between uses

    candidates: Span[Split]
    left_sums: Span[Pair]

    ranks: Span[int]  # room for `search_category`
    ordered: Span[Pair]

    # For symmetric growth.
    add_gains: int
    search_level_feature: int
    gains: Span[float]  # by cut, in the order of `pair_indices`, summed over the level's leaves
    pooled: Span[float]  # by code of a category: gradient, hessian and rows, likewise
    next_cells: int  # an address to prefetch from


class Output(NamedTuple):
    """One output of the cells in hand, with its total as floats. Fixed-point values are exact as floats."""

    cells: Span[Pair]
    moved: Pair
    gradient: float
    hessian: float
    gradient_rounder: float
    hessian_rounder: float
    count_bits: int


@inline
def output_of(search: Search, output: int) -> Output:
    growth, cells = search.growth, search.cells[output * search.n_cells :]
    gradient_rounder, hessian_rounder = growth.gradient_rounders[output], growth.hessian_rounders[output]
    moved, total = cells[0] if search.without_zero else Pair(0, 0), cells[search.n_cells - 1]
    count_bits = growth.rules.count_bits
    gradient, hessian = to_float(total[0], gradient_rounder), hessian_of(total[1], hessian_rounder, count_bits)
    return Output(cells, moved, gradient, hessian, gradient_rounder, hessian_rounder, count_bits)


@inline
def _left_hessian(output: Output, mass: Any) -> Any:
    return to_float(
        shift_right(mass, output.count_bits) - (output.moved[1] >> output.count_bits), output.hessian_rounder
    )


@inline
def left_sides(output: Output, cut: int) -> tuple[Any, Any]:
    """Gradients and hessians for the cuts from `cut` on, in lanes."""
    gradients, masses = load_pairs(output.cells, cut)
    return to_float(gradients - output.moved[0], output.gradient_rounder), _left_hessian(output, masses)


@inline
def _promising_blocks(output: Output, first: int, stop: int, l2: float, to_beat: float) -> int:
    """A bit for each block of cuts that may reach the score `to_beat`. Few do, and this test needs no division.

    With hessians a and b, a score is G²/(a + b) + (left gradient - G a/(a + b))² (a + b)/(a b).
    """
    hessian = output.hessian + 2.0 * l2
    mean = output.gradient / hessian
    needed = (to_beat * (1.0 - _MARGIN) - output.gradient * mean) / hessian
    promising, bit = 0, 1
    for cut in range(first, stop, N_PAIRS):
        # The next feature's cells follow in the pool, and have usually left the cache since they were kept.
        prefetch(address_of(output.cells[cut:]) + _PREFETCH_BYTES)
        prefetch(address_of(output.cells[cut:]) + _PREFETCH_BYTES + CACHE_LINE)
        left_gradient, left_hessian = left_sides(output, cut)
        left, right = left_hessian + l2, (output.hessian - left_hessian) + l2
        excess = left_gradient - mean * left
        promising |= choose(any_negative((needed * left) * right - excess * excess), bit, 0)
        bit += bit
    return promising


@inline
def may_win(search: Search, answer: int, side: Pair, total: Pair) -> bool:
    """For a search that `is_free`: whether parting the rows of `side` from the others could beat the candidate."""
    growth, other = search.growth, total - side
    gradient_rounder, hessian_rounder, rules = growth.gradient_rounders[0], growth.hessian_rounders[0], growth.rules
    score = free_score(
        to_float(side[0], gradient_rounder),
        hessian_of(side[1], hessian_rounder, rules.count_bits) + rules.l2,
        to_float(other[0], gradient_rounder),
        hessian_of(other[1], hessian_rounder, rules.count_bits) + rules.l2,
    )
    return not score < search.candidates[answer].score * (1.0 - _MARGIN)


@kernel
def best_free_cut(search: Search, first: int, stop: int) -> int:
    """For one output and no bounds, where the score has a closed form."""
    output, l2, best = output_of(search, 0), search.l2, from_bits(pair_indices(0) & 0)
    min_hessian = search.growth.rules.min_hessian
    while first < stop and _left_hessian(output, output.cells[first][1]) < min_hessian:
        first += 1
    while first < stop and output.hessian - _left_hessian(output, output.cells[stop - 1][1]) < min_hessian:
        stop -= 1
    promising = int(first < stop)
    if stop - first > N_PAIRS:
        promising = _promising_blocks(output, first, stop, l2, search.candidates[search.answer].score)
    while promising:
        cut = first + N_PAIRS * count_ones((promising - 1) & ~promising)
        cuts, promising = pair_indices(cut), promising & (promising - 1)
        left_gradient, left_hessian = left_sides(output, cut)
        right_gradient, right_hessian = output.gradient - left_gradient, output.hessian - left_hessian
        score = free_score(left_gradient, left_hessian + l2, right_gradient, right_hessian + l2)
        best = greater(from_bits(choose(cuts < stop, rank_of(score, cuts), 0)), best)  # ranks order as floats too
    return bits_of(largest(best))


@inline
def bounded_scores(search: Search, cut: int) -> tuple[Any, Any]:
    """For the cuts from `cut` on, in lanes: the score, and the hessian of the lighter side."""
    rules, bounds, l2 = search.growth.rules, (search.node.lower, search.node.upper), search.l2
    direction, cuts, all_hessians = float(rules.monotone[search.feature]), pair_indices(cut), 0.0
    score = left_hessians = from_bits(cuts & 0)
    for index in range(rules.n_outputs):
        output = output_of(search, index)
        left_gradient, left_hessian = left_sides(output, cut)
        left = left_gradient, left_hessian + l2
        right = output.gradient - left_gradient, output.hessian - left_hessian + l2
        unsplit = unsplit_score(output.gradient, output.hessian + rules.l2, rules.l1, bounds)
        score += bounded_score(left, right, rules.l1, bounds, choose(cuts > 0, direction, 0.0), unsplit)
        left_hessians, all_hessians = left_hessians + left_hessian, all_hessians + output.hessian
    return score, lesser(left_hessians, all_hessians - left_hessians)


@kernel
def best_bounded_cut(search: Search, first: int, stop: int) -> int:
    """For any number of outputs, with an L1 penalty, bounds on the step and a monotone direction."""
    best = from_bits(pair_indices(0) & 0)
    for cut in range(first, stop, N_PAIRS):
        cuts, (score, lighter) = pair_indices(cut), bounded_scores(search, cut)
        is_valid = (lighter >= search.growth.rules.min_hessian) & (cuts < stop)
        best = greater(from_bits(choose(is_valid, rank_of(score, cuts), 0)), best)
    return bits_of(largest(best))


@kernel
def best_shared_cut(search: Search, first: int, stop: int) -> int:
    """For several outputs with the same hessians and no bounds, so that one division serves them all."""
    rules, l2, best = search.growth.rules, search.l2, from_bits(pair_indices(0) & 0)
    for cut in range(first, stop, N_PAIRS):
        cuts, leading = pair_indices(cut), output_of(search, 0)
        left_squares = right_squares = from_bits(cuts & 0)
        for index in range(search.n_outputs):
            output = output_of(search, search.outputs[index])
            left_gradient = left_sides(output, cut)[0]
            right_gradient = output.gradient - left_gradient
            left_squares += left_gradient * left_gradient
            right_squares += right_gradient * right_gradient
        left = left_sides(leading, cut)[1]
        right = leading.hessian - left
        score = (left_squares * (right + l2) + right_squares * (left + l2)) / ((left + l2) * (right + l2))
        is_valid = (lesser(left, right) * float(rules.n_outputs) >= rules.min_hessian) & (cuts < stop)
        best = greater(from_bits(choose(is_valid, rank_of(score, cuts), 0)), best)
    return bits_of(largest(best))


@inline
def beats(score: float, feature: int, best: Split) -> bool:
    """Ties go to the lowest feature, so the order in which features are scanned does not matter."""
    return score > best.score or (score == best.score and score > 0.0 and feature < best.feature)


@inline
def allowed_cuts(search: Search, min_rows: int) -> tuple[int, int]:
    """Counts only rise along the cells, so the cuts that leave both sides enough rows form one run."""
    words, n_cells, count_bits = as_integers(search.cells), search.n_cells, search.growth.rules.count_bits
    n_rows = count_of(words[2 * n_cells - 1], count_bits)
    moved_rows = count_of(words[1], count_bits) if search.without_zero else 0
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
    return first, stop


@inline
def _code_of(search: Search, cut: int) -> int:
    """The highest code that goes left: the last one that the node has there, or halfway to its next."""
    following = cut
    if search.growth.rules.centres_cuts and cut:
        while following < search.n_cells - 1 and search.cells[following][1] == search.cells[cut][1]:
            following += 1
    if search.is_compact:
        return (search.codes_in_use[cut] + search.codes_in_use[following]) >> 1
    return (cut + following) >> 1


@inline
def _draw_cut(search: Search, first: int, stop: int) -> tuple[int, int, int]:
    """A run of one cut, and its code. Codes are drawn, not cells, so it does not matter whether those are compact."""
    while first < stop and search.cells[stop - 1][1] == search.cells[search.n_cells - 1][1]:
        stop -= 1  # these leave only the gaps on the right, which cut 0 offers too
    if first >= stop:
        return first, stop, NONE
    draw, in_use = mix(search.node.key, -1 - search.growth.places[search.feature]), search.codes_in_use
    if not search.is_compact:
        first += (draw * (stop - first)) >> 32
        return first, first + 1, first
    code = in_use[first] + ((draw * (in_use[stop] - in_use[first])) >> 32)
    while in_use[first + 1] <= code:
        first += 1
    return first, first + 1, code


@kernel
def offer_best_cut(search: Search, min_rows: int) -> int:
    """Scan `search.cells`. If their best cut beats the node's candidate, make it the candidate and return 1."""
    first, stop = allowed_cuts(search, min_rows)
    rules, cells, n_cells, drawn = search.growth.rules, search.cells, search.n_cells, NONE
    if first < stop and rules.random_cuts_below and mix(search.node.key, 0) < rules.random_cuts_below:
        first, stop, drawn = _draw_cut(search, first, stop)
    if first >= stop:
        return 0
    words, count_bits = as_integers(cells), rules.count_bits
    n_rows, zero_rows = count_of(words[2 * n_cells - 1], count_bits), count_of(words[1], count_bits)
    rank, candidate = invoke(search.best_cut, search, first, stop), search.candidates[search.answer]
    score, cut = score_of(rank), cut_of(rank)
    if rules.random_ties and score > 0.0:  # in the bits that the rank took for the cut
        score = from_bits(bits_of(score) | cut_of(mix(search.node.key, ~search.feature)))
    if not beats(score, search.feature, candidate):
        return 0
    for output in range(rules.n_outputs):
        moved = cells[output * n_cells] if search.without_zero else Pair(0, 0)
        search.left_sums[search.answer * rules.n_outputs + output] = cells[output * n_cells + cut] - moved
    candidate.score, candidate.feature, candidate.cut, candidate.n_levels = (
        score,
        search.feature,
        _code_of(search, cut) if drawn == NONE else drawn,
        0,
    )
    left_is_larger = 2 * count_of(words[2 * cut + 1], count_bits) >= n_rows
    candidate.zero_left = not search.without_zero if zero_rows else left_is_larger
    return 1
