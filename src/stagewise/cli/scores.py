"""A model's scores on some rows, each beside a baseline. The library does the measuring."""

import copy
from typing import Any

import numpy as np

from stagewise.boosting.folds import shuffle
from stagewise.cli.labelled import Rows
from stagewise.cli.models import RANKING, SURVIVAL, has_one_prediction, task_of
from stagewise.explain.outcome import loss_name, outcome_of
from stagewise.report.scores import Score, measure


def with_scores(model: Any, X: Any, raw: np.ndarray) -> Any:
    """A copy of the model that gives these raw scores for X."""
    stand_in = copy.copy(model)
    stand_in._known_scores = X, np.ascontiguousarray(raw, np.float64)
    return stand_in


def score(model: Any, rows: Rows) -> list[Score]:
    loss, task = model._fitted().loss, task_of(model)
    if has_one_prediction(task, loss):
        return measure(model, rows.X, outcome_of(model, *rows))
    if task == SURVIVAL:
        return [Score("Concordance", model.score(*rows), 0.5, "")]
    if task == RANKING:
        at_random = with_scores(model, rows.X, shuffle(len(rows.y), 0)[:, None])
        return [Score(type(loss).__name__, model.score(*rows), at_random.score(*rows), "")]
    raw = model._scores(rows.X)
    constant = np.full(raw.shape, loss.best_constant(rows.y, rows.weights))
    value, baseline = (float(np.average(loss.value(rows.y, each), weights=rows.weights)) for each in (raw, constant))
    return [Score(f"{loss_name(model).capitalize()} loss", value, baseline, "")]
