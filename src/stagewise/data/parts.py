"""A table that is too large to hold: it comes in consecutive parts, which can be read again."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from stagewise.data.names import is_stored_index
from stagewise.data.raw import Coded, Dense, RawColumn
from stagewise.data.sources import Source, open_source

Work = Callable[..., Any]  # given a part as a `Source`, and then that part's arguments
SPOT_CHECKS = 32  # rows of each part that must be the same at every reading


class Parts(Source):
    sizes: np.ndarray  # the rows of each part
    is_remote = False  # whether the parts lie in other processes, which also do the work

    @abstractmethod
    def map(
        self, work: Work, arguments: Mapping[int, tuple[Any, ...]], columns: Sequence[int] | None = None
    ) -> Iterator[Any]:
        """Work on each part that has `arguments`, in rising order. The work reads no other `columns`."""

    def _take_sizes(self, sizes: Sequence[int]) -> None:
        self.sizes, self.n_rows = np.array(sizes, np.int64), sum(sizes)

    def locate(self, rows: np.ndarray | None) -> dict[int, tuple[slice, np.ndarray | None]]:
        """For each part that has some of these ascending rows: their places among them, and their numbers in it."""
        starts = np.append(0, self.sizes.cumsum())
        bounds, found = (starts if rows is None else rows.searchsorted(starts)).tolist(), {}
        for part in np.flatnonzero(np.diff(bounds)).tolist():
            places = slice(bounds[part], bounds[part + 1])
            found[part] = places, None if rows is None else (rows[places] - starts[part]).astype(np.int32)
        return found

    def column(self, index: int) -> RawColumn:
        return join_columns(list(self.map(_column, dict.fromkeys(self.locate(None), (index,)), [index])))

    def declared_order(self, index: int) -> list[Any] | None:
        """Parts that disagree on the labels declare no order."""
        first, *others = self.map(_declared_order, dict.fromkeys(self.locate(None), (index,)), [index])
        return first if all(each == first for each in others) else None


class OnePart(Parts):
    """A table in memory, beside one that is not."""

    def __init__(self, X: Any) -> None:
        self._source = source = without_stored_index(open_source(X))
        self.names, self.n_columns, self.is_unordered = source.names, source.n_columns, source.is_unordered
        self._take_sizes([source.n_rows])

    def map(
        self, work: Work, arguments: Mapping[int, tuple[Any, ...]], columns: Sequence[int] | None = None
    ) -> Iterator[Any]:
        return (work(self._source, *own) for own in arguments.values())


class Chosen(Source):
    """A dataframe seen as a table with these names. It may have other columns, and lack those that are not read."""

    def __init__(self, frame: Any, names: list[Hashable]) -> None:
        self._source, self._names = open_source(frame), names
        self.names, self.n_rows, self.n_columns = names, self._source.n_rows, len(names)
        self._positions = {name: position for position, name in enumerate(self._source.names or ())}

    def _position(self, index: int) -> int:
        if self._names[index] not in self._positions:
            raise ValueError(f"A part of X lacks the column {self._names[index]!r}.")
        return self._positions[self._names[index]]

    def column(self, index: int) -> RawColumn:
        return self._source.column(self._position(index))

    def declared_order(self, index: int) -> list[Any] | None:
        return _declared_order(self._source, self._position(index))


def without_stored_index(source: Source) -> Source:
    if source.names is None or not any(map(is_stored_index, source.names)):
        return source
    return Chosen(source, [name for name in source.names if not is_stored_index(name)])


def _column(source: Source, index: int) -> RawColumn:
    return source.column(index)


def _declared_order(source: Any, index: int) -> list[Any] | None:
    return source.declared_order(index) if hasattr(source, "declared_order") else None


def join_columns(columns: Sequence[RawColumn]) -> RawColumn:
    """Their rows in turn."""
    dense = [each for each in columns if isinstance(each, Dense)]
    if len(dense) == len(columns) and len({(each.values.dtype, each.kind, each.scale) for each in dense}) == 1:
        gaps = [np.zeros(len(each.values), bool) if each.missing is None else each.missing for each in dense]
        return replace(dense[0], values=np.concatenate([each.values for each in dense]), missing=np.concatenate(gaps))
    coded, codes, entries = [each.coded() for each in columns], [], list[Any]()
    for each in coded:
        codes.append(np.where(each.codes < 0, -1, each.codes + len(entries)))
        entries += each.entries
    return Coded(np.concatenate(codes), entries, any(each.is_declared_category for each in coded))


def changed_between_readings() -> ValueError:
    return ValueError(
        "X gave other rows, or the same in another order, when it was read again. Fitting reads it several times: "
        "give it a fixed order (sort it, or write it to Parquet), seed what is random in it, and leave its files alone."
    )
