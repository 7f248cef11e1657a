"""A batch of the grower's as work lists for the card, and what the kernels that work through them share.

The host writes the lists into pinned memory, one copy takes them to the card, and the kernels write their
answers straight back. Launches have fixed sizes and read the lists' lengths there, so one recording serves
every batch.
"""

from stagewise.cuda.columns import Column
from stagewise.runtime.intrinsics import copy
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Int32, Pair, Span, Struct, UInt8, UInt16
from stagewise.trees.state import NONE, Growth, Rules, Split

MOVE_TILE_ROWS = 2048
FLUSH_ROWS = 1024  # emptying a block's cells into the pool takes about as long as adding this many rows


class Header(Struct):
    n_moves: int
    n_move_tiles: int
    n_sums: int
    sum_cost: int
    gradient_rounder: float
    hessian_rounder: float


class Move(Struct):
    """Deal a node's rows to its children.

    A node is a run of row numbers in one of two halves of `order`, and its children lie in the same run of the other.
    """

    start: int  # the tiles of the earlier moves
    source: int
    target: int
    n_rows: int
    first_stride: Int32
    is_wide: bool


class Sum(Struct):
    """Sum a node's rows into its slot. If the sibling has a slot, that holds their parent: subtract in place."""

    start: int  # the cost of one sweep of the earlier sums, in rows
    source: int
    n_rows: int
    slot: Int32
    sibling_slot: Int32


class Bounds(Struct):
    lower: float
    upper: float


class Feature(Struct):
    cell_start: int  # in a slot of the pool
    n_cells: Int32
    first_stride: Int32
    is_category: bool


class Lists(Struct):
    """The host's side of a batch."""

    growth: Growth
    columns: Span[Column]
    half: int  # the length of each half of `order`
    n_sampled: int
    starts: Span[int]  # by node, within a half

    header: Span[Header]
    moves: Span[Move]
    move_splits: Span[Split]
    cursors: Span[int]
    sums: Span[Sum]
    bounds: Span[Bounds]
    allowed: Span[UInt8]

    found: Span[Split]
    found_sums: Span[Pair]


class Batch(Struct):
    """The card's side. Answer 2i is that of sum i's node, and 2i + 1 that of its sibling."""

    rules: Rules
    has_bounds: bool
    features: Span[Feature]
    n_cells: int
    pool: Span[Pair]  # by slot, feature and cell; cumulative once scanned
    memory: Span[UInt16]
    stride: int
    order: Span[Int32]
    row_cells: Span[Pair]

    n_stripes: int
    stripe_lanes: int
    stripes: Span[int]  # by stripe, then row: its narrow codes, eight to a word
    lane_features: Span[Int32]  # by stripe, then lane: a feature, or NONE
    wide_features: Span[Int32]

    header: Header
    moves: Span[Move]
    move_splits: Span[Split]
    cursors: Span[int]  # by move: the rows dealt to the left, plus those dealt to the right << 32
    sums: Span[Sum]
    bounds: Span[Bounds]  # by answer
    allowed: Span[UInt8]  # by answer, then feature; or one row for all
    allowed_stride: int

    scores: Span[float]  # by answer, then feature
    found: Span[Split]  # by answer, in host memory
    found_sums: Span[Pair]  # each answer's left side, and last the first node's total


@inline
def _source(lists: Lists, node: int) -> int:
    return (lists.growth.nodes[node].depth & 1) * lists.half + lists.starts[node]


@kernel
def write_lists(lists: Lists) -> None:
    growth, header = lists.growth, lists.header[0]
    header.n_moves, header.n_sums, header.n_move_tiles, header.sum_cost = growth.n_expanded, growth.n_requests, 0, 0
    header.gradient_rounder, header.hessian_rounder = growth.gradient_rounders[0], growth.hessian_rounders[0]
    for index in range(growth.n_expanded):
        parent, move = growth.expanded[index], lists.moves[index]
        left, column = growth.nodes[parent].left, lists.columns[growth.splits[parent].feature]
        lists.starts[left] = lists.starts[parent]
        lists.starts[left + 1] = lists.starts[parent] + growth.nodes[left].n_rows
        move.start, move.source, move.target = header.n_move_tiles, _source(lists, parent), _source(lists, left)
        move.n_rows, move.first_stride, move.is_wide = growth.nodes[parent].n_rows, column.first_stride, column.is_wide
        lists.move_splits[index], lists.cursors[index] = growth.splits[parent], 0
        header.n_move_tiles += (move.n_rows + MOVE_TILE_ROWS - 1) // MOVE_TILE_ROWS
    n_unkept = 0
    for index in range(growth.n_requests):
        request, task = growth.requests[index], lists.sums[index]
        node = growth.nodes[request.node]
        task.start, task.source = header.sum_cost, _source(lists, request.node)
        task.n_rows, task.slot, task.sibling_slot = node.n_rows if request.node else lists.n_sampled, node.slot, NONE
        if node.slot == NONE:  # the pool has spare slots after the grower's
            task.slot = len(growth.free_slots) + n_unkept
            n_unkept += 1
        lists.bounds[2 * index].lower, lists.bounds[2 * index].upper = node.lower, node.upper
        if request.sibling != NONE:
            sibling, bounds = growth.nodes[request.sibling], lists.bounds[2 * index + 1]
            task.sibling_slot, bounds.lower, bounds.upper = sibling.slot, sibling.lower, sibling.upper
        header.sum_cost += FLUSH_ROWS + task.n_rows
    n_allowed = 2 * growth.n_requests * growth.n_features
    copy(growth.allowed[:n_allowed] if growth.choose_features else growth.round_features, lists.allowed)


@kernel
def read_answers(lists: Lists) -> None:
    growth = lists.growth
    if growth.n_nodes == 1:
        growth.sums[0] = lists.found_sums[len(lists.found)]
    for index in range(growth.n_requests):
        request = growth.requests[index]
        for side in range(1 + (request.sibling != NONE)):
            node = request.sibling if side else request.node
            growth.splits[node], growth.left_sums[node] = (
                lists.found[2 * index + side],
                lists.found_sums[2 * index + side],
            )
