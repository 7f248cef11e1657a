"""The leader's kernel for one tree: it turns each of the grower's batches into jobs for the thread team."""

from stagewise.runtime.intrinsics import copy, invoke, pointer_of
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct
from stagewise.runtime.team import run_tasks
from stagewise.trees import scan
from stagewise.trees.shards import Shards
from stagewise.trees.state import NONE
from stagewise.trees.tiles import cut_tiles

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
def _count_rows(held: Shards, node: int) -> int:
    """The node's rows in these shards."""
    n_rows = 0
    for index in range(len(held.shards)):
        segment = held.shards[index].segments[node]
        n_rows += segment.stop - segment.start
    return n_rows


@inline
def answer_requests(held: Shards) -> int:
    """Have the threads find their best split for every request. Return the number of rows summed."""
    growth, crew, context, n_parts = held.growth, held.crew, pointer_of(held), len(held.part_starts) - 1
    n_summed = held.n_large = held.n_small = 0
    for request in range(growth.n_requests):
        n_rows = _count_rows(held, growth.requests[request].node)
        is_large = n_rows > held.small_node_rows
        pending = held.large[held.n_large] if is_large else held.small[held.n_small]
        pending.request, pending.n_rows = request, n_rows
        held.n_large += is_large
        held.n_small += not is_large
        n_summed += n_rows
        if held.n_large == len(held.large) or request == growth.n_requests - 1:
            cut_tiles(held)
            run_tasks(crew, held.sum_some, context, held.n_tiles + held.n_small * n_parts)
            run_tasks(crew, held.scan_lane, context, held.n_large * len(held.lanes))
            held.n_large = held.n_small = 0
    return n_summed


@kernel
def sum_some(held: Shards, task: int, thread: int) -> None:
    """Small nodes need nothing from the large ones, so they share a job."""
    if task < held.n_tiles:
        invoke(held.sum_tile, held, task, thread)
    else:
        invoke(held.scan_part, held, task - held.n_tiles, thread)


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
