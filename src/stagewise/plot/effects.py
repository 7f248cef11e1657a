"""Which columns matter, and how one or two of them act."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.data.cells import CATEGORY
from stagewise.data.column import ColumnSchema
from stagewise.data.table import FIRST_LABEL
from stagewise.explain.cells import read_count
from stagewise.explain.dependence import Axis
from stagewise.explain.outcome import Fitted, gives_several, score_name
from stagewise.explain.terms import Term
from stagewise.plot import canvas
from stagewise.plot.inputs import classes_of, fitted, read_label, require_label, require_output
from stagewise.plot.scales import MOST_LEVELS, Scale

_MOST_CURVES, MOST_CLASSES = 60, 6


def term_name(term: Term, has_names: bool) -> str:
    return term.name if has_names else f"column{'s' * (len(term.columns) > 1)} {term.name}"


def importance(
    model: Fitted, X: Any = None, *, by: str | None = None, max_terms: int = 15, ax: Axes | None = None
) -> Axes:
    """A bar for each term. `by` is "shap", the default if X is given, "gain", the default if not, or "splits"."""
    schema, most = fitted(model).schema, read_count(max_terms, "max_terms")
    by = ("gain" if X is None else "shap") if by is None else by
    if by not in ("shap", "gain", "splits"):
        raise ValueError(f'by must be "shap", "gain" or "splits", not {by!r}.')
    if (by == "shap") == (X is None):
        raise ValueError('by="shap" needs X.' if X is None else f'by="{by}" is measured in training. Leave X out.')
    found = model.importance(X)
    values, unit = {
        "shap": (found.mean_abs_shap, f"mean absolute SHAP value ({score_name(model)})"),
        "gain": (found.gain, "share of the gain of all splits"),
        "splits": (found.n_splits, "splits"),
    }[by]
    order = np.argsort(-values, kind="stable")[:most]
    ax = canvas.one_axes(ax, len(order))
    bars = ax.barh(range(len(order)), values[order], color=canvas.colour(0))
    texts = [f"{value:.1%}" if by == "gain" else canvas.amount(value) for value in values[order].tolist()]
    ax.bar_label(bars, texts, padding=3, fontsize="small", **canvas.LITERAL)
    canvas.name_ticks(ax.yaxis, [term_name(found.terms[at], schema.has_names) for at in order])
    if by == "gain":
        canvas.percent_ticks(ax.xaxis)
    ax.set(xlim=(0, 1.18 * values.max() or 1), ylim=(len(order) - 0.4, -0.6))
    return canvas.describe(ax, "Importance" + f": the top {most} of {len(values):,}" * (len(values) > most), unit)


def dependence(
    model: Fitted,
    X: Any,
    columns: Any,
    *,
    label: Any = None,
    individual: bool = False,
    grid: Any = None,
    raw: bool = False,
    max_rows: int | None = 500,
    ax: Axes | None = None,
) -> Axes:
    """The mean prediction as one column is varied, or a list of two. `individual` adds the curves of up to 60 rows.

    Over two classes and without a `label`, it shows the six classes that move most. For the other parameters see
    the estimators' `partial_dependence`.
    """
    schema, classes = fitted(model).schema, classes_of(model)
    is_list = isinstance(columns, list) or (isinstance(columns, tuple) and columns not in schema)
    positions = [schema.position(key, "columns") for key in (columns if is_list else [columns])]
    if individual and len(positions) > 1:
        raise ValueError("individual=True draws curves, so it takes one column.")
    has_room_for_one, words = individual or len(positions) > 1, ""
    if classes is None and (gives_several(model) or (raw and len(fitted(model).init) > 1)):
        place, words = require_output(model, label) if has_room_for_one or label is not None else (None, "")
    else:
        place = (require_label if has_room_for_one else read_label)(classes, label)
    if is_usual_grid := grid is None:
        grid = {position: MOST_LEVELS for position in positions if schema[position].is_category}
    found = model.partial_dependence(X, positions, grid=grid, raw=raw, max_rows=max_rows)
    curves, unit = found.individual, score_name(model) if raw else "prediction" if classes is None else "probability"
    if place is not None:
        curves = curves[..., place] if found.output_names else curves
        if place == 0 and not found.output_names:
            curves = (1.0 if unit == "probability" else 0.0) - curves
        unit += words if classes is None else f" of {canvas.class_name(classes[place])}"
    ax, scales = canvas.one_axes(ax), [_scale(axis, schema.has_names) for axis in found.axes]
    if len(scales) == 2:
        _draw_plane(ax, scales, curves.mean(axis=0), f"mean {unit}")
    elif curves.ndim == 2:
        for curve in curves[canvas.some_rows(len(curves), _MOST_CURVES)] if individual else ():
            _draw_curve(ax, *scales[0], curve, color=canvas.ink(), alpha=0.15, linewidth=0.7, markersize=3)
        _draw_curve(ax, *scales[0], curves.mean(axis=0), color=canvas.colour(0), linewidth=2)
    else:
        means = curves.mean(axis=0).T
        shown = np.sort(np.argsort(-np.ptp(means, axis=1), kind="stable")[:MOST_CLASSES])
        lines = [_draw_curve(ax, *scales[0], means[at], color=canvas.colour(index)) for index, at in enumerate(shown)]
        entries = [(line, canvas.brief(found.output_names[at], 16)) for line, at in zip(lines, shown, strict=True)]
        canvas.legend(ax, entries, loc="upper left", bbox_to_anchor=(1.0, 1.0), handlelength=1.0, frameon=False)
    if len(scales) == 1 and found.axes[0].kind == CATEGORY:  # labels read better down the side
        scales[0][0].dress(ax.yaxis)
        if is_usual_grid and len(found.axes[0].labels) == MOST_LEVELS < len(schema[positions[0]].labels):
            canvas.describe(ax, y=f"{scales[0][0].name} ({MOST_LEVELS} most frequent)")
        ax.set_ylim(len(found.axes[0].labels) - 0.5, -0.5)
        ax.grid(True, axis="y", alpha=0.4)
        return canvas.describe(ax, x=f"mean {unit}")
    if len(scales) == 1:
        canvas.describe(ax, y=f"mean {unit}")
    for (scale, _), axis in zip(scales, (ax.xaxis, ax.yaxis), strict=False):
        scale.dress(axis)
    return ax


def _scale(axis: Axis, has_names: bool) -> tuple[Scale, np.ndarray]:
    """The scale, and the grid's points as the numbers that it takes. Labels keep the grid's order."""
    name, values = canvas.brief(axis.name if has_names else f"column {axis.name}", 48), axis.values
    if axis.kind == CATEGORY:
        numbers = np.arange(len(values)) + float(FIRST_LABEL)
        return Scale(ColumnSchema(name, CATEGORY, axis.labels), name, numbers, len(values)), numbers
    if values.dtype.kind in "mM":
        values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    return Scale(ColumnSchema(name, axis.kind), name, values), values


def _draw_curve(ax: Axes, scale: Scale, numbers: np.ndarray, values: np.ndarray, **look: Any) -> Any:
    """Labels and gaps are in no order, so no line joins them."""
    places, is_apart = scale.places(numbers), np.isnan(numbers) | scale.column.is_category
    points = (values, places) if scale.column.is_category else (places[is_apart], values[is_apart])
    [apart] = ax.plot(*points, marker="o", linestyle="none", **look)
    if is_apart.all():
        return apart
    order = np.flatnonzero(~is_apart)[np.argsort(places[~is_apart])]
    look.setdefault("markersize", 4)
    return ax.plot(places[order], values[order], marker="o" * (len(order) <= MOST_LEVELS), **look)[0]


def _draw_plane(ax: Axes, scales: list[tuple[Scale, np.ndarray]], means: np.ndarray, unit: str) -> None:
    edges, orders = [], []
    for scale, numbers in scales:
        places, order = np.unique(scale.places(numbers), return_index=True)
        halves = np.diff(places) / 2 if len(places) > 1 else np.array([0.5])
        middles = places[:-1] + halves[: len(places) - 1]
        edges.append(np.concatenate([places[:1] - halves[0], middles, places[-1:] + halves[-1]]))
        orders.append(order)
    ax.grid(False)
    canvas.colour_bar(ax, ax.pcolormesh(*edges, means[np.ix_(*orders)].T, shading="flat"), unit)
