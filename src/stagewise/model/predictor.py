"""Running a program over a table: on the team for a batch, and with nothing to set up for a few rows."""

import threading
from collections.abc import Sequence

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.coding import TILE
from stagewise.data.derived import Derived
from stagewise.data.derived_coding import Coding
from stagewise.data.table import SparseColumns, Table
from stagewise.model.pieces import MOST_LEAVES, cut_into_pieces
from stagewise.model.program import GROUP, make_program
from stagewise.model.scoring import (
    MAX_REPLAYED_LEAVES,
    N_WALKERS,
    Bench,
    Scoring,
    Walker,
    replay_terms,
    score_tile,
    walk_terms,
)
from stagewise.runtime.lazy import cached_property
from stagewise.runtime.memory import Structs, zeros
from stagewise.runtime.team import Team, count_threads
from stagewise.trees.tree import Tree

_MOST_WALKED_ROWS = 8  # replaying a tile costs as much as walking about this many rows
_STANDING_VALUES = 1 << 16  # the most that a thread keeps room for between calls
_MOST_STANDING_ROWS = 8 * TILE
_ROWS_FOR_PIECES = 16 * TILE  # that repay cutting large trees up
_TERMS_PER_THREAD = 1 << 20  # rows x terms: about a millisecond, which repays starting a thread
_TERMS_PER_CALL = 1 << 26  # then back to Python, for Ctrl-C
_LARGE_TREE_TERMS = 32  # that cost as much as walking a tree too large to replay
_MOST_TILES, _MOST_BLOCK_BYTES = 129, 1 << 24  # walked together. Not a power of two, or views would share cache sets.


class Predictor:
    """Safe to share between threads: each has its own buffers."""

    def __init__(
        self, bins: Sequence[ColumnBins], init: np.ndarray, trees: Sequence[Tree], derived: Sequence[Derived] = ()
    ) -> None:
        self._coding, self._program = Coding(bins, derived), make_program(bins, init, trees)
        self._n_columns, self._n_outputs, self._n_trees = len(bins) - len(derived), len(init), len(trees)
        self._given, self._most_leaves = (bins, init, trees, derived), max((len(t.values) for t in trees), default=1)
        self._can_replay = self._most_leaves <= MAX_REPLAYED_LEAVES
        self._standing, self._most_tiles = threading.local(), _MOST_TILES
        self._row_cost = len(self._program.terms) + 2 * len(self._program.views) + 1
        self._row_cost += 0 if self._can_replay else _LARGE_TREE_TERMS * self._n_trees
        n_alone = min(_MOST_STANDING_ROWS, 2 * _TERMS_PER_THREAD // self._row_cost) if self._can_replay else 0
        self._standing_rows = max(min(max(n_alone, TILE), _STANDING_VALUES // max(self._n_columns, len(init))), 1)

    def scores(self, table: Table, n_jobs: int | None) -> np.ndarray:
        """Raw scores, rows x outputs."""
        n_rows = table.n_rows
        if not 0 < n_rows <= self._standing_rows or type(table.values) is SparseColumns:
            predictor = self if self._can_replay or n_rows < _ROWS_FOR_PIECES else self._in_pieces or self
            return predictor._run(table, n_jobs, np.empty(0, np.int32))
        name = "walking" if n_rows <= _MOST_WALKED_ROWS else "tile" if n_rows <= TILE else "tiles"
        job, values, scores = getattr(self._standing, name, None) or self._stand_by(name)
        if type(table.values) is list:
            for index, column in enumerate(table.values):
                values[:n_rows, index] = column
        else:
            values[:n_rows] = table.values
        job.record["stop_row"] = n_rows
        for tile in range(-(-n_rows // TILE)):
            score_tile.call(job.address, tile, 0)
        return scores[:n_rows].copy()

    def leaves(self, table: Table, n_jobs: int | None) -> np.ndarray:
        """The leaf that each row reaches, trees x rows."""
        leaves = np.empty((self._n_trees, table.n_rows), np.int32)
        self._run(table, n_jobs, leaves)
        return leaves

    @cached_property
    def _in_pieces(self) -> "Predictor | None":
        """For the same scores from trees that can be replayed, if that is quicker than walking these."""
        if self._most_leaves > MOST_LEAVES:
            return None
        bins, init, trees, derived = self._given
        predictor = Predictor(bins, init, [piece for tree in trees for piece in cut_into_pieces(tree)], derived)
        return predictor if predictor._can_replay else None

    def _stand_by(self, name: str) -> tuple[Scoring, np.ndarray, np.ndarray]:
        n_rows = min(
            {"walking": _MOST_WALKED_ROWS, "tile": TILE, "tiles": _MOST_STANDING_ROWS}[name], self._standing_rows
        )
        values, scores = np.empty((n_rows, self._n_columns)), np.empty((n_rows, self._n_outputs))
        job = self._make_job(Table(n_rows, values), 1, scores, replays=name != "walking")
        setattr(self._standing, name, (job, values, scores))
        return job, values, scores

    def _run(self, table: Table, n_jobs: int | None, leaves: np.ndarray) -> np.ndarray:
        scores, row_cost = np.empty((table.n_rows, self._n_outputs)), self._row_cost
        n_useful = min(table.n_rows * row_cost // _TERMS_PER_THREAD, table.n_rows // TILE)
        with Team(min(count_threads(n_jobs), n_useful) if n_useful > 1 else 1) as team:
            per_call = max(_TERMS_PER_CALL // (row_cost * TILE), 1)
            n_fitting = _MOST_BLOCK_BYTES // (TILE * (len(self._program.views) + 8 * self._n_outputs))
            n_together = min(self._most_tiles, n_fitting, per_call, table.n_rows // (TILE * team.size))
            block = TILE * (1 if self._can_replay else max(n_together, 1))
            job = self._make_job(table, team.size, scores, replays=True, block=block)
            job.assign(leaves=leaves, stop_row=table.n_rows)
            n_blocks = team.size * (per_call * TILE // block)
            for first_row in range(0, table.n_rows, n_blocks * block):
                job.first_row = first_row
                team.run(score_tile, job, min(n_blocks, -(-(table.n_rows - first_row) // block)))
        return scores

    def _make_job(
        self, table: Table, n_threads: int, scores: np.ndarray, *, replays: bool, block: int = TILE
    ) -> Scoring:
        replays &= self._can_replay
        stride = TILE if replays else min(table.n_rows, block)
        benches = [
            Bench(
                tile=tile,
                stride=stride,
                bytes=zeros(max(len(self._program.views), 1) * stride, np.int8),  # sliced even if no tree splits
                totals=zeros(self._n_outputs * stride, np.float64),
                leaves=zeros(GROUP * TILE, np.uint8),
                walkers=np.empty(N_WALKERS, Walker.dtype),
                reached=np.empty(N_WALKERS, np.int32),
                thread=thread,
            )
            for thread, tile in enumerate(self._coding.tiles(table, n_threads))
        ]
        job = Scoring(program=self._program, benches=Structs(benches), code_tile=self._coding.kernel(table))
        job.assign(scores=scores)
        self._equip(job, table, n_threads, replays)
        return job

    def _equip(self, job: Scoring, table: Table, n_threads: int, replays: bool) -> None:
        """Give the job its way of adding up the trees."""
        job.assign(add_terms=replay_terms if replays else walk_terms)
