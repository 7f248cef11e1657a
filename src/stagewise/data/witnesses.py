"""The schema of a table in parts. Each part sends only the values that could change it, and the usual rules decide."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stagewise.data.column import ColumnSchema, learn_column, learn_plain_labels, may_have_ties
from stagewise.data.parts import Parts, join_columns
from stagewise.data.raw import Coded, Dense, RawColumn, from_objects
from stagewise.data.sources import Source


def learn_columns(
    parts: Parts, names: Sequence[Hashable], categories: Collection[int], rows: np.ndarray | None
) -> tuple[ColumnSchema, ...]:
    columns, abridged = _learn(parts, names, range(len(names)), categories, rows)
    # Where some parts hold only numbers and others text, all those numbers are labels too.
    if mixed := [index for index in sorted(abridged) if columns[index].is_category]:
        columns |= _learn(parts, names, mixed, mixed, rows)[0]
    return tuple(columns.values())


def _learn(
    parts: Parts,
    names: Sequence[Hashable],
    indices: Sequence[int],
    categories: Collection[int],
    rows: np.ndarray | None,
) -> tuple[dict[int, ColumnSchema], set[int]]:
    """The columns; and those of which some part sent one value for all."""
    witnesses: dict[int, list[RawColumn]] = {index: [] for index in indices}
    abridged, arguments = set(), {part: (own,) for part, (_, own) in parts.locate(rows).items()}
    for found in parts.map(partial(_testify, indices, categories), arguments, indices):
        for (index, kept), (witness, is_abridged) in zip(witnesses.items(), found, strict=True):
            kept.append(witness)
            abridged |= {index} if is_abridged else set()
            if sum(map(_length, kept)) > 2 * _length(kept[0]):  # so that repeats take little room, and little time
                kept[:] = [_distinct(join_columns(kept))]
    columns = {}
    for index, kept in witnesses.items():
        text = learn_plain_labels(names[index], raw := join_columns(kept), index in categories)
        columns[index] = text[0] if text else learn_column(names[index], raw, index in categories)
    return columns, abridged


def _testify(
    indices: Sequence[int], categories: Collection[int], source: Source, rows: np.ndarray | None
) -> list[tuple[RawColumn, bool]]:
    found: list[tuple[RawColumn, bool]] = []
    for index in indices:
        raw = source.column(index) if rows is None else source.column(index).take(rows)
        if isinstance(raw, Coded) or index in categories or may_have_ties(raw):
            found.append((_distinct(raw), False))
        else:
            values = raw.present()
            first = (values[values == values] if np.isnan(values[:1]).any() else values)[:1].copy()
            found.append((replace(raw, values=first, missing=None), len(first) > 0))
    return found


def _distinct(raw: RawColumn) -> RawColumn:
    if isinstance(raw, Dense):
        return replace(raw, values=np.unique(raw.present(), return_counts=True)[0], missing=None)
    entries = from_objects(raw.used_entries()).coded().entries
    return Coded(np.arange(len(entries)), entries, raw.is_declared_category)


def _length(raw: RawColumn) -> int:
    return len(raw.values if isinstance(raw, Dense) else raw.codes)
