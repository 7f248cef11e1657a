"""Fitting, and scores on rows that were held out. A score on training rows is never given in their place."""

import copy
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.base import clone, is_classifier

from stagewise.boosting.folds import Split, grouped_splits, later_split, shuffle, shuffled_splits
from stagewise.cli.labelled import Rows, as_array
from stagewise.cli.models import RANKING, REGRESSION, has_one_prediction, task_of
from stagewise.cli.problems import DataProblem, counted
from stagewise.report.jobs import measure
from stagewise.report.scores import Score, fit_estimate

_FOLDS, _FEWEST_HELD_OUT = 5, 2
_MOST_ROWS_TO_REFIT = 50_000
_MOST_ROWS_SAMPLED, _MOST_CELLS_SAMPLED = 200_000, 1 << 24


class Estimate(NamedTuple):
    scores: list[Score]
    origin: str  # which rows they are from; or why there are none
    n_rows: int | None = None


def fit(estimator: Any, rows: Rows, settings: dict[str, Any]) -> None:
    """`settings` say how this one fit is run. Neither a second fit nor the model's file has them."""
    usual = {name: getattr(estimator, name) for name in settings}
    vars(estimator).update(settings)
    try:
        estimator.fit(rows.X.for_fit() if rows.is_unloaded else rows.X, rows.y, rows.weights)
    except ValueError as error:
        words = str(error).replace("give Checkpoint", "give --checkpoint").replace("memory_budget", "--memory-budget")
        raise ValueError(words) from error
    vars(estimator).update(usual)
    estimator.params_ |= {name: value for name, value in usual.items() if name in estimator.params_}


def fit_and_listen(estimator: Any, rows: Rows, settings: dict[str, Any]) -> Estimate | None:
    """Fit it. The automatic recipe predicts rows that it holds out, which gives all the scores at no cost."""
    heard: list[Any] = []
    estimator._on_held_out = lambda *told: heard.append(told)
    fit(estimator, rows, settings)
    del estimator._on_held_out
    if heard and heard[0][1] == len(rows.y):  # else class weights of 0 have renumbered the rows
        held_out = heard[0][0]
        chosen = _sample(estimator, rows, _most_rows(rows), held_out.rows) if rows.is_unloaded else slice(None)
        taken = rows.fetch(held_out.rows[chosen])
        stand_in = copy.copy(estimator)
        stand_in._known_scores = taken.X, np.ascontiguousarray(held_out.scores[chosen], np.float64)
        origin = "that the fit held out (they also guided it, so expect a little less)"
        return Estimate(measure(stand_in, *taken), f"{some_of(taken, len(held_out.rows))} {origin}", len(taken.y))
    if not has_one_prediction(task_of(estimator), estimator._fitted().loss):
        return None
    if getattr(estimator, "oob_score_", getattr(estimator, "validation_score_", None)) is None:
        return None
    taken = at_hand(estimator, rows)
    estimate = fit_estimate(estimator, estimator._truth(*taken), taken.X)
    if estimate and not estimate.is_doubted:
        remark = f" (the baseline is from {some_of(taken, len(rows.y))})" * (len(taken.y) < len(rows.y))
        return Estimate([estimate], "the rows that the fit held out" + remark)
    return None


def at_hand(estimator: Any, rows: Rows) -> Rows:
    """All that are in memory; or a sample of those that are not."""
    return rows.fetch(_sample(estimator, rows, _most_rows(rows))) if rows.is_unloaded else rows


def some_of(taken: Rows, n_rows: int) -> str:
    return f"a sample of {len(taken.y):,} of the " * (len(taken.y) < n_rows) + counted(n_rows, "row")


