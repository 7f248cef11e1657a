"""A PyArrow dataset or a Polars lazy frame, read in passes."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from stagewise.data.frame_source import list_arrow
from stagewise.data.names import is_stored_index, refuse_duplicates
from stagewise.data.parts import SPOT_CHECKS, Chosen, Parts, Work, changed_between_readings

Reader = Callable[[list[Any], int], Iterable[Any]]  # gives these columns as Arrow tables, of about so many rows
_BUFFER_BYTES = 1 << 16
_MOST_CELLS, _FEWEST_ROWS = 1 << 22, 16  # of a part


def open_stream(X: Any) -> tuple[list[Any], Reader]:
    """Its names, and its reader."""
    if hasattr(X, "to_batches"):
        return X.schema.names, partial(_read_dataset, X)
    return (names := X.collect_schema().names()), partial(_read_lazy_frame, X, names)


def _read_dataset(dataset: Any, names: list[Any], n_rows: int) -> Iterator[Any]:
    import pyarrow.dataset

    # Reading ahead, and reading a row group whole, each take several times the memory of a part.
    options: dict[str, Any] = {"batch_readahead": 0, "fragment_readahead": 0}
    if isinstance(format := getattr(dataset, "format", None), pyarrow.dataset.ParquetFileFormat):
        options["fragment_scan_options"] = scan = copy.copy(format.default_fragment_scan_options)
        scan.pre_buffer, scan.use_buffered_stream, scan.buffer_size = False, True, _BUFFER_BYTES
    for batch in dataset.to_batches(columns=names, batch_size=n_rows, **options):
        yield pyarrow.Table.from_batches([batch])


def _read_lazy_frame(frame: Any, known: list[Any], names: list[Any], n_rows: int) -> Iterator[Any]:
    import polars

    chosen = frame.select(polars.nth(list(map(known.index, names))))  # a name might be read as a pattern
    chosen = chosen.cast({polars.Int128: polars.Decimal(38, 0)})  # which Arrow lacks
    return (part.to_arrow() for part in chosen.collect_batches(chunk_size=n_rows))


def rows_in_a_part(n_columns: int, budget: int) -> int:
    return max(min(_MOST_CELLS, budget // 16) // max(n_columns, 1), _FEWEST_ROWS)


def read_once(X: Any, wanted: Sequence[Hashable] | None, budget: int) -> Iterator[Any]:
    """Arrow tables with the `wanted` columns, or with all if any of those is absent. There is at least one."""
    names, read = open_stream(X)
    names = list(wanted) if wanted and set(wanted) <= set(names) else names
    parts = in_parts(read(names, n_rows := rows_in_a_part(len(names), budget)), n_rows)
    if (first := next(parts, None)) is None:
        first = X.schema.empty_table() if hasattr(X, "to_batches") else X.clear().collect().to_arrow()
    yield first
    yield from parts


class Stream(Parts):
    """Its parts have a fixed number of rows, wherever the source happens to end its batches."""

    names: list[Hashable]

    def __init__(self, X: Any, apart: Sequence[Hashable], budget: int) -> None:
        """The columns that are set `apart`, such as the target, are no part of the table. `read_apart` comes first."""
        names, self._read = open_stream(X)
        refuse_duplicates(names)
        self.names, self._apart = [name for name in names if not (name in apart or is_stored_index(name))], list(apart)
        self.n_columns, self._part_rows = len(self.names), rows_in_a_part(len(names), budget)
        self._spots: dict[tuple[int, Hashable], int] = {}

    def read_apart(self, convert: Callable[[Any], np.ndarray]) -> dict[Hashable, list[np.ndarray]]:
        """Count the rows, and return those columns part by part."""
        found, sizes = {name: list[np.ndarray]() for name in self._apart}, []
        for part in self._parts([] if self._apart else self.names[:1]):
            sizes.append(part.num_rows)
            for name, own in found.items():
                own.append(convert(part.column(name)))
        self._take_sizes(sizes)
        return found

    def map(
        self, work: Work, arguments: Mapping[int, tuple[Any, ...]], columns: Sequence[int] | None = None
    ) -> Iterator[Any]:
        sizes = []
        for number, part in enumerate(self._parts(self.names if columns is None else [self.names[i] for i in columns])):
            sizes.append(part.num_rows)
            if self.sizes[number : number + 1].tolist() != sizes[-1:]:
                break
            if number in arguments:
                yield work(Chosen(part, self.names), *arguments[number])
        if sizes != self.sizes.tolist():
            raise changed_between_readings()
        part = None
        sys.modules["pyarrow"].default_memory_pool().release_unused()  # or it keeps hundreds of megabytes

    def _parts(self, names: Sequence[Hashable]) -> Iterator[Any]:
        """Every pass reads the columns set apart, which shows that it has its rows in their order."""
        names = list(dict.fromkeys([*names, *self._apart]))
        for number, part in enumerate(in_parts(self._read(names, self._part_rows), self._part_rows)):
            spots = part.take(np.linspace(0, part.num_rows - 1, SPOT_CHECKS, dtype=np.int64))
            for name, column in zip(names, spots.columns, strict=True):
                if self._spots.setdefault((number, name), seen := hash(repr(list_arrow(column)))) != seen:
                    raise changed_between_readings()
            yield part


def in_parts(tables: Iterable[Any], n_rows: int) -> Iterator[Any]:
    import pyarrow

    waiting, n_waiting = [], 0
    for table in tables:
        waiting.append(table)
        n_waiting += table.num_rows
        while n_waiting >= n_rows:
            joined = pyarrow.concat_tables(waiting)
            waiting, n_waiting = [joined.slice(n_rows)], n_waiting - n_rows
            yield joined.slice(0, n_rows)
    if n_waiting:
        yield pyarrow.concat_tables(waiting)
