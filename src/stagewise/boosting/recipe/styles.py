"""The styles of member that the recipe chooses among, by a table's rows and by how well a rough model fits it."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from stagewise.boosting.plan import Plan
from stagewise.losses.links import Logit, Softmax

_FEWEST_LEAVES, _MOST_LEAVES = 20, 160
_SEPARABLE_LOSS, _NOISY_LOSS = 0.35, 0.5  # the probe's, as a share of the constant's


class Style(NamedTuple):
    """Settings by their names in `TreeSettings` and `Plan`. Penalties count rows, or events for a classifier."""

    name: str
    has_crosses: bool
    learning_rate: float
    max_leaf_nodes: int
    min_samples_leaf: int
    max_features: float
    l2_regularization: float = 3.0
    min_child_weight: float = 1e-3
    subsample: float = 1.0
    random_cuts: float = 0.0
    parent_rows: float = 0.0
    growth: str = "leafwise"
    max_depth: int | None = None


PROBE = Style("probe", False, 0.3, 16, 10, 0.5)


def is_classifying(plan: Plan) -> bool:
    return isinstance(plan.loss.link, Logit | Softmax)


def choose_styles(plan: Plan, n_rows: int, probe_loss: float, n_members: int | None) -> list[Style]:
    """The most promising first. Two differ as much as they can, so that their errors do too."""
    n_leaves = min(max(round(math.sqrt(n_rows) / 2), _FEWEST_LEAVES), _MOST_LEAVES)
    parent_rows = min(max(n_rows / 25, 30.0), 1000.0)
    plain = Style(
        "plain", False, 0.1, n_leaves, 2, 0.3, l2_regularization=1.0, random_cuts=0.1, parent_rows=parent_rows
    )
    random = Style(
        "random", True, 0.125, n_leaves, 4, 0.3, subsample=0.85, random_cuts=0.9, parent_rows=parent_rows / 2
    )
    if is_classifying(plan) and probe_loss < _SEPARABLE_LOSS:
        # Where classes can be told apart, unpenalised steps go on widening the margins after the plain loss has turned.
        unpenalised = {"l2_regularization": 1e-6, "min_child_weight": 0.0, "random_cuts": 1.0}
        margin = Style("margin", True, 0.2, max(n_leaves // 2, _FEWEST_LEAVES), 15, 0.2, **unpenalised)
        return [margin, plain] if n_rows * plan.loss.n_outputs < 100_000 else [margin]
    if probe_loss > _NOISY_LOSS and n_members != 1:
        return [random, plain, Style("shallow", True, 0.125, 8, 5, 0.4, subsample=0.7, parent_rows=100.0)]
    return [random, plain]


def apply_style(style: Style, plan: Plan, given: Collection[str], curvature: float, n_rows: int) -> Plan:
    """The plan with the style's settings, but for those that the user has `given`.

    `curvature` is a row's at the start, on average. Penalties in that unit do not depend on the target's.
    """
    settings: dict[str, Any] = style._asdict() | {"centres_cuts": True}
    settings["min_samples_leaf"] = max(min(style.min_samples_leaf, n_rows // 10), 1)
    if not is_classifying(plan):
        settings["l2_regularization"] *= curvature
        settings["min_child_weight"] *= curvature
    if any(plan.trees.monotonic_cst or ()):  # it would keep the order, but only up to rounding
        settings["parent_rows"] = 0.0
    settings = {name: value for name, value in settings.items() if name not in ("name", "has_crosses", *given)}
    return replace(plan, subsample=settings.pop("subsample", plan.subsample), trees=replace(plan.trees, **settings))


def describe_settings(plan: Plan) -> dict[str, Any]:
    return {name: getattr(plan if name == "subsample" else plan.trees, name) for name in Style._fields[2:]}
