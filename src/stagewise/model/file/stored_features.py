"""Derived features as values, and back with everything that the kernels rely on checked."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.derived import (
    CALENDAR_PARTS,
    MOST_KEYS,
    OPERATIONS,
    Arithmetic,
    CalendarPart,
    Derived,
    Grouping,
    Statistic,
    radix_of,
)
from stagewise.model.file.envelope import read_fields, require, require_known

_MOST_GROUPED_COLUMNS = 62


def derived_to_stored(derived: Sequence[Derived]) -> dict[str, Any]:
    groupings = list(dict.fromkeys(each.grouping for each in derived if isinstance(each, Statistic)))
    numbers = {grouping: number for number, grouping in enumerate(groupings)}

    def store(feature: Derived) -> dict[str, Any]:
        if isinstance(feature, Arithmetic):
            return {"arithmetic": [feature.operation, list(feature.columns), feature.weight]}
        if isinstance(feature, CalendarPart):
            return {"calendar": [feature.part, list(feature.columns)]}
        return {"statistic": [feature.name, numbers[feature.grouping], feature.codes]}

    def steps(keys: np.ndarray) -> np.ndarray:
        differences = np.diff(keys, prepend=0)
        return differences.astype(np.min_scalar_type(int(differences.max())))

    return {
        "groupings": [[list(each.columns), steps(each.keys)] for each in groupings],
        "features": list(map(store, derived)),
    }


def count_derived(stored: Any) -> int:
    return len(read_fields(stored, ["groupings", "features"])[1])


def derived_from_stored(stored: Any, bins: Sequence[ColumnBins]) -> tuple[Derived, ...]:
    """`bins` are those of the columns and then of these features."""
    n_columns = len(bins) - count_derived(stored)

    def read_columns(columns: Any, lengths: range, takes_categories: bool = False) -> Any:
        require(len(columns) in lengths, "a derived feature has the wrong number of columns")
        require(all(type(each) is int and 0 <= each < n_columns for each in columns), "a column is out of range")
        require(takes_categories or not any(bins[each].is_category for each in columns), "arithmetic on a category")
        return tuple(columns)

    def read_grouping(columns: Any, steps: Any) -> Grouping:
        columns = read_columns(columns, range(1, _MOST_GROUPED_COLUMNS), takes_categories=True)
        n_keys = math.prod(radix_of(bins[each]) for each in columns)
        require(n_keys <= MOST_KEYS and steps.dtype.kind == "u" and len(steps), "a grouping has wrong keys")
        keys = np.cumsum(steps, dtype=np.uint64)
        require((keys[:-1] < keys[1:]).all() and keys[-1] < n_keys, "a grouping's keys are out of order")
        return Grouping(columns, keys.astype(np.int64))

    def read_feature(tagged: Any, own_bins: ColumnBins) -> Derived:
        [(kind, (name, source, *rest))] = tagged.items()
        require_known(kind in ("arithmetic", "calendar", "statistic"), f"a derived feature of the kind {kind!r}")
        if kind == "statistic":
            require(type(name) is str and type(source) is int and source >= 0, "a statistic has no name or grouping")
            [codes], grouping = rest, groupings[source]
            require(codes.dtype == np.uint8 and len(codes) == len(grouping.keys) + 1, "a statistic lacks some codes")
            require(codes.max() < own_bins.n_codes, "a statistic's codes are out of range")
            return Statistic(name, grouping, codes)
        require_known(name in (OPERATIONS if kind == "arithmetic" else CALENDAR_PARTS), f"the derived feature {name!r}")
        if kind == "calendar":
            require(not rest, "a calendar part has too many fields")
            return CalendarPart(name, read_columns(source, range(1, 2)))
        [weight] = rest
        require(type(weight) is float and math.isfinite(weight), "a weight is not a number")
        return Arithmetic(name, read_columns(source, range(2, 3)), weight)

    groupings = [read_grouping(*each) for each in stored["groupings"]]
    return tuple(map(read_feature, stored["features"], bins[n_columns:]))
