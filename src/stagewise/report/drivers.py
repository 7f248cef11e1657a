"""What drives the model: bars, SHAP values and the effects of the strongest columns."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from stagewise.data.table import Table
from stagewise.explain.outcome import Fitted, score_name
from stagewise.plot import canvas, effects, shapley
from stagewise.plot.scales import term_name
from stagewise.report import figures
from stagewise.report.description import Bar, bars, column_names, gain_shares, name_of, shorten

_SHOWN_TERMS, _SWARMED_TERMS, _VARIED_COLUMNS = 12, 8, 4
# SHAP values cost about the same for each row and leaf, so a larger model explains fewer rows.
_EXPLAINED_LEAVES, _FEWEST_EXPLAINED, _MOST_EXPLAINED = 100_000_000, 64, 1000
_VARIED_ROWS = 500


class Drivers(NamedTuple):
    bars: list[Bar]
    n_rows: int  # that were explained, or 0 if the bars show the gain of the splits
    pictures: list[figures.Picture]


def find_drivers(model: Fitted, X: Any, table: Table, rows: np.ndarray) -> Drivers:
    """`rows` are those that may be explained."""
    own = model._fitted()
    schema = own.schema
    if own.learners or own.init_estimator or own.linear_leaves or model._instead_of_sum:  # no SHAP values
        return Drivers(bars(column_names(schema), gain_shares(model), _SHOWN_TERMS), 0, [])
    size = sum(tree.values.size for tree in own.trees) + 20 * len(schema) * len(own.init)
    rows = rows[
        canvas.some_rows(len(rows), int(np.clip(_EXPLAINED_LEAVES // size, _FEWEST_EXPLAINED, _MOST_EXPLAINED)))
    ]
    found = shapley.by_column(shapley.explain_rows(model, table, rows))
    found = found[..., 0] if own.loss.n_locations == 1 < own.loss.n_outputs else found  # not a distribution's spread
    sizes = np.abs(found._values).mean(axis=0)
    if own.loss.n_targets > 1:  # each has a unit of its own
        sizes = sizes / np.where(sizes.any(axis=0), sizes.sum(axis=0), 1.0)
    sizes = sizes.mean(axis=1)
    names = [term_name(term, schema.has_names) for term in found.terms]
    pictures, labels = [], getattr(model, "classes_", None)
    if len(found.output_names) < 2 and sizes.any():
        unit = score_name(model) + ("" if labels is None else f" of {canvas.class_name(labels[1], 16)}")
        caption = (
            "Each dot is a row. To the right, the column raised its prediction. The colour is the row's own value."
        )
        draw = partial(shapley.draw_beeswarm, found=found, sign=1.0, unit=unit, max_terms=_SWARMED_TERMS)
        pictures.append(figures.picture("Effects, row by row", caption, draw))
    for position in [at for at in np.argsort(-sizes, kind="stable").tolist() if sizes[at]][:_VARIED_COLUMNS]:
        caption = "The mean prediction if every row had this value, and all else stayed the same."
        caption += (
            f" Shown are the {effects.MOST_CLASSES} {'outputs' if labels is None else 'classes'} that move most."
            * (len(found.output_names) > effects.MOST_CLASSES)
        )
        title = f"The effect of “{shorten(name_of(schema, position))}”"
        pictures.append(figures.picture(title, caption, partial(_draw_dependence, model, X, position)))
    return Drivers(bars(names, sizes, _SHOWN_TERMS), len(rows), pictures)


def _draw_dependence(model: Fitted, X: Any, position: int, ax: Axes) -> None:
    effects.dependence(model, X, position, max_rows=_VARIED_ROWS, ax=ax)
