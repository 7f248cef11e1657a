"""Histograms of features that are kept as row lists, because most of their rows have one usual code.

Only the other rows are added up, and the usual code's cell is what is left of the node's total. In the pool,
such a feature's cells are not cumulative, and the usual code's place holds the sum of all the others. A
feature with too few unusual rows to fill a leaf is thus passed over at a glance, in a node and all below it.
There only that sum is kept up, for output 0: its other cells are stale. So are those of a feature outside the round.
"""

from stagewise.runtime.intrinsics import copy
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Pair, Span
from stagewise.runtime.running import accumulate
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
    n_cells, usual, n_outputs = feature.n_cells, feature.usual_code, held.growth.rules.n_outputs
    for output in range(n_outputs):
        own, sums = cells[output * n_cells :][:n_cells], cumulative[output * n_cells :]
        below = accumulate(own[:usual], sums, Pair(0, 0))
        sums[usual] = below + (held.growth.sums[node * n_outputs + output] - own[usual])
        accumulate(own[usual + 1 :], sums[usual + 1 :], sums[usual])


@inline
def is_ample(held: Shards, unusual: Pair) -> bool:
    """Whether these rows could fill a leaf."""
    return count_of(unusual[1], held.growth.rules.count_bits) >= held.growth.rules.min_rows


@inline
def _search_listed(held: Shards, scratch: Scratch, feature: Feature, node: int, answer: int, cells: Span[Pair]) -> None:
    search, usual = scratch.search, feature.usual_code
    is_flag = search.is_free and feature.n_cells == 3 and usual and not (feature.is_category or cells[0][1])
    if not is_flag or may_win(search, answer, cells[usual], held.growth.sums[node]):
        cumulate_listed(held, node, feature, cells, scratch.unkept)
        search_feature(search, node, answer, feature, scratch.unkept, feature.n_cells)


@inline
def _take_raw(raw: Span[Pair], usual: int, cells: Span[Pair]) -> None:
    """Move one output's raw cells to `cells`, and put their sum in the usual code's place."""
    unusual = Pair(0, 0)
    for code in range(len(raw)):
        cells[code], raw[code], unusual = raw[code], Pair(0, 0), unusual + raw[code]
    cells[usual] = unusual


@kernel
def scan_listed(held: Shards, scratch: Scratch, sweep: Sweep, index: int) -> None:
    growth, request, n_outputs = held.growth, held.growth.requests[index], held.growth.rules.n_outputs
    for output in range(n_outputs):
        if request.node == 0:
            growth.sums[output] = scratch.raw[output * sweep.n_raw_cells]
        scratch.raw[output * sweep.n_raw_cells] = Pair(0, 0)
    raw_stop, own = 1, scratch.unkept[len(scratch.unkept) >> 1 :]
    for place in range(sweep.first_feature, sweep.stop_feature):
        feature = held.features[place]
        n_cells, usual, raw_stop = feature.n_cells, feature.usual_code, raw_stop + feature.n_cells
        for output in range(n_outputs):
            raw = scratch.raw[output * sweep.n_raw_cells + raw_stop - n_cells :][:n_cells]
            _take_raw(raw, usual, own[output * n_cells :])
        if not growth.round_features[feature.index]:
            continue
        kept = kept_cells(held, request.node, feature, own)
        kept[usual] = own[usual]
        if is_ample(held, own[usual]):
            copy(own[: n_outputs * n_cells], kept)
            _search_listed(held, scratch, feature, request.node, 2 * index, own)
        if request.sibling == NONE:
            continue
        cells = kept_cells(held, request.sibling, feature, own)  # the parent's, so far
        if not is_ample(held, cells[usual] - own[usual]):
            cells[usual] -= own[usual]
            continue
        for cell in range(n_outputs * n_cells * (own[usual][1] != 0)):
            cells[cell] -= own[cell]
        _search_listed(held, scratch, feature, request.sibling, 2 * index + 1, cells)
