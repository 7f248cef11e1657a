"""What one Python value in a table means, whichever library made it."""

from __future__ import annotations

import datetime as dt
import math
import numbers
import sys
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

# Kinds of value. All but TEXT are also kinds of column, and only a column is a CATEGORY.
EMPTY = "empty"
NUMBER = "number"
DATETIME = "datetime"
TIME = "time"
DURATION = "duration"
TEXT = "text"
CATEGORY = "category"

Exact = int | float | Fraction
Label = str | int | float

NANOSECONDS = 10**9  # in a second
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": NANOSECONDS}
_MICROSECOND = dt.timedelta(microseconds=1)
_EPOCH = dt.datetime(1970, 1, 1)
_NOTHING = (EMPTY, None)
_KINDS_OF_PLAIN_TYPES = {type(None): EMPTY, str: TEXT, int: NUMBER}  # which need no parsing, and are most labels


class Parsed(NamedTuple):
    """A value that is already taken apart, for times that no Python type holds exactly."""

    kind: str
    exact: Any


def parse_cell(value: Any, column: object) -> tuple[str, Any]:
    """Return the kind of a value and its exact content: a str, a number, or nanoseconds for any time."""
    if kind := _KINDS_OF_PLAIN_TYPES.get(type(value)):
        return kind, value
    if isinstance(value, Enum):
        return parse_cell(value.value, column)
    if isinstance(value, str | UUID):
        return TEXT, str(value)
    if isinstance(value, float | np.floating):
        return _NOTHING if math.isnan(value) else (NUMBER, float(value))
    if isinstance(value, np.datetime64 | np.timedelta64):  # before integers, which timedelta64 is among
        kind, ticks, ticks_per_second = count_ticks(np.asarray(value))
        return _NOTHING if np.isnat(value) else (kind, int(ticks) * (NANOSECONDS // ticks_per_second))
    if isinstance(value, int | np.integer | np.bool_):
        return NUMBER, int(value)
    if isinstance(value, Parsed):
        return value
    if isinstance(value, Decimal | Fraction):
        return _parse_ratio(value)
    if isinstance(value, bytes):
        return TEXT, value.decode(errors="surrogateescape")
    if pandas := sys.modules.get("pandas"):
        if value is pandas.NA or value is pandas.NaT:
            return _NOTHING
        if isinstance(value, pandas.Timestamp | pandas.Timedelta):
            return parse_cell(value.to_numpy(), column)
        if isinstance(value, pandas.Period):
            return parse_cell(value.start_time, column)
        if isinstance(value, pandas.Interval):
            return TEXT, str(value)
    if isinstance(value, dt.date | dt.time | dt.timedelta):
        return _parse_time(value)
    if isinstance(value, numbers.Complex):
        raise complex_error(column)
    raise TypeError(
        f"Column {column!r} holds a value of type {type(value).__name__}, but each cell of the X argument "
        "must be a string, a number, a date, a time or missing. Drop the column, or if it is nested, "
        "split it into plain columns."
    )


def complex_error(column: object) -> ValueError:
    """Return the refusal of complex numbers, in scikit-learn's words."""
    return ValueError(
        f"Complex data not supported: give the real and imaginary parts of column {column!r} as two columns."
    )


def count_ticks(times: np.ndarray) -> tuple[str, np.ndarray, int]:
    """Return the kind of a datetime64 or timedelta64 array, its int64 ticks, and their number a second."""
    unit, _ = np.datetime_data(times.dtype)
    if unit not in _TICKS_PER_SECOND:
        unit = "ns" if unit in ("ps", "fs", "as") else "s"
    ticks = np.require(times, f"{times.dtype.kind}8[{unit}]", "A").view(np.int64)
    return DATETIME if times.dtype.kind == "M" else DURATION, ticks, _TICKS_PER_SECOND[unit]


def to_seconds(ticks: Any, ticks_per_second: int) -> Any:
    """Return an integer or an array of ticks as seconds, rounded the same way in every unit."""
    seconds, rest = divmod(ticks, ticks_per_second)
    return seconds + rest / ticks_per_second


def to_float(kind: str, exact: Exact) -> float:
    """Return the content of a parsed number or time as a float; times are in seconds."""
    if kind != NUMBER:
        return to_seconds(exact, NANOSECONDS)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def to_label(kind: str, exact: Any) -> Label:
    """Return the one spelling of a parsed value as a category label, so that 1, 1.0 and True agree."""
    if kind == TEXT:
        return exact
    if kind == NUMBER:
        return int(exact) if exact % 1 == 0 else to_float(kind, exact)
    seconds, nanoseconds = divmod(abs(exact) if kind == DURATION else exact, NANOSECONDS)
    fraction = f".{nanoseconds:09}".rstrip(".0")
    if kind == DURATION:
        return f"{'-' * (exact < 0)}{seconds}{fraction}s"
    moment = f"{np.datetime64(seconds, 's')}{fraction}"
    return moment.removesuffix("T00:00:00") if kind == DATETIME else moment.partition("T")[2]


def _parse_ratio(value: Decimal | Fraction) -> tuple[str, Any]:
    if isinstance(value, Decimal):
        if value.is_nan():
            return _NOTHING
        if abs(float(value)) in (0, math.inf):  # 1e999999999 would take minutes to write as a ratio
            return NUMBER, float(value)
    numerator, denominator = value.as_integer_ratio()
    return NUMBER, numerator if denominator == 1 else Fraction(numerator, denominator)


def _parse_time(value: dt.date | dt.time | dt.timedelta) -> tuple[str, int]:
    if isinstance(value, dt.timedelta):
        kind, elapsed = DURATION, value
    elif isinstance(value, dt.time):
        kind, elapsed = TIME, dt.datetime.combine(_EPOCH, value, tzinfo=None) - _EPOCH
    elif isinstance(value, dt.datetime):
        kind, elapsed = DATETIME, value.replace(tzinfo=None) - _EPOCH - (value.utcoffset() or dt.timedelta())
    else:
        kind, elapsed = DATETIME, value - _EPOCH.date()
    return kind, elapsed // _MICROSECOND * 1000
