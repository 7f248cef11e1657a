"""Ordered categories under a monotone constraint. No other column keeps its order, so containers make no difference."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from stagewise.data.cells import parse_cell, to_label
from stagewise.data.column import ColumnSchema, learn_column
from stagewise.data.parts import without_stored_index
from stagewise.data.raw import Coded, from_objects
from stagewise.data.schema import Schema
from stagewise.data.sources import open_source


def with_orders(schema: Schema, X: Any, positions: Collection[int]) -> Schema:
    """The schema of X with the order that X declares for each of these columns, if it is an ordered category.

    Such a column takes all its declared labels, so that one which no training row holds still has its place.
    """
    categories = [position for position in positions if schema.columns[position].is_category]
    declared_order = getattr(without_stored_index(open_source(X)), "declared_order", None) if categories else None
    if declared_order is None:
        return schema
    columns = list(schema.columns)
    for position in categories:
        if entries := declared_order(position):
            columns[position] = _in_order(columns[position], entries)
    return replace(schema, columns=tuple(columns))


def _in_order(column: ColumnSchema, entries: list[Any]) -> ColumnSchema:
    raw: Coded = from_objects(entries).coded()
    column = learn_column(column.name, raw, as_category=True)
    numbers = {label: number for number, label in enumerate(column.labels)}
    labels = (to_label(*parse_cell(entry, column.name)) for entry in entries if entry is not None and entry == entry)
    return replace(column, order=tuple(dict.fromkeys(numbers[label] for label in labels)))
