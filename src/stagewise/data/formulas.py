"""Derived features as kernels see them."""

from collections.abc import Sequence

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.derived import CALENDAR_PARTS, OPERATIONS, Arithmetic, CalendarPart, Derived, Grouping, radix_of
from stagewise.runtime.memory import Span, Struct, UInt8

ARITHMETIC, CALENDAR, STATISTIC = range(3)


class Formula(Struct):
    kind: int
    operation: int  # or the calendar part, or the number of the grouping
    weight: float
    first_column: int  # in `Formulas.columns`
    stop_column: int
    first_key: int
    stop_key: int
    first_code: int


class Formulas(Struct):
    formulas: Span[Formula]
    columns: Span[int]
    radices: Span[int]  # by column of the table
    keys: Span[int]
    codes: Span[UInt8]


class Derivation(Struct):
    """One thread's buffers."""

    formulas: Formulas
    left: Span[float]
    row_keys: Span[int]
    groups: Span[int]
    last_statistic: int  # the feature that `groups` were last used for
    # Kernels.
    read_column: int
    code_column: int
    code_values: int


def make_formulas(column_bins: Sequence[ColumnBins], derived: Sequence[Derived]) -> Formulas:
    formulas = np.zeros(len(derived), Formula.dtype)
    columns: list[int] = []
    keys, codes, n_keys, n_codes = [np.empty(0, np.int64)], [np.empty(0, np.uint8)], 0, 0
    groupings: dict[Grouping, tuple[int, int, int]] = {}
    for formula, feature in zip(formulas, derived, strict=True):
        formula["first_column"], formula["stop_column"] = len(columns), len(columns) + len(feature.columns)
        columns += feature.columns
        if isinstance(feature, Arithmetic):
            formula["kind"], formula["operation"] = ARITHMETIC, OPERATIONS.index(feature.operation)
            formula["weight"] = feature.weight
        elif isinstance(feature, CalendarPart):
            formula["kind"], formula["operation"] = CALENDAR, CALENDAR_PARTS.index(feature.part)
        else:
            if (grouping := feature.grouping) not in groupings:
                groupings[grouping] = len(groupings), n_keys, n_keys + len(grouping.keys)
                keys.append(grouping.keys)
                n_keys += len(grouping.keys)
            formula["operation"], formula["first_key"], formula["stop_key"] = groupings[grouping]
            formula["kind"], formula["first_code"] = STATISTIC, n_codes
            codes.append(feature.codes)
            n_codes += len(feature.codes)
    return Formulas(
        formulas=formulas,
        columns=np.array(columns, np.int64),
        radices=np.array(list(map(radix_of, column_bins)), np.int64),
        keys=np.concatenate(keys),
        codes=np.concatenate(codes),
    )
