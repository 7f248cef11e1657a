"""How well a regressor does on some rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.explain.outcome import Fitted, Outcome, outcome_of
from stagewise.plot import canvas
from stagewise.plot.bins import bin_means, equal_bins
from stagewise.plot.inputs import fitted, require_kind, weights_of
from stagewise.plot.scales import Scale, read_scale

_MOST_BINS, _ROWS_PER_BIN = 12, 25


def residuals(
    model: Fitted, X: Any, y: Any, *, column: Any = None, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Each row's target less its prediction, against that prediction or a column; and their mean in bins.

    At most 2,000 rows are drawn, but all count in the means.
    """
    require_kind(model, "residuals", classifier=False, instead="calibration")
    outcome = outcome_of(model, X, y, sample_weight)
    along = None if column is None else read_scale(fitted(model).schema, X, column, outcome.truth.rows)
    return draw_residuals(canvas.one_axes(ax), outcome, along)


def draw_residuals(ax: Axes, outcome: Outcome, along: tuple[Scale, np.ndarray] | None = None) -> Axes:
    truth, predicted = outcome
    errors, rows = truth.y - predicted, canvas.some_rows(len(predicted))
    places, is_apart, shown = predicted, np.zeros(len(errors), bool), predicted[rows]
    if along:
        scale, numbers = along
        places, shown = scale.places(numbers), scale.scattered(numbers[rows])
        is_apart = np.isnan(numbers) | scale.column.is_category
    drawn = ax.scatter(shown, errors[rows], color=canvas.colour(0), **canvas.dots(len(rows)))
    entries: list[tuple[Any, str]] = [(drawn, canvas.rows_text(len(rows), len(errors)))]
    for own, linestyle in ((~is_apart, "-"), (is_apart, "none")):
        if n_bins := min(int(own.sum()) // _ROWS_PER_BIN, _MOST_BINS):
            at, weights = places[own], weights_of(truth)[own]
            bins = np.unique(at, return_inverse=True)[1] if own is is_apart else equal_bins(at, n_bins)
            means = [bin_means(bins, each, weights) for each in (at, errors[own])]
            [line] = ax.plot(*means, color=canvas.colour(1), marker="o", markersize=4, linestyle=linestyle)
            entries[1:] = [(line, "mean")]
    ax.axhline(0.0, **canvas.guide())
    canvas.legend(ax, entries)
    canvas.describe(ax, "Residuals", f"predicted {canvas.brief(truth.name)}", "actual \N{MINUS SIGN} predicted")
    if along:
        along[0].dress(ax.xaxis)
    return ax


def draw_agreement(ax: Axes, outcome: Outcome) -> Axes:
    truth, predicted = outcome
    rows, name = canvas.some_rows(len(predicted)), canvas.brief(truth.name)
    drawn = ax.scatter(predicted[rows], truth.y[rows], color=canvas.colour(0), **canvas.dots(len(rows)))
    [ideal] = ax.plot(*[[predicted[rows].min(), predicted[rows].max()]] * 2, **canvas.guide())
    canvas.legend(ax, [(drawn, canvas.rows_text(len(rows), len(predicted))), (ideal, "ideal")], loc="upper left")
    return canvas.describe(ax, "Actual against predicted", f"predicted {name}", f"actual {name}")
