"""The holder of rows in this process: the memory that the CPU's kernels grow trees in."""

from dataclasses import dataclass

import numpy as np

from stagewise.data.codes import Codes
from stagewise.runtime.hashing import HASH_RANGE
from stagewise.runtime.memory import Structs, zeros
from stagewise.runtime.team import Team
from stagewise.trees import classes, direct, histogram, level_scan, partition, sweep, tiles
from stagewise.trees.equipment import equip, make_scratch, make_shards
from stagewise.trees.grow import advance
from stagewise.trees.grower import Grower, TreeSettings
from stagewise.trees.jobs import Trees, grow_alone, grow_tree, sum_some
from stagewise.trees.layout import Layout
from stagewise.trees.routes import Routes
from stagewise.trees.shards import Pending, Shards
from stagewise.trees.symmetric import advance_level

_CELLS_PER_GATHERED_ROW, MOST_SMALL_ROWS = 4, 4096
_MOST_LEVEL_BYTES = 1 << 32
_MOST_PARTIAL_BYTES = 1 << 22  # of one thread, unless a single node needs more
_MANY_THREADS = 4  # from here on, leaves are evaluated ahead: up to a tenth more rows are summed, for half the waits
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
        sweeps, lanes = equip(layout, packs, search_word, draws)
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
        shards = make_shards(n_training, codes.n_rows, n_shards, grower.n_nodes)
        longest = -(-codes.n_rows // n_shards) + 1
        most_large = _MOST_PARTIAL_BYTES // (16 * n_outputs * layout.n_raw_cells) if team.size > 1 else 1
        most_large = min(max(most_large, 1), len(grower.requests))
        scratches = [make_scratch(grower, layout, longest, codes.n_rows, room, most_large) for _ in range(team.size)]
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
