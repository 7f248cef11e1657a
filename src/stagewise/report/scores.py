"""Which scores a model gets: on some rows, under its own loss and offsets; and from its fit."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stagewise.explain.outcome import Fitted, Outcome, Truth, loss_name, metric_name, scoring_name
from stagewise.losses import SquaredError
from stagewise.losses.distributions import Distribution
from stagewise.losses.linked import LinkedLoss
from stagewise.losses.ranking import RankingLoss
from stagewise.report.metrics import Score, mean_of, of_classes, of_numbers
from stagewise.report.rows import doubt_validation

_ERRORS = ("Root mean squared error", "Log loss")


class Findings(NamedTuple):
    truth: Truth
    scores: list[Score]  # the model is judged against the constant by the first
    targets: list[Truth]  # each with one column, which no column of X should give away


def measure(model: Fitted, X: Any, outcome: Outcome) -> list[Score]:
    """The first is an error, by which the model is judged against the constant."""
    truth = outcome.truth
    found = _of_outcome(model, outcome, lambda: model._scores(X)[truth.rows])
    return beside_offsets(found, model, X, truth, partial(_of_raw, model, truth))


def _of_outcome(model: Fitted, outcome: Outcome, find_raw: Callable[[], np.ndarray]) -> list[Score]:
    if outcome.truth.classes is not None:
        return of_classes(outcome)
    loss, usual = model._fitted().loss, of_numbers(outcome)
    own = [] if type(loss) is SquaredError else own_loss(model, outcome.truth, find_raw())
    return usual + own if isinstance(loss, Distribution) else own + usual  # a likelihood has no natural 0


def _of_raw(model: Fitted, truth: Truth, raw: np.ndarray) -> list[Score]:
    predicted = model._numbers(raw) if truth.classes is None else model._probabilities(raw)
    return _of_outcome(model, Outcome(truth, predicted), lambda: raw)


def beside_offsets(
    found: list[Score], model: Fitted, X: Any, truth: Truth, measure_raw: Callable[[np.ndarray], list[Score]]
) -> list[Score]:
    """A model gets no credit for offsets and exposures: a constant may have them too, wherever they help it."""
    if (start := _start_from_offsets(model, X, truth)) is None:
        return found
    return [
        own._replace(baseline=(max if own.is_merit else min)(own.baseline or 0.0, rival.value))
        for own, rival in zip(found, measure_raw(start), strict=True)
    ]


def _start_from_offsets(model: Fitted, X: Any, truth: Truth) -> np.ndarray | None:
    """Raw scores, rows x outputs: the offsets, plus the constant that suits them best."""
    own = model._fitted()
    if not own.has_offset or (by_row := own.schema.offsets(own.schema.read(X))) is None:
        return None
    loss, y = own.loss, truth.y.astype(np.float64)
    offsets = loss.spread(by_row[truth.rows])
    return offsets + (loss.best_start(y, truth.weights, offsets) if loss.is_valid_target(y).all() else own.init)


def measure_part(model: Fitted, X: Any, outcome: Outcome, is_taken: np.ndarray, n_rows: int) -> list[Score]:
    """On some of the outcome's rows. X has `n_rows`."""
    truth = outcome.truth
    weights, rows = None if truth.weights is None else truth.weights[is_taken], np.arange(n_rows)[truth.rows][is_taken]
    return measure(
        model, X, Outcome(truth._replace(y=truth.y[is_taken], weights=weights, rows=rows), outcome.predicted[is_taken])
    )


def verdict(score: Score | None) -> str:
    """One sentence on an error that was measured on held-out rows."""
    if score is None or score.baseline is None or not 0 <= score.value < score.baseline or score.name not in _ERRORS:
        return ""
    fall = 1 - score.value / score.baseline
    amount = "over 99%" if fall > 0.99 else f"{fall:.0%}" if fall >= 0.01 else "under 1%"
    return f"On held-out rows, its {score.name.lower()} is {amount} lower than that of a constant guess."


def own_loss(model: Fitted, truth: Truth, raw: np.ndarray) -> list[Score]:
    """What the model minimised, from raw scores, rows x outputs."""
    loss = model._fitted().loss
    if not loss.is_valid_target(truth.y).all():
        return []
    meaning = "What the model was fitted to minimise. Lower is better."
    return [Score(loss_name(model).capitalize(), _mean_loss(model, truth, raw), _constant_loss(model, truth), meaning)]


def _mean_loss(model: Fitted, truth: Truth, raw: np.ndarray) -> float:
    loss = model._fitted().loss
    return mean_of(truth)(loss.on(truth.y, truth.weights)(raw if loss.n_outputs > 1 else raw[:, 0])[0])


def _constant_loss(model: Fitted, truth: Truth) -> float:
    loss = model._fitted().loss
    constant = loss.best_constant(truth.y, truth.weights)
    return _mean_loss(model, truth, np.full((len(truth.y), loss.n_outputs), constant))


def fit_estimate(model: Fitted, training: Truth | None = None, X: Any = None) -> Score | None:
    """The score that the fit itself measured on rows that it held out. X's `training` targets give it a baseline."""
    score = getattr(model, "oob_score_", None)
    if score is not None:
        meaning = "Each row was predicted by the trees that did not draw it."
        if model.params_["oob_score"] is not True:
            return Score("Your out-of-bag score", score, None, meaning)
        if not hasattr(model, "classes_"):
            return Score("R²", score, 0.0, meaning)
        totals = None if training is None else np.bincount(training.y, training.weights)
        return Score("Accuracy", score, None if totals is None else float(totals.max() / totals.sum()), meaning, True)
    score = getattr(model, "validation_score_", None)
    if score is None or not np.isfinite(score):
        return None
    meaning = "Measured during the fit, on rows that were set aside."
    if model._fitted().blend or model.params_.get("early_stopping"):
        meaning += " They also guided its choices, so it may be a little hopeful."
    if doubt := doubt_validation(model):
        return Score(
            scoring_name(model).capitalize(), score, None, f"Measured on the validation rows. {doubt}", False, True
        )
    if model.params_["scoring"] != "loss":
        return Score(scoring_name(model).replace("_", " ").capitalize(), score, None, f"{meaning} Higher is better.")
    if model.params_.get("class_weight") is not None:
        return Score(f"{loss_name(model).capitalize()} under class weights", score, None, meaning)
    if isinstance(loss := model._fitted().loss, RankingLoss):
        return Score(metric_name(loss), 1 - score, None, f"{meaning} 1 is perfect.", is_merit=True)
    # A loss that compares rows depends on how many there are, so that of other rows is no baseline for it.
    baseline = None
    if training is not None and not isinstance(loss, LinkedLoss):
        baseline = _constant_loss(model, training)
        if (start := _start_from_offsets(model, X, training)) is not None:
            baseline = min(baseline, _mean_loss(model, training, start))
    if type(loss) is SquaredError:
        return Score("Root mean squared error", score**0.5, baseline and baseline**0.5, meaning)
    return Score(loss_name(model).capitalize(), score, baseline, meaning)
