"""Summing a node's rows into cells, and turning those into each feature's cumulative histogram."""

from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.intrinsics import (
    address_of,
    as_integers,
    clear,
    copy,
    greater,
    invoke,
    lesser,
    prefetch,
)
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Pair, Span
from stagewise.trees.gain import count_of
from stagewise.trees.layout import SWEEP_LANES, Feature, Sweep
from stagewise.trees.shards import Scratch, Shards
from stagewise.trees.state import NONE

_CELL_BYTES = 16
_BURST = 16  # rows swept between two bursts of prefetches


@kernel
def gather(held: Shards, scratch: Scratch, node: int, first: int, n_rows: int, n_ahead: int) -> None:
    """Collect `n_rows` of a node's rows from all shards, with their cells, and the numbers of the next ones."""
    rows, passed = scratch.rows, 0
    for index in range(len(held.shards)):
        shard = held.shards[index]
        own = shard.order[shard.segments[node].start : shard.segments[node].stop]
        start, stop = greater(first - passed, 0), lesser(first + n_rows + n_ahead - passed, len(own))
        if start < stop:
            copy(own[start:stop], rows[passed + start - first :])
        passed += len(own)
    for output in range(held.growth.rules.n_outputs):
        row_cells, cells = held.row_cells[output * held.n_training :], scratch.cells[output * n_rows :]
        for place in range(n_rows):
            cells[place] = row_cells[rows[place]]
    scratch.n_rows, scratch.n_ahead = n_rows, n_ahead


@kernel
def sweep_tile(held: Shards, scratch: Scratch, sweep: Sweep, output: int) -> None:
    """Add the gathered cells to `scratch.target`. This loop is most of a large fit, and is bound by its stores."""
    n_rows, raw = scratch.n_rows, scratch.target
    rows, cells = scratch.rows[:n_rows], scratch.cells[output * n_rows :]
    n_lanes, row_bytes = sweep.n_lanes, sweep.row_bytes
    if n_lanes == 0:
        column = held.wide[sweep.first_byte :]
        for place in range(n_rows):
            raw[column[rows[place]]] += cells[place]
        return

    # Misses are spread over all the sweeps of a stripe, so that memory works while cells are added.
    upcoming = scratch.rows[n_rows : n_rows + scratch.n_ahead] if sweep.next_is_first else rows
    upcoming = upcoming[
        len(upcoming) * sweep.share // sweep.n_shares : len(upcoming) * (sweep.share + 1) // sweep.n_shares
    ]
    burst = (len(upcoming) * _BURST + n_rows - 1) // greater(n_rows, 1)
    next_stripe, next_row_bytes = address_of(held.stripes) + sweep.next_byte, sweep.next_row_bytes
    next_cells, next_cell_bytes = address_of(held.row_cells), _CELL_BYTES * sweep.next_is_first
    codes, n_fetched = held.stripes[sweep.first_byte :], 0
    for start in range(0, n_rows, _BURST):
        for place in range(n_fetched, lesser(n_fetched + burst, len(upcoming))):
            prefetch(next_stripe + upcoming[place] * next_row_bytes)
            prefetch(next_cells + upcoming[place] * next_cell_bytes)
        n_fetched += burst
        for place in range(start, lesser(start + _BURST, n_rows)):
            lanes, cell = codes[rows[place] * row_bytes :], cells[place]
            for lane in range(SWEEP_LANES):
                if lane < n_lanes:
                    raw[lane * BYTE_CODES + lanes[lane]] += cell


@inline
def _is_in_round(held: Shards, sweep: Sweep) -> bool:
    place = sweep.first_feature
    while place < sweep.stop_feature and not held.growth.round_features[held.features[place].index]:
        place += 1
    return place < sweep.stop_feature


@kernel
def sum_tile(held: Shards, tile: int, thread: int) -> None:
    """Add one tile of the large node to this thread's partial cells."""
    scratch, n_rows = held.scratch[thread], held.large_rows
    if scratch.partial_stamp != held.large_stamp:
        scratch.partial_stamp = held.large_stamp
        clear(scratch.partial)
    length = (n_rows + held.n_tiles - 1) // held.n_tiles
    first, stop = lesser(tile * length, n_rows), lesser((tile + 1) * length, n_rows)
    node = held.growth.requests[held.large_request].node
    invoke(held.gather, held, scratch, node, first, stop - first, lesser(length, n_rows - stop))
    for index in range(len(held.row_sweeps)):
        sweep = held.row_sweeps[index]
        for output in range(held.growth.rules.n_outputs * _is_in_round(held, sweep)):
            scratch.target = scratch.partial[output * held.n_raw_cells + sweep.raw_start :]
            invoke(held.sweep_tile, held, scratch, sweep, output)


