"""The two forms in which a container hands over a column, before any schema is applied."""

from __future__ import annotations

import datetime as dt
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain, compress, count, islice
from types import NoneType
from typing import Any

import numpy as np

from stagewise.data.cells import NANOSECONDS, NUMBER, Parsed, complex_error, count_ticks, to_seconds
from stagewise.data.table import with_table_dtype
from stagewise.runtime.lazy import cached_property

EXACT_INTEGERS = 2**53  # float64 holds every integer below this
_VALUES_PER_PAUSE = 1 << 16

_PLAIN_NUMBER_TYPES = {float, int, bool, NoneType, np.float64, np.float32, np.int64, np.int32, np.bool_}
# Equal values of these types mean the same. Not so for datetimes: the two 02:30s of a clock change are equal.
_HASHABLE_TYPES = _PLAIN_NUMBER_TYPES | {str, np.str_, bytes, Decimal, dt.date}


@dataclass
class Dense:
    """Numbers, or times as integer ticks. A gap is a NaN or is marked in `missing`."""

    values: np.ndarray
    missing: np.ndarray | None = None
    kind: str = NUMBER
    ticks_per_second: int = 1

    @property
    def scale(self) -> int:
        """The factor from `values` to exact content, which for times is in nanoseconds."""
        return 1 if self.kind == NUMBER else NANOSECONDS // self.ticks_per_second

    def take(self, rows: np.ndarray) -> Dense:
        """Return the rows with these numbers."""
        missing = None if self.missing is None else self.missing[rows]
        return replace(self, values=self.values[rows], missing=missing)

    def present(self) -> np.ndarray:
        """Return the values that are not marked as missing."""
        return self.values if self.missing is None else self.values[~self.missing]

    def is_empty(self) -> bool:
        """Say whether every row is a gap."""
        values = self.present()
        if len(values) and (values.dtype.kind != "f" or values[0] == values[0]):
            return False
        return bool(np.isnan(values[:256]).all() and np.isnan(values).all())

    def rounded(self) -> np.ndarray:
        """Return the column as a `Table` holds it, which for plain numbers is `values` itself."""
        values = self.values if self.kind == NUMBER else to_seconds(self.values, self.ticks_per_second)
        return values if self.missing is None else np.where(self.missing, np.nan, values)

    def coded(self) -> Coded:
        """Return the column as codes for its distinct values."""
        distinct, codes = np.unique(self.values, return_inverse=True)
        if self.missing is not None:
            codes[self.missing] = -1
        if self.kind == NUMBER:
            return Coded(codes, distinct.tolist())
        return Coded(codes, [Parsed(self.kind, ticks * self.scale) for ticks in distinct.tolist()])


@dataclass
class Coded:
    """Rows as positions in a list of Python values, with -1 for a gap. Entries may repeat or go unused."""

    codes: np.ndarray
    entries: Sequence[Any]
    is_declared_category: bool = False

    def __post_init__(self) -> None:
        self.codes = self.codes.astype(np.intp, copy=False)  # or NumPy converts them at every look-up

    def take(self, rows: np.ndarray) -> Coded:
        """Return the rows with these numbers."""
        return replace(self, codes=self.codes[rows])

    def coded(self) -> Coded:
        """Return the column itself."""
        return self

    def tolist(self) -> list[Any]:
        """Return the value of each row."""
        return [None if code < 0 else self.entries[code] for code in self.codes.tolist()]

    @cached_property
    def _is_used(self) -> np.ndarray:
        is_used = np.zeros(len(self.entries) + 1, bool)
        is_used[self.codes] = True
        return is_used[:-1]

    def used_entries(self) -> list[Any]:
        """Return the entries that some row holds. The others must leave no trace, not even an error."""
        return list(compress(self.entries, self._is_used.tolist()))

    def spread(self, results: Any, gap: float, dtype: Any) -> np.ndarray:
        """Return for each row the result of its entry, given one result for each used entry."""
        by_code = np.full(len(self.entries) + 1, gap, dtype)
        by_code[:-1][self._is_used] = results
        return by_code.take(self.codes)


RawColumn = Dense | Coded


def from_array(values: np.ndarray, name: object, missing: np.ndarray | None = None) -> RawColumn:
    """Wrap a 1-D array of any dtype, of which the rows marked in `missing` are gaps."""
    if missing is not None and not missing.any():
        missing = None
    if values.dtype.kind in "fiub":
        return Dense(with_table_dtype(values), missing)
    if values.dtype.kind in "Mm":
        kind, ticks, ticks_per_second = count_ticks(values)
        missing = np.isnat(values) if missing is None else missing | np.isnat(values)
        return Dense(ticks, missing if missing.any() else None, kind, ticks_per_second)
    if values.dtype.kind == "c":
        raise complex_error(name)
    return from_objects((values if missing is None else np.where(missing, np.array(None), values)).tolist())


def from_objects(values: Sequence[Any]) -> RawColumn:
    """Wrap Python values of any types."""
    types = set(map(type, _interruptible(values)))
    if types <= _PLAIN_NUMBER_TYPES and (numbers := _as_exact_floats(values, types)) is not None:
        return Dense(numbers)
    if all(each in _HASHABLE_TYPES or each.__name__ == "NAType" for each in types):
        code_of: dict[Any, int] = defaultdict(count().__next__)
        return Coded(np.fromiter(map(code_of.__getitem__, _interruptible(values)), np.intp, len(values)), list(code_of))
    return Coded(np.arange(len(values)), values)


def _interruptible(values: Sequence[Any]) -> Iterator[Any]:
    """The values, with some Python code run now and then: a loop in C never notices Ctrl-C."""
    unread = iter(values)
    if len(values) <= _VALUES_PER_PAUSE:
        return unread
    return chain.from_iterable(islice(unread, _VALUES_PER_PAUSE) for _ in range(0, len(values), _VALUES_PER_PAUSE))


def _as_exact_floats(values: Sequence[Any], types: set[type]) -> np.ndarray | None:
    try:
        numbers = np.array(values, np.float64)
    except OverflowError:
        return None
    may_have_rounded = not types.isdisjoint((int, np.int64)) and (np.abs(numbers) >= EXACT_INTEGERS).any()
    return None if may_have_rounded else numbers
