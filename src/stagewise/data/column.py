"""What is known about one column, and how it is learned from the training rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np

from stagewise.data import limits
from stagewise.data.cells import (
    CATEGORY,
    EMPTY,
    NUMBER,
    TEXT,
    Label,
    parse_cell,
    to_float,
    to_label,
)
from stagewise.data.raw import Coded, Dense, RawColumn
from stagewise.data.table import FIRST_LABEL, MISSING
from stagewise.data.ties import TieRun, find_tie_runs


@dataclass(frozen=True, slots=True)
class ColumnSchema:
    """One column of the training table.

    Attributes
    ----------
    name
        The column's name, or its position in an array.
    kind
        "number", "category", "datetime", "time", "duration", or "empty" if it held only gaps.
    labels
        The labels that occur in a category column: numbers in order, then strings in order.
    label_kinds
        The kinds of value that the labels came from. A value of another kind is an error, not a new label.
    tie_runs
        The values that float64 alone can't tell apart; see `stagewise.data.ties`.
    order
        For an ordered category under a monotone constraint: the positions in `labels`, from the lowest label up.
    """

    name: Hashable
    kind: str
    labels: tuple[Label, ...] = ()
    label_kinds: tuple[str, ...] = ()
    tie_runs: tuple[TieRun, ...] = ()
    order: tuple[int, ...] = ()

    @property
    def is_category(self) -> bool:
        """Whether a `Table` holds level numbers for this column."""
        return self.kind == CATEGORY

    @property
    def level_dtype(self) -> np.dtype:
        """The smallest dtype that holds every level number."""
        return np.min_scalar_type(len(self.labels) + FIRST_LABEL - 1)


def sort_labels(labels: Iterable[Label]) -> tuple[Label, ...]:
    """Return the distinct labels in their canonical order."""
    return tuple(sorted(dict.fromkeys(labels), key=lambda label: (isinstance(label, str), label)))


def learn_plain_labels(name: Hashable, raw: RawColumn, as_category: bool) -> tuple[ColumnSchema, np.ndarray] | None:
    """Describe and read a category of plain strings or integers with one sort, or return None for any other column.

    `learn_column` and a reader give the same result, but take several times as long when labels are many.
    """
    if isinstance(raw, Dense):
        return None
    types = set(map(type, entries := raw.used_entries())) - {NoneType}
    if types != {str} and not (types == {int} and (as_category or raw.is_declared_category)):
        return None
    present = [index for index, entry in enumerate(entries) if entry is not None]
    order = np.array(sorted(present, key=entries.__getitem__))
    ascending = np.array(entries, object)[order]
    is_new = np.append(True, ascending[1:] != ascending[:-1])
    levels = np.full(len(entries), MISSING)
    levels[order] = np.cumsum(is_new) + (FIRST_LABEL - 1)
    column = _category(name, tuple(ascending[is_new].tolist()), {TEXT if str in types else NUMBER})
    return column, raw.spread(levels, MISSING, column.level_dtype)


def learn_column(name: Hashable, raw: RawColumn, as_category: bool) -> ColumnSchema:
    """Describe a column by the values in it, so that its container makes no difference."""
    if as_category or isinstance(raw, Coded):
        return _learn_entries(name, raw.coded(), as_category)
    if not may_have_ties(raw):
        return learn_plain_column(name, raw)
    # Asking for counts makes NumPy sort. Its hash table takes seconds for millions of distinct values.
    distinct = Dense(np.unique(raw.present(), return_counts=True)[0], None, raw.kind, raw.ticks_per_second)
    runs = find_tie_runs(distinct.values, distinct.rounded().astype(np.float64), raw.scale)
    return ColumnSchema(name, raw.kind, tie_runs=runs)


def learn_plain_column(name: Hashable, raw: Dense) -> ColumnSchema:
    """Describe a column of numbers or times that is known to have no ties."""
    return ColumnSchema(name, EMPTY if raw.is_empty() else raw.kind)


def may_have_ties(raw: Dense) -> bool:
    """Say whether any values are so large that floats are nearly as far apart as their ticks."""
    if raw.values.dtype.kind == "f" or raw.values.itemsize < 8:
        return False
    values = raw.present()
    return max(-int(values.min(initial=0)), int(values.max(initial=0))) >= 2**51


def _learn_entries(name: Hashable, raw: Coded, as_category: bool) -> ColumnSchema:
    parsed: set[tuple[str, Any]] = {parse_cell(entry, name) for entry in raw.used_entries()} - {(EMPTY, None)}
    kinds = {kind for kind, _ in parsed}
    if as_category or TEXT in kinds or (kinds and raw.is_declared_category):
        return _category(name, sort_labels(to_label(*cell) for cell in parsed), kinds)
    if len(kinds) > 1:
        raise ValueError(
            f"Column {name!r} mixes {' and '.join(sorted(kinds))} values. "
            "Convert it to one kind, or list it in categorical_features."
        )
    if not kinds:
        return ColumnSchema(name, EMPTY)
    [kind] = kinds
    # Comparing ratios is slow, so the floats decide wherever they differ.
    rounded, ascending = zip(*sorted((to_float(kind, exact), exact) for _, exact in parsed), strict=True)
    return ColumnSchema(name, kind, tie_runs=find_tie_runs(np.array(ascending, object), np.array(rounded)))


def _category(name: Hashable, labels: tuple[Label, ...], kinds: set[str]) -> ColumnSchema:
    limits.refuse_above(limits.MAX_LABELS, len(labels), f"Column {name!r}", "labels", "Drop it or group its labels.")
    return ColumnSchema(name, CATEGORY, labels, tuple(sorted(kinds)))
