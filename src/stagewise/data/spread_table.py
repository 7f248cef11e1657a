"""A table in parts, read under a schema. Only samples and single columns ever come together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from stagewise.data.parts import Parts
from stagewise.data.sources import Source
from stagewise.data.table import Table

ReadPart = Callable[[Source, np.ndarray | None, Sequence[int] | None], Table]  # some rows and columns, or all


@dataclass(frozen=True, eq=False)
class SpreadTable(Table):
    values: Parts  # type: ignore[assignment]
    read_part: ReadPart
    positions: Sequence[int]  # of the schema's columns in the parts
    rows: np.ndarray | None  # of the parts' rows, those that the table has
    _sample: dict[str, Any] = field(default_factory=dict)

    def map(self, work: Callable[[Table], Any], columns: Sequence[int] | None = None) -> Iterator[Any]:
        """Work on the table part by part. With `columns`, each part has only those."""
        return self._map(work, self.rows, columns)

    def _map(self, work: Any, rows: np.ndarray | None, columns: Sequence[int] | None) -> Iterator[Any]:
        arguments = {part: (own,) for part, (_, own) in self.values.locate(rows).items()}
        wanted = self.positions if columns is None else [self.positions[index] for index in columns]
        return self.values.map(partial(_work_on_part, work, self.read_part, columns), arguments, wanted)

    def among_parts(self, rows: np.ndarray | None) -> Any:
        """The parts' numbers for these rows of the table, or for all."""
        return rows if self.rows is None else self.rows if rows is None else self.rows[rows]

    def by_row(self, function: Callable[[Table, int | None], np.ndarray], n_jobs: int | None) -> np.ndarray:
        return np.concatenate(list(self.map(partial(_call, function, 1 if self.values.is_remote else n_jobs))))

    def keep_sample(self, rows: np.ndarray) -> None:
        """Fetch these rows now, beside any fetched before, so that asking for some of them takes no pass."""
        wanted = np.union1d(self._sample.get("rows", rows[:0]), self.among_parts(rows))
        if len(wanted) > len(self._sample.get("rows", ())):
            self._sample.update(rows=wanted, columns=self._fetch(wanted, None))

    def _fetch(self, rows: np.ndarray | None, columns: Sequence[int] | None) -> list[np.ndarray]:
        found = self._map(partial(_columns_of, len(self.positions if columns is None else columns)), rows, columns)
        return [np.concatenate(own) for own in zip(*found, strict=True)]

    def columns_at(self, columns: Sequence[int], rows: np.ndarray) -> list[np.ndarray]:
        wanted, kept = self.among_parts(rows), self._sample.get("rows", rows[:0])
        if not len(rows) or not len(columns):
            return [np.empty(0) for _ in columns]
        if len(kept) and np.array_equal(kept[places := kept[:-1].searchsorted(wanted)], wanted):
            return [self._sample["columns"][index][places] for index in columns]
        distinct, places = np.unique(wanted, return_inverse=True)
        return [each[places] for each in self._fetch(distinct, columns)]

    def column(self, index: int) -> np.ndarray:
        if len(self._sample.get("rows", ())) == self.n_rows:
            return self._sample["columns"][index]
        return self._fetch(self.rows, [index])[0]

    def take(self, rows: np.ndarray) -> Table:
        return Table(len(rows), self.columns_at(range(len(self.positions)), rows))

    def on_host(self) -> Table:
        return self.take(np.arange(self.n_rows))


def _work_on_part(
    work: Callable[[Table], Any], read: ReadPart, columns: Sequence[int] | None, source: Source, rows: np.ndarray | None
) -> Any:
    return work(read(source, rows, columns))


def _call(function: Callable[[Table, int | None], np.ndarray], n_jobs: int | None, table: Table) -> np.ndarray:
    return function(table, n_jobs)


def _columns_of(n_columns: int, table: Table) -> list[np.ndarray]:
    return [table.column(index) for index in range(n_columns)]
