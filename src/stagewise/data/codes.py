"""The training table as codes: learning the bins and coding every row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stagewise.data.binning import (
    MAX_BINS,
    SAMPLE_ROWS,
    ColumnBins,
    count_levels,
    label_bins,
    number_bins,
    sample_rows,
)
from stagewise.data.coding import TILE, Tile
from stagewise.data.derived_coding import Coding
from stagewise.data.schema import Schema
from stagewise.data.table import Table, on_host
from stagewise.runtime.intrinsics import copy, invoke, lesser
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct, Structs, UInt8, UInt16
from stagewise.runtime.team import Team
from stagewise.runtime.turns import run_in_turns

BYTE_CODES = 256
_ROWS_PER_TASK = 4 * TILE
_FEWEST_ROWS_FOR_GRIDS = 1 << 14  # a small fit would not repay compiling for them
_VALUES_PER_CALL = 1 << 26  # then back to Python, for Ctrl-C


@dataclass(frozen=True)
class ListedCodes:
    """The columns of a sparse table in which few rows differ from one usual code."""

    is_listed: np.ndarray  # by column
    differences: Any  # a SciPy CSC array: each code, exclusive-or its column's usual one
    usual_codes: np.ndarray

    def take(self, rows: np.ndarray) -> "ListedCodes":
        return replace(self, differences=self.differences[rows])


@dataclass(frozen=True)
class Codes:
    """Codes by column: in `narrow` (uint8), or in `wide` (uint16) for a category with many levels."""

    bins: tuple[ColumnBins, ...]
    narrow: np.ndarray
    wide: np.ndarray
    is_wide: np.ndarray
    position: np.ndarray  # of each column, within `narrow`, `wide` or `listed`
    listed: ListedCodes | None = None

    @classmethod
    def allocate(cls, bins: Sequence[ColumnBins], n_rows: int) -> "Codes":
        is_wide = np.array([column.n_codes > BYTE_CODES for column in bins])
        narrow = np.empty((np.count_nonzero(~is_wide), n_rows), np.uint8)
        wide = np.empty((np.count_nonzero(is_wide), n_rows), np.uint16)
        return cls(tuple(bins), narrow, wide, is_wide, np.where(is_wide, np.cumsum(is_wide), np.cumsum(~is_wide)) - 1)

    @property
    def is_listed(self) -> np.ndarray:
        return self.listed.is_listed if self.listed else np.zeros_like(self.is_wide)

    @property
    def n_rows(self) -> int:
        return self.narrow.shape[1]

    def find_constants(self, n_rows: int) -> np.ndarray:
        """Which columns have one code in all of the first rows."""
        is_constant, narrow = np.zeros(len(self.bins), bool), self.narrow[:, :n_rows]
        is_constant[~self.is_wide & ~self.is_listed] = narrow.min(axis=1) == narrow.max(axis=1)
        if self.listed:
            is_constant[self.is_listed] = np.diff(self.listed.differences[:n_rows].indptr) == 0
        return is_constant

    def with_numbers(self, bins: Sequence[ColumnBins], codes: Sequence[np.ndarray]) -> "Codes":
        """With more columns after these."""
        none, positions = np.zeros(len(bins), bool), len(self.narrow) + np.arange(len(bins))
        listed = self.listed and replace(self.listed, is_listed=np.append(self.is_listed, none))
        narrow, is_wide = np.vstack([self.narrow, *codes]), np.append(self.is_wide, none)
        return Codes((*self.bins, *bins), narrow, self.wide, is_wide, np.append(self.position, positions), listed)

    def column(self, index: int) -> np.ndarray:
        return (self.wide if self.is_wide[index] else self.narrow)[self.position[index]]

    def take(self, rows: np.ndarray) -> "Codes":
        narrow, wide = (np.empty((len(each), len(rows)), each.dtype) for each in (self.narrow, self.wide))
        for column, taken in zip([*self.narrow, *self.wide], [*narrow, *wide], strict=True):  # apart, for Ctrl-C
            taken[:] = column.take(rows)
        return replace(self, narrow=narrow, wide=wide, listed=self.listed and self.listed.take(rows))


class BinLearner:
    """The bins of a training table. Those of a number come from a sample, which the coding of all rows checks."""

    def __init__(
        self,
        schema: Schema,
        training: Table,
        max_bins: int,
        min_level_rows: int,
        team: Team,
        kept: Sequence[ColumnBins] | None = None,
    ) -> None:
        self._schema, self._training, self._team = schema, training, team
        self._max_bins, self._min_level_rows = max_bins, min_level_rows
        rows = sample_rows(training.n_rows)
        learned = [(bins, None) for bins in kept] if kept else self._learn(range(len(schema)), rows)
        self.bins, distinct = zip(*learned, strict=True)
        self._distinct = distinct if training.n_rows > SAMPLE_ROWS else ()

    def _learn(self, columns: Sequence[int], rows: np.ndarray | slice) -> list[tuple[ColumnBins, np.ndarray | None]]:
        def learn(index: int) -> tuple[ColumnBins, np.ndarray | None]:
            column, described = self._training.column(index), self._schema.columns[index]
            if described.is_category:
                counts = count_levels(column, len(described.labels))
                return label_bins(counts, described.order, self._max_bins, self._min_level_rows), None
            # NumPy's vector sorts are for floats and wide integers.
            values = on_host(column[rows]).astype(np.result_type(column.dtype, np.float32), copy=False)
            return number_bins(np.sort(values), self._max_bins)

        # A card's work stays on the caller's thread, whose current stream orders it.
        return list(map(learn, columns)) if self._training.is_on_card else self._team.map(learn, columns)

    def expected_values(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's start in the second array, or -1; and by code, the one value that the sample had in its bin."""
        checked = {index: values for index, values in enumerate(self._distinct) if values is not None}
        starts, expected = np.full(len(self.bins), -1, np.int64), np.full((len(checked), MAX_BINS + 1), np.nan)
        for place, (index, values) in enumerate(checked.items()):
            expected[place, 1 : len(values) + 1], starts[index] = values, place * (MAX_BINS + 1)
        return starts, expected

    def relearn(self, columns: Sequence[int]) -> None:
        """These columns have few values, and the sample missed some: look at every row."""
        relearned = dict(zip(columns, self._learn(columns, slice(None)), strict=True))
        self.bins = tuple(relearned[index][0] if index in relearned else old for index, old in enumerate(self.bins))


