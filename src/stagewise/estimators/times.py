"""Survival targets, from any of their usual forms to two columns: the bounds of each row's time."""

import re
from typing import Any

import numpy as np

from stagewise.data.table import on_host
from stagewise.estimators.targets import Labelled, as_numbers

_FORMS = (
    "scikit-survival's array of events and times, or two columns: an event flag and a time, "
    'or the bounds "lower" and "upper"'
)
_FEW_TIMES = 10


def refuse_opposite_flag(name: str) -> None:
    """Well-known data sets have events under "cens" and "censor", so only the word itself tells."""
    if re.search("(?<!un)(?<!not)(?<!not.)censored", name.lower()):
        raise ValueError(
            f"The flag must be true where the event was seen, but the name {name!r} says the opposite. "
            'Reverse it if need be, and name it "event".'
        )


def as_bounds(y: Any, name: str) -> np.ndarray:
    """Rows x 2. An event has equal bounds, and a censored row's upper one is infinite."""
    names, columns = _two_columns(on_host(y), name)
    numbers = [as_numbers(Labelled(name, column, None, None), takes_infinity=True) for column in columns]
    if set(names) == {"lower", "upper"}:
        return np.column_stack([numbers[names.index(each)] for each in ("lower", "upper")])
    is_flag = [column.dtype == bool for column in columns]
    if sum(is_flag) != 1:
        is_flag = [each in ("event", "status") for each in names]
    if sum(is_flag) != 1:
        is_flag = [bool(np.isin(each, (0, 1)).all()) for each in numbers]
        if not any(is_flag):  # codes such as R's 1 and 2 would pass for bounds, so they are refused below
            is_flag = [_looks_coded(*numbers), _looks_coded(*numbers[::-1])]
        if not any(is_flag) or np.isinf(numbers[1]).any() or not len(numbers[0]):
            return np.column_stack(numbers)
        if all(is_flag):
            raise ValueError(f"Both columns of {name} hold only 0 and 1. Give the events as booleans.")
    refuse_opposite_flag(names[is_flag.index(True)])
    event, time = numbers if is_flag[0] else numbers[::-1]
    Labelled(name, event, None, None).refuse(~np.isin(event, (0, 1)), "event flags other than 0 and 1")
    return np.column_stack([time, np.where(event, time, np.inf)])


def _looks_coded(column: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.isin(column, (0, 1, 2)).all()) and len(np.unique(other)) > _FEW_TIMES


def _two_columns(y: Any, name: str) -> tuple[list[str], list[np.ndarray]]:
    if y is None:
        raise ValueError(f"fit requires {name} to be passed, but the target {name} is None.")
    names = getattr(getattr(y, "dtype", None), "names", None) or getattr(y, "column_names", getattr(y, "columns", None))
    if names is not None and len(names) == 2:
        return [str(each).lower() for each in names], [np.asarray(y[each]) for each in names]
    array = np.asarray(y, object if isinstance(y, list | tuple) else None)
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(f"{name} must be {_FORMS}. Its shape is {array.shape}.")
    return ["", ""], [np.array(column.tolist()) if array.dtype == object else column for column in array.T]


def as_events(bounds: np.ndarray) -> np.ndarray:
    """As scikit-survival has them, unless some are intervals."""
    has_event = bounds[:, 0] == bounds[:, 1]
    if (has_event | np.isinf(bounds[:, 1])).all():
        return np.rec.fromarrays([has_event, bounds[:, 0]], dtype=[("event", bool), ("time", float)]).view(np.ndarray)
    return np.rec.fromarrays(list(bounds.T), dtype=[("lower", float), ("upper", float)]).view(np.ndarray)
