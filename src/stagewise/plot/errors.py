"""How well a regressor does on some rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.explain.outcome import Fitted, Outcome, middle_quantile, outcome_of, refuse_several
from stagewise.losses import Quantile
from stagewise.plot import canvas
from stagewise.plot.inputs import fitted, require_kind
from stagewise.plot.scales import Scale, column_name

_MOST_INTERVALS, _MOST_BINS, _ROWS_PER_BIN = 150, 12, 25


def residuals(
    model: Fitted, X: Any, y: Any, *, column: Any = None, sample_weight: Any = None, ax: Axes | None = None
) -> Axes:
    """Each row's target less its prediction, against that prediction or a column; and their mean in bins.

    At most 2,000 rows are drawn, but all count in the means.
    """
    require_kind(model, "residuals", classifier=False, instead="calibration")
    outcome = outcome_of(model, X, y, sample_weight)
    along = None if column is None else _column(model, X, column, outcome.truth.rows)
    return draw_residuals(canvas.one_axes(ax), outcome, along)


def _column(model: Fitted, X: Any, column: Any, rows: Any) -> tuple[Scale, np.ndarray]:
    schema = fitted(model).schema
    position = schema.position(column, "column")
    numbers = np.asarray(schema.read(X).column(position), np.float64)[rows]
    return Scale(schema[position], column_name(schema, position), numbers), numbers


def draw_residuals(ax: Axes, outcome: Outcome, along: tuple[Scale, np.ndarray] | None = None) -> Axes:
    truth, predicted = outcome
    errors, rows = truth.y - predicted, canvas.some_rows(len(predicted))
    places, is_apart, shown = predicted, np.zeros(len(errors), bool), predicted[rows]
    if along:
        scale, numbers = along
        places, shown = scale.places(numbers), scale.scattered(numbers[rows])
        is_apart = np.isnan(numbers) | scale.column.is_category
    entries: list[tuple[Any, str]] = [
        (
            ax.scatter(shown, errors[rows], color=canvas.colour(0), **canvas.dots(len(rows))),
            _rows_text(len(rows), len(errors)),
        )
    ]
    weights = np.ones(len(errors)) if truth.weights is None else truth.weights
    for own, linestyle in ((~is_apart, "-"), (is_apart, "none")):
        if n_bins := min(int(own.sum()) // _ROWS_PER_BIN, _MOST_BINS):
            cuts = (
                np.unique(places[own]) if own is is_apart else np.quantile(places[own], np.arange(1, n_bins) / n_bins)
            )
            bins = np.unique(cuts.searchsorted(places[own]), return_inverse=True)[1]
            means = [
                np.bincount(bins, (weights * each)[own]) / np.bincount(bins, weights[own]) for each in (places, errors)
            ]
            entries[1:] = [
                (ax.plot(*means, color=canvas.colour(1), marker="o", markersize=4, linestyle=linestyle)[0], "mean")
            ]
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
    canvas.legend(ax, [(drawn, _rows_text(len(rows), len(predicted))), (ideal, "ideal")], loc="upper left")
    return canvas.describe(ax, "Actual against predicted", f"predicted {name}", f"actual {name}")


def _rows_text(n_shown: int, n_rows: int) -> str:
    return "rows" if n_shown == n_rows else f"{n_shown:,} of {n_rows:,} rows"


def intervals(
    model: Fitted,
    X: Any,
    y: Any = None,
    *,
    coverage: float | None = None,
    bounds: Any = None,
    column: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Up to 150 rows' intervals, in order of their prediction or against a column; and the targets that they miss.

    The intervals are `bounds`, rows x 2, or else `model.predict_interval(X, coverage)`, by default for 0.9.
    """
    require_kind(model, "intervals", classifier=False, instead="calibration")
    predicted, title, loss = model.predict(X), "Intervals", fitted(model).loss
    if isinstance(loss, Quantile) and predicted.ndim > 1:
        predicted = predicted[:, middle_quantile(loss)]
    else:
        refuse_several(model)
    if bounds is None:
        if not hasattr(model, "predict_interval"):
            raise ValueError(f"This {type(model).__name__} has no predict_interval. Give bounds, an array of rows x 2.")
        coverage = 0.9 if coverage is None else coverage
        bounds, title = model.predict_interval(X, coverage), f"{100 * coverage:g}% intervals"
    elif coverage is not None:
        raise ValueError("coverage is passed to predict_interval, which bounds replaces. Give one of the two.")
    bounds = np.asarray(bounds, np.float64)
    if bounds.shape != (len(predicted), 2) or not len(bounds):
        raise ValueError(f"bounds must have the shape ({len(predicted)}, 2), with some rows, but has {bounds.shape}.")
    if not (is_ordered := bounds[:, 0] <= bounds[:, 1]).all():
        raise ValueError(f"bounds must hold a lower and then a higher number, but row {is_ordered.argmin()} does not.")
    truth, along = None if y is None else model._truth(X, y), None if column is None else _column(model, X, column, ...)
    rows = canvas.some_rows(len(predicted), _MOST_INTERVALS)
    rows, ax = rows[np.argsort(predicted[rows], kind="stable")], canvas.one_axes(ax)
    places = along[0].scattered(along[1][rows]) if along else np.arange(1, len(rows) + 1)
    known = np.concatenate([bounds[rows].ravel(), predicted[rows], [] if truth is None else truth.y[rows]])
    drawn = np.clip(bounds[rows], known[np.isfinite(known)].min(), known[np.isfinite(known)].max())
    entries: list[tuple[Any, str]] = [
        (ax.vlines(places, *drawn.T, color=canvas.colour(0), alpha=0.4, linewidth=2), "interval"),
        (ax.scatter(places, predicted[rows], color=canvas.colour(0), marker="_", s=16), "prediction"),
    ]
    if truth is not None:
        is_inside = (bounds[:, 0] <= truth.y) & (truth.y <= bounds[:, 1])
        title += f": they hold {is_inside.mean():.1%} of {len(is_inside):,} targets"
        for own, text, look in (
            (is_inside[rows], "target inside", {"color": canvas.ink(), "s": 6}),
            (~is_inside[rows], "target outside", {"color": canvas.colour(1), "s": 24, "marker": "X"}),
        ):
            entries.append((ax.scatter(places[own], truth.y[rows][own], linewidths=0, zorder=3, **look), text))
    canvas.legend(ax, entries)
    name = "prediction" if truth is None else canvas.brief(truth.name)
    canvas.describe(ax, title, f"{_rows_text(len(rows), len(predicted))}, in order of prediction", name)
    if along:
        along[0].dress(ax.xaxis)
    return ax
