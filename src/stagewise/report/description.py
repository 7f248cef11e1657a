"""What was fitted, in words. It needs no rows and no Matplotlib, so a notebook can show it at once."""

import inspect
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.cells import CATEGORY, DATETIME, DURATION, EMPTY, NUMBER, TIME
from stagewise.data.schema import Schema
from stagewise.explain.outcome import Fitted, counted, is_forest, loss_name
from stagewise.losses import AFT, Cox, Quantile
from stagewise.losses.ranking import RankingLoss
from stagewise.report.rendering import render
from stagewise.report.scores import fit_estimate
from stagewise.trees.tree import join_splits

KINDS = {
    NUMBER: "number",
    CATEGORY: "category",
    DATETIME: "date",
    TIME: "time of day",
    DURATION: "duration",
    EMPTY: "empty column",
}
_SHOWN_CLASSES, _SHOWN_COLUMNS, _LONGEST_TEXT = 6, 5, 80


class Bar(NamedTuple):
    name: str
    share: float  # of the total
    length: float  # as a share of the longest


def bars(names: list[str], values: np.ndarray, most: int) -> list[Bar]:
    order = [at for at in np.argsort(-values, kind="stable")[:most] if values[at] > 0]
    return [Bar(names[at], float(values[at] / values.sum()), float(values[at] / values.max())) for at in order]


def gain_shares(model: Fitted) -> np.ndarray:
    """By column; all 0 for a model without trees."""
    return getattr(model, "feature_importances_", np.zeros(len(model._fitted().schema)))


def column_names(schema: Schema) -> list[str]:
    return [name_of(schema, position) for position in range(len(schema))]


def name_of(schema: Schema, position: int) -> str:
    return str(schema[position].name) if schema.has_names else f"column {position}"


def shorten(text: Any, most: int = _LONGEST_TEXT) -> str:
    return text if len(text := str(text)) <= most else f"{text[: most - 1]}…"


def listed(items: Any, most: int) -> str:
    rest = f" and {len(items) - most:,} more" * (len(items) > most)
    return ", ".join(shorten(item, 40) for item in items[:most]) + rest


def _prediction(model: Fitted) -> str:
    loss, classes = model._fitted().loss, getattr(model, "classes_", None)
    if isinstance(loss, RankingLoss):
        return "a score that orders the rows of a query"
    if isinstance(loss, Cox | AFT):
        return "the log of an event's relative risk" if isinstance(loss, Cox) else "the time to an event"
    if loss.n_targets > 1:
        return counted(loss.n_targets, "number" if classes is None else "label")
    if isinstance(loss, Quantile):
        return f"the quantile{'s' * (loss.n_outputs > 1)} {listed(np.ravel(loss.levels), _SHOWN_CLASSES)} of a number"
    return "a number" if classes is None else f"one of {len(classes):,} classes: {listed(classes, _SHOWN_CLASSES)}"


def facts(model: Fitted) -> list[tuple[str, str]]:
    own = model._fitted()
    kinds = Counter(KINDS[column.kind] for column in own.schema)
    plural = {"category": "categories", "time of day": "times of day"}
    columns = [f"{n:,} {kind if n == 1 else plural.get(kind, kind + 's')}" for kind, n in kinds.most_common()]
    found = [("Predicts", _prediction(model)), ("Columns", ", ".join(columns))]
    if own.learners:
        size = f"{counted(model.n_iter_, 'round')} of {type(model.base_learner).__name__}"
    else:
        leaves = [len(tree.values) for tree in own.trees]
        size = f"{counted(len(leaves), 'tree')} of {np.mean(leaves):,.0f} leaves on average"
        size += "" if is_forest(model) or len(leaves) == model.n_iter_ else f", in {counted(model.n_iter_, 'round')}"
    found.append(("Size", size))
    if blend := own.blend:
        found.append(("Members", f"{counted(len(blend.members), 'boosted model')}, chosen by trials and averaged"))
    if own.derived:
        found.append(("Derived", f"{counted(len(own.derived), 'feature')} made from the columns"))
    return [*found, ("Minimises", loss_name(model))] if "step" in model.params_ else found


def derived_features(model: Fitted, most: int) -> list[str]:
    """Those of most gain."""
    own = model._fitted()
    splits = join_splits(own.trees)
    gains = np.bincount(splits["feature"], splits["gain"], len(own.bins))[len(own.schema) :]
    return list(dict.fromkeys(own.derived[at].describe(own.schema) for at in np.argsort(-gains, kind="stable")))[:most]


def settings(model: Fitted) -> list[tuple[str, str]]:
    """Those that the user changed."""
    usual = {name: repr(each.default) for name, each in inspect.signature(type(model)).parameters.items()}
    given = {name: repr(value) for name, value in model.get_params(deep=False).items()}
    return [(name, shorten(text)) for name, text in given.items() if text != usual.get(name)]


def summary(model: Fitted) -> str:
    """For a notebook."""
    names = [shorten(name, 40) for name in column_names(model._fitted().schema)]
    return render(
        "summary.html",
        name=type(model).__name__,
        facts=facts(model),
        settings=settings(model),
        estimate=fit_estimate(model),
        bars=bars(names, gain_shares(model), _SHOWN_COLUMNS),
    )
