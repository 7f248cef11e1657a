"""Which columns matter."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from stagewise.explain.cells import read_count
from stagewise.explain.outcome import Fitted, score_name
from stagewise.plot import canvas
from stagewise.plot.inputs import fitted
from stagewise.plot.scales import term_name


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
