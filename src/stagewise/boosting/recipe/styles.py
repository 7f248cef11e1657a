"""The styles of member that the recipe chooses among, and how much work a table's shape allows."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from stagewise.boosting.plan import Plan
from stagewise.losses.links import Logit, Softmax


class Style(NamedTuple):
    """Settings by their names in `TreeSettings` and `Plan`. Penalties count rows, or events for a classifier."""

    name: str
    has_crosses: bool
    learning_rate: float
    max_leaf_nodes: int
    min_samples_leaf: int
    l2_regularization: float
    min_child_weight: float
    max_features: float
    subsample: float
    random_cuts: float
    parent_rows: float


PLAIN = Style("plain", False, 0.08, 40, 3, 1.0, 1e-3, 0.3, 1.0, 0.3, 50.0)
RANDOM = Style("random", True, 0.1, 48, 5, 3.0, 1e-3, 0.3, 0.85, 1.0, 100.0)
SHALLOW = Style("shallow", True, 0.1, 8, 5, 3.0, 1e-3, 0.4, 0.7, 0.0, 100.0)
# Where classes can be told apart, unpenalised steps go on widening the margins after the plain loss has turned.
MARGIN = Style("margin", True, 0.15, 32, 15, 1e-6, 0.0, 0.2, 1.0, 1.0, 0.0)
PROBE = Style("probe", False, 0.25, 16, 10, 3.0, 1e-3, 0.5, 1.0, 0.0, 0.0)

_SEPARABLE_LOSS = 0.5  # the probe's, as a share of the constant's


def is_classifying(plan: Plan) -> bool:
    return isinstance(plan.loss.link, Logit | Softmax)


def choose_styles(plan: Plan, n_rows: int, probe_loss: float, n_members: int | None) -> list[Style]:
    """The most promising first."""
    if is_classifying(plan) and probe_loss < _SEPARABLE_LOSS:
        return [MARGIN, PLAIN]
    return [RANDOM, PLAIN, SHALLOW]


def apply_style(style: Style, plan: Plan, given: Collection[str], curvature: float, n_rows: int) -> Plan:
    """The plan with the style's settings, but for those that the user has `given`.

    `curvature` is a row's at the start, on average. Penalties in that unit do not depend on the target's.
    """
    settings: dict[str, Any] = style._asdict()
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
