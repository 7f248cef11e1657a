"""Reading one column under its schema: a cell at a time or all at once, with the same result."""

from __future__ import annotations

import math
from collections.abc import Hashable
from itertools import count
from typing import Any

import numpy as np

from stagewise.data.cells import EMPTY, NUMBER, TEXT, parse_cell, to_float, to_label
from stagewise.data.column import ColumnSchema, learn_column, learn_plain_labels
from stagewise.data.raw import Dense, RawColumn
from stagewise.data.table import FIRST_LABEL, MISSING, UNSEEN
from stagewise.data.ties import TieBreaker
from stagewise.runtime.lazy import cached_property


class NumberReader:
    """Reads a column of numbers or times.

    A column that was empty in training has no kind to keep: numbers pass, and all else is missing.
    """

    def __init__(self, column: ColumnSchema) -> None:
        self._column = column
        self._kind = NUMBER if column.kind == EMPTY else column.kind
        self._ties = TieBreaker(column.tie_runs) if column.tie_runs else None
        self.keeps_numbers = self._kind == NUMBER and not self._ties

    def read_cell(self, value: Any) -> float:
        """Return the number for one Python value."""
        if self.keeps_numbers and (type(value) is float or type(value) is int):
            return value
        exact = self._parse(value)
        rounded = to_float(self._kind, exact)
        return self._ties.separate([exact], np.array([rounded]))[0] if self._ties else rounded

    def read(self, raw: RawColumn) -> np.ndarray:
        """Return the numbers for a whole column."""
        if isinstance(raw, Dense):
            if raw.kind != self._kind:
                return self.read(raw.coded())  # an error, unless every row is a gap
            if not self._ties:
                return raw.rounded()
            return self._ties.separate(raw.values.astype(object) * raw.scale, raw.rounded().astype(np.float64))
        exact = list(map(self._parse, raw.used_entries()))
        rounded = np.array([to_float(self._kind, each) for each in exact], np.float64)
        return raw.spread(self._ties.separate(exact, rounded) if self._ties else rounded, np.nan, np.float64)

    def _parse(self, value: Any) -> Any:
        kind, exact = parse_cell(value, self._column.name)
        if kind == self._kind:
            return exact
        if EMPTY in (kind, self._column.kind):
            return math.nan
        raise _changed_kind(self._column, self._kind, kind, exact)


class LabelReader(dict[Any, int]):
    """Reads a category column. As a dict it finds the level of a known label without running Python code."""

    keeps_numbers = False

    def __init__(self, column: ColumnSchema, refuse_unseen: bool) -> None:
        super().__init__(zip(column.labels, count(FIRST_LABEL)))
        self[None] = MISSING
        self._column = column
        self._refuse_unseen = refuse_unseen

    read_cell = dict.__getitem__

    def read(self, raw: RawColumn) -> np.ndarray:
        """Return the level numbers for a whole column."""
        coded = raw.coded()
        try:
            levels = list(map(self.__getitem__, coded.used_entries()))
        except TypeError:  # an unhashable value, which parsing names
            levels = list(map(self.__missing__, coded.used_entries()))
        return coded.spread(levels, MISSING, self._column.level_dtype)

    def __missing__(self, value: Any) -> int:
        # Nothing is stored here: a server's memory must not grow with the labels that it is sent.
        kind, exact = parse_cell(value, self._column.name)
        if kind == EMPTY:
            return MISSING
        if self._column.label_kinds and kind not in self._column.label_kinds:
            raise _changed_kind(self._column, " and ".join(self._column.label_kinds), kind, exact)
        label = to_label(kind, exact)
        level = self.get(label, UNSEEN)
        if level == UNSEEN and kind == TEXT:
            level = self._levels_by_folded_label.get(_fold(exact), UNSEEN)
        if level == UNSEEN and self._refuse_unseen:
            raise ValueError(
                f"Column {self._column.name!r} holds the label {label!r}, which was not seen in training. "
                'Correct it, or fit with handle_unknown="ignore".'
            )
        return level

    @cached_property
    def _levels_by_folded_label(self) -> dict[str, int]:
        levels: dict[str, int] = {}
        for level, label in enumerate(self._column.labels, FIRST_LABEL):
            if isinstance(label, str):
                folded = _fold(label)
                levels[folded] = UNSEEN if folded in levels else level  # two candidates are no match
        return levels


def make_reader(column: ColumnSchema, refuse_unseen: bool) -> LabelReader | NumberReader:
    """Return the reader for a column of this kind."""
    return LabelReader(column, refuse_unseen) if column.is_category else NumberReader(column)


def learn_and_read(
    name: Hashable, raw: RawColumn, is_category: bool, refuses_unseen: bool
) -> tuple[ColumnSchema, np.ndarray]:
    """Describe a training column, and read it under that description."""
    raw = raw.coded() if is_category else raw
    if plain := learn_plain_labels(name, raw, is_category):
        return plain
    column = learn_column(name, raw, is_category)
    return column, make_reader(column, refuses_unseen).read(raw)


def _fold(label: str) -> str:
    return label.strip().casefold()


def _changed_kind(column: ColumnSchema, expected: str, kind: str, exact: Any) -> ValueError:
    return ValueError(
        f"Column {column.name!r} held {expected} values in training, but now holds the {kind} value "
        f"{to_label(kind, exact)!r}. Convert the column to the type that it had in training."
    )
