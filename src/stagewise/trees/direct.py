"""Searching a node straight from its rows: only the features that it drew, and only the codes that it has.

No histogram is kept, so both children of a split are summed. That is quicker for a node with few rows, or few
features drawn. The cells go through the same scan as any others, and give the same split.
"""

import math

from stagewise.runtime.intrinsics import as_bytes, choose, clear, count_ones
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Pair, Span, UInt8
from stagewise.runtime.running import accumulate
from stagewise.trees.features import share_drawn
from stagewise.trees.grower import TreeSettings
from stagewise.trees.histogram import search_feature
from stagewise.trees.layout import WORD_LANES, Feature, Layout, Sweep
from stagewise.trees.listed import cumulate_listed
from stagewise.trees.scan import Search
from stagewise.trees.shards import Scratch, Shards
from stagewise.trees.state import Growth

_MOST_ROWS_READ_ACROSS = 512  # their stripes stay in the L1 cache from feature to feature
_ROWS_PER_CELL = 0.5  # measured: what a pass over a cell costs, in rows summed directly
_ENTRIES_PER_COLUMN = 8  # what passing over a listed column costs, in entries looked up
FEW_ROWS = 32  # with more, and every feature to search, adding whole words is quicker than closing ranks
_MASK_BITS = 64
ALL_DRAWN = 62  # as many redraws as take in every feature, so that the grower asks for no more


def most_direct_rows(layout: Layout, settings: TreeSettings, n_rows: int) -> int:
    """Below how many rows a node's children are quicker to search directly than by subtraction.

    Subtraction sums a third of the rows, at half the price, but for every feature; and it passes over every cell.
    """
    excess = settings.max_features + 1 / len(layout.features) - 0.2
    cells_per_feature = layout.n_cells / len(layout.features)
    most = n_rows + 1 if excess <= 0 else min(int(_ROWS_PER_CELL * cells_per_feature / excess), n_rows + 1)
    is_reached = 2 * most * settings.most_leaves(n_rows) > n_rows  # otherwise it is not worth compiling
    return most if is_reached and not settings.is_symmetric else 0


@inline
def _read_codes(held: Shards, scratch: Scratch, sweep: Sweep, feature: Feature, codes: Span[UInt8]) -> None:
    rows, is_alone = scratch.rows, feature.lane_cells == feature.n_cells - feature.first_code
    if is_alone and len(codes) <= _MOST_ROWS_READ_ACROSS:
        lanes = as_bytes(held.stripes[sweep.stripe_start + sweep.word :])[feature.lane :]
        row_bytes, first_code = WORD_LANES * sweep.row_words, feature.first_code
        for place in range(len(codes)):
            codes[place] = lanes[rows[place] * row_bytes] + first_code
    else:
        column = held.narrow[held.columns[feature.index].start :]
        for place in range(len(codes)):
            codes[place] = column[rows[place]]


@inline
def _close_ranks(search: Search, codes: Span[UInt8]) -> None:
    """Replace each code by its place among those in use, and note what the places stand for. Code 0 keeps its own."""
    first, second, third, fourth = 1, 0, 0, 0
    for place in range(len(codes)):
        word, bit = codes[place] // _MASK_BITS, 1 << (codes[place] % _MASK_BITS)
        first, second = first | choose(word == 0, bit, 0), second | choose(word == 1, bit, 0)
        third, fourth = third | choose(word == 2, bit, 0), fourth | choose(word == 3, bit, 0)
    masks, n_before, in_use = search.ranks, search.ranks[4:], search.codes_in_use
    masks[0], masks[1], masks[2], masks[3] = first, second, third, fourth
    n_before[0] = 0
    for word in range(3):
        n_before[word + 1] = n_before[word] + count_ones(masks[word])
    for place in range(len(codes)):
        code = codes[place]
        word = code // _MASK_BITS
        rank = codes[place] = n_before[word] + count_ones(masks[word] & ((1 << (code % _MASK_BITS)) - 1))
        in_use[rank] = code


@inline
def read_cells(held: Shards, scratch: Scratch, sweep: Sweep, feature: Feature, codes: Span[UInt8]) -> int:
    """Fill `codes` with the cell of each gathered row, and return the number of cells."""
    _read_codes(held, scratch, sweep, feature, codes)
    scratch.search.is_compact = 2 * len(codes) < feature.n_cells and not feature.is_category
    if not scratch.search.is_compact:
        return feature.n_cells
    _close_ranks(scratch.search, codes)
    return len(codes) + 1  # the last may be empty, but every loop then runs as long as it did last time


