"""One face for every container, and the containers that need no dataframe library."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from stagewise.data.raw import RawColumn, from_array, from_objects
from stagewise.data.table import is_cupy, with_table_dtype
from stagewise.runtime.lazy import cached_property


class Source(ABC):
    """A table in its caller's container. Columns are converted on request, so extra ones can be anything."""

    names: list[Hashable] | None = None
    n_rows: int
    n_columns: int
    is_unordered = False  # its columns have no positions to be read by

    @abstractmethod
    def column(self, index: int) -> RawColumn:
        """Return one column."""

    def block(self) -> np.ndarray | None:
        """Return the whole table, if it is one array of plain numbers."""
        return None

    def python_rows(self) -> Sequence[Sequence[Any]] | None:
        """Return the rows of a short table as Python values, if that is quick and loses nothing."""
        return None


class ArraySource(Source):
    """A 2-D array of any dtype, masked or not."""

    def __init__(self, array: np.ndarray) -> None:
        if array.ndim != 2:
            raise shape_error(array)
        self._mask = np.ma.getmaskarray(array) if _is_masked(array) else None
        self._array = np.asarray(array)
        self.n_rows, self.n_columns = array.shape

    def column(self, index: int) -> RawColumn:
        return from_array(self._array[:, index], index, None if self._mask is None else self._mask[:, index])

    def block(self) -> np.ndarray | None:
        is_plain = self._mask is None and self._array.dtype.kind in "fiub"
        return with_table_dtype(self._array) if is_plain else None

    def python_rows(self) -> Sequence[Sequence[Any]] | None:
        # tolist() turns nanosecond times into bare integers.
        return self._array.tolist() if self._mask is None and self._array.dtype.kind not in "Mm" else None


class StructuredSource(Source):
    """A 1-D array with named fields."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = array
        self._fields = array.dtype.names or ()
        self.names = list(self._fields)
        self.n_rows, self.n_columns = len(array), len(self._fields)

    def column(self, index: int) -> RawColumn:
        name = self._fields[index]
        field = self._array[name]
        if field.ndim > 1:
            return from_objects(field.tolist())
        return from_array(np.asarray(field), name, np.ma.getmaskarray(field) if _is_masked(field) else None)


class RecordSource(Source):
    """A list of dicts."""

    names: list[Hashable]
    is_unordered = True

    def __init__(self, records: Sequence[Mapping[Hashable, Any]]) -> None:
        self._types = set(map(type, records))
        if not all(issubclass(each, Mapping) for each in self._types):
            raise TypeError("X mixes dicts with other rows. Give every row as a dict, or none.")
        self._records = records
        self.names = list(records[0] if self._cells else dict.fromkeys(chain.from_iterable(records)))
        self.n_rows, self.n_columns = len(records), len(self.names)

    @cached_property
    def _cells(self) -> list[Any]:
        """Row after row, if all are plain dicts with the same keys: one visit to each is far quicker."""
        if self._types != {dict} or len(self._records[0]) < 2 or len(set(map(len, self._records))) > 1:
            return []
        cells: list[Any] = []
        try:
            for row in map(itemgetter(*self._records[0]), self._records):
                cells += row
        except KeyError:
            return []
        return cells

    def column(self, index: int) -> RawColumn:
        if self._cells:
            return from_objects(self._cells[index :: self.n_columns])
        name = self.names[index]
        values = [record[name] for record in self._records if name in record]
        if len(values) < self.n_rows:
            row = next(row for row, record in enumerate(self._records) if name not in record)
            raise ValueError(f"Record {row} of X lacks the column {name!r}. Give None for a missing value.")
        return from_objects(values)


def open_source(X: Any) -> Source:
    """Recognise the container. A library that was never imported can't have made X, so none is imported."""
    if isinstance(X, np.ndarray):
        return StructuredSource(X) if X.dtype.names and X.ndim == 1 else ArraySource(X)
    if isinstance(X, list | tuple):
        return RecordSource(X) if not X or isinstance(X[0], Mapping) else ArraySource(_stack_rows(X))
    if (pandas := sys.modules.get("pandas")) and isinstance(X, pandas.DataFrame):
        from stagewise.data.pandas_source import PandasSource

        return PandasSource(X)
    if isinstance(X, Source):
        return X
    if is_cupy(X):
        from stagewise.data.cupy_source import CupySource

        return CupySource(X)
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(X):
        from stagewise.data.sparse import SparseSource

        return SparseSource(X)
    if isinstance(X, Mapping):
        raise TypeError("X is a dict. Pass one record as [X], or make a dataframe from a dict of columns.")
    from stagewise.data.frame_source import open_frame

    return open_frame(X) or ArraySource(np.asarray(X))


def _stack_rows(rows: Sequence[Any]) -> np.ndarray:
    if all(type(row) is np.ndarray and row.dtype.kind in "Mm" for row in rows):
        rows = [list(row) for row in rows]  # as objects, nanosecond times would become bare integers
    # As objects, numbers beside strings stay numbers, and large integers beside floats stay exact.
    array = np.array(rows, dtype=object)
    if array.ndim == 1 and isinstance(rows[0], list | tuple | np.ndarray):
        raise ValueError("The rows of X differ in length. Give None for a missing value.")
    return array


def _is_masked(array: np.ndarray) -> bool:
    return type(array) is not np.ndarray and np.ma.is_masked(array)


def shape_error(array: np.ndarray) -> Exception:
    if array.ndim == 0:
        return TypeError(f"X must be an array, a dataframe or a list of rows, not {type(array.item()).__name__}.")
    advice = (
        "with X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row"
        if array.ndim == 1
        else "with X.reshape(len(X), -1)"
    )
    return ValueError(f"Expected 2D array, got {array.ndim}D array instead. Reshape your data {advice}.")
