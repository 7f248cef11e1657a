"""Growing a tree on rows that lie in several blocks. Each sums a batch of nodes, and one place searches the totals.

Both sides are `LocalShards`: one with rows and no search, the other with a search and no rows. Their histograms have
the features in the table's order, whatever lanes a block has bundled them into.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.codes import Codes
from stagewise.runtime.intrinsics import copy, invoke, pointer_of
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Pair, Span, Struct, Structs, UInt8, zeros
from stagewise.runtime.team import Team, run_tasks
from stagewise.trees.grow import advance
from stagewise.trees.grower import TreeSettings
from stagewise.trees.histogram import kept_cells, search_both
from stagewise.trees.jobs import answer_requests, collect_answers
from stagewise.trees.layout import Layout, lay_out
from stagewise.trees.local import LocalShards, Tuning
from stagewise.trees.routes import Forks
from stagewise.trees.shards import Shards
from stagewise.trees.state import NONE
from stagewise.trees.symmetric import advance_level

_LOOKAHEAD, _LEAVES_PER_LOOK = 4, 4  # the least; a large tree looks further


class Batch(NamedTuple):
    """Move the rows of the `forks` to their children, then sum the `nodes`."""

    forks: Forks
    nodes: np.ndarray


class Cells(NamedTuple):
    """A batch's cumulative histograms, without empty cells or the features that the round leaves out."""

    changes: np.ndarray  # a bit for each cell: whether it differs from the one before
    values: np.ndarray  # those that do


class _Wire(Struct):
    held: Shards
    n_nodes: int
    cells: Span[Pair]
    is_wanted: Span[UInt8]  # by cell of one node
    changes: Span[UInt8]
    values: Span[Pair]


