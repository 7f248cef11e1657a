"""The codes of a table in parts. They are only described here, and made block by block where the rows are."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from stagewise.data.binning import ColumnBins, label_bins, number_bins, spaced_rows
from stagewise.data.codes import BYTE_CODES, Codes, code_rows
from stagewise.data.coding import code_numbers
from stagewise.data.derived import Formula, evaluate
from stagewise.data.schema import Schema
from stagewise.data.sources import Source
from stagewise.data.spread_table import SpreadTable
from stagewise.data.table import FIRST_LABEL, Table, columns_at
from stagewise.runtime.team import Team

Counts = tuple[np.ndarray, np.ndarray]  # distinct values, ascending with any NaN last, and the rows that have each


class Piece(NamedTuple):
    """Some rows of one part, which are neighbours among the codes."""

    places: slice
    rows: np.ndarray | None  # within the part; None for all


Pieces = dict[int, list[Piece]]  # by part of one table


@dataclass(frozen=True, eq=False)
class SpreadCodes:
    """Like `Codes`. Row numbers run through the tables in turn."""

    schema: Schema
    tables: Sequence[SpreadTable]
    bins: tuple[ColumnBins, ...]
    constants: np.ndarray | None = None  # by column: whether the first table has one code
    rows: np.ndarray | None = None  # None for all
    extra: tuple[Formula | np.ndarray, ...] = ()  # for each feature after the columns: a formula, or every row's code

    @property
    def n_rows(self) -> int:
        return sum(table.n_rows for table in self.tables) if self.rows is None else len(self.rows)

    def find_constants(self, n_rows: int) -> np.ndarray | None:
        return self.constants

    def take(self, rows: np.ndarray) -> Self:
        assert self.rows is None
        return replace(self, rows=rows)

    def with_numbers(self, bins: Sequence[ColumnBins], codes: Sequence[Formula | np.ndarray]) -> Self:
        return replace(self, bins=(*self.bins, *bins), extra=tuple(codes))

    def pieces(self, n_training: int) -> list[Pieces]:
        """By table. The training rows must ascend, and so must the others."""
        found: list[Pieces] = [{} for _ in self.tables]
        first_row = 0
        for own, table in zip(found, self.tables, strict=True):
            for first_place, rows in self._stretches(n_training, first_row, table.n_rows):
                for part, (places, within) in table.values.locate(table.among_parts(rows)).items():
                    places = slice(first_place + places.start, first_place + places.stop)
                    own.setdefault(part, []).append(Piece(places, within))
            first_row += table.n_rows
        return [dict(sorted(own.items())) for own in found]

    def _stretches(self, n_training: int, first_row: int, n_rows: int) -> Iterator[tuple[int, np.ndarray | None]]:
        """One table's rows among the training rows and among the others: where they start, and which they are."""
        if self.rows is None:
            yield first_row, None
            return
        for first_place, rows in zip((0, n_training), np.split(self.rows, [n_training]), strict=True):
            start, stop = rows.searchsorted([first_row, first_row + n_rows]).tolist()
            yield first_place + start, rows[start:stop] - first_row

    def coding(self, pieces: Sequence[list[Piece]]) -> tuple["BlockCoding", list[slice]]:
        """For a block of these parts' pieces; and where its rows are among all, in its order."""
        places = sorted((piece.places for own in pieces for piece in own), key=lambda each: each.start)
        lengths = [each.stop - each.start for each in places]
        firsts = dict(zip((each.start for each in places), np.cumsum([0, *lengths]).tolist(), strict=False))
        placed = [[(firsts[piece.places.start], piece.rows) for piece in own] for own in pieces]
        extra = [join_places(each, places) if isinstance(each, np.ndarray) else each for each in self.extra]
        return BlockCoding(self.schema, self.bins, extra, placed, sum(lengths)), places

    def of_sample(self, team: Team) -> Codes:
        """In memory, for few rows in any order."""
        assert self.rows is not None
        table = Table(self.n_rows, columns_at(self.tables, range(len(self.schema)), self.rows))
        return BlockCoding(self.schema, self.bins, self.extra, [], self.n_rows).code_tables([(0, table)], team)


