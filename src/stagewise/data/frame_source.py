"""Polars, Arrow and every other dataframe that Narwhals knows.

Narwhals has no call that gives codes and labels, and spends 20 µs on opening a frame, so those two
jobs use the libraries' own calls.
"""

from __future__ import annotations

import datetime as dt
import sys
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import narwhals as nw
import numpy as np

from stagewise.data.cells import NANOSECONDS, TIME
from stagewise.data.raw import Coded, Dense, RawColumn, from_array, from_objects
from stagewise.data.sources import Source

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


class PolarsSource(FrameSource):
    """A Polars dataframe."""

    def python_rows(self) -> Sequence[Sequence[Any]] | None:
        rows = self._native.rows()
        if _MICROSECOND_TYPES.isdisjoint(map(type, chain.from_iterable(rows))):
            return rows
        time_of_day = sys.modules["polars"].Time
        has_nanoseconds = any(
            isinstance(dtype, time_of_day) or getattr(dtype, "time_unit", None) == "ns"
            for dtype in self._native.dtypes
        )
        return None if has_nanoseconds else rows


class ArrowSource(FrameSource):
    """An Arrow table, which unlike a Narwhals frame may repeat a name."""

    def column(self, index: int) -> RawColumn:
        return from_arrow(self._native.column(index))

    def python_rows(self) -> Sequence[Sequence[Any]] | None:
        columns = [list_arrow(column) for column in self._native.columns]
        return None if None in columns else list(zip(*columns, strict=True))


def open_frame(X: Any) -> Source | None:
    """Return X as a source if it is a dataframe."""
    if (polars := sys.modules.get("polars")) and isinstance(X, polars.DataFrame):
        return PolarsSource(X, X.columns, X.height)
    if (arrow := sys.modules.get("pyarrow")) and isinstance(X, arrow.Table | arrow.RecordBatch):
        table = X if isinstance(X, arrow.Table) else arrow.Table.from_batches([X])
        return ArrowSource(table, table.schema.names, table.num_rows)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first, as with X.collect().")
    return FrameSource(X, frame.columns, len(frame)) if isinstance(frame, nw.DataFrame) else None


def list_arrow(column: Any) -> list[Any] | None:
    """Return the Python values of an Arrow column, unless they are times, which could lose digits."""
    value_type = getattr(column.type, "value_type", column.type)
    return None if sys.modules["pyarrow"].types.is_temporal(value_type) else column.to_pylist()


def from_arrow(column: Any) -> RawColumn:
    """Wrap a chunked Arrow array."""
    arrow = sys.modules["pyarrow"]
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


def _code_polars(series: Any, is_category: bool) -> Coded:
    polars = sys.modules["polars"]
    if not is_category:
        # A mapping of its own, since the default one is shared with the caller's columns.
        series = series.cast(polars.Categorical(polars.Categories.random()))
    distinct = series.unique().drop_nulls()
    used = distinct.to_physical().to_numpy()
    entries = np.full(int(used.max(initial=0)) + 1, None)
    entries[used] = distinct.to_list()
    codes = series.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
    return Coded(codes, entries.tolist(), is_category)


def _code_arrow(chunks: list[Any], is_declared_category: bool) -> Coded:
    codes = [np.empty(0, np.intp)]
    entries: list[Any] = []
    dictionary, start = None, 0
    for chunk in chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary, start = chunk.dictionary, len(entries)
            entries += _list_dictionary(dictionary)
        indices = chunk.indices.cast("int64").fill_null(-1 - start).to_numpy()
        codes.append(indices + start if start else indices)
    return Coded(codes[1] if len(chunks) == 1 else np.concatenate(codes), entries, is_declared_category)


def _list_dictionary(dictionary: Any) -> list[Any]:
    if (entries := list_arrow(dictionary)) is not None:
        return entries
    coded = from_arrow(sys.modules["pyarrow"].chunked_array([dictionary])).coded()
    return [None if code < 0 else coded.entries[code] for code in coded.codes]