def bin_and_code(
    schema: Schema,
    tables: Sequence[Table],
    max_bins: int,
    min_level_rows: int,
    team: Team,
    kept: Sequence[ColumnBins] | None = None,
) -> Codes:
    """Learn bins from the first table, unless they are `kept`, and code the rows of all the tables in turn."""
    training = tables[0]
    learner = BinLearner(schema, training, max_bins, min_level_rows, team, kept)
    codes = Codes.allocate(learner.bins, sum(table.n_rows for table in tables))
    every_column = range(len(schema))
    if unsampled := code_rows(codes, training, 0, every_column, team, learner.expected_values()):
        learner.relearn(unsampled)
        codes = replace(codes, bins=learner.bins)
        code_rows(codes, training, 0, unsampled, team)
    first_row = training.n_rows
    for table in tables[1:]:
        code_rows(codes, table, first_row, every_column, team)
        first_row += table.n_rows
    return codes


class _Target(Struct):
    column: int
    start: int  # of the table's first row, in `narrow` or `wide`
    is_wide: bool
    expected_start: int  # in `expected`, or -1
    met_unexpected: bool


class _Job(Struct):
    tiles: Span[Tile]
    code_tile: int
    targets: Span[_Target]
    narrow: Span[UInt8]
    wide: Span[UInt16]
    expected: Span[float]  # by code: the one value that the sample had in that bin
    first_task: int
    n_rows: int


def code_rows(
    codes: Codes,
    table: Table,
    first_row: int,
    columns: Sequence[int],
    team: Team,
    expected_values: tuple[np.ndarray, np.ndarray] | None = None,
) -> list[int]:
    """Code these columns of `table`. Return those with a value that is not among their expected ones."""
    targets = np.zeros(len(columns), _Target.dtype)
    targets["column"], targets["is_wide"] = columns, codes.is_wide[columns]
    targets["start"] = codes.position[columns] * codes.n_rows + first_row
    targets["expected_start"], expected = expected_values or (-1, np.empty(0))
    coding = Coding(codes.bins, fewest_for_grids=_FEWEST_ROWS_FOR_GRIDS)
    job = _Job(
        tiles=Structs(coding.tiles(table, team.size)),
        code_tile=coding.kernel(table),
        targets=targets,
        narrow=codes.narrow,
        wide=codes.wide,
        expected=expected,
        n_rows=table.n_rows,
    )
    n_at_once = _VALUES_PER_CALL // (_ROWS_PER_TASK * len(columns))
    run_in_turns(team, _code_block, job, -(-table.n_rows // _ROWS_PER_TASK), n_at_once)
    return targets["column"][targets["met_unexpected"]].tolist()


@kernel
def _code_block(job: _Job, task: int, thread: int) -> None:
    tile, first = job.tiles[thread], (job.first_task + task) * _ROWS_PER_TASK
    codes, values = tile.codes, tile.values
    for start in range(first, lesser(first + _ROWS_PER_TASK, job.n_rows), TILE):
        n_rows = lesser(TILE, job.n_rows - start)
        for index in range(len(job.targets)):
            target = job.targets[index]
            invoke(job.code_tile, tile, target.column, start, n_rows)
            if target.is_wide:
                copy(codes[:n_rows], job.wide[target.start + start :])
                continue
            narrow = job.narrow[target.start + start :]
            for row in range(n_rows):
                narrow[row] = codes[row]
            if target.expected_start >= 0:
                expected = job.expected[target.expected_start :]
                for row in range(n_rows):
                    if values[row] != expected[codes[row]] and codes[row]:
                        target.met_unexpected = True
