"""Tables that stay in their files, and are read again for each use."""

import copy
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

from stagewise.cli.problems import DataProblem
from stagewise.cli.reading.choices import Choices
from stagewise.cli.reading.column import Column
from stagewise.cli.reading.learning import joined
from stagewise.cli.reading.records import Parquet
from stagewise.cli.reading.source import Desk
from stagewise.data.lazy_kinds import Batches


class Unloaded(Batches):
    """Some of the files' rows, with what the command asks of an Arrow table. The library takes it as a stream."""

    def __init__(self, schema: pa.Schema, is_kept: np.ndarray) -> None:
        self.schema, self.num_columns, self._is_kept = schema, len(schema), is_kept

    def _tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """These columns of the rows that are kept, a few at a time."""
        raise NotImplementedError

    def for_fit(self) -> Any:
        return self

    def to_batches(self, columns: Sequence[str], **_: Any) -> Iterator[pa.RecordBatch]:
        return chain.from_iterable(table.to_batches() for table in self._tables(columns))

    def __getitem__(self, name: str) -> Any:
        return self._load([name])[0]

    def take(self, rows: np.ndarray) -> Self:
        """They are ascending, and nothing is read yet."""
        is_taken = np.zeros_like(self._is_kept)
        is_taken[np.flatnonzero(self._is_kept)[rows]] = True
        return self.keeping(is_taken)

    def keeping(self, is_kept: np.ndarray) -> Self:
        twin = copy.copy(self)
        twin._is_kept = is_kept
        return twin

    def fetch(self, rows: np.ndarray) -> pa.Table:
        distinct, places = np.unique(rows, return_inverse=True)
        return self.take(distinct)._load(self.schema.names).take(places)

    def _load(self, names: Sequence[str]) -> pa.Table:
        tables = list(self._tables(names)) or [self.schema.empty_table().select(names)]
        return pa.table([joined([table[name] for table in tables]) for name in names], names=names)


class Piece:
    """Neighbouring rows of a Parquet file, and how to read each column. A worker can be sent one."""

    def __init__(self, source: Parquet, rows: range, is_kept: np.ndarray, schema: pa.Schema) -> None:
        self._file, self._name, self._n_rows = source.file.absolute(), source.name, source.n_rows
        self._rows, self._kept, self._schema = rows, None if is_kept.all() else np.packbits(is_kept), schema
        self.readers: dict[str, Column] = {}  # a column that is empty in every file has none

    def tables(self, desk: Desk) -> Iterator[pa.Table]:
        if (source := Parquet(self._file, self._name, desk)).n_rows != self._n_rows:
            raise DataProblem(f"{self._name} changed during the fit, which reads it several times.")
        readers = {name: copy.copy(reader) for name, reader in self.readers.items()}  # threads may share them
        positions = [reader.position for reader in readers.values()] or [0]
        is_kept, start = None if self._kept is None else np.unpackbits(self._kept).view(bool), 0
        for table in source.batches_of(self._rows, positions):
            start += (n_read := len(table))
            if n_rows := len(table := table if is_kept is None else table.filter(is_kept[start - n_read : start])):
                cells = dict(zip(readers, table.columns, strict=False))
                columns = [
                    readers[name].read(cells[name]).cast(kind, safe=False) if name in cells else pa.nulls(n_rows, kind)
                    for name, kind in zip(self._schema.names, self._schema.types, strict=True)
                ]
                yield pa.table(columns, schema=self._schema)

    def table(self) -> pa.Table:
        with Desk(Choices(), 1) as desk:
            return pa.concat_tables(self.tables(desk))


class Streamed(Unloaded):
    """The rows of a fit. `readers` have read each column whole, so they give a batch what the whole table has."""

    def __init__(
        self,
        sources: Sequence[Parquet],
        schema: pa.Schema,
        readers: dict[str, dict[int, Column]],
        is_kept: np.ndarray,
        n_threads: int | None,
    ) -> None:
        super().__init__(schema, is_kept)
        self._sources, self._readers, self._n_threads = sources, readers, n_threads

    def pieces(self, names: Sequence[str], most_rows: int) -> Iterator[Piece]:
        """Those that have a row to keep."""
        schema, first = pa.schema(map(self.schema.field, names)), 0
        for number, source in enumerate(self._sources):
            readers = {name: self._readers[name][number] for name in names if number in self._readers[name]}
            n_pieces = -(-source.n_rows // most_rows)
            for index in range(n_pieces):
                rows = range(source.n_rows * index // n_pieces, source.n_rows * (index + 1) // n_pieces)
                if (is_kept := self._is_kept[first + rows.start : first + rows.stop]).any():
                    piece = Piece(source, rows, is_kept, schema)
                    piece.readers = readers
                    yield piece
            first += source.n_rows

    def _tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        with Desk(Choices(), self._n_threads) as desk:
            for piece in self.pieces(names, len(self._is_kept)):
                yield from piece.tables(desk)
