"""Column names: checking them, and finding the columns that a parameter refers to."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from stagewise.data.schema_format import is_storable_name

_SHOWN_ITEMS = 5


def is_stored_index(name: Hashable) -> bool:
    """Whether this is how pandas writes an unnamed index to Arrow and Parquet. It is no more a column there."""
    return isinstance(name, str) and name.startswith("__") and re.fullmatch(r"__index_level_\d+__", name) is not None


def check_names(given: list[Hashable]) -> list[Hashable]:
    """Return the names of a training table as plain Python values, or refuse them."""
    names = list(map(_plain_name, given))
    if unusable := [name for name in names if not is_storable_name(name)]:
        raise TypeError(
            f"Column names must be strings, numbers or tuples of them, unlike {show(unusable)}. "
            "Rename them, as with X.rename(columns=str)."
        )
    if len(set(names)) < len(names):
        refuse_duplicates(names)
    return names


def _plain_name(name: Hashable) -> Hashable:
    if isinstance(name, tuple):
        return tuple(map(_plain_name, name))
    if isinstance(name, str):
        return str.__str__(name)  # a subclass, such as np.str_ or a StrEnum, as a plain string
    return name.item() if isinstance(name, np.integer | np.floating | np.bool_) else name


def refuse_duplicates(names: list[Hashable]) -> None:
    """Raise an error that lists the names that repeat, if any do."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has duplicate column names: {show(repeated)}. Give each column its own name.")


def choose_categories(chosen: Any, names: Sequence[Hashable], has_names: bool) -> set[int]:
    """Return the positions that `categorical_features` asks for."""
    if isinstance(chosen, str) and chosen == "auto":
        return set()
    if isinstance(chosen, str | bytes | dict) or not isinstance(chosen, Iterable):
        raise ValueError(
            'categorical_features must be "auto", a list of column names or positions, or a boolean mask, '
            f"not {chosen!r}."
        )
    keys = list(chosen)
    if keys and all(isinstance(key, bool | np.bool_) for key in keys):
        if len(keys) != len(names):
            raise ValueError(f"categorical_features is a mask of {len(keys)} values, but X has {len(names)} columns.")
        return set(np.flatnonzero(keys).tolist())
    positions = positions_of(names)
    return {find_position(key, positions, has_names, "categorical_features") for key in keys}


def find_position(key: Any, positions: dict[Hashable, int], has_names: bool, parameter: str) -> int:
    """Return the position of the column that `parameter` calls `key`."""
    if is_integer(key):
        if 0 <= key < len(positions):
            return int(key)
        raise ValueError(f"{parameter} refers to position {key}, but X has positions 0 to {len(positions) - 1}.")
    if not has_names:
        raise ValueError(f"{parameter} refers to {key!r}, but X has no column names. Give an integer position.")
    if isinstance(key, Hashable) and not isinstance(key, bool) and key in positions:
        return positions[key]
    raise ValueError(f"{parameter} refers to {key!r}, which is not a column of X: {show(list(positions))}.")


def is_integer(key: object) -> bool:
    """Say whether a key is a position. As in scikit-learn, an integer is never taken for a name."""
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def positions_of(names: Sequence[Hashable]) -> dict[Hashable, int]:
    """Return the position of each name."""
    return {name: position for position, name in enumerate(names)}


def show(items: Sequence[Any]) -> str:
    """Return the first few items, for a message."""
    return ", ".join(map(repr, items[:_SHOWN_ITEMS])) + (", ..." if len(items) > _SHOWN_ITEMS else "")
