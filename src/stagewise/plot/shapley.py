"""SHAP values: of many rows, and of one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy.stats import rankdata

from stagewise.data.cells import CATEGORY, DURATION
from stagewise.data.names import is_integer, show
from stagewise.data.table import Table
from stagewise.explain.cells import as_matrix, as_text, choose_rows, read_count
from stagewise.explain.explanation import ROW, TERM, Explanation, explain
from stagewise.explain.outcome import Fitted, score_name
from stagewise.explain.terms import CROSS
from stagewise.plot import canvas
from stagewise.plot.inputs import fitted, require_output
from stagewise.plot.scales import as_duration, term_name

_SWARM_BINS = 80


def explain_rows(model: Fitted, table: Table, rows: np.ndarray) -> Explanation:
    cells = as_matrix(table, rows)
    return explain(fitted(model), Table(len(rows), cells), model.n_jobs, output_names=model._output_names())


def by_column(found: Explanation) -> Explanation:
    """With each cross's values shared equally among its columns. They still add up to the raw score."""
    columns = {term.columns[0]: at for at, term in enumerate(found.terms) if term.kind != CROSS}
    values = found._values.copy()
    for at, term in enumerate(found.terms):
        if term.kind == CROSS:
            if not columns.keys() >= set(term.columns):
                raise ValueError(f"share_crosses needs the columns of {term.name!r}, which this explanation has lost.")
            values[:, [columns[each] for each in term.columns]] += values[:, [at]] / len(term.columns)
    kept = list(columns.values())
    terms = tuple(found.terms[at] for at in kept)
    return Explanation(
        terms, found.output_names, found.axes, values[:, kept], None, found._base, found._cells, found._schema
    )


