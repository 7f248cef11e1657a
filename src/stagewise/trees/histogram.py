"""Summing a node's rows into cells, and turning those into each feature's cumulative histogram."""

from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.intrinsics import as_integers, clear, invoke
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Pair, Span
from stagewise.runtime.running import accumulate
from stagewise.trees.gain import count_of
from stagewise.trees.layout import Feature, Sweep
from stagewise.trees.scan import Search
from stagewise.trees.shards import Scratch, Shards
from stagewise.trees.state import NONE


@inline
def is_in_round(held: Shards, sweep: Sweep) -> bool:
    place = sweep.first_feature
    while place < sweep.stop_feature and not held.growth.round_features[held.features[place].index]:
        place += 1
    return place < sweep.stop_feature


@kernel
def scan_part(held: Shards, task: int, thread: int) -> None:
    """Sum and search a small node for one part of the features, sweep by sweep while the cells are in the L1 cache."""
    growth, scratch, part = held.growth, held.scratch[thread], task // held.n_small
    small = held.small[task - part * held.n_small]
    request, node = small.request, growth.requests[small.request].node
    is_direct = growth.requests[request].sibling == NONE and growth.nodes[node].slot == NONE
    scratch.is_packed = False  # unpacking would cost more than these rows save
    invoke(held.gather, held, scratch, node, 0, small.n_rows, 0)
    for index in range(held.part_starts[part], held.part_starts[part + 1]):
        sweep = held.sweeps[index]
        if not is_in_round(held, sweep):
            continue
        if is_direct and sweep.search_directly and invoke(sweep.search_directly, held, scratch, sweep, request):
            continue
        for output in range(growth.rules.n_outputs):
            scratch.target = scratch.raw[output * sweep.n_raw_cells :][: sweep.n_raw_cells]
            invoke(sweep.add_tile, held, scratch, sweep, output)
        invoke(sweep.scan, held, scratch, sweep, request)


@inline
def _cumulate(raw: Span[Pair], feature: Feature, cells: Span[Pair]) -> None:
    """Running sums over the lane's leading digit. The digit is then folded away, or the lane cleared."""
    running, block, first_code = Pair(0, 0), feature.place_value, feature.first_code
    cells[0] = running
    cells = cells[first_code : feature.n_cells]
    if feature.ends_lane:  # not `block == 1`: features of one code may follow, and need the total
        accumulate(raw[: len(cells)], cells, running)
        return
    for digit in range(len(cells)):
        for rest in range(block):
            cell = raw[digit * block + rest]
            running += cell
            raw[rest] += cell if digit else Pair(0, 0)
        cells[digit] = running


@inline
def kept_cells(held: Shards, node: int, feature: Feature, otherwise: Span[Pair]) -> Span[Pair]:
    slot, n_outputs = held.growth.nodes[node].slot, held.growth.rules.n_outputs
    return otherwise if slot == NONE else held.pool[(slot * held.n_cells + feature.cell_start) * n_outputs :]


@inline
def search_feature(
    search: Search, node: int, answer: int, feature: Feature, cumulative: Span[Pair], n_cells: int
) -> None:
    growth, rules = search.growth, search.growth.rules
    if growth.search_level or (
        growth.choose_features and not growth.allowed[answer * growth.n_features + feature.index]
    ):
        return
    search.node, search.answer, search.feature = growth.nodes[node], answer, feature.index
    search.cells, search.n_cells, search.without_zero, search.l2 = cumulative, n_cells, False, rules.l2
    if feature.is_category:
        invoke(search.search_category, search)
        return
    invoke(search.offer_best_cut, search, rules.min_rows)
    if count_of(cumulative[0][1], rules.count_bits):
        search.without_zero = True
        invoke(search.offer_best_cut, search, rules.min_rows)


@inline
def search_both(held: Shards, scratch: Scratch, feature: Feature, index: int, own: Span[Pair]) -> None:
    """Search a feature for a request's node, whose cumulative cells are `own`, and for its sibling."""
    growth, request, n_outputs = held.growth, held.growth.requests[index], held.growth.rules.n_outputs
    n_cells, cells = feature.n_cells, own
    for output in range(n_outputs * (request.node == 0)):  # every feature has the same total, so any may write it
        growth.sums[output] = own[(output + 1) * n_cells - 1]
    for side in range((1 if request.sibling == NONE else 2) * growth.round_features[feature.index]):
        node = request.sibling if side else request.node
        if side:  # subtraction commutes with running sums
            cells = kept_cells(held, node, feature, own)
            words, own_words = as_integers(cells), as_integers(own)
            for word in range(2 * n_outputs * n_cells):
                words[word] -= own_words[word]
        search_feature(scratch.search, node, 2 * index + side, feature, cells, n_cells)


@kernel
def scan_sweep(held: Shards, scratch: Scratch, sweep: Sweep, index: int) -> None:
    """Turn a sweep's raw cells into a node's histogram and its sibling's, and search both."""
    for place in range(sweep.first_feature, sweep.stop_feature):
        feature = held.features[place]
        own = kept_cells(held, held.growth.requests[index].node, feature, scratch.unkept)
        for output in range(held.growth.rules.n_outputs):
            raw = scratch.raw[output * sweep.n_raw_cells + feature.lane * BYTE_CODES :]
            _cumulate(raw, feature, own[output * feature.n_cells :])
            if feature.ends_lane:
                clear(raw[: feature.lane_cells])
        search_both(held, scratch, feature, index, own)
