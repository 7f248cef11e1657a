"""Polars, Arrow and every other dataframe that Narwhals knows.

Narwhals has no call that gives codes and labels, and spends 20 µs on opening a frame and 60 µs on an
Arrow column. So categories, short frames and plain numbers use the libraries' own calls.
"""

from __future__ import annotations

import datetime as dt
import sys
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import narwhals as nw
import numpy as np

from stagewise.data.cells import NANOSECONDS, TIME
from stagewise.data.raw import Coded, Dense, RawColumn, from_array, from_objects
from stagewise.data.sources import Source
from stagewise.runtime.lazy import cached_property

_FEW_TO_FILL = 15_000  # to_numpy() fills gaps value by value: this many in the time that Polars takes to start a query
_SHORT_COLUMN = 2000  # Python hashes this many strings in the time that Polars takes to start a cast
_MICROSECOND_TYPES = frozenset({dt.datetime, dt.time, dt.timedelta})


class FrameSource(Source):
    """An eager dataframe."""

    names: list[Hashable]

    def __init__(self, native: Any, names: list[Any], n_rows: int) -> None:
        self._native = native
        self.names, self.n_rows, self.n_columns = names, n_rows, len(names)

    @cached_property
    def _frame(self) -> nw.DataFrame[Any]:
        return nw.from_native(self._native, eager_only=True)

    def column(self, index: int) -> RawColumn:
        return _from_series(self._frame.get_column(self.names[index]))  # type: ignore[arg-type]

    def declared_order(self, index: int) -> list[Any] | None:
        """The labels of an ordered category, from the lowest."""
        dtype = self._frame.get_column(self.names[index]).dtype  # type: ignore[arg-type]
        return list(dtype.categories) if isinstance(dtype, nw.Enum) else None


class PolarsSource(FrameSource):
    """A Polars dataframe."""

    def column(self, index: int) -> RawColumn:
        series = self._native.to_series(index)
        if not series.dtype.is_float():
            return super().column(index)
        filled = series.fill_null(np.nan) if len(series) > _FEW_TO_FILL and series.has_nulls() else series
        return from_array(filled.to_numpy(), series.name)

    def python_rows(self) -> Sequence[Sequence[Any]] | None:
        rows = self._native.rows()
        if _MICROSECOND_TYPES.isdisjoint(map(type, chain.from_iterable(rows))):
            return rows
        time_of_day = sys.modules["polars"].Time
        columns: list[Sequence[Any]] = list(zip(*rows, strict=True))
        for index, dtype in enumerate(self._native.dtypes):
            if type(dtype) is time_of_day or getattr(dtype, "time_unit", None) == "ns":
                columns[index] = self.column(index).coded().tolist()  # rows() dropped the nanoseconds
        return list(zip(*columns, strict=True))


class ArrowSource(FrameSource):
    """An Arrow table, which unlike a Narwhals frame may repeat a name."""

    def column(self, index: int) -> RawColumn:
        return from_arrow(self._native.column(index))

    def declared_order(self, index: int) -> list[Any] | None:
        return order_of_arrow(self._native.column(index))

    def python_rows(self) -> Sequence[Sequence[Any]] | None:
        return list(zip(*map(list_arrow, self._native.columns), strict=True))


def open_frame(X: Any) -> Source | None:
    """Return X as a source if it is a dataframe."""
    if (polars := sys.modules.get("polars")) and isinstance(X, polars.DataFrame):
        return PolarsSource(X, X.columns, X.height)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(X, arrow.Table | arrow.RecordBatch):
        table = X if isinstance(X, arrow.Table) else arrow.Table.from_batches([X])
        return ArrowSource(table, table.schema.names, table.num_rows)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame, and this needs it in memory. Call its collect() or compute() first.")
    return FrameSource(X, frame.columns, len(frame)) if isinstance(frame, nw.DataFrame) else None


def list_arrow(column: Any) -> list[Any]:
    """Return the values of a chunked Arrow array. Times avoid Python's types, which lack nanoseconds."""
    is_temporal = sys.modules["pyarrow"].types.is_temporal(getattr(column.type, "value_type", column.type))
    is_flat = column.type.num_fields == 0
    return from_arrow(column).coded().tolist() if is_temporal and is_flat else column.to_pylist()


