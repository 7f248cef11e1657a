"""How one column acts, or two."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.data.cells import CATEGORY
from stagewise.data.column import ColumnSchema
from stagewise.data.table import FIRST_LABEL
from stagewise.explain.dependence import Axis
from stagewise.explain.outcome import Fitted, gives_several, score_name
from stagewise.plot import canvas
from stagewise.plot.inputs import classes_of, fitted, read_columns, read_label, require_label, require_output
from stagewise.plot.scales import MOST_LEVELS, Scale, cell_edges

_MOST_CURVES, MOST_CLASSES = 60, 6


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
    positions = read_columns(schema, columns)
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
        _draw_outputs(ax, *scales[0], curves.mean(axis=0), found.output_names)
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
    places, orders = zip(
        *(np.unique(scale.places(numbers), return_index=True) for scale, numbers in scales), strict=True
    )
    ax.grid(False)
    canvas.colour_bar(ax, ax.pcolormesh(*map(cell_edges, places), means[np.ix_(*orders)].T, shading="flat"), unit)


def _draw_outputs(ax: Axes, scale: Scale, numbers: np.ndarray, means: np.ndarray, names: Sequence[str]) -> None:
    """A curve for each of those that move most."""
    shown = np.sort(np.argsort(-np.ptp(means, axis=0), kind="stable")[:MOST_CLASSES])
    entries = [
        (_draw_curve(ax, scale, numbers, means[:, at], color=canvas.colour(index)), canvas.brief(names[at], 16))
        for index, at in enumerate(shown)
    ]
    canvas.legend(ax, entries, loc="upper left", bbox_to_anchor=(1.0, 1.0), handlelength=1.0, frameon=False)
