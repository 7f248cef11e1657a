"""The holder of rows in this process: it answers the grower's batches on the thread team, in compiled code."""

import itertools
from dataclasses import dataclass

import numpy as np

from stagewise.data.codes import BYTE_CODES, Codes
from stagewise.runtime.hashing import HASH_RANGE
from stagewise.runtime.intrinsics import copy, greater, invoke, lesser, pointer_of
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lanes import N_PAIRS
from stagewise.runtime.memory import Span, Struct, Structs, zeros
from stagewise.runtime.team import Team, run_tasks
from stagewise.trees import histogram, listed, partition, scan, sweep
from stagewise.trees.categories import search_category
from stagewise.trees.grow import advance
from stagewise.trees.grower import Grower, TreeSettings
from stagewise.trees.layout import STRIPE_WORDS, Layout
from stagewise.trees.shards import Column, Scratch, Segment, Shard, Shards
from stagewise.trees.state import MAX_SET_LEVELS, NONE, Split

_CELLS_PER_GATHERED_ROW, _MOST_SMALL_ROWS = 4, 4096
_TILE_ROWS = 1024  # gathered at a time from a large node: two tiles fit in the L2 cache
_LEAST_TILES, _LEAST_TILE_ROWS = 4, 256  # for each thread, since nothing prefetches its first
_SHARD_ROWS = 1 << 16  # a shard's scores stay in the L2 cache while its leaves are visited
_CELLS_PER_CALL = 1 << 28  # added before a long tree returns to Python, for Ctrl-C


@dataclass(frozen=True)
class Tuning:
    """Choices that change the time and memory of a fit, and never its model. None chooses by the table."""

    n_shards: int | None = None
    lookahead: int | None = None
    pool_bytes: int = 1 << 29
    small_node_rows: int | None = None
    min_rows_to_keep: int = 128


