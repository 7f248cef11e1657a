"""Features made from columns. Trees see them as numbers, after the table's own columns.

The formulas serve NumPy's arrays in fitting and single values in the predictor's kernels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.schema import Schema
from stagewise.runtime.jit import inline

OPERATIONS = ("sum", "product", "ratio")
CALENDAR_PARTS = ("hour", "weekday", "day", "month")
MOST_KEYS = 1 << 53  # of a grouping, so that they are exact as floats too
_DAY_SECONDS = 86_400.0


@dataclass(frozen=True)
class Arithmetic:
    """`left + weight * right`, `left * right` or `left / right` in float64, with -0.0 as 0.0. A NaN is a gap."""

    operation: str
    columns: tuple[int, int]
    weight: float = 1.0

    def describe(self, schema: Schema) -> str:
        left, right = (schema.columns[index].name for index in self.columns)
        if self.operation != "sum":
            return f"{left} {'*' if self.operation == 'product' else '/'} {right}"
        factor = "" if abs(self.weight) == 1 else f"{abs(self.weight):.3g} * "
        return f"{left} {'+' if self.weight > 0 else '-'} {factor}{right}"


@dataclass(frozen=True)
class CalendarPart:
    """The hour (0 to 23), weekday (0 is Monday), day (1 to 31) or month (1 to 12) of a datetime, in UTC."""

    part: str
    columns: tuple[int]

    def describe(self, schema: Schema) -> str:
        return f"{self.part} of {schema.columns[self.columns[0]].name}"


@dataclass(frozen=True, eq=False)
class Grouping:
    """Rows that agree in some columns.

    A row's key has a digit for each column, the first the most significant: a category's level, or a number's
    code. Its group is 1 plus the key's place among the ascending `keys`, or 0 if it is not there.
    """

    columns: tuple[int, ...]
    keys: np.ndarray  # int64


@dataclass(frozen=True, eq=False)
class Statistic:
    """What training found in each group: its count, or its mean of the target or of one class.

    Only the code of that figure is kept. The feature's edges are in the figure's own unit.
    """

    name: str
    grouping: Grouping
    codes: np.ndarray  # uint8, by group

    @property
    def columns(self) -> tuple[int, ...]:
        return self.grouping.columns

    def describe(self, schema: Schema) -> str:
        return f"{self.name} by {' & '.join(str(schema.columns[index].name) for index in self.columns)}"


Formula = Arithmetic | CalendarPart
Derived = Formula | Statistic


def radix_of(bins: ColumnBins) -> int:
    """How many values a column's digit can take in a group's key."""
    return len(bins.table) if bins.is_category else bins.n_codes


def source_columns(n_columns: int, derived: Sequence[Derived]) -> list[tuple[int, ...]]:
    """For each feature, the columns that it is made from. A *cross* has more than one."""
    return [(index,) for index in range(n_columns)] + [feature.columns for feature in derived]


def feature_names(schema: Schema, derived: Sequence[Derived]) -> list[str]:
    return [str(column.name) for column in schema] + [feature.describe(schema) for feature in derived]


def evaluate(formula: Formula, columns: Sequence[np.ndarray]) -> np.ndarray:
    first, *others = (each.astype(np.float64, copy=False) for each in columns)
    with np.errstate(all="ignore"):
        if isinstance(formula, CalendarPart):
            return calendar_part(CALENDAR_PARTS.index(formula.part), first)
        return combine(OPERATIONS.index(formula.operation), first, others[0], formula.weight)


@inline
def combine(operation: int, left: Any, right: Any, weight: float) -> Any:
    if operation == 0:
        return left + weight * right
    return left * right if operation == 1 else left / (right + 0.0)  # a sparse table has no -0.0


@inline
def _whole(top: Any, bottom: float) -> Any:
    return np.floor(top / bottom)


@inline
def calendar_part(part: int, seconds: Any) -> Any:
    """In floats, so that a gap stays one. Years start in March, which puts the leap day last."""
    days = _whole(seconds, _DAY_SECONDS)
    if part == 0:
        return _whole(seconds - days * _DAY_SECONDS, 3600.0)
    if part == 1:
        return days + 3.0 - 7.0 * _whole(days + 3.0, 7.0)
    left = days + 719_468.0  # since 1 March of the year 0
    left = left - _whole(146_097.0 * _whole(4.0 * left + 3.0, 146_097.0), 4.0)  # less whole centuries
    left = left - _whole(1461.0 * _whole(4.0 * left + 3.0, 1461.0), 4.0)  # less whole years
    months = _whole(5.0 * left + 2.0, 153.0)
    if part == 2:
        return left - _whole(153.0 * months + 2.0, 5.0) + 1.0
    return months + 3.0 - 12.0 * _whole(months, 10.0)