@inline
def count_rows(held: Shards, node: int) -> int:
    """The node's rows in these shards."""
    n_rows = 0
    for index in range(len(held.shards)):
        segment = held.shards[index].segments[node]
        n_rows += segment.stop - segment.start
    return n_rows


@kernel
def scan_part(held: Shards, task: int, thread: int) -> None:
    """Answer a request for one part of the features, sweep by sweep while the cells are in the L1 cache.

    The large node's cells are merged from the threads' partial ones. A small node's are summed here.
    """
    growth, scratch, is_large = held.growth, held.scratch[thread], held.large_request != NONE
    part = task if is_large else task // growth.n_requests
    request = held.large_request if is_large else task - part * growth.n_requests
    if not is_large:
        node = growth.requests[request].node
        n_rows = count_rows(held, node)
        if n_rows > held.small_node_rows:
            return
        invoke(held.gather, held, scratch, node, 0, n_rows, 0)
    for index in range(held.part_starts[part], held.part_starts[part + 1]):
        sweep = held.part_sweeps[index]
        if not _is_in_round(held, sweep):
            continue
        for output in range(growth.rules.n_outputs):
            raw = scratch.target = scratch.raw[output * sweep.n_raw_cells :][: sweep.n_raw_cells]
            if not is_large:
                invoke(held.sweep_tile, held, scratch, sweep, output)
                continue
            for other in range(len(held.scratch)):
                if held.scratch[other].partial_stamp == held.large_stamp:
                    partial = held.scratch[other].partial[output * held.n_raw_cells + sweep.raw_start :]
                    for cell in range(len(raw)):
                        raw[cell] += partial[cell]
        for place in range(sweep.first_feature, sweep.stop_feature):
            invoke(held.scan_feature, held, scratch, sweep, held.features[place], request)


@inline
def _cumulate(raw: Span[Pair], feature: Feature, cells: Span[Pair]) -> None:
    """Running sums over the lane's leading digit. The digit is then folded away, or the lane cleared."""
    running, block, first_code = Pair(0, 0), feature.place_value, feature.first_code
    cells[0] = running
    cells = cells[first_code : feature.n_cells]
    if block == 1:
        for digit in range(len(cells)):
            running += raw[digit]
            cells[digit] = running
        return
    for digit in range(len(cells)):
        for rest in range(block):
            cell = raw[digit * block + rest]
            running += cell
            raw[rest] += cell if digit else Pair(0, 0)
        cells[digit] = running


@kernel
def scan_feature(held: Shards, scratch: Scratch, sweep: Sweep, feature: Feature, index: int) -> None:
    growth, search, request = held.growth, scratch.search, held.growth.requests[index]
    rules, n_cells, n_outputs = growth.rules, feature.n_cells, growth.rules.n_outputs
    slot = growth.nodes[request.node].slot
    own = scratch.unkept if slot == NONE else held.pool[(slot * held.n_cells + feature.cell_start) * n_outputs :]
    for output in range(n_outputs):
        raw = scratch.raw[output * sweep.n_raw_cells + feature.lane_start - sweep.raw_start :]
        _cumulate(raw, feature, own[output * n_cells :])
        if feature.ends_lane:
            clear(raw[: feature.lane_cells])
        if request.node == 0:  # every feature has the same total, so it does not matter who writes it
            growth.sums[output] = own[(output + 1) * n_cells - 1]
    if not growth.round_features[feature.index]:
        return

    cells = own
    for side in range(1 if request.sibling == NONE else 2):
        search.node, search.answer = growth.nodes[request.sibling if side else request.node], 2 * index + side
        if side:  # subtraction commutes with running sums
            cells = held.pool[(search.node.slot * held.n_cells + feature.cell_start) * n_outputs :]
            words, own_words = as_integers(cells), as_integers(own)
            for word in range(2 * n_outputs * n_cells):
                words[word] -= own_words[word]
        if growth.choose_features and not growth.allowed[search.answer * growth.n_features + feature.index]:
            continue
        search.cells, search.n_cells, search.feature, search.without_zero = (
            cells,
            n_cells,
            feature.index,
            False,
        )
        if feature.is_category:
            invoke(search.search_category, search)
            continue
        search.l2 = rules.l2
        invoke(search.offer_best_cut, search, rules.min_rows)
        if count_of(cells[0][1], rules.count_bits):
            search.without_zero = True
            invoke(search.offer_best_cut, search, rules.min_rows)
