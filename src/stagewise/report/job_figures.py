"""Pictures of the errors of rankings, times, and several outputs."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from stagewise.explain.outcome import Outcome, Truth, middle_quantile
from stagewise.losses import AFT, Cox, Loss, Quantile
from stagewise.losses.ranking import RankingLoss
from stagewise.plot import canvas, classes, errors
from stagewise.plot.bins import bin_means
from stagewise.plot.inputs import weights_of
from stagewise.report import figures, jobs
from stagewise.report.description import shorten
from stagewise.report.scores import Findings

_SHOWN_PICTURES, _SHOWN_RANKS = 4, 20
_RISKS = ("lowest risk", "middle", "highest risk")


def of_errors(loss: Loss, findings: Findings, raw: np.ndarray) -> list[figures.Picture]:
    truth = findings.truth
    if isinstance(loss, RankingLoss):
        caption = "The mean relevance of the rows that the model puts first in their query, second, and so on."
        return [figures.picture("What comes first?", caption, partial(_draw_ranks, truth, raw[:, 0]))]
    if isinstance(loss, Cox | AFT):
        return _of_times(truth, jobs.risks(loss, raw))
    if isinstance(loss, Quantile):
        level = loss.levels[middle := middle_quantile(loss)]
        draw = partial(errors.draw_agreement, outcome=Outcome(truth, loss.link.inverse(raw)[:, middle]))
        caption = f"Each dot is a row. {100 * level:g}% of them should lie under the dashed line."
        return [figures.picture(f"Actual against quantile {level:g}", caption, draw)]
    return list(map(_of_target, jobs.outcomes(loss, findings.targets[:_SHOWN_PICTURES], raw)))


def _of_target(outcome: Outcome) -> figures.Picture:
    title = f"“{shorten(outcome.truth.name, 40)}”"
    if outcome.truth.classes is None:
        return figures.picture(title, figures.NEARNESS, partial(errors.draw_agreement, outcome=outcome))
    return figures.picture(title, figures.TRUST, partial(classes.draw_calibration, outcome=outcome, place=1))


def _of_times(truth: Truth, risks: np.ndarray) -> list[figures.Picture]:
    lower, upper = truth.y.T
    if ((lower < upper) & np.isfinite(upper)).any():
        return []
    caption = "Rows in thirds by their predicted risk. The further apart the curves, the better the model sorts them."
    return [figures.picture("Who lasts longer?", caption, partial(_draw_survival, truth, risks))]


def _draw_ranks(truth: Truth, raw: np.ndarray, ax: Axes) -> None:
    order = np.lexsort((canvas.jitter(len(raw)), -raw, truth.y[:, 1]))
    (relevances, queries), weights = truth.y[order].T, weights_of(truth)[order]
    ranks = np.arange(len(order)) - queries.searchsorted(queries)
    means = bin_means(ranks, relevances, weights)[:_SHOWN_RANKS]
    [line] = ax.plot(np.arange(1, len(means) + 1), means, color=canvas.colour(0), marker="o", markersize=4)
    canvas.legend(
        ax, [(line, "model"), (ax.axhline(weights @ relevances / weights.sum(), **canvas.guide()), "all rows")]
    )
    ax.locator_params(axis="x", integer=True)
    canvas.describe(ax, x="place in the query", y="mean relevance")


def _draw_survival(truth: Truth, risks: np.ndarray, ax: Axes) -> None:
    """Kaplan and Meier's estimate."""
    thirds, entries = np.quantile(risks, [1 / 3, 2 / 3]).searchsorted(risks), []
    for third in np.unique(thirds).tolist():
        (lower, upper), weights = truth.y[thirds == third].T, weights_of(truth)[thirds == third]
        times, places = np.unique(lower, return_inverse=True)
        at_risk = np.bincount(places, weights)[::-1].cumsum()[::-1]
        shares = np.cumprod(1 - np.bincount(places, weights * (lower == upper)) / at_risk)
        [line] = ax.step(np.append(0, times), np.append(1, shares), where="post", color=canvas.colour(third))
        entries.append((line, _RISKS[third]))
    canvas.legend(ax, entries)
    canvas.percent_ticks(ax.yaxis)
    canvas.describe(ax, x="time", y="share without an event")
