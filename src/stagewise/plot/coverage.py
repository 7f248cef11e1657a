"""Prediction intervals, and the targets that they miss."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.explain.outcome import Fitted, middle_quantile, refuse_several
from stagewise.losses import Quantile
from stagewise.plot import canvas
from stagewise.plot.inputs import fitted, require_kind
from stagewise.plot.scales import read_scale

_MOST_INTERVALS = 150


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
    truth, along = (
        None if y is None else model._truth(X, y),
        None if column is None else read_scale(fitted(model).schema, X, column),
    )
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
    canvas.describe(ax, title, f"{canvas.rows_text(len(rows), len(predicted))}, in order of prediction", name)
    if along:
        along[0].dress(ax.xaxis)
    return ax