def beeswarm(
    model: Fitted | Explanation,
    X: Any = None,
    *,
    label: Any = None,
    share_crosses: bool = False,
    max_terms: int = 12,
    max_rows: int | None = 1000,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each row and term at its SHAP value, coloured by the row's value. Takes `model.explain(X)` as well.

    `share_crosses` divides each cross's values equally among its columns.
    """
    most = read_count(max_terms, "max_terms")
    found, sign, unit = _explained(model, X, label, lambda table: choose_rows(table, max_rows))
    found = by_column(found) if share_crosses else found
    return draw_beeswarm(canvas.one_axes(ax, min(most, len(found.terms)) + 2), found, sign, unit, most)


def draw_beeswarm(ax: Axes, found: Explanation, sign: float, unit: str, max_terms: int) -> Axes:
    values, colours = sign * found._values[:, :, 0], canvas.two_sided(ax, middle=0.4)
    order = np.argsort(-np.abs(values).sum(axis=0), kind="stable")[:max_terms]
    look, has_plain, has_shades = canvas.dots(4 * len(values)), False, False
    for line, at in enumerate(order):
        term, heights = found.terms[at], line + _swarm(values[:, at], np.ptp(values[:, order]))
        cells = found._cells[:, term.columns[0]]
        is_plain = np.isnan(cells) | (term.kind in (CATEGORY, CROSS))  # neither high nor low
        ranks = rankdata(cells[~is_plain])
        shades = (ranks - ranks.min()) / np.ptp(ranks) if len(ranks) and np.ptp(ranks) else np.full(len(ranks), 0.5)
        plain = ax.scatter(values[is_plain, at], heights[is_plain], color=canvas.colour(2), **look)
        ax.scatter(values[~is_plain, at], heights[~is_plain], c=shades, cmap=colours, vmin=0, vmax=1, **look)
        has_plain, has_shades = has_plain or bool(is_plain.any()), has_shades or not is_plain.all()
    ax.axvline(0.0, **canvas.guide())
    canvas.name_ticks(ax.yaxis, [term_name(found.terms[at], found._schema.has_names) for at in order], 24)
    ax.set_ylim(len(order) - 0.4, -0.6)
    if has_shades:
        canvas.colour_bar(ax, ScalarMappable(cmap=colours), "").set_ticks([0, 1], labels=["low", "high"])
    if has_plain and has_shades:
        place = {"loc": "lower right", "bbox_to_anchor": (1.0, 1.0), "borderaxespad": 0, "handletextpad": 0}
        canvas.legend(ax, [(plain, "not a number, or missing")], frameon=False, markerscale=2, **place)
    return canvas.describe(ax, x=f"effect on the {unit}")


def _swarm(values: np.ndarray, span: float) -> np.ndarray:
    """Heights that stack the dots of each narrow bin to both sides in turn."""
    bins = np.round(values / (span or 1.0) * _SWARM_BINS)
    order = np.lexsort((canvas.jitter(len(values)), bins))
    ranks = np.empty(len(values))
    ranks[order] = np.arange(len(values)) - bins[order].searchsorted(bins[order])
    heights = np.ceil(ranks / 2) * np.where(ranks % 2, 1, -1)
    return 0.4 * heights / max(np.abs(heights).max(), 4)


def waterfall(
    model: Fitted | Explanation,
    X: Any = None,
    row: int | None = None,
    *,
    label: Any = None,
    share_crosses: bool = False,
    max_terms: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """How one row's raw score comes about, from the base value down. Takes `model.explain(X)[row]` as well.

    `row` counts from 0, and is needed if there are several. `share_crosses` is as for `beeswarm`.
    """
    most = read_count(max_terms, "max_terms")
    found, sign, unit = _explained(model, X, label, lambda table: _one_row(row, table.n_rows))
    found = by_column(found) if share_crosses else found
    values = sign * found._values[0, :, 0]
    base = (1.0 if sign < 0 and unit.startswith("probability") else 0.0) + sign * float(found._base[0])
    order, cells = np.argsort(-np.abs(values), kind="stable"), found._shown()[0]
    for at, term in enumerate(found.terms):
        if term.kind == DURATION and np.isfinite(seconds := found._cells[0, term.columns[0]]):
            cells[at] = as_duration(seconds)
    shown = order if len(order) <= most + 1 else order[:most]
    names = [
        f"{canvas.brief(term_name(found.terms[at], found._schema.has_names), 28)} = "
        + canvas.brief(as_text(cells[at], 5), 24)
        for at in shown
    ]
    steps = values[shown]
    if len(shown) < len(order):
        names, steps = [*names, f"{len(order) - most:,} other terms"], np.append(steps, values[order[most:]].sum())
    ends, lines = base + np.append(0.0, steps).cumsum(), np.arange(1, len(steps) + 1)
    ax = canvas.one_axes(ax, len(steps) + 2)
    ax.barh(lines, steps, left=ends[:-1], height=0.65, color=[canvas.colour(int(step > 0)) for step in steps])
    ax.vlines(ends, np.append(0, lines), np.append(lines, len(lines) + 1), color=canvas.ink(), linewidth=0.6, alpha=0.6)
    ax.plot(ends[[0, -1]], [0, len(lines) + 1], "D", color=canvas.ink(), markersize=5)
    texts = [canvas.amount(base), *(canvas.amount(step, True) for step in steps.tolist()), canvas.amount(ends[-1])]
    for line, (text, end) in enumerate(zip(texts, [base, *np.maximum(ends[:-1], ends[1:]), ends[-1]], strict=True)):
        ax.annotate(text, (end, line), (5, 0), textcoords="offset points", va="center", fontsize="small")
    canvas.name_ticks(ax.yaxis, ["base value", *names, "this row"], 60)
    span = np.ptp(ends) or 1.0
    ax.set(xlim=(ends.min() - 0.05 * span, ends.max() + 0.22 * span), ylim=(len(lines) + 1.6, -0.6))
    return canvas.describe(ax, x=unit)


def _one_row(row: Any, n_rows: int) -> np.ndarray:
    if row is None and n_rows == 1:
        return np.array([0])
    if not is_integer(row) or not -n_rows <= row < n_rows:
        raise ValueError(f"A waterfall shows one row: give row= a position among the {n_rows:,} rows, not {row!r}.")
    return np.array([row % n_rows])


def _explained(
    source: Any, X: Any, label: Any, choose: Callable[[Table], np.ndarray]
) -> tuple[Explanation, float, str]:
    """The chosen rows' explanation for one output; the sign that turns it to the class asked for; and its unit."""
    if type(source) is Explanation:
        if X is not None:
            raise ValueError("An explanation holds its rows already. Leave X out, or pass the model.")
        if TERM not in source.axes:
            raise ValueError("This explanation has been cut down to one term. Pass it with all its terms.")
        rows = choose(Table(len(source._cells), source._cells))
        found, names = source[rows] if ROW in source.axes else source, source.output_names
        if label is not None and str(label) not in names:
            known = f"its outputs are {show(names)}" if names else "it has one output; pass the model and X"
            raise ValueError(f"label={label!r} is not in this explanation: {known}.")
        if len(names) > 1:
            if label is None:
                raise ValueError(f"This picture shows one output. Pick one of {show(names)} with label=.")
            found = found[..., str(label)]
        return found, 1.0, "raw score" + "".join(f" of {canvas.brief(name, 24)}" for name in found.output_names)
    place, words = require_output(source, label)
    if X is None:
        raise ValueError("X is missing: give the rows to explain, or pass model.explain(X) in place of the model.")
    table = source._explained_table(X)
    found = explain_rows(source, table, choose(table))
    unit = score_name(source) + words
    return (found[..., place], 1.0, unit) if found.output_names else (found, -1.0 if place == 0 else 1.0, unit)
