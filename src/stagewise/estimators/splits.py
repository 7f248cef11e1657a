"""Which rows validation holds out."""

import itertools
import warnings
from collections import deque
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np

from stagewise.boosting.folds import Split, copied_splits, grouped_splits, later_split, shuffled_splits
from stagewise.data.schema import Schema, count_rows
from stagewise.data.table import MISSING
from stagewise.estimators.problem import Rows

_ENOUGH_HELD_OUT = 1300  # rows: the recipe takes folds until it has so many, or half of all
_FEW_ROWS = 200  # with no more outside the largest class, it takes every fold
_MOST_ROWS_AT_ONCE = 600_000  # in the runs of all folds together
_MOST_SPLITS = 50
_CALLER_OF_FIT = 6  # as a stack level


def last_split(schema: Schema, training: Rows, cv: Any, seed: int, stratified: bool) -> Split:
    splits = _splits(schema, training, cv, seed, stratified)
    last = next(splits, None) if isinstance(cv, Integral) else next(iter(deque(splits, maxlen=1)), None)
    return _checked([last] if last else [], "The last split of cv", training, stratified)[0]


def recipe_splits(
    schema: Schema, training: Rows, cv: Any, seed: int, stratified: bool, is_given: bool, originals: np.ndarray | None
) -> tuple[list[Split], int]:
    """The splits, and how many of them are enough to judge by: all those of a given `cv`."""
    n_rows, is_count = training.table.n_rows, isinstance(cv, Integral)
    if is_count and cv > n_rows:
        raise ValueError(f"cv={cv} asks for more folds than there are rows, {n_rows:,}.")
    most = _MOST_SPLITS + 1 if is_given else max(_MOST_ROWS_AT_ONCE // n_rows, 1)
    splits = itertools.islice(_splits(schema, training, cv, seed, stratified, originals), most)
    kept = [split for split in splits if len(split.held_out) or not is_count]
    if len(kept) > _MOST_SPLITS:
        raise ValueError(f"cv gives over {_MOST_SPLITS} splits, and the recipe trains on each. Give it fewer.")
    kept = _checked(kept, "A split of cv", training, False)
    if is_given or (n_rows - np.bincount(training.labelled.y).max() if stratified else n_rows) <= _FEW_ROWS:
        return kept, len(kept)
    n_held_out = np.cumsum([len(split.held_out) for split in kept])
    return kept, min(int(np.searchsorted(n_held_out, min(_ENOUGH_HELD_OUT, n_rows // 2))) + 1, len(kept))


def _splits(
    schema: Schema, training: Rows, cv: Any, seed: int, stratified: bool, originals: np.ndarray | None = None
) -> Iterator[Split]:
    y, groups, times = training.labelled.y, _groups(schema, training), schema.role_values("time", training.table)
    if not isinstance(cv, Integral):
        return _given_splits(training, cv, groups, times)
    if times is not None:
        return iter([later_split(times, int(cv), groups)])
    if groups is not None:
        return grouped_splits(groups, int(cv), seed)
    if originals is not None:
        return copied_splits(originals, int(cv), seed, y if stratified else None)
    return shuffled_splits(len(y), int(cv), seed, y if stratified else None)


def _groups(schema: Schema, training: Rows) -> np.ndarray | None:
    groups = schema.role_values("group", training.table)
    if groups is not None:
        column = schema.columns[dict(schema.roles)["group"]]
        if column.is_category and (n_missing := np.count_nonzero(groups == MISSING)):
            raise ValueError(f"group_column {column.name!r} is missing in {n_missing:,} rows. Each needs a value.")
    return groups


def _given_splits(training: Rows, cv: Any, groups: np.ndarray | None, times: np.ndarray | None) -> Iterator[Split]:
    """A splitter sees the rows that have weight, in order of time if they have one."""
    from sklearn.model_selection import PredefinedSplit

    y, kept = training.labelled.y, training.labelled.rows
    # Ready-made splits number the rows as the user gave them.
    is_ready_made = isinstance(cv, list | tuple | PredefinedSplit)
    order = None if times is None or is_ready_made else np.argsort(times, kind="stable")
    numbers = np.arange(count_rows(training.X) if is_ready_made else len(y)) if order is None else order
    labels = (y, groups) if order is None else (y[order], None if groups is None else groups[order])
    for split in _read_splits(cv, numbers, training.as_given(order), *labels):
        if is_ready_made and kept is not None:
            split = Split(*(np.flatnonzero(np.isin(kept, rows)) for rows in split))
        if groups is not None and np.isin(groups[split.held_out], groups[split.fitted]).any():
            raise ValueError("cv puts rows of one group of group_column on both sides of a split. Use GroupKFold.")
        if times is not None and times[split.held_out].min(initial=np.inf) < times[split.fitted].max(initial=-np.inf):
            raise ValueError("cv validates on rows before the latest that it trains on, by time_column. Use a count.")
        yield split


def _read_splits(cv: Any, numbers: np.ndarray, X: Any, y: np.ndarray, groups: np.ndarray | None) -> Iterator[Split]:
    from sklearn.model_selection import check_cv

    try:
        for pair in check_cv(cv).split(X, y, groups):
            yield Split(*(np.sort(numbers[np.asarray(rows)]) for rows in pair))
    except ValueError as error:
        advice = " Name the groups with group_column." * ("groups" in str(error) and groups is None)
        raise ValueError(f"cv={cv!r} cannot split these rows. {error}{advice}") from None
    except IndexError as error:
        raise ValueError(f"A split of cv does not pick rows of X: {error}.") from None


def _checked(splits: list[Split], subject: str, training: Rows, wants_every_class: bool) -> list[Split]:
    y, nothing = training.labelled.y, np.empty(0, np.intp)
    for fitted, held_out in splits or [Split(np.arange(len(y)), nothing)]:
        is_fitted = np.zeros(len(y), bool)
        is_fitted[fitted] = True
        if n_shared := np.count_nonzero(is_fitted[held_out]):
            raise ValueError(f"{subject} validates on {n_shared:,} rows that it also trains on. Keep the two apart.")
        if not len(fitted) or not len(held_out):
            raise ValueError(
                f"{subject} leaves {len(fitted)} rows to train on and {len(held_out)} to validate on. "
                "Give more rows or X_val, or set early_stopping=False."
            )
        if wants_every_class and (n_unlearned := np.count_nonzero(~np.isin(y[held_out], y[fitted]))):
            warnings.warn(
                f"{subject} holds out every row of a class ({n_unlearned:,} in all), which is thus never "
                "learned. Give cv a count or a stratified splitter.",
                stacklevel=_CALLER_OF_FIT,
            )
    return splits