class BlockCoding(NamedTuple):
    schema: Schema
    bins: tuple[ColumnBins, ...]
    extra: Sequence[Formula | np.ndarray]
    pieces: list[list[tuple[int, np.ndarray | None]]]  # by part: each one's first row in the block, and its rows
    n_rows: int

    def code(self, sources: Iterable[Source], team: Team) -> Codes:
        pairs = zip(self.pieces, sources, strict=True)
        return self.code_tables(
            ((first, self.schema.read_rows(source, rows, "the model")) for own, source in pairs for first, rows in own),
            team,
        )

    def code_tables(self, tables: Iterable[tuple[int, Table]], team: Team) -> Codes:
        codes, n_columns = Codes.allocate(self.bins, self.n_rows), len(self.schema)
        for first, table in tables:
            code_rows(codes, table, first, range(n_columns), team)
            rows = slice(first, first + table.n_rows)
            for index, each in enumerate(self.extra, n_columns):
                if isinstance(each, np.ndarray):
                    codes.column(index)[rows] = each[rows]
                else:
                    values = evaluate(each, [table.column(source) for source in each.columns])
                    codes.column(index)[rows] = code_numbers(self.bins[index], values)
        return codes


def join_places(values: np.ndarray, places: Sequence[slice]) -> np.ndarray:
    """The values at these places in turn: a view, if they follow each other."""
    if all(one.stop == other.start for one, other in pairwise(places)):
        return values[places[0].start : places[-1].stop]
    return np.concatenate([values[each] for each in places])


def bin_spread(
    schema: Schema,
    tables: Sequence[SpreadTable],
    max_bins: int,
    min_level_rows: int,
    kept: Sequence[ColumnBins] | None = None,
) -> SpreadCodes:
    """The bins that `BinLearner` would learn from the first table, unless they are `kept`."""
    if kept:
        return SpreadCodes(schema, tables, tuple(kept))
    training, constants = tables[0], np.zeros(len(schema), bool)
    sample = training.take(spaced_rows(training.n_rows))
    learned = {
        index: number_bins(np.sort(sample.column(index).astype(np.float64)), max_bins)
        for index, column in enumerate(schema)
        if not column.is_category
    }
    bins = {index: own for index, (own, _) in learned.items()}
    few_valued = [index for index in range(len(schema)) if index not in learned or learned[index][1] is not None]
    for index, (values, counts) in zip(few_valued, _count_values(training, few_valued), strict=True):
        if (column := schema.columns[index]).is_category:
            by_level = np.bincount(values.astype(np.intp), counts, len(column.labels) + FIRST_LABEL).astype(np.int64)
            bins[index] = label_bins(by_level, column.order, max_bins, min_level_rows)
            constants[index] = bins[index].n_codes <= BYTE_CODES and np.ptp(bins[index].table[by_level > 0]) == 0
            continue
        if not np.isin(values[values == values], learned[index][1]).all():  # type: ignore[arg-type]
            bins[index] = number_bins(values.copy(), max_bins, counts=counts)[0]
        constants[index] = np.ptp(code_numbers(bins[index], values)) == 0
    return SpreadCodes(schema, tables, tuple(bins[index] for index in range(len(schema))), constants)


def _count_values(table: SpreadTable, columns: Sequence[int]) -> list[Counts]:
    merged = [(np.empty(0), np.empty(0, np.int64))] * len(columns)
    for found in table.map(_count_part, columns) if columns else ():
        merged = list(map(_merge, merged, found))
    return merged


def _count_part(table: Table) -> list[Counts]:
    widened = (each.astype(np.result_type(each.dtype, np.float32), copy=False) for each in table.values)  # type: ignore[union-attr]
    return [np.unique(each, return_counts=True) for each in widened]  # NumPy's vector sorts are for floats


def _merge(one: Counts, other: Counts) -> Counts:
    values, places = np.unique(np.concatenate([one[0], other[0]]), return_inverse=True)
    return values, np.bincount(places, np.concatenate([one[1], other[1]])).astype(np.int64)