@inline
def has_one_step(cells: Span[Pair], count_bits: int) -> bool:
    gradient, hessian, row = float(cells[0][0]), float(cells[0][1] >> count_bits), 1
    while row < len(cells) and cells[row][0] * hessian == gradient * (cells[row][1] >> count_bits):
        row += 1
    return row >= len(cells)


@inline
def _is_settled(held: Shards, scratch: Scratch, index: int) -> bool:
    """Whether all the node's rows want the same step, so that no split can gain. The root is needed for its sums."""
    node, count_bits = held.growth.nodes[index], held.growth.rules.count_bits
    if index == 0 or node.lower > -math.inf or node.upper < math.inf:
        return False
    for output in range(held.growth.rules.n_outputs):
        if not has_one_step(scratch.cells[output * scratch.stride :][: scratch.n_rows], count_bits):
            return False
    node.n_redraws = ALL_DRAWN
    return True


@inline
def allowed_for(growth: Growth, request: int) -> Span[UInt8]:
    return growth.allowed[2 * request * growth.n_features :] if growth.choose_features else growth.round_features


@kernel
def search_word(held: Shards, scratch: Scratch, sweep: Sweep, request: int) -> int:
    """Answer a request for one word's features, from the gathered rows. Return 0 if a sweep would be quicker."""
    growth, search, n_rows, allowed = held.growth, scratch.search, scratch.n_rows, allowed_for(held.growth, request)
    codes, node = as_bytes(scratch.words)[:n_rows], growth.requests[request].node
    if _is_settled(held, scratch, node):
        return 1
    if not growth.choose_features and n_rows > FEW_ROWS:
        return 0
    for place in range(sweep.first_feature, sweep.stop_feature):
        feature = held.features[place]
        if not allowed[feature.index]:
            continue
        n_cells = read_cells(held, scratch, sweep, feature, codes)
        for output in range(growth.rules.n_outputs):
            cells, own = scratch.unkept[output * n_cells :][:n_cells], scratch.cells[output * scratch.stride :]
            clear(cells)
            for row in range(n_rows):
                cells[codes[row]] += own[row]
            total = accumulate(cells, cells, Pair(0, 0))
            if node == 0:
                growth.sums[output] = total
        search_feature(search, node, 2 * request, feature, scratch.unkept, n_cells)
    search.is_compact = False
    return 1


@inline
def _find_feature(held: Shards, sweep: Sweep, index: int) -> Feature:
    """A listed sweep's features are in ascending order."""
    low, high = sweep.first_feature, sweep.stop_feature - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if held.features[middle].index < index else (low, middle)
    return held.features[low]


@inline
def _search_list(held: Shards, scratch: Scratch, sweep: Sweep, request: int, index: int) -> None:
    growth, column, places, n_found = held.growth, held.columns[index], scratch.search.places, 0
    for entry in range(column.start, column.stop):
        n_found += places[held.listed_rows[entry]] > 0
    if n_found < growth.rules.min_rows:
        return
    feature, node = _find_feature(held, sweep, index), growth.requests[request].node
    n_cells, unusual = feature.n_cells, scratch.unkept[len(scratch.unkept) >> 1 :]
    clear(unusual[: n_cells * growth.rules.n_outputs])
    for entry in range(column.start, column.stop):
        place = places[held.listed_rows[entry]]
        for output in range(growth.rules.n_outputs if place else 0):
            cells, cell = unusual[output * n_cells :], scratch.cells[output * scratch.stride + place - 1]
            cells[held.listed_codes[entry] ^ column.usual_code] += cell
            cells[column.usual_code] += cell
    cumulate_listed(held, node, feature, unusual, scratch.unkept)
    search_feature(scratch.search, node, 2 * request, feature, scratch.unkept, n_cells)


@kernel
def search_lists(held: Shards, scratch: Scratch, sweep: Sweep, request: int) -> int:
    """Likewise for listed features, down the columns drawn. Return 0 if the rows' own lists would be quicker."""
    growth, places, rows, allowed = held.growth, scratch.search.places, scratch.rows, allowed_for(held.growth, request)
    node, n_entries = growth.requests[request].node, len(held.listed_rows)
    across = scratch.n_rows * n_entries / held.n_rows + _ENTRIES_PER_COLUMN * len(held.features)
    if _is_settled(held, scratch, node):
        return 1
    if node == 0 or share_drawn(growth.rules, growth.nodes[node]) * n_entries > across:
        return 0
    for place in range(scratch.n_rows):
        places[rows[place]] = place + 1
    for index in range(held.features[sweep.first_feature].index, held.features[sweep.stop_feature - 1].index + 1):
        if allowed[index] and held.columns[index].is_listed:
            _search_list(held, scratch, sweep, request, index)
    for place in range(scratch.n_rows):
        places[rows[place]] = 0
    return 1
