"""A column's schema as JSON-safe values, and back with every field checked."""

from __future__ import annotations

import math
from collections.abc import Hashable
from fractions import Fraction
from itertools import pairwise
from typing import Any

from stagewise.data import limits
from stagewise.data.cells import CATEGORY, DATETIME, DURATION, EMPTY, NUMBER, TEXT, TIME
from stagewise.data.column import ColumnSchema, sort_labels
from stagewise.data.ties import TieRun

_ORDERED_KINDS = (NUMBER, DATETIME, TIME, DURATION)
_MOST_TIES = 2**52  # far above any table's, and small enough to add to the bits of a float


def is_storable_name(name: object) -> bool:
    """Say whether a model file can hold this column name exactly."""
    if type(name) is tuple:
        return all(map(is_storable_name, name))
    return name is None or (type(name) in (str, int, float, bool) and name == name)


def column_to_dict(column: ColumnSchema) -> dict[str, Any]:
    """Return the fields of a column that are not empty."""
    optional = {
        "labels": _to_json(column.labels),
        "label_kinds": list(column.label_kinds),
        "tie_runs": [[*first.as_integer_ratio(), count] for first, count in column.tie_runs],
        "order": list(column.order),
    }
    return {"name": _to_json(column.name), "kind": column.kind} | {
        field: value for field, value in optional.items() if value
    }


def column_from_dict(fields: Any) -> ColumnSchema:
    """Undo `column_to_dict`, or raise ValueError."""
    known = {"name", "kind", "labels", "label_kinds", "tie_runs", "order"}
    require(isinstance(fields, dict) and {"name", "kind"} <= fields.keys() <= known, "a column's fields")
    name, kind = _from_json(fields["name"]), fields["kind"]
    require(is_storable_name(name), "a column's name")
    require(kind in (*_ORDERED_KINDS, CATEGORY, EMPTY), f"the kind of column {name!r}")

    labels, label_kinds = _from_json(fields.get("labels", [])), _from_json(fields.get("label_kinds", []))
    require(
        isinstance(labels, tuple)
        and len(labels) <= (limits.MAX_LABELS if kind == CATEGORY else 0)
        and all(type(label) in (str, int, float) and label == label for label in labels)
        and labels == sort_labels(labels)
        and isinstance(label_kinds, tuple)
        and bool(label_kinds) == bool(labels)
        and all(each in (*_ORDERED_KINDS, TEXT) for each in label_kinds),
        f"the labels of column {name!r}",
    )
    tie_runs = _tie_runs_from_json(fields.get("tie_runs", []), kind, name)
    order = fields.get("order", [])
    is_listed = isinstance(order, list) and all(type(each) is int for each in order)
    require(is_listed and sorted(order) in ([], list(range(len(labels)))), f"the order of column {name!r}")
    return ColumnSchema(name, kind, labels, label_kinds, tie_runs, tuple(order))


def require(is_valid: bool, part: str) -> None:
    """Refuse a stored schema of which this part is not valid."""
    if not is_valid:
        raise ValueError(f"The schema is damaged: {part} can't be read.")


def _tie_runs_from_json(stored: Any, kind: str, name: Hashable) -> tuple[TieRun, ...]:
    part = f"the ties of column {name!r}"
    require(isinstance(stored, list) and (not stored or kind in _ORDERED_KINDS), part)
    runs: list[TieRun] = []
    for run in stored:
        require(isinstance(run, list) and list(map(type, run)) == [int, int, int], part)
        numerator, denominator, count = run
        require(min(denominator, count) == 1, part)
        runs.append((numerator if denominator == 1 else Fraction(numerator, denominator), count))
    require(all(first + count - 1 < following for (first, count), (following, _) in pairwise(runs)), part)
    require(sum(count for _, count in runs) <= _MOST_TIES, part)
    return tuple(runs)


def _to_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_to_json, value))
    return {"float": str(value)} if value in (math.inf, -math.inf) else value


def _from_json(value: Any, depth: int = 0) -> Any:
    if isinstance(value, list):
        require(depth < 32, "a deeply nested name")
        return tuple(_from_json(each, depth + 1) for each in value)
    return float(value["float"]) if value in ({"float": "inf"}, {"float": "-inf"}) else value
