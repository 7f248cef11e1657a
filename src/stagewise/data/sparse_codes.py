"""Binning and coding a sparse training table, to the same bins and codes as its dense copy."""

import functools
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from stagewise.data.binning import ColumnBins, category_bins, count_levels, number_bins, sample_rows
from stagewise.data.codes import BYTE_CODES, Codes, ListedCodes
from stagewise.data.schema import Schema
from stagewise.data.table import SparseColumns, Table

# A listed entry costs as much as about eight lanes of a dense row, and a lane holds eight bits of codes.
_ROWS_PER_BIT = 64


def bin_and_code_sparse(
    schema: Schema, tables: Sequence[Table], max_bins: int, min_level_rows: int, kept: Sequence[ColumnBins] | None
) -> Codes:
    training = tables[0].values
    assert isinstance(training, SparseColumns)
    bins = tuple(kept or _learn(schema, training, max_bins, min_level_rows))
    is_category = np.array([column.is_category for column in bins])
    is_wide = np.array([column.n_codes > BYTE_CODES for column in bins])
    n_bits = np.log2([max(column.n_codes - 1, 2) for column in bins])
    is_listed = (np.diff(training.starts) * _ROWS_PER_BIT < training.n_rows * n_bits) & ~is_category
    is_narrow, first_rows = ~is_wide & ~is_listed, np.cumsum([0, *(table.n_rows for table in tables)]).tolist()
    position = np.select([is_wide, is_listed], [np.cumsum(is_wide), np.cumsum(is_listed)], np.cumsum(is_narrow)) - 1
    narrow = np.empty((np.count_nonzero(is_narrow), first_rows[-1]), np.uint8)
    wide = np.empty((np.count_nonzero(is_wide), first_rows[-1]), np.uint16)

    listed_rows: list[np.ndarray] = [np.empty(0, np.int32)]
    listed_codes: list[np.ndarray] = [np.empty(0, np.uint8)]
    usual_codes = []
    for index, own in enumerate(bins):
        if not is_listed[index]:
            column = (wide if is_wide[index] else narrow)[position[index]]
            for table, first in zip(tables, first_rows, strict=False):
                rows, codes, usual = _code_stored(own, table, index)
                column[first : first + table.n_rows] = usual
                column[rows + first] = codes
            continue
        parts = [_code_stored(own, table, index) for table in tables]
        usual_codes.append(parts[0][2])
        listed_rows.append(np.concatenate([part[0] + first for part, first in zip(parts, first_rows, strict=False)]))
        listed_codes.append(np.concatenate([part[1] for part in parts]).astype(np.uint8) ^ usual_codes[-1])

    starts = np.cumsum([len(rows) for rows in listed_rows])
    shape = first_rows[-1], len(usual_codes)
    listed = sparse.csc_array((np.concatenate(listed_codes), np.concatenate(listed_rows), starts), shape)
    listed.eliminate_zeros()
    return Codes(bins, narrow, wide, is_wide, position, ListedCodes(is_listed, listed, np.array(usual_codes, np.int64)))


def _code_stored(bins: ColumnBins, table: Table, index: int) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows that have a value stored, their codes, and the code of the other rows."""
    if isinstance(table.values, SparseColumns):
        rows, stored = table.values.stored(index)
        values = np.concatenate((stored, table.values.fills[index : index + 1]))
    else:  # validation rows may come dense
        column = table.column(index)
        rows = np.arange(table.n_rows) if bins.is_category else np.flatnonzero(column)
        values = np.append(column[rows].astype(np.float64), 0.0)
    codes = (
        bins.table[values.astype(np.intp)]
        if bins.is_category
        else (bins.table.searchsorted(values) + 1) * (values == values)
    )
    return rows, codes[:-1], int(codes[-1])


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

    for index, column in enumerate(schema):
        (rows, stored), fill = training.stored(index), float(training.fills[index])
        if column.is_category:
            counts = count_levels(stored, len(column.labels))
            counts[int(fill)] += training.n_rows - len(rows)
            bins.append(category_bins(counts, min_level_rows))
            continue
        if 0 < len(rows) < training.n_rows and not (stored != stored[0]).any():
            bins.append(for_flag(float(stored[0]), fill))
            continue
        # As for a dense column: a sample with few values is not trusted to have them all.
        if len(rows) >= max_bins and n_sampled < training.n_rows:
            sampled, distinct = from_values(stored[is_sampled[rows]], fill, n_sampled)
            if distinct is None:
                bins.append(sampled)
                continue
        bins.append(from_values(stored, fill, training.n_rows)[0])
    return bins
