"""The holder of rows in this process: the memory that the CPU's kernels grow trees in."""

import itertools
from dataclasses import dataclass

import numpy as np

from stagewise.data.codes import BYTE_CODES, Codes
from stagewise.runtime.hashing import HASH_RANGE
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Structs, zeros
from stagewise.runtime.moves import N_PAIRS
from stagewise.runtime.team import Team
from stagewise.trees import classes, direct, histogram, level_scan, listed, partition, scan, sweep, tiles
from stagewise.trees.categories import search_category
from stagewise.trees.grow import advance
from stagewise.trees.grower import Grower, TreeSettings
from stagewise.trees.jobs import Trees, grow_alone, grow_tree, sum_some
from stagewise.trees.layout import STRIPE_WORDS, Layout, cut_into_lanes
from stagewise.trees.routes import Routes
from stagewise.trees.shards import Pending, Scratch, Segment, Shard, Shards
from stagewise.trees.state import MAX_SET_LEVELS, Split
from stagewise.trees.symmetric import advance_level

_CELLS_PER_GATHERED_ROW, MOST_SMALL_ROWS = 4, 4096
_MOST_LEVEL_BYTES = 1 << 32
_MOST_PARTIAL_BYTES = 1 << 22  # of one thread, unless a single node needs more
_MANY_THREADS = 4  # from here on, it pays to evaluate leaves ahead and wait less often
_REACH = 0.5  # leaves further down the queue too often stay leaves
_SHARD_ROWS = 1 << 16  # a shard's scores stay in the L2 cache while its leaves are visited


@dataclass(frozen=True)
class Tuning:
    """Choices that change the time and memory of a fit, and never its model. None chooses by the table."""

    n_shards: int | None = None
    lookahead: int | None = None
    pool_bytes: int = 1 << 29
    small_node_rows: int | None = None
    min_rows_to_keep: int | None = None


