"""The leader's kernel for one tree: it turns each of the grower's batches into jobs for the thread team."""

from stagewise.runtime.intrinsics import copy, greater, invoke, lesser, pointer_of
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct
from stagewise.runtime.team import run_tasks
from stagewise.trees import histogram, scan
from stagewise.trees.shards import Shards
from stagewise.trees.state import NONE

TILE_ROWS = 1024  # gathered at a time from a large node: two tiles fit in the L2 cache
_LEAST_TILES, _LEAST_TILE_ROWS = 4, 256  # for each thread, since nothing prefetches its first
_CELLS_PER_CALL = 1 << 28  # added before a long tree returns to Python, for Ctrl-C


@kernel
def grow_tree(held: Shards) -> int:
    """Carry on with the tree. Return 1 when it is complete, or 0 for a pause."""
    growth, crew, context, n_shards = held.growth, held.crew, pointer_of(held), len(held.shards)
    if growth.n_nodes == 0:
        run_tasks(crew, held.plant_shard, context, n_shards)
    n_added = 0
    while n_added < _CELLS_PER_CALL:
        if not invoke(held.advance, growth):
            run_tasks(crew, held.finish_shard, context, n_shards if held.finish_shard else 0)
            return 1
        run_tasks(crew, held.partition_shard, context, n_shards * growth.n_expanded)
        n_added += answer_requests(held) * len(held.features) + growth.n_requests * held.n_cells
        if growth.search_level:
            invoke(growth.search_level, held)
        else:
            collect_answers(held)
    return 0


@inline
def answer_requests(held: Shards) -> int:
    """Have the threads find their best split for every request. Return the number of rows summed."""
    growth, crew, context, n_parts = held.growth, held.crew, pointer_of(held), len(held.part_starts) - 1
    n_summed = n_small = 0
    for request in range(growth.n_requests):
        n_rows = histogram.count_rows(held, growth.requests[request].node)
        n_summed += n_rows
        if n_rows <= held.small_node_rows:
            n_small += 1
            continue
        held.large_request, held.large_rows = request, n_rows
        held.large_stamp += 1
        n_tiles = lesser(_LEAST_TILES, n_rows // (_LEAST_TILE_ROWS * crew.size))
        held.n_tiles = crew.size * greater(n_tiles, (n_rows - 1) // (TILE_ROWS * crew.size) + 1)
        run_tasks(crew, held.sum_tile, context, held.n_tiles)
        run_tasks(crew, held.scan_part, context, n_parts)
    held.large_request = NONE
    run_tasks(crew, held.scan_part, context, n_parts * growth.n_requests * lesser(n_small, 1))
    return n_summed


@inline
def collect_answers(held: Shards) -> None:
    """Give each node the best of the threads' candidates, and clear those for the next batch."""
    growth, n_outputs = held.growth, held.growth.rules.n_outputs
    for answer in range(2 * growth.n_requests):
        request = growth.requests[answer >> 1]
        node = request.sibling if answer & 1 else request.node
        if node == NONE:
            continue
        best = growth.splits[node]
        best.score = 0.0
        for thread in range(len(held.scratch)):
            search = held.scratch[thread].search
            candidate = search.candidates[answer]
            if scan.beats(candidate.score, candidate.feature, best):
                growth.splits[node] = candidate
                copy(search.left_sums[answer * n_outputs :][:n_outputs], growth.left_sums[node * n_outputs :])
            candidate.score = 0.0


class Trees(Struct):
    addresses: Span[int]  # of `Shards`; 0 once its tree is complete
    grow: int


@kernel
def grow_alone(trees: Trees, index: int, thread: int) -> None:
    if trees.addresses[index] and invoke(trees.grow, trees.addresses[index]):
        trees.addresses[index] = 0
