"""Scores where a row has more than one target or prediction: rankings, times, and several outputs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from stagewise.explain.outcome import Fitted, Outcome, Truth, gives_several, metric_name, outcome_of
from stagewise.losses import AFT, Cox, Loss, Quantile
from stagewise.losses.concordance import concordance
from stagewise.losses.ranking import RankingLoss
from stagewise.report import metrics, scores
from stagewise.report.description import shorten
from stagewise.report.metrics import Score
from stagewise.report.scores import Findings
from stagewise.runtime.hashing import mix

_SHOWN_SCORES, _SHUFFLES = 12, 8
_BY_CHANCE = "A constant leaves the order to chance."


def is_other_job(model: Fitted) -> bool:
    return model._fitted().loss.n_targets > 1 or gives_several(model)


def measure(model: Fitted, X: Any, y: Any, sample_weight: Any) -> list[Score]:
    """For a model of any job."""
    if is_other_job(model):
        return examine(model, X, y, sample_weight)[0].scores
    return scores.measure(model, X, outcome_of(model, X, y, sample_weight))


def examine(model: Fitted, X: Any, y: Any, sample_weight: Any) -> tuple[Findings, np.ndarray]:
    """Also gives the raw scores of the findings' rows."""
    truth = model._whole_truth(X, y, sample_weight)
    raw, targets = model._scores(X)[truth.rows], _single_targets(model, truth, y)
    measure_raw = partial(_measure, model, truth, targets)
    return Findings(truth, scores.beside_offsets(measure_raw(raw), model, X, truth, measure_raw), targets), raw


def _single_targets(model: Fitted, truth: Truth, given: Any) -> list[Truth]:
    loss = model._fitted().loss
    if isinstance(loss, Quantile):
        return [truth]
    if isinstance(loss, RankingLoss):
        return [truth._replace(y=truth.y[:, 0])]
    if isinstance(loss, Cox | AFT):
        lower, upper = truth.y.T
        return [truth._replace(name="time", y=lower), truth._replace(name="event", y=np.isfinite(upper) * 1.0)]
    names = list(getattr(given, "column_names", getattr(given, "columns", ())))
    names = list(map(str, names)) or [f"target {at}" for at in range(loss.n_targets)]
    return [
        truth._replace(name=name, y=y.astype(np.intp), classes=np.array([f"not {name}", name]))
        if hasattr(model, "classes_")
        else truth._replace(name=name, y=y)
        for name, y in zip(names[:_SHOWN_SCORES], truth.y.T, strict=False)
    ]


def risks(loss: Loss, raw: np.ndarray) -> np.ndarray:
    """Under survival: higher is sooner."""
    return raw[:, 0] if isinstance(loss, Cox) else -raw[:, 0]


def outcomes(loss: Loss, targets: Sequence[Truth], raw: np.ndarray) -> list[Outcome]:
    """Of several targets or labels, one by one."""
    return [
        Outcome(target, said if target.classes is None else np.column_stack([1 - said, said]))
        for target, said in zip(targets, loss.link.inverse(raw).T, strict=False)
    ]


def _measure(model: Fitted, truth: Truth, targets: Sequence[Truth], raw: np.ndarray) -> list[Score]:
    loss = model._fitted().loss
    if isinstance(loss, RankingLoss):
        return [_of_ranking(loss, truth, raw[:, 0])]
    own = scores.own_loss(model, truth, raw)
    if isinstance(loss, Cox | AFT):
        meaning = f"How often the row whose event came first is given the higher risk. 1 is perfect. {_BY_CHANCE}"
        value = concordance(truth.y, risks(loss, raw), truth.weights)
        return [Score("Concordance", value, 0.5, meaning, is_merit=True), *own]
    if isinstance(loss, Quantile):
        return own + _of_quantiles(loss, truth, loss.link.inverse(raw))
    return own + list(map(_of_target, outcomes(loss, targets, raw)))


def _of_ranking(loss: RankingLoss, truth: Truth, raw: np.ndarray) -> Score:
    terms, mean = loss.on(truth.y, truth.weights), metrics.mean_of(truth)
    by_chance = np.mean([mean(terms(mix(key, np.arange(len(raw))))[0]) for key in range(_SHUFFLES)])
    meaning = f"How near the top of its query each relevant row comes. 1 is perfect. {_BY_CHANCE}"
    return Score(metric_name(loss), 1 - mean(terms(raw)[0]), 1 - float(by_chance), meaning, is_merit=True)


def _of_quantiles(loss: Quantile, truth: Truth, predicted: np.ndarray) -> list[Score]:
    mean, found = metrics.mean_of(truth), []
    constants = np.ravel(loss.best_constant(truth.y, truth.weights))
    for level, bound, constant in zip(loss.levels, predicted.T, constants, strict=True):
        name, meaning = f"Targets at or under quantile {level:g}", f"It should be {100 * level:g}%."
        found.append(Score(name, mean(truth.y <= bound), mean(truth.y <= constant), meaning, True))
    return found


def _of_target(outcome: Outcome) -> Score:
    score = (metrics.of_numbers if outcome.truth.classes is None else metrics.of_classes)(outcome)[0]
    return score._replace(name=f"{score.name} of “{shorten(outcome.truth.name, 40)}”")
