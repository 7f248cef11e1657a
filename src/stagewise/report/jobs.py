"""Scores and pictures where a row has more than one target or prediction: rankings, times, and several outputs."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.explain.outcome import Fitted, Outcome, Truth, gives_several, metric_name, middle_quantile
from stagewise.losses import AFT, Cox, Quantile
from stagewise.losses.concordance import concordance
from stagewise.losses.ranking import RankingLoss
from stagewise.plot import canvas, classes, errors
from stagewise.report import scores
from stagewise.report.description import shorten
from stagewise.report.figures import NEARNESS, TRUST, Picture, picture
from stagewise.report.scores import Findings, Score
from stagewise.runtime.hashing import mix

_SHOWN_SCORES, _SHOWN_PICTURES, _SHOWN_RANKS, _SHUFFLES = 12, 4, 20, 8
_BY_CHANCE = "A constant leaves the order to chance."
_RISKS = ("lowest risk", "middle", "highest risk")


def is_other_job(model: Fitted) -> bool:
    return model._fitted().loss.n_targets > 1 or gives_several(model)


def examine(model: Fitted, X: Any, y: Any, sample_weight: Any) -> tuple[Findings, list[Picture]]:
    loss, truth = model._fitted().loss, model._whole_truth(X, y, sample_weight)
    raw = model._scores(X)[truth.rows]
    if isinstance(loss, RankingLoss):
        return _of_ranking(loss, truth, raw[:, 0])
    own = scores.own_loss(model, truth, raw)
    if isinstance(loss, Cox | AFT):
        return _of_times(truth, raw[:, 0] if isinstance(loss, Cox) else -raw[:, 0], own)
    if isinstance(loss, Quantile):
        return _of_quantiles(loss, truth, loss.link.inverse(raw), own)
    names = list(getattr(y, "column_names", getattr(y, "columns", ()))) or [f"target {at}" for at in range(len(raw.T))]
    return _of_targets(truth, loss.link.inverse(raw), own, names, hasattr(model, "classes_"))


def _of_ranking(loss: RankingLoss, truth: Truth, raw: np.ndarray) -> tuple[Findings, list[Picture]]:
    terms, mean = loss.on(truth.y, truth.weights), scores.mean_of(truth)
    by_chance = np.mean([mean(terms(mix(key, np.arange(len(raw))))[0]) for key in range(_SHUFFLES)])
    meaning = f"How near the top of its query each relevant row comes. 1 is perfect. {_BY_CHANCE}"
    score = Score(metric_name(loss), 1 - mean(terms(raw)[0]), 1 - float(by_chance), meaning, is_merit=True)
    caption = "The mean relevance of the rows that the model puts first in their query, second, and so on."
    drawn = picture("What comes first?", caption, partial(_draw_ranks, truth, raw))
    return Findings(truth, [score], [truth._replace(y=truth.y[:, 0])]), [drawn]


def _draw_ranks(truth: Truth, raw: np.ndarray, ax: Axes) -> None:
    order = np.lexsort((canvas.jitter(len(raw)), -raw, truth.y[:, 1]))
    (relevances, queries), weights = truth.y[order].T, _weights(truth)[order]
    ranks = np.arange(len(order)) - queries.searchsorted(queries)
    means = (np.bincount(ranks, weights * relevances) / np.bincount(ranks, weights))[:_SHOWN_RANKS]
    [line] = ax.plot(np.arange(1, len(means) + 1), means, color=canvas.colour(0), marker="o", markersize=4)
    canvas.legend(
        ax, [(line, "model"), (ax.axhline(weights @ relevances / weights.sum(), **canvas.guide()), "all rows")]
    )
    ax.locator_params(axis="x", integer=True)
    canvas.describe(ax, x="place in the query", y="mean relevance")


def _of_times(truth: Truth, risks: np.ndarray, own: list[Score]) -> tuple[Findings, list[Picture]]:
    lower, upper = truth.y.T
    meaning = f"How often the row whose event came first is given the higher risk. 1 is perfect. {_BY_CHANCE}"
    score = Score("Concordance", concordance(truth.y, risks, truth.weights), 0.5, meaning, is_merit=True)
    targets = [truth._replace(name="time", y=lower), truth._replace(name="event", y=np.isfinite(upper) * 1.0)]
    caption = "Rows in thirds by their predicted risk. The further apart the curves, the better the model sorts them."
    has_intervals = ((lower < upper) & np.isfinite(upper)).any()
    drawn = [] if has_intervals else [picture("Who lasts longer?", caption, partial(_draw_survival, truth, risks))]
    return Findings(truth, [score, *own], targets), drawn


def _draw_survival(truth: Truth, risks: np.ndarray, ax: Axes) -> None:
    """Kaplan and Meier's estimate."""
    thirds, entries = np.quantile(risks, [1 / 3, 2 / 3]).searchsorted(risks), []
    for third in np.unique(thirds).tolist():
        (lower, upper), weights = truth.y[thirds == third].T, _weights(truth)[thirds == third]
        times, places = np.unique(lower, return_inverse=True)
        at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1]
        shares = np.cumprod(1 - np.bincount(places, weights * (lower == upper)) / at_risk)
        [line] = ax.step(np.append(0, times), np.append(1, shares), where="post", color=canvas.colour(third))
        entries.append((line, _RISKS[third]))
    canvas.legend(ax, entries, loc="best")
    canvas.percent_ticks(ax.yaxis)
    canvas.describe(ax, x="time", y="share without an event")


