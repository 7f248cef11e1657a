"""Binning and coding a sparse training table, to the same bins and codes as its dense copy."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from stagewise.data.binning import ColumnBins, category_bins, count_levels, number_bins, sample_rows
from stagewise.data.codes import BYTE_CODES, Codes, ListedCodes
from stagewise.data.coding import TILE, Coder, Tile, make_coder, make_tiles
from stagewise.data.schema import Schema
from stagewise.data.table import SparseColumns, Table
from stagewise.runtime.intrinsics import copy, invoke, lesser
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct, UInt16

# A listed entry costs as much as about eight lanes of a dense row, and a lane holds eight bits of codes.
_ROWS_PER_BIT = 64
_COLUMNS_PER_CALL = 256  # then back to Python, for Ctrl-C


def bin_and_code_sparse(
    schema: Schema, tables: Sequence[Table], max_bins: int, min_level_rows: int, kept: Sequence[ColumnBins] | None
) -> Codes:
    training = tables[0].values
    assert isinstance(training, SparseColumns)
    bins = tuple(kept or _learn(schema, training, max_bins, min_level_rows))
    is_category, n_codes = np.array([(column.is_category, column.n_codes) for column in bins]).T
    is_wide, n_bits = n_codes > BYTE_CODES, np.log2(np.maximum(n_codes - 1, 2))
    is_listed = (np.diff(training.starts) * _ROWS_PER_BIT < training.n_rows * n_bits) & (is_category == 0)
    is_narrow, first_rows = ~is_wide & ~is_listed, np.cumsum([0, *(table.n_rows for table in tables)]).tolist()
    position = np.select([is_wide, is_listed], [np.cumsum(is_wide), np.cumsum(is_listed)], np.cumsum(is_narrow)) - 1
    narrow = np.empty((np.count_nonzero(is_narrow), first_rows[-1]), np.uint8)
    wide = np.empty((np.count_nonzero(is_wide), first_rows[-1]), np.uint16)

    coder, differences, usual_codes = make_coder(bins), [], None
    for table, first in zip(tables, first_rows, strict=False):
        own = _as_sparse(table, len(bins))
        codes, fill_codes = _code_stored(coder, own)
        for index in np.flatnonzero(~is_listed).tolist():
            column = (wide if is_wide[index] else narrow)[position[index], first : first + own.n_rows]
            stored = slice(own.starts[index], own.starts[index + 1])
            column[:] = fill_codes[index]
            column[own.rows[stored]] = codes[stored]
        usual_codes = fill_codes if usual_codes is None else usual_codes
        changes = (codes ^ np.repeat(usual_codes, np.diff(own.starts))).astype(np.uint8)
        differences.append(sparse.csc_array((changes, own.rows, own.starts), (own.n_rows, len(bins)))[:, is_listed])
    listed = sparse.vstack(differences, "csc") if len(differences) > 1 else differences[0]
    listed.eliminate_zeros()
    assert usual_codes is not None
    listed_codes = ListedCodes(is_listed, listed, usual_codes[is_listed].astype(np.int64))
    return Codes(bins, narrow, wide, is_wide, position, listed_codes)


def _as_sparse(table: Table, n_columns: int) -> SparseColumns:
    """Validation rows may come dense."""
    if isinstance(table.values, SparseColumns):
        return table.values
    rows = [np.flatnonzero(table.column(index)) for index in range(n_columns)]
    values = np.concatenate([table.column(index)[own] for index, own in enumerate(rows)], dtype=np.float64)
    starts = np.cumsum([0, *map(len, rows)])
    return SparseColumns(table.n_rows, starts, np.concatenate(rows, dtype=np.int32), values, np.zeros(n_columns))


def _code_stored(coder: Coder, columns: SparseColumns) -> tuple[np.ndarray, np.ndarray]:
    """The codes of the stored values, and of each column's fill."""
    [tile] = make_tiles(coder, Table(columns.n_rows, columns), 1)
    codes, fill_codes = np.empty(len(columns.values), np.uint16), np.empty(len(columns.fills), np.uint16)
    job = _StoredCodes(tile=tile, codes=codes, fill_codes=fill_codes)
    for first in range(0, len(fill_codes), _COLUMNS_PER_CALL):
        _code_columns.call(job.address, first, min(first + _COLUMNS_PER_CALL, len(fill_codes)))
    return codes, fill_codes


class _StoredCodes(Struct):
    tile: Tile
    codes: Span[UInt16]
    fill_codes: Span[UInt16]


@kernel
def _code_columns(job: _StoredCodes, first: int, stop: int) -> None:
    tile, stored = job.tile, job.tile.stored
    for column in range(first, stop):
        tile.values[0] = stored.fills[column]
        invoke(stored.code_tile, tile, column, 0, 1)
        job.fill_codes[column] = tile.codes[0]
        for start in range(stored.starts[column], stored.starts[column + 1], TILE):
            n_values = lesser(TILE, stored.starts[column + 1] - start)
            copy(stored.values[start : start + n_values], tile.values)
            invoke(stored.code_tile, tile, column, 0, n_values)
            copy(tile.codes[:n_values], job.codes[start:])


def _learn(schema: Schema, training: SparseColumns, max_bins: int, min_level_rows: int) -> list[ColumnBins]:
    is_sampled = np.zeros(training.n_rows, bool)
    is_sampled[sample_rows(training.n_rows)] = True
    n_sampled, bins = int(is_sampled.sum()), []

    def from_values(stored: np.ndarray, fill: float, n_rows: int) -> tuple[ColumnBins, np.ndarray | None]:
        n_filled = n_rows - len(stored)
        return number_bins(np.sort(np.concatenate((stored, [fill][:n_filled]))), max_bins, fill, max(n_filled - 1, 0))

    @functools.cache
    def for_flag(value: float, fill: float) -> ColumnBins:  # two values get a bin each, whatever their counts
        return from_values(np.array([value]), fill, 2)[0]

    starts, values = training.starts, training.values
    n_stored, n_changes = np.diff(starts), np.cumsum(np.append([0, 0], values[1:] != values[:-1]))
    is_flag = (n_stored > 0) & (n_stored < training.n_rows)
    is_flag[is_flag] = n_changes[starts[1:][is_flag]] == n_changes[starts[:-1][is_flag] + 1]
    for index, (column, fill) in enumerate(zip(schema, training.fills.tolist(), strict=True)):
        if is_flag[index] and not column.is_category:
            bins.append(for_flag(float(values[starts[index]]), fill))
            continue
        rows, stored = training.stored(index)
        if column.is_category:
            counts = count_levels(stored, len(column.labels))
            counts[int(fill)] += training.n_rows - len(rows)
            bins.append(category_bins(counts, min_level_rows))
            continue
        # As for a dense column: a sample with few values is not trusted to have them all.
        if len(rows) >= max_bins and n_sampled < training.n_rows:
            sampled, distinct = from_values(stored[is_sampled[rows]], fill, n_sampled)
            if distinct is None:
                bins.append(sampled)
                continue
        bins.append(from_values(stored, fill, training.n_rows)[0])
    return bins
