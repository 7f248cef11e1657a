"""A table as plain NumPy columns: what every container is read into."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# A category column holds level numbers: label i of its schema is level i + FIRST_LABEL.
UNSEEN = 0
MISSING = 1
FIRST_LABEL = 2

TABLE_DTYPES = frozenset(map(np.dtype, ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]))


@dataclass(frozen=True, slots=True)
class SparseColumns:
    """Column i has `values` at the sorted `rows` from `starts[i]` to `starts[i + 1]`, and `fills[i]` elsewhere."""

    n_rows: int
    starts: np.ndarray  # int64
    rows: np.ndarray  # int32
    values: np.ndarray  # float64
    fills: np.ndarray

    def stored(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        own = slice(self.starts[index], self.starts[index + 1])
        return self.rows[own], self.values[own]

    def column(self, index: int) -> np.ndarray:
        column, (rows, values) = np.full(self.n_rows, self.fills[index]), self.stored(index)
        column[rows] = values
        return column


@dataclass(frozen=True, slots=True)
class Table:
    """Columns in schema order, as one (rows x columns) array as one array each, or sparse.

    Arrays are aligned, have any strides and a dtype in `TABLE_DTYPES`, and may be views of the
    caller's data: never write to them. A value means its conversion to float64, and NaN is missing.
    The one array is CuPy's only for a caller who asked for that with `kept_on_card`.
    """

    n_rows: int
    values: np.ndarray | list[np.ndarray] | SparseColumns

    def column(self, index: int) -> np.ndarray:
        """Return one column, without copying it unless it is sparse."""
        if isinstance(self.values, SparseColumns):
            return self.values.column(index)
        return self.values[index] if isinstance(self.values, list) else self.values[:, index]

    def columns_at(self, columns: Sequence[int], rows: np.ndarray) -> list[np.ndarray]:
        """Return these rows of these columns."""
        return [self.column(index)[rows] for index in columns]

    def by_row(self, function: Callable[[Table, int | None], np.ndarray], n_jobs: int | None) -> np.ndarray:
        """Return `function(table, n_jobs)`, which has an answer for each row. A table in parts calls it on each."""
        return function(self, n_jobs)

    def keep_sample(self, rows: np.ndarray) -> None:
        """Say that these rows will be asked for often. That matters only to a table in parts."""

    @property
    def is_on_card(self) -> bool:
        """Whether the values are a CuPy array."""
        return is_cupy(self.values)

    def on_host(self) -> Table:
        """Return the table with NumPy's arrays."""
        return Table(self.n_rows, on_host(self.values))

    def stretch(self, start: int, stop: int) -> Table:
        """Return a run of rows of a table that is not sparse, without copying it."""
        assert not isinstance(self.values, SparseColumns)
        rows = slice(start, stop)
        values = [column[rows] for column in self.values] if isinstance(self.values, list) else self.values[rows]
        return Table(min(stop, self.n_rows) - start, values)

    def take(self, rows: np.ndarray) -> Table:
        """Return a copy of the rows with these numbers, of a table that is not sparse."""
        assert not isinstance(self.values, SparseColumns)
        if isinstance(self.values, list):
            return Table(len(rows), [column[rows] for column in self.values])
        return Table(len(rows), self.values[rows])


def split_rows(tables: Sequence[Table], rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Of rows that are numbered through the tables in turn: each table's, as a mask and by their numbers in it."""
    stops = np.cumsum([table.n_rows for table in tables])
    owners = stops.searchsorted(rows, "right")
    masks = [owners == index for index in range(len(tables))]
    return [(own, rows[own] - stop + table.n_rows) for own, stop, table in zip(masks, stops, tables, strict=True)]


def columns_at(tables: Sequence[Table], columns: Sequence[int], rows: np.ndarray) -> list[np.ndarray]:
    """Return those rows of these columns, as float64."""
    if len(tables) == 1:
        return [each.astype(np.float64, copy=False) for each in tables[0].columns_at(columns, rows)]
    values = np.empty((len(columns), len(rows)))
    for table, (is_own, own) in zip(tables, split_rows(tables, rows), strict=True):
        values[:, is_own] = table.columns_at(columns, own)
    return list(values)


def is_cupy(array: Any) -> bool:
    """Say whether this is a CuPy array, without importing CuPy."""
    return "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray)


def on_host(values: Any) -> Any:
    """Return a NumPy copy of a CuPy array, and anything else as it is."""
    return values.get() if is_cupy(values) else values


def with_table_dtype(numbers: np.ndarray) -> np.ndarray:
    """Return real numbers in a form that a `Table` may hold, copying only if it must."""
    dtype = numbers.dtype.newbyteorder("=")
    return np.require(numbers, dtype if dtype in TABLE_DTYPES else np.float64, "A")