def order_of_arrow(column: Any) -> list[Any] | None:
    """Return the labels of an ordered dictionary array. Chunks that disagree on them declare no order."""
    if not getattr(column.type, "ordered", False) or not column.chunks:
        return None
    first = column.chunks[0].dictionary
    is_shared = all(chunk.dictionary.equals(first) for chunk in column.chunks)
    return list_arrow(sys.modules["pyarrow"].chunked_array([first])) if is_shared else None


def from_arrow(column: Any) -> RawColumn:
    """Wrap a chunked Arrow array."""
    arrow = sys.modules["pyarrow"]
    is_plain = not column.null_count and (arrow.types.is_floating(column.type) or arrow.types.is_integer(column.type))
    if is_plain or column.type in (arrow.float32(), arrow.float64()):  # a null becomes NaN
        return from_array(column.to_numpy(), None)
    if arrow.types.is_dictionary(column.type):
        return _code_arrow(column.chunks, is_declared_category=True)
    if column.type in (arrow.string(), arrow.large_string(), arrow.string_view()):
        return _code_arrow(column.dictionary_encode().chunks, is_declared_category=False)
    return _from_series(nw.from_native(column, series_only=True))


def _from_series(series: nw.Series[Any]) -> RawColumn:
    dtype = series.dtype
    if dtype.is_float() or isinstance(dtype, nw.Date | nw.Datetime | nw.Duration):
        return from_array(series.to_numpy(), series.name)  # a null becomes NaN or NaT
    if isinstance(dtype, nw.Time):
        return Dense(*_split_nulls(series.cast(nw.Time).cast(nw.Int64), 0), TIME, NANOSECONDS)
    if isinstance(dtype, nw.Boolean):
        return Dense(*_split_nulls(series, False))
    if dtype.is_integer() and not isinstance(dtype, nw.Int128 | nw.UInt128):
        return Dense(*_split_nulls(series, 0))
    is_category = isinstance(dtype, nw.Categorical | nw.Enum)
    if series.implementation.is_polars() and (is_category or isinstance(dtype, nw.String)):
        return _code_polars(series.to_native(), is_category)
    values = series.to_list()
    return Coded(np.arange(len(values)), values, True) if is_category else from_objects(values)


def _split_nulls(series: nw.Series[Any], filler: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return values and gaps apart: to_numpy() alone would round integers that sit beside a null."""
    if not series.null_count():
        return np.require(series.to_numpy(), requirements="A"), None
    return series.fill_null(filler).to_numpy(), series.is_null().to_numpy()


def _code_polars(series: Any, is_category: bool) -> RawColumn:
    polars = sys.modules["polars"]
    if not is_category:
        if len(series) < _SHORT_COLUMN or not hasattr(polars, "Categories"):
            return from_objects(series.to_list())
        # A mapping of its own, since the default one is shared with the caller's columns.
        series = series.cast(polars.Categorical(polars.Categories.random()))
    codes = series.to_physical().to_numpy()
    codes = (np.where(np.isnan(codes), -1, codes) if series.has_nulls() else codes).astype(np.intp)
    # The mapping may hold the labels of many other columns, so take each label from a row that has it.
    row_of_code = np.full(codes.max(initial=-1) + 2, -1)
    row_of_code[codes] = np.arange(len(codes))
    used = np.flatnonzero(row_of_code[:-1] >= 0)
    entries = np.full(len(row_of_code) - 1, None)
    entries[used] = series[row_of_code[used]].to_list()
    return Coded(codes, entries.tolist(), is_category)


def _code_arrow(chunks: list[Any], is_declared_category: bool) -> Coded:
    codes = [np.empty(0, np.intp)]
    entries: list[Any] = []
    dictionary, start = None, 0
    for chunk in chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary, start = chunk.dictionary, len(entries)
            entries += list_arrow(sys.modules["pyarrow"].chunked_array([dictionary]))
        indices = chunk.indices.cast("int64").fill_null(-1 - start) if chunk.null_count else chunk.indices
        codes.append(indices.to_numpy() + np.intp(start) if start else indices.to_numpy())
    return Coded(codes[1] if len(chunks) == 1 else np.concatenate(codes), entries, is_declared_category)