class LocalShards:
    """Rows, arranged for growing one tree at a time with the threads of `team`."""

    def __init__(
        self,
        codes: Codes,
        n_training: int,
        layout: Layout,
        settings: TreeSettings,
        team: Team,
        tuning: Tuning,
        n_whole: int | None = None,
    ) -> None:
        """`n_whole` counts all the training rows, if these are only some of them."""
        self._team, n_outputs = team, settings.n_outputs
        packs = settings.unit_hessians and codes.listed is None
        small_node_rows, min_rows_to_keep = _node_sizes(layout, settings, n_training, team, tuning)
        draws = settings.max_features < 1
        is_direct = min_rows_to_keep > 0 and (draws or 2 * settings.min_samples_leaf <= direct.FEW_ROWS)
        search_word = classes.search_word if settings.by_class else direct.search_word if is_direct else None
        sweeps, lanes = _equip(layout, packs, search_word, draws)
        self.grower = grower = Grower(
            settings,
            n_whole or n_training,
            len(codes.bins),
            lookahead=tuning.lookahead or (team.size if team.size >= _MANY_THREADS else 1),
            max_slots=tuning.pool_bytes // (16 * n_outputs * layout.n_cells),
            min_rows_to_keep=min_rows_to_keep,
        )
        if not tuning.lookahead:
            grower.growth.reach = _REACH
        if settings.is_symmetric:
            _refuse_large_levels(grower.n_slots * 16 * n_outputs * layout.n_cells)
            grower.growth.assign(search_level=level_scan.search_level)
        room = sweep.padded(max(tiles.TILE_ROWS, small_node_rows))
        n_shards = tuning.n_shards or team.size * min(max(-(-n_training // (team.size * _SHARD_ROWS)), 1), 8)
        shards = _make_shards(n_training, codes.n_rows, n_shards, grower.n_nodes)
        longest = -(-codes.n_rows // n_shards) + 1
        most_large = _MOST_PARTIAL_BYTES // (16 * n_outputs * layout.n_raw_cells) if team.size > 1 else 1
        most_large = min(max(most_large, 1), len(grower.requests))
        scratches = [_make_scratch(grower, layout, longest, codes.n_rows, room, most_large) for _ in range(team.size)]
        self.held = Shards(
            growth=grower.growth,
            crew=team.crew,
            shards=Structs(shards),
            scratch=Structs(scratches),
            n_rows=codes.n_rows,
            n_training=n_training,
            narrow=codes.narrow,
            wide=codes.wide,
            columns=layout.columns,
            listed_rows=layout.listed_rows,
            listed_codes=layout.listed_codes,
            list_starts=layout.list_starts,
            list_cells=layout.list_cells,
            stripes=layout.stripes,
            features=layout.features,
            sweeps=sweeps,
            lanes=lanes,
            part_starts=layout.part_starts,
            n_cells=layout.n_cells,
            n_raw_cells=layout.n_raw_cells,
            pool=zeros((grower.n_slots, n_outputs * layout.n_cells, 2), np.int64),
            sample_threshold=HASH_RANGE,
            small_node_rows=small_node_rows,
            small=zeros(len(grower.requests), Pending.dtype),
            large=zeros(most_large, Pending.dtype),
            partial_starts=zeros((most_large, team.size), np.int64),
            unit_hessians=settings.unit_hessians,
            packs_large_nodes=packs,
            advance=advance_level if settings.is_symmetric else advance,
            plant_shard=partition.plant_shard,
            partition_shard=partition.partition_shard,
            finish_shard=partition.finish_shard,
            split_segment=partition.split_segment,
            gather=classes.gather if settings.by_class else sweep.gather,
            sum_some=sum_some,
            sum_tile=tiles.sum_tile,
            scan_lane=tiles.scan_lane,
            scan_part=histogram.scan_part,
        )

    def grow(self) -> None:
        """Grow the tree that the grower has started, and add its values to the scores."""
        self._team.wake()
        while not grow_tree.call(self.held.address):
            self._team.wake()

    def plant(self) -> None:
        """Put the rows at the root of a tree that is grown elsewhere."""
        self.grower.nodes["is_partitioned"] = False
        self._team.run(partition.plant_shard, self.held, len(self.held.shards))

    def finish(self, routes: Routes) -> None:
        """End that tree as `grow` does."""
        routes.copy_to(self.grower)
        self.held.first_output = routes.first_output
        self._team.run(partition.finish_shard, self.held, len(self.held.shards))


class SideBySide:
    """A tree for each thread, grown alone. Nothing passes between threads, which beats sharing out one tree."""

    def __init__(self, members: list[LocalShards], team: Team) -> None:
        self.members, self._team = members, team
        self._all = np.array([member.held.address for member in members])
        self._unfinished = self._all.copy()
        self._trees = Trees(addresses=self._unfinished, grow=grow_tree)

    def grow(self) -> None:
        self._unfinished[:] = self._all
        while self._unfinished.any():
            self._team.run(grow_alone, self._trees, len(self.members))


def _refuse_large_levels(n_bytes: int) -> None:
    if n_bytes > _MOST_LEVEL_BYTES:
        raise ValueError(
            f'growth="symmetric" keeps a histogram for each leaf of a level, which here takes {n_bytes / 2**30:,.1f} '
            f"GiB; the limit is {_MOST_LEVEL_BYTES >> 30}. Lower max_depth, max_leaf_nodes or max_bins."
        )


def _node_sizes(layout: Layout, settings: TreeSettings, n_rows: int, team: Team, tuning: Tuning) -> tuple[int, int]:
    """The most rows of a small node, and the fewest of a node whose histogram is kept."""
    if settings.by_class:
        return n_rows, n_rows + 1
    # Sharing out features has every thread gather every row; sharing out rows has them merge every cell.
    worth_gathering = layout.n_raw_cells // _CELLS_PER_GATHERED_ROW if team.size > 1 else MOST_SMALL_ROWS
    small_node_rows = tuning.small_node_rows or min(worth_gathering, MOST_SMALL_ROWS)
    if tuning.min_rows_to_keep is not None:
        return small_node_rows, tuning.min_rows_to_keep
    return small_node_rows, min(direct.most_direct_rows(layout, settings, n_rows), small_node_rows + 1)


def _equip(layout: Layout, packs: bool, search_word: kernel | None, draws: bool) -> tuple[np.ndarray, np.ndarray]:
    """The layout's sweeps and lanes with their kernels. Growers that work side by side share them."""
    if (use := (packs, search_word, draws)) in layout.equipped:
        return layout.equipped[use]
    sweeps = layout.sweeps.copy()
    for each in sweeps:
        is_listed, n_lanes = each["is_listed"], int(each["n_lanes"])
        each["add_tile"] = (listed.add_listed if is_listed else sweep.add_word if n_lanes else sweep.add_wide).address
        each["scan"] = (listed.scan_listed if is_listed else histogram.scan_sweep).address
        if search_word and (n_lanes or (is_listed and draws)):
            each["search_directly"] = (search_word if n_lanes else direct.search_lists).address
        if n_lanes:
            shape = n_lanes, int(each["row_words"])
            each["add_cells"] = sweep.add_cells(*shape, False).address
            each["add_packed_cells"] = sweep.add_cells(*shape, packs).address
    return layout.equipped.setdefault(use, (sweeps, cut_into_lanes(sweeps, layout.features)))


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


def _make_scratch(
    grower: Grower, layout: Layout, longest_shard: int, n_rows: int, tile_rows: int, most_large: int
) -> Scratch:
    n_outputs, by_class = grower.settings.n_outputs, grower.settings.by_class
    most_cells = max(int(layout.features["n_cells"].max()), BYTE_CODES)
    is_symmetric, has_categories = grower.settings.is_symmetric, layout.features["is_category"].any()
    best_unbounded_cut = scan.best_shared_cut if n_outputs > 1 else scan.best_free_cut

    def cells(length: int) -> np.ndarray:
        return zeros((n_outputs * length, 2), np.int64)

    search = scan.Search(
        growth=grower.growth,
        best_cut=scan.best_bounded_cut if grower.settings.has_bounds else best_unbounded_cut,
        offer_best_cut=0 if is_symmetric else scan.offer_best_cut,
        search_category=search_category if has_categories and not is_symmetric else 0,
        n_outputs=n_outputs,
        outputs=np.arange(n_outputs, dtype=np.int64),
        candidates=zeros(grower.n_answers, Split.dtype),
        left_sums=cells(grower.n_answers),
        ranks=zeros(MAX_SET_LEVELS + most_cells, np.int64),
        codes_in_use=zeros(BYTE_CODES, np.uint8),
        places=zeros(n_rows * bool(len(layout.list_starts)), np.int32),
        ordered=cells(MAX_SET_LEVELS + N_PAIRS),
    )
    if is_symmetric:
        search.assign(
            add_gains=level_scan.add_gains(grower.settings.has_bounds or n_outputs > 1),
            search_level_feature=level_scan.search_level_feature,
            search_category=level_scan.search_level_category if has_categories else 0,
            gains=zeros(BYTE_CODES, np.float64),
            pooled=zeros(3 * most_cells, np.float64),
        )
    return Scratch(
        search=search,
        rows=zeros(2 * tile_rows, np.int32),
        words=zeros(STRIPE_WORDS * tile_rows, np.int64),
        cells=zeros((tile_rows, 2), np.int64) if by_class else cells(tile_rows),
        classes=zeros(tile_rows * by_class, np.int32),
        has_class=zeros(n_outputs, np.uint8),
        raw=cells(int(layout.sweeps["n_raw_cells"].max())),
        partials=cells(most_large * layout.n_raw_cells),
        unkept=cells(2 * (most_cells + N_PAIRS)),
        sides=zeros(longest_shard // 32 + 1, np.int64),
        spare_rows=zeros(longest_shard, np.int32),
        spread=zeros(n_rows * bool(len(layout.list_starts)), np.uint8),
        goes_left=zeros(most_cells, np.uint8),
    )