class LocalShards:
    """All the rows, arranged for growing one tree at a time with the threads of `team`."""

    def __init__(
        self, codes: Codes, n_training: int, layout: Layout, settings: TreeSettings, team: Team, tuning: Tuning
    ) -> None:
        self._team, n_outputs = team, settings.n_outputs
        packs = settings.unit_hessians and codes.listed is None
        _choose_kernels(layout.sweeps, packs)
        self.grower = grower = Grower(
            settings,
            n_training,
            len(codes.bins),
            lookahead=tuning.lookahead or 1,
            max_slots=tuning.pool_bytes // (16 * n_outputs * layout.n_cells),
            min_rows_to_keep=tuning.min_rows_to_keep,
        )
        # Sharing out features has every thread gather every row; sharing out rows has them merge every cell.
        worth_gathering = layout.n_raw_cells // _CELLS_PER_GATHERED_ROW if team.size > 1 else _MOST_SMALL_ROWS
        small_node_rows = tuning.small_node_rows or min(worth_gathering, _MOST_SMALL_ROWS)
        room = sweep.padded(max(_TILE_ROWS, small_node_rows))
        n_shards = tuning.n_shards or team.size * min(-(-n_training // (team.size * _SHARD_ROWS)), 8)
        shards = _make_shards(n_training, codes.n_rows, n_shards, grower.n_nodes)
        longest = -(-codes.n_rows // n_shards) + 1
        self.held = Shards(
            growth=grower.growth,
            crew=team.crew,
            shards=Structs(shards),
            scratch=Structs([_make_scratch(grower, layout, longest, codes.n_rows, room) for _ in range(team.size)]),
            n_rows=codes.n_rows,
            n_training=n_training,
            narrow=codes.narrow,
            wide=codes.wide,
            **_describe_columns(codes),
            list_starts=layout.list_starts,
            list_cells=layout.list_cells,
            stripes=layout.stripes,
            features=layout.features,
            sweeps=layout.sweeps,
            part_starts=layout.part_starts,
            n_cells=layout.n_cells,
            n_raw_cells=layout.n_raw_cells,
            pool=zeros((grower.n_slots, n_outputs * layout.n_cells, 2), np.int64),
            sample_threshold=HASH_RANGE,
            small_node_rows=small_node_rows,
            unit_hessians=settings.unit_hessians,
            packs_large_nodes=packs,
            advance=advance,
            plant_shard=partition.plant_shard,
            partition_shard=partition.partition_shard,
            finish_shard=partition.finish_shard,
            split_segment=partition.split_segment,
            gather=sweep.gather,
            sum_tile=histogram.sum_tile,
            scan_part=histogram.scan_part,
        )

    def grow(self) -> None:
        """Grow the tree that the grower has started, and add its values to the scores."""
        self._team.wake()
        while not _grow.call(self.held.address):
            self._team.wake()


class _Trees(Struct):
    addresses: Span[int]  # of `Shards`; 0 once its tree is complete
    grow: int


class SideBySide:
    """A tree for each thread, grown alone. Nothing passes between threads, which beats sharing out one tree."""

    def __init__(self, members: list[LocalShards], team: Team) -> None:
        self.members, self._team = members, team
        self._all = np.array([member.held.address for member in members])
        self._unfinished = self._all.copy()
        self._trees = _Trees(addresses=self._unfinished, grow=_grow)

    def grow(self) -> None:
        self._unfinished[:] = self._all
        while self._unfinished.any():
            self._team.run(_grow_alone, self._trees, len(self.members))


@kernel
def _grow_alone(trees: _Trees, index: int, thread: int) -> None:
    if trees.addresses[index] and invoke(trees.grow, trees.addresses[index]):
        trees.addresses[index] = 0


def _choose_kernels(sweeps: np.ndarray, packs: bool) -> None:
    for each in sweeps:
        is_listed, n_lanes = each["is_listed"], int(each["n_lanes"])
        each["add_tile"] = (listed.add_listed if is_listed else sweep.add_word if n_lanes else sweep.add_wide).address
        each["scan"] = (listed.scan_listed if is_listed else histogram.scan_sweep).address
        if n_lanes:
            shape = n_lanes, int(each["row_words"])
            each["add_cells"] = sweep.add_cells(*shape, False).address
            each["add_packed_cells"] = sweep.add_cells(*shape, packs).address


def _describe_columns(codes: Codes) -> dict[str, np.ndarray]:
    columns = np.zeros(len(codes.bins), Column.dtype)
    columns["is_wide"], columns["is_listed"] = codes.is_wide, codes.is_listed
    columns["start"] = codes.position * codes.n_rows
    if codes.listed is None:
        return {"columns": columns}
    stored, is_listed = codes.listed.differences, codes.is_listed
    columns["start"][is_listed], columns["stop"][is_listed] = stored.indptr[:-1], stored.indptr[1:]
    columns["usual_code"][is_listed] = codes.listed.usual_codes
    return {"columns": columns, "listed_rows": stored.indices.astype(np.int32), "listed_codes": stored.data}


def _make_shards(n_training: int, n_rows: int, n_shards: int, n_nodes: int) -> list[Shard]:
    training = itertools.pairwise(n_training * shard // n_shards for shard in range(n_shards + 1))
    validation = itertools.pairwise(
        n_training + (n_rows - n_training) * shard // n_shards for shard in range(n_shards + 1)
    )
    orders, shards = zeros(n_rows, np.int32), []
    for (first, stop), (first_validation, stop_validation) in zip(training, validation, strict=True):
        order, orders = np.split(orders, [stop - first + stop_validation - first_validation])
        shards.append(
            Shard(
                first_training=first,
                stop_training=stop,
                first_validation=first_validation,
                stop_validation=stop_validation,
                order=order,
                segments=zeros(n_nodes, Segment.dtype),
                passengers=zeros(n_nodes, Segment.dtype),
            )
        )
    return shards


def _make_scratch(grower: Grower, layout: Layout, longest_shard: int, n_rows: int, tile_rows: int) -> Scratch:
    n_outputs = grower.settings.n_outputs
    most_cells = max(int(layout.features["n_cells"].max()), BYTE_CODES)

    def cells(length: int) -> np.ndarray:
        return zeros((n_outputs * length, 2), np.int64)

    search = scan.Search(
        growth=grower.growth,
        best_cut=scan.best_bounded_cut if grower.settings.has_bounds else scan.best_free_cut,
        offer_best_cut=scan.offer_best_cut,
        search_category=search_category if layout.features["is_category"].any() else 0,
        candidates=zeros(grower.n_answers, Split.dtype),
        left_sums=cells(grower.n_answers),
        ranks=zeros(MAX_SET_LEVELS + most_cells, np.int64),
        ordered=cells(MAX_SET_LEVELS + N_PAIRS),
    )
    return Scratch(
        search=search,
        rows=zeros(2 * tile_rows, np.int32),
        words=zeros(STRIPE_WORDS * tile_rows, np.int64),
        cells=cells(tile_rows),
        raw=cells(int(layout.sweeps["n_raw_cells"].max())),
        partial=cells(layout.n_raw_cells),
        unkept=cells(2 * (most_cells + N_PAIRS)),
        hands=zeros(longest_shard // 8, np.uint8),
        spare_rows=zeros(longest_shard, np.int32),
        spread=zeros(n_rows * bool(len(layout.list_starts)), np.uint8),
        goes_left=zeros(most_cells, np.uint8),
    )


@kernel
def _grow(held: Shards) -> int:
    """Carry on with the tree. Return 1 when it is complete, or 0 for a pause."""
    growth, crew, context, n_shards = held.growth, held.crew, pointer_of(held), len(held.shards)
    if growth.n_nodes == 0:
        run_tasks(crew, held.plant_shard, context, n_shards)
    n_added = 0
    while n_added < _CELLS_PER_CALL:
        if not invoke(held.advance, growth):
            run_tasks(crew, held.finish_shard, context, n_shards)
            return 1
        run_tasks(crew, held.partition_shard, context, n_shards * growth.n_expanded)
        n_added += _answer(held) * len(held.features) + growth.n_requests * held.n_cells
        _collect(held)
    return 0


@inline
def _answer(held: Shards) -> int:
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
        held.n_tiles = crew.size * greater(n_tiles, (n_rows - 1) // (_TILE_ROWS * crew.size) + 1)
        run_tasks(crew, held.sum_tile, context, held.n_tiles)
        run_tasks(crew, held.scan_part, context, n_parts)
    held.large_request = NONE
    run_tasks(crew, held.scan_part, context, n_parts * growth.n_requests * lesser(n_small, 1))
    return n_summed


@inline
def _collect(held: Shards) -> None:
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
