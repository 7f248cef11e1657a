"""Histograms of features that are kept as row lists, because most of their rows have one usual code.

Only the other rows are added up, and the usual code's cell is what is left of the node's total. In the pool,
such a feature's cells are not cumulative, and the usual code's place holds the sum of all the others. A
feature with too few unusual rows to fill a leaf is thus passed over at a glance, in a node and all below it.
"""

from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Pair, Span
from stagewise.trees.gain import count_of
from stagewise.trees.histogram import kept_cells, search_feature
from stagewise.trees.layout import Feature, Sweep
from stagewise.trees.scan import may_win
from stagewise.trees.shards import Scratch, Shards
from stagewise.trees.state import NONE


@kernel
def add_listed(held: Shards, scratch: Scratch, sweep: Sweep, output: int) -> None:
    """Raw cell 0 takes every row; a row's list names the others."""
    target, rows, cells = scratch.target, scratch.rows, scratch.cells[output * scratch.stride :]
    starts, entries, total = held.list_starts[sweep.stripe_start :], held.list_cells, Pair(0, 0)
    for place in range(scratch.n_rows):
        cell = cells[place]
        total += cell
        for entry in range(starts[rows[place]], starts[rows[place] + 1]):
            target[entries[entry]] += cell
    target[0] += total


@inline
def cumulate_listed(held: Shards, node: int, feature: Feature, cells: Span[Pair], cumulative: Span[Pair]) -> None:
    n_cells, n_outputs = feature.n_cells, held.growth.rules.n_outputs
    for output in range(n_outputs):
        running, total = Pair(0, 0), held.growth.sums[node * n_outputs + output]
        for code in range(n_cells):
            cell = cells[output * n_cells + code]
            running += total - cell if code == feature.usual_code else cell
            cumulative[output * n_cells + code] = running


@kernel
def scan_listed(held: Shards, scratch: Scratch, sweep: Sweep, index: int) -> None:
    growth, request = held.growth, held.growth.requests[index]
    n_outputs, count_bits, min_rows = growth.rules.n_outputs, growth.rules.count_bits, growth.rules.min_rows
    for output in range(n_outputs):
        if request.node == 0:
            growth.sums[output] = scratch.raw[output * sweep.n_raw_cells]
        scratch.raw[output * sweep.n_raw_cells] = Pair(0, 0)
    raw_start = 1
    for place in range(sweep.first_feature, sweep.stop_feature):
        feature = held.features[place]
        n_cells, usual = feature.n_cells, feature.usual_code
        own = kept_cells(held, request.node, feature, scratch.unkept[len(scratch.unkept) >> 1 :])
        for output in range(n_outputs):
            raw, unusual = scratch.raw[output * sweep.n_raw_cells + raw_start :][:n_cells], Pair(0, 0)
            for code in range(n_cells):
                unusual += raw[code]
            for code in range(n_cells if unusual[1] else 0):  # else they are never read
                own[output * n_cells + code], raw[code] = raw[code], Pair(0, 0)
            own[output * n_cells + usual] = unusual
        raw_start += n_cells

        cells, is_touched = own, own[usual][1] != 0
        for side in range((1 if request.sibling == NONE else 2) * growth.round_features[feature.index]):
            node = request.sibling if side else request.node
            if side:
                cells = kept_cells(held, node, feature, own)
                for cell in range(n_outputs * n_cells * is_touched):
                    cells[cell] -= own[cell]
            if count_of(cells[usual][1], count_bits) < min_rows:
                continue
            is_flag = scratch.search.is_free and n_cells == 3 and usual and not (feature.is_category or cells[0][1])
            if not is_flag or may_win(scratch.search, 2 * index + side, cells[usual], growth.sums[node]):
                cumulate_listed(held, node, feature, cells, scratch.unkept)
                search_feature(scratch.search, node, 2 * index + side, feature, scratch.unkept, n_cells)
