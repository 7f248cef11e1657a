"""Laying out the training and validation rows of one fit."""

import warnings
from collections import deque
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import _safe_indexing, indexable

from stagewise.boosting.folds import last_fold
from stagewise.boosting.holder import Targets
from stagewise.boosting.training import Problem
from stagewise.data.schema import Schema, count_rows
from stagewise.data.table import Table
from stagewise.estimators.targets import Labelled
from stagewise.losses.compiled import weighted_mean


class Rows(NamedTuple):
    """A table as the user gave it; and its rows that have weight, as read."""

    X: Any
    table: Table
    labelled: Labelled

    def as_given(self, among: np.ndarray | None = None) -> Any:
        """Those rows, or some of them, in the user's own container."""
        rows = self.labelled.rows
        if among is not None:
            rows = among if rows is None else rows[among]
        return self.X if rows is None else _safe_indexing(indexable(self.X)[0], rows)


def make_problem(
    schema: Schema, training: Rows, validation: Rows | None, cv: Any, seed: int, stratified: bool
) -> tuple[Problem, dict[str, Callable[[], Any]]]:
    """The problem, and functions that give its "training" and any "validation" rows as the user's own table."""
    given: dict[str, Callable[[], Any]] = {"training": training.as_given}
    y, weights = training.labelled.y, training.labelled.weights
    tables, parts, order = [training.table], [(y, weights)], None
    if validation is not None:
        tables.append(validation.table)
        given["validation"] = validation.as_given
        parts.append((validation.labelled.y, validation.labelled.weights))
    elif cv is not None:
        split = _last_split(training, cv, seed, stratified)
        parts = [(y[rows], None if weights is None else weights[rows]) for rows in split]
        order = np.concatenate(split)
        given = {"training": partial(training.as_given, split[0]), "validation": partial(training.as_given, split[1])}

    scaled = [_scale_to_mean_one(weights, len(y)) for y, weights in parts]
    is_weighted = any(len(weights) and weights.min() < weights.max() for weights in scaled)
    targets = Targets(
        np.concatenate([y for y, _ in parts], dtype=np.float64),
        np.concatenate(scaled) if is_weighted else None,
        len(parts[0][0]),
        _offsets(schema, tables, order),
    )
    problem = Problem(schema=schema, tables=tables, rows=order, targets=targets)
    return problem, given


def _offsets(schema: Schema, tables: list[Table], order: np.ndarray | None) -> np.ndarray | None:
    parts = [part for table in tables if (part := schema.role_values("offset", table)) is not None]
    return np.concatenate(parts)[slice(None) if order is None else order, None] if parts else None


def _scale_to_mean_one(weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    return np.broadcast_to(1.0, n_rows) if weights is None else weights / weighted_mean(weights, None)


def _last_split(training: Rows, cv: Any, seed: int, stratified: bool) -> tuple[np.ndarray, np.ndarray]:
    y = training.labelled.y
    if isinstance(cv, Integral):
        is_held_out = last_fold(len(y), int(cv), seed, y if stratified else None)
        fitted, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
    else:
        fitted, held_out = _last_given_split(training, cv)
        if n_shared := np.count_nonzero(np.isin(held_out, fitted)):
            raise ValueError(
                f"The last split of cv validates on {n_shared:,} rows that it also trains on. Keep the two apart."
            )
    if not len(fitted) or not len(held_out):
        raise ValueError(
            f"The last split of cv leaves {len(fitted)} rows to train on and {len(held_out)} to validate on. "
            "Give more rows or X_val, or set early_stopping=False."
        )
    if stratified and (n_unlearned := np.count_nonzero(~np.isin(y[held_out], y[fitted]))):
        warnings.warn(
            f"The last split of cv holds out every row of a class ({n_unlearned:,} in all), which is thus never "
            "learned. Give cv a count or a stratified splitter.",
            stacklevel=5,
        )
    return fitted, held_out


def _last_given_split(training: Rows, cv: Any) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.model_selection import PredefinedSplit, check_cv

    y, kept = training.labelled.y, training.labelled.rows
    try:
        last = deque(check_cv(cv).split(training.as_given(), y), maxlen=1)
    except ValueError as error:
        advice = " Pass the splits themselves: cv=list(splitter.split(X, y, groups))." * ("groups" in str(error))
        raise ValueError(f"cv={cv!r} cannot split these rows. {error}{advice}") from None
    # Ready-made splits number the rows as the user gave them; a splitter sees only those with weight.
    is_ready_made = isinstance(cv, list | tuple | PredefinedSplit)
    numbers = np.arange(count_rows(training.X) if is_ready_made else len(y))
    try:
        fitted, held_out = (numbers[np.asarray(rows)] for rows in last[0])
    except IndexError as error:
        raise ValueError(f"The last split of cv does not pick rows of X: {error}.") from None
    if is_ready_made and kept is not None:
        return np.flatnonzero(np.isin(kept, fitted)), np.flatnonzero(np.isin(kept, held_out))
    return fitted, held_out
