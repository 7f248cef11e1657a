"""Columns that are finer than float64 arrive as integers. The graph makes of them the floats that `data.ties` does."""

from typing import Any

import numpy as np

from stagewise.data.cells import NANOSECONDS, NUMBER
from stagewise.data.column import ColumnSchema
from stagewise.export.onnx_graph import Value

_LOWEST = np.iinfo(np.int64).min
_FRACTION_BITS = 52
_POWERS = 2.0 ** np.arange(-31, 67)  # from under a nanosecond to over any 64-bit integer


def integer_type(column: ColumnSchema) -> Any:
    """The type that holds every tie of a column, or None."""
    if not column.tie_runs or not all(isinstance(first, int) for first, _ in column.tie_runs):
        return None
    lowest, highest = column.tie_runs[0][0], sum(column.tie_runs[-1]) - 1
    for dtype in (np.int64, np.uint64) if column.kind == NUMBER else (np.int64,):
        if np.iinfo(dtype).min < lowest and highest <= np.iinfo(dtype).max:
            return dtype
    return None


def gap_marker(dtype: Any) -> np.integer:
    """For int64, what NumPy's NaT is."""
    return np.int64(_LOWEST) if dtype is np.int64 else np.uint64(np.iinfo(np.uint64).max)


def separate_ties(column: ColumnSchema, integers: Value) -> Value:
    dtype = integer_type(column)
    signed = integers.cast(np.int64)
    if column.kind == NUMBER:
        rounded = integers.cast(np.float64)
    else:
        rest = signed.apply("Mod", NANOSECONDS)  # never negative, as in Python
        seconds = signed / NANOSECONDS - signed.apply("Less", 0).apply("And", rest.apply("Greater", 0)).cast(np.int64)
        rounded = seconds.cast(np.float64) + rest.cast(np.float64) / float(NANOSECONDS)
    # With its top bit flipped, an unsigned integer keeps its order as a signed one.
    ordered, shift = (signed, 0) if dtype is np.int64 else (signed.apply("BitwiseXor", _LOWEST), _LOWEST)
    moved = _step_outward(rounded, _count_ties(column, ordered, shift))
    return signed.apply("Equal", gap_marker(dtype).astype(np.int64)).choose(np.nan, moved)


def _count_ties(column: ColumnSchema, ordered: Value, shift: int) -> Value:
    """How many ties lie between zero and each value."""
    firsts = np.array([first + shift for first, _ in column.tie_runs], np.int64)
    counts = np.array([count for _, count in column.tie_runs], np.int64)
    up_to_zero = sum(min(max(1 - int(first), 0), count) for first, count in column.tie_runs)
    begun = ordered.count_below(firsts - 1)
    last = begun.look_up(np.append(_LOWEST, firsts + (counts - 1)))
    not_reached = last - ordered.apply("Less", last).choose(ordered, last)
    return (begun.look_up(np.append(0, np.cumsum(counts)) - up_to_zero) - not_reached).apply("Abs")


def _step_outward(values: Value, n_steps: Value) -> Value:
    """Move away from zero by whole floats. The operator set has no cast to bits, so arithmetic finds them."""
    size, spacings, one = values.apply("Abs"), _POWERS / 2.0**_FRACTION_BITS, 1 << _FRACTION_BITS
    exponent = size.count_below(_POWERS[1:])
    bits = exponent * one + (size / exponent.look_up(spacings)).cast(np.int64) - one + n_steps
    exponent = bits / one  # rounds toward zero, which suits the value 0 too
    return values.apply("Sign") * (bits - exponent * one + one).cast(np.float64) * exponent.look_up(spacings)