def _most_rows(rows: Rows) -> int:
    return min(_MOST_ROWS_SAMPLED, _MOST_CELLS_SAMPLED // rows.X.num_columns)


def split_off_a_fifth(estimator: Any, rows: Rows) -> Split:
    """As the library would: the latest rows, or whole groups, or a share of each class."""
    groups, times = (_as_numbers(rows.X, getattr(estimator, name, None)) for name in ("group_column", "time_column"))
    if times is not None:
        return later_split(times, _FOLDS, groups)
    if groups is not None:
        return next(grouped_splits(groups, _FOLDS, _seed(estimator)))
    classes = np.unique(rows.y, return_inverse=True)[1] if is_classifier(estimator) else None
    return next(shuffled_splits(len(rows.y), _FOLDS, _seed(estimator), classes))


def hold_out(estimator: Any, rows: Rows) -> tuple[Rows, Rows]:
    split = split_off_a_fifth(estimator, rows)
    if not len(split.held_out):
        raise DataProblem("--holdout: there are too few rows to hold any out.")
    return rows.take(split.fitted), rows.take(split.held_out)


def _as_numbers(table: pa.Table, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    return np.unique(as_array(table[name]), return_inverse=True)[1].astype(np.float64)


def _seed(estimator: Any) -> int:
    return int(estimator.random_state or 0) % 2**32


def of_known_classes(model: Any, rows: Rows) -> Rows:
    return rows.take(np.flatnonzero(np.isin(rows.y, model.classes_))) if is_classifier(model) else rows


def _sample(estimator: Any, rows: Rows, most: int, among: np.ndarray | None = None) -> np.ndarray:
    """About `most` places in the rows, or in those `among` them. A ranker's queries stay whole."""
    if (n_rows := len(rows.y if among is None else among)) <= most:
        return np.arange(n_rows)
    if task_of(estimator) != RANKING:
        return np.sort(shuffle(n_rows, _seed(estimator))[:most])
    groups = as_array(rows.X[estimator.group_column])
    queries = np.unique(groups if among is None else groups[among], return_inverse=True)[1]
    n_queries = int(queries.max()) + 1
    return np.flatnonzero(shuffle(n_queries, _seed(estimator))[queries] < max(n_queries * most // n_rows, _FOLDS))


def fit_again(estimator: Any, rows: Rows, seconds_spent: float) -> Estimate:
    """For a model that has learned from every row: the scores of a second one like it, which has not."""
    twin, limit = clone(estimator), getattr(estimator, "time_limit", None)
    if limit is not None:
        if seconds_spent > limit / 2:
            return Estimate([], "the time limit left no room to fit again without some rows")
        twin.time_limit = limit - seconds_spent
    if (is_sampled := len(rows.y) > _MOST_ROWS_TO_REFIT) or rows.is_unloaded:
        rows = rows.fetch(_sample(estimator, rows, _MOST_ROWS_TO_REFIT))
    split = split_off_a_fifth(estimator, rows)
    if len(split.held_out) < _FEWEST_HELD_OUT:
        return Estimate([], "there are too few rows to hold any out")
    try:
        twin.fit(*rows.take(split.fitted))
        taken = of_known_classes(twin, rows.take(split.held_out))
        scores = measure(twin, *taken)
    except ValueError as error:
        return Estimate([], f"a second fit without a fifth of the rows failed. {str(error).rstrip('.')}")
    origin = f"{counted(len(taken.y), 'row')} held out of a second fit, on {len(split.fitted):,} others"
    return Estimate(scores, origin + " (the saved model had more, and should do better)" * is_sampled, len(taken.y))


def learn_intervals(model: Any, rows: Rows) -> None:
    """Only the automatic recipe learns them by itself. No prediction changes."""
    if task_of(model) == REGRESSION and hasattr(model, "calibrate") and model._fitted().calibration is None:
        if len(rows.y) > _most_rows(rows):  # the sample that a streamed fit has, so that the models are the same
            rows = rows.take(_sample(model, rows, _most_rows(rows)))
        with suppress(ValueError):  # too few rows, or several outputs; `predict --interval` then says so
            model.calibrate(rows.X, rows.y)