def batched(tuning: Tuning, settings: TreeSettings, bins: tuple[ColumnBins, ...], n_rows: int) -> Tuning:
    """The tuning of both sides. The pool always has room for a batch."""
    node_bytes = 16 * settings.n_outputs * sum(each.n_codes for each in bins)
    lookahead = tuning.lookahead or max(settings.most_leaves(n_rows) // _LEAVES_PER_LOOK, _LOOKAHEAD)
    lookahead = max(min(lookahead, tuning.pool_bytes // (8 * node_bytes)), 1)
    return replace(tuning, lookahead=lookahead, pool_bytes=max(tuning.pool_bytes, 2 * node_bytes), min_rows_to_keep=0)


def in_table_order(layout: Layout) -> Layout:
    features = layout.features.copy()
    order = np.argsort(features["index"])
    features["cell_start"][order] = np.cumsum(features["n_cells"][order]) - features["n_cells"][order]
    return replace(layout, features=features)


class Summer:
    """A block's side."""

    def __init__(self, shards: LocalShards, bins: tuple[ColumnBins, ...], team: Team) -> None:
        self._shards, self._grower, self._team = shards, shards.grower, team
        self._widths = self._grower.settings.n_outputs * np.array([each.n_codes for each in bins])
        self._grower.growth.search_level = 1  # as under symmetric growth, no node is searched as it is summed
        self._pool = cast(np.ndarray, shards.held.pool).reshape(-1, 2)
        self._changes = np.zeros(len(self._grower.requests) * self._widths.sum(), np.uint8)
        self._wire = _Wire(held=shards.held, cells=self._pool, changes=self._changes)

    def take_turns_with(self, other: "Summer") -> None:
        """Work in its memory. Each block's own would add up to megabytes a block, and be cold at every visit."""
        held, lender = self._shards.held, other._shards.held
        scratches = cast(Structs, held.scratch)
        for own, lent in zip(scratches, cast(Structs, lender.scratch), strict=True):
            own.partials = max(lent.partials, own.partials, key=len)
        self._pool = other._pool
        held.assign(pool=lender.pool, scratch=Structs(scratches))
        self._wire.assign(cells=self._pool)

    def plant(self, rounders: np.ndarray, round_features: np.ndarray) -> None:
        self._grower.rounders[:], self._grower.round_features[:] = rounders, round_features
        self._wire.assign(is_wanted=round_features.repeat(self._widths))
        self._shards.plant()

    def sum(self, batch: Batch) -> Cells:
        """The answer lies in the pool, and holds until the next batch."""
        grower, (forks, nodes), n_cells = self._grower, batch, len(batch.nodes) * self._widths.sum()
        forks.copy_to(grower)
        grower.nodes["is_partitioned"][forks.nodes], grower.nodes["slot"][nodes] = True, np.arange(len(nodes))
        grower.expanded[: len(forks.nodes)] = forks.nodes
        grower.requests["node"][: len(nodes)], grower.requests["sibling"] = nodes, NONE
        grower.growth.assign(n_expanded=len(forks.nodes), n_requests=len(nodes))
        self._wire.n_nodes = len(nodes)
        self._team.wake()
        n_values = _sum_batch.call(self._wire.address)
        return Cells(np.packbits(self._changes[:n_cells]), self._pool[:n_values])


@kernel
def _sum_batch(wire: _Wire) -> int:
    held, n_values, last = wire.held, 0, Pair(0, 0)
    run_tasks(held.crew, held.partition_shard, pointer_of(held), len(held.shards) * held.growth.n_expanded)
    answer_requests(held)
    is_wanted, values = wire.is_wanted, wire.cells
    for node in range(wire.n_nodes):
        cells, changes = wire.cells[node * len(is_wanted) :], wire.changes[node * len(is_wanted) :]
        for index in range(len(is_wanted)):
            cell = values[n_values] = cells[index] if is_wanted[index] else last
            change = changes[index] = ((cell[0] ^ last[0]) | (cell[1] ^ last[1])) != 0
            n_values, last = n_values + change, cell
    return n_values


class Searcher:
    """The side that has the grower."""

    def __init__(
        self, bins: tuple[ColumnBins, ...], n_rows: int, settings: TreeSettings, team: Team, tuning: Tuning
    ) -> None:
        codes, self._team = Codes.allocate(bins, 0), team
        layout = in_table_order(lay_out(codes, 0, team))
        self._shards = LocalShards(codes, 0, layout, settings, team, tuning, n_rows)
        self.grower, self._advance = self._shards.grower, advance_level if settings.is_symmetric else advance
        self._totals = zeros((len(self.grower.requests), settings.n_outputs * layout.n_cells, 2), np.int64)
        self._wire = _Wire(held=self._shards.held, cells=self._totals)

    def next_batch(self) -> Batch | None:
        """None once the tree is complete."""
        grower = self.grower
        if not self._advance.call(grower.growth.address):
            return None
        nodes = grower.requests["node"][: grower.growth.n_requests].copy()
        self._totals[: len(nodes)] = 0
        return Batch(Forks.of(grower, grower.expanded[: grower.growth.n_expanded]), nodes)

    def add(self, cells: Cells) -> None:
        n_cells = self.grower.growth.n_requests * self._totals.shape[1]
        self._wire.assign(changes=np.unpackbits(cells.changes, count=n_cells), values=cells.values)
        _add_cells.call(self._wire.address)

    def search(self) -> None:
        """Answer the batch from what has been added."""
        self._team.wake()
        _search_batch.call(self._wire.address, _search_part.address)


@kernel
def _add_cells(wire: _Wire) -> None:
    changes, values, totals, n_used = wire.changes, wire.values, wire.cells, 0
    for index in range(len(changes)):
        n_used += changes[index]
        if n_used:
            totals[index] += values[n_used - 1]


@kernel
def _search_part(wire: _Wire, task: int, thread: int) -> None:
    held, growth = wire.held, wire.held.growth
    scratch, part, n_outputs = held.scratch[thread], task // growth.n_requests, growth.rules.n_outputs
    request = task - part * growth.n_requests
    first, last = held.sweeps[held.part_starts[part]], held.sweeps[held.part_starts[part + 1] - 1]
    for place in range(first.first_feature, last.stop_feature):
        feature = held.features[place]
        if growth.round_features[feature.index]:
            own = kept_cells(held, growth.requests[request].node, feature, scratch.unkept)
            total = wire.cells[(request * held.n_cells + feature.cell_start) * n_outputs :]
            copy(total[: feature.n_cells * n_outputs], own)
            search_both(held, scratch, feature, request, own)


@kernel
def _search_batch(wire: _Wire, search_part: int) -> None:
    held = wire.held
    run_tasks(held.crew, search_part, pointer_of(wire), (len(held.part_starts) - 1) * held.growth.n_requests)
    if held.growth.search_level:
        invoke(held.growth.search_level, held)
    else:
        collect_answers(held)
