"""Large nodes: threads share out their rows by the tile, and then their lanes, to merge and search them.

A job's tiles run node after node, and a thread takes neighbouring ones. So however many nodes there are, a thread
has partial cells for only one or two, and merging costs about the same for a batch as for one node.
"""

from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.intrinsics import as_integers, clear, greater, invoke, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Pair, Span
from stagewise.trees.gain import row_mass, unpack
from stagewise.trees.histogram import is_in_round
from stagewise.trees.shards import Shards
from stagewise.trees.state import NONE

TILE_ROWS = 1024  # gathered at a time: two tiles fit in the L2 cache
_LEAST_TILES, _LEAST_TILE_ROWS = 4, 256  # for each thread, since nothing prefetches its first


@inline
def cut_tiles(held: Shards) -> None:
    """Number the tiles of the job's large nodes, so that every thread has about as many rows."""
    n_threads, n_rows = held.crew.size, 0
    for index in range(held.n_large):
        n_rows += held.large[index].n_rows
    n_turns = lesser(_LEAST_TILES, n_rows // (_LEAST_TILE_ROWS * n_threads))
    n_turns = greater(n_turns, n_rows // (TILE_ROWS * n_threads) + 1)
    longest, held.n_tiles = n_rows // (n_turns * n_threads) + 1, 0
    for index in range(held.n_large):
        large = held.large[index]
        n_tiles = (large.n_rows + longest - 1) // longest
        large.first_tile, large.tile_rows = held.n_tiles, (large.n_rows + n_tiles - 1) // n_tiles
        held.n_tiles += n_tiles
    for place in range(held.n_large * n_threads):
        held.partial_starts[place] = NONE


@inline
def _partial_cells(held: Shards, index: int, thread: int) -> Span[Pair]:
    """The thread's own for a large node. They are handed out in order of need, so that the same few stay in cache."""
    starts, n_threads = held.partial_starts[thread:], held.crew.size
    partials, n_cells = held.scratch[thread].partials, held.n_raw_cells * held.growth.rules.n_outputs
    if starts[index * n_threads] == NONE:
        start = 0
        for other in range(held.n_large):
            start += n_cells * (starts[other * n_threads] != NONE)
        starts[index * n_threads] = start
        clear(as_integers(partials[start:])[: n_cells * (2 - held.packs_large_nodes)])
    return partials[starts[index * n_threads] :][:n_cells]


@kernel
def sum_tile(held: Shards, tile: int, thread: int) -> None:
    """Add one tile of a large node to this thread's partial cells."""
    scratch, owner = held.scratch[thread], held.n_large - 1
    while held.large[owner].first_tile > tile:
        owner -= 1
    large, partial = held.large[owner], _partial_cells(held, owner, thread)
    first = (tile - large.first_tile) * large.tile_rows
    stop = lesser(first + large.tile_rows, large.n_rows)
    scratch.is_packed, node = held.packs_large_nodes, held.growth.requests[large.request].node
    invoke(held.gather, held, scratch, node, first, stop - first, lesser(large.tile_rows, large.n_rows - stop))
    for index in range(len(held.sweeps)):
        sweep = held.sweeps[index]
        for output in range(held.growth.rules.n_outputs * is_in_round(held, sweep)):
            start = output * held.n_raw_cells + sweep.raw_start
            scratch.target, scratch.packed_target = partial[start:], as_integers(partial)[start:]
            invoke(sweep.add_tile, held, scratch, sweep, output)


@inline
def _merge(held: Shards, index: int, output: int, start: int, raw: Span[Pair]) -> None:
    """Add up the partial cells from `start` on, of every thread that took a tile of a large node."""
    count_bits, words = held.growth.rules.count_bits, as_integers(raw)
    unit_mass = row_mass(1.0, held.growth.hessian_rounders[output], count_bits)
    for thread in range(held.crew.size):
        first = held.partial_starts[index * held.crew.size + thread]
        if first == NONE:
            continue
        partial = as_integers(held.scratch[thread].partials[first:])
        if held.packs_large_nodes:
            for cell in range(len(raw)):
                gradient, mass = unpack(partial[start + cell], unit_mass, count_bits)
                words[2 * cell] += gradient
                words[2 * cell + 1] += mass
        else:
            for word in range(len(words)):
                words[word] += partial[2 * start + word]


@kernel
def scan_lane(held: Shards, task: int, thread: int) -> None:
    """Merge and search one lane of a large node."""
    scratch, lane, index = held.scratch[thread], held.lanes[task // held.n_large], task % held.n_large
    if not is_in_round(held, lane):
        return
    feature = held.features[lane.first_feature]
    first, n_cells = (feature.lane * BYTE_CODES, feature.lane_cells) if lane.n_lanes else (0, lane.n_raw_cells)
    for output in range(held.growth.rules.n_outputs):
        raw = scratch.raw[output * lane.n_raw_cells + first :][:n_cells]
        _merge(held, index, output, output * held.n_raw_cells + lane.raw_start + first, raw)
    invoke(lane.scan, held, scratch, lane, held.large[index].request)
