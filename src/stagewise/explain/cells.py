"""Rows of a table as plain numbers, and those numbers as what the user gave: labels, dates and durations."""

from typing import Any

import numpy as np

from stagewise.data.cells import DATETIME, DURATION, TIME, to_label
from stagewise.data.column import ColumnSchema
from stagewise.data.names import is_integer
from stagewise.data.table import SparseColumns, Table
from stagewise.runtime.hashing import mix

UNSEEN_TEXT, MISSING_TEXT = "(unseen)", "(missing)"
_TIME_TYPES = {DATETIME: "datetime64[us]", DURATION: "timedelta64[us]", TIME: "timedelta64[us]"}


def as_matrix(table: Table, rows: np.ndarray | None = None) -> np.ndarray:
    """A float64 copy of the table, or of the rows with these ascending numbers."""
    own = table.values
    if not isinstance(own, SparseColumns):
        own = own if rows is None else table.take(rows).values
        return np.array(own, np.float64).T if isinstance(own, list) else np.array(own, np.float64)
    rows = np.arange(table.n_rows) if rows is None else rows
    matrix, is_taken = np.zeros((len(rows), len(own.fills))), np.isin(own.rows, rows)
    matrix[:, own.fills != 0] = own.fills[own.fills != 0]
    columns = np.repeat(np.arange(len(own.fills)), np.diff(own.starts))
    matrix[rows.searchsorted(own.rows[is_taken]), columns[is_taken]] = own.values[is_taken]
    return matrix


def choose_rows(table: Table, max_rows: int | None) -> np.ndarray:
    """The ascending numbers of at most `max_rows` rows, random but always the same."""
    most = table.n_rows if max_rows is None else read_count(max_rows, "max_rows")
    if not table.n_rows:
        raise ValueError("X is empty: it has no rows to take an average over.")
    rows = np.arange(table.n_rows)
    return rows if table.n_rows <= most else np.sort(np.argpartition(mix(0, rows), most)[:most])


def read_count(value: Any, parameter: str) -> int:
    if not is_integer(value) or value < 1:
        raise ValueError(f"{parameter} must be an integer of at least 1, not {value!r}.")
    return int(value)


def as_given(column: ColumnSchema, numbers: np.ndarray) -> np.ndarray:
    """Floats, datetime64 in UTC, timedelta64 (from midnight for a time of day), or objects for labels."""
    if column.is_category:
        return np.array([UNSEEN_TEXT, MISSING_TEXT, *column.labels], object)[numbers.astype(np.intp)]
    if column.kind not in _TIME_TYPES:
        return numbers
    return np.round(numbers * 1e6).astype(_TIME_TYPES[column.kind])


def as_shown(column: ColumnSchema, numbers: np.ndarray) -> Any:
    """Floats for a column of numbers, and text for any other."""
    if column.is_category:
        return list(map(str, as_given(column, numbers)))
    if column.kind not in _TIME_TYPES:
        return numbers
    ticks = np.round(np.nan_to_num(numbers) * 1e6).tolist()
    texts = (to_label(column.kind, int(each) * 1000) for each in ticks)
    return [MISSING_TEXT if is_gap else text for text, is_gap in zip(texts, np.isnan(numbers), strict=True)]


def as_text(cell: Any, n_digits: int = 7) -> str:
    """One of `as_shown`'s values, briefly. The digits before the point are all kept."""
    if isinstance(cell, str):
        return cell
    if cell != cell:
        return MISSING_TEXT
    return f"{cell:.0f}" if 10 ** (n_digits - 1) <= abs(cell) < 1e16 else f"{cell:.{n_digits}g}"