def _of_quantiles(
    loss: Quantile, truth: Truth, predicted: np.ndarray, own: list[Score]
) -> tuple[Findings, list[Picture]]:
    mean, found = scores.mean_of(truth), list(own)
    constants = np.ravel(loss.best_constant(truth.y, truth.weights))
    for level, bound, constant in zip(loss.levels, predicted.T, constants, strict=True):
        name, meaning = f"Targets at or under quantile {level:g}", f"It should be {100 * level:g}%."
        found.append(Score(name, mean(truth.y <= bound), mean(truth.y <= constant), meaning, True))
    middle = middle_quantile(loss)
    draw = partial(errors.draw_agreement, outcome=Outcome(truth, predicted[:, middle]))
    caption = f"Each dot is a row. {100 * loss.levels[middle]:g}% of them should lie under the dashed line."
    return Findings(truth, found, [truth]), [picture(f"Actual against quantile {loss.levels[middle]:g}", caption, draw)]


def _of_targets(
    truth: Truth, predicted: np.ndarray, own: list[Score], names: list[Any], are_labels: bool
) -> tuple[Findings, list[Picture]]:
    found, targets, drawn = list(own), [], list[Picture]()
    for name, y, said in zip(map(str, names[:_SHOWN_SCORES]), truth.y.T, predicted.T, strict=False):
        if are_labels:
            target = truth._replace(name=name, y=y.astype(np.intp), classes=np.array([f"not {name}", name]))
            outcome = Outcome(target, np.column_stack([1 - said, said]))
            score, caption, draw = scores.of_classes(outcome)[0], TRUST, partial(classes.draw_calibration, place=1)
        else:
            outcome = Outcome(truth._replace(name=name, y=y), said)
            score, caption, draw = scores.of_numbers(outcome)[0], NEARNESS, partial(errors.draw_agreement)
        found.append(score._replace(name=f"{score.name} of “{shorten(name, 40)}”"))
        targets.append(outcome.truth)
        if len(drawn) < _SHOWN_PICTURES:
            drawn.append(picture(f"“{shorten(name, 40)}”", caption, partial(draw, outcome=outcome)))
    return Findings(truth, found, targets), drawn


def _weights(truth: Truth) -> np.ndarray:
    return np.ones(len(truth.y)) if truth.weights is None else truth.weights
