"""Searching nodes directly where each row has a gradient for one output only: its class's.

A row then costs one add a feature, however many classes there are, and a class that a node lacks costs nothing.
The cells are those that a row with zeros for the other classes would give, and so is the split.
"""

from stagewise.runtime.intrinsics import as_bytes, clear
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Pair, Span, UInt8
from stagewise.trees.direct import ALL_DRAWN, allowed_for, has_one_step, read_cells
from stagewise.trees.gain import row_mass, to_fixed
from stagewise.trees.grower import TreeSettings
from stagewise.trees.histogram import search_feature
from stagewise.trees.layout import Layout, Sweep
from stagewise.trees.shards import Scratch, Shards
from stagewise.trees.sweep import gather_rows

_SHARE_PER_CLASS = 0.2  # of the features drawn, up to which this is quicker than subtracting histograms


def suits_classes(layout: Layout, settings: TreeSettings, n_threads: int) -> bool:
    """Whether every node can be searched in this way, and should be. Threads can then share out only features."""
    is_free = not settings.has_bounds and settings.interaction_cst is None
    busy_share = min((len(layout.part_starts) - 1) / n_threads, 1.0)
    is_quicker = settings.n_outputs > 1 and settings.max_features <= _SHARE_PER_CLASS * settings.n_outputs * busy_share
    return is_free and is_quicker and bool(layout.sweeps["n_lanes"].all())


@kernel
def gather(held: Shards, scratch: Scratch, node: int, first: int, n_rows: int, n_ahead: int) -> None:
    """`sweep.gather`, with one cell a row. The search's outputs become the node's classes, and the first."""
    gather_rows(held, scratch, node, first, n_rows, n_ahead)
    growth, search, slopes, rows = held.growth, scratch.search, held.slopes, scratch.rows
    cells, classes, is_present, rounders = scratch.cells, scratch.classes, scratch.has_class, growth.gradient_rounders
    hessian_rounder, count_bits = growth.hessian_rounders[0], growth.rules.count_bits
    clear(is_present)
    for place in range(n_rows):
        row = rows[place]
        own = classes[place] = held.classes[row]
        mass = row_mass(slopes[2 * row + 1], hessian_rounder, count_bits)
        cells[place], is_present[own] = Pair(to_fixed(slopes[2 * row], rounders[own]), mass), 1
    search.n_outputs = 1  # the scan reads its masses
    for output in range(1, len(is_present)):
        search.outputs[search.n_outputs] = output
        search.n_outputs += is_present[output]


@inline
def _sum_feature(scratch: Scratch, codes: Span[UInt8], n_cells: int, needs_all: bool) -> None:
    """Fill `unkept` for the search's outputs, or for all."""
    search, cells, own, classes = scratch.search, scratch.unkept, scratch.cells, scratch.classes
    masses, n_filled = cells[len(cells) >> 1 :][:n_cells], len(scratch.has_class) if needs_all else search.n_outputs
    clear(masses)
    for index in range(n_filled):
        clear(cells[(index if needs_all else search.outputs[index]) * n_cells :][:n_cells])
    for row in range(len(codes)):
        code, cell = codes[row], own[row]
        cells[classes[row] * n_cells + code] += Pair(cell[0], 0)
        masses[code] += Pair(0, cell[1])
    for index in range(n_filled):
        sums, running = cells[(index if needs_all else search.outputs[index]) * n_cells :], Pair(0, 0)
        for code in range(n_cells):
            running += sums[code] + masses[code]
            sums[code] = running


@kernel
def search_word(held: Shards, scratch: Scratch, sweep: Sweep, request: int) -> int:
    """`direct.search_word`, from those cells."""
    growth, search, allowed = held.growth, scratch.search, allowed_for(held.growth, request)
    codes, node, n_outputs = (
        as_bytes(scratch.words)[: scratch.n_rows],
        growth.requests[request].node,
        len(scratch.has_class),
    )
    is_pure = search.n_outputs + scratch.has_class[0] == 2
    if node and is_pure and has_one_step(scratch.cells[: len(codes)], growth.rules.count_bits):
        growth.nodes[node].n_redraws = ALL_DRAWN
        return 1
    for place in range(sweep.first_feature, sweep.stop_feature):
        feature = held.features[place]
        if not allowed[feature.index]:
            continue
        n_cells = read_cells(held, scratch, sweep, feature, codes)
        _sum_feature(scratch, codes, n_cells, feature.is_category or node == 0)  # each class orders the levels
        for output in range(n_outputs * (node == 0)):
            growth.sums[output] = scratch.unkept[(output + 1) * n_cells - 1]
        search_feature(search, node, 2 * request, feature, scratch.unkept, n_cells)
    search.is_compact, left_sums = False, search.left_sums[2 * request * n_outputs :]
    for output in range(n_outputs):
        if not scratch.has_class[output]:
            left_sums[output] = Pair(0, left_sums[0][1])
    return 1
