"""The styles of member that the recipe chooses among, by a table's rows and by how well a rough model fits it."""

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

from stagewise.boosting.plan import Plan
from stagewise.boosting.recipe.features import FeatureBank
from stagewise.losses.links import Logit, Softmax

_FEWEST_LEAVES, _MOST_LEAVES = 20, 160
_SEPARABLE_LOSS, _NOISY_LOSS, _VERY_NOISY_LOSS = 0.35, 0.5, 0.65  # the probe's, as a share of the constant's
_MANY_SCORES, _MANY_CELLS = 100_000, 50_000
_SET_LEVELS = 64  # sets of more levels overfit, and their statistics serve better
_SHAPE = frozenset(["growth", "max_leaf_nodes", "max_depth"])


class Style(NamedTuple):
    """Settings by their names in `TreeSettings` and `Plan`. Penalties count rows, or events for a classifier."""

    name: str
    has_crosses: bool = False
    splits_wide: bool = False  # whether a category of very many levels is also split into sets

    learning_rate: float = 0.1
    growth: str = "leafwise"
    max_leaf_nodes: int = 16
    max_depth: int | None = None
    min_samples_leaf: int = 10
    max_features: float = 0.3
    l2_regularization: float = 3.0
    min_child_weight: float = 1e-3
    subsample: float = 1.0
    random_cuts: float = 0.0
    parent_rows: float = 0.0


_SETTINGS = Style._fields[3:]

PROBE = Style("probe", learning_rate=0.3, max_features=0.5)
PLAIN = Style("plain", splits_wide=True, min_samples_leaf=2, l2_regularization=1.0, random_cuts=0.1)
RANDOM = Style("random", has_crosses=True, learning_rate=0.125, min_samples_leaf=4, subsample=0.85, random_cuts=0.9)
SHALLOW = Style(
    "shallow",
    has_crosses=True,
    learning_rate=0.125,
    max_leaf_nodes=10,
    min_samples_leaf=15,
    l2_regularization=10.0,
    subsample=0.6,
    random_cuts=0.5,
    parent_rows=100.0,
)
SYMMETRIC = Style(
    "symmetric",
    growth="symmetric",
    max_leaf_nodes=64,
    max_depth=6,
    min_samples_leaf=1,
    max_features=0.6,
    subsample=0.85,
)
# Where classes can be told apart, unpenalised steps go on widening the margins after the plain loss has turned.
MARGIN = Style(
    "margin",
    has_crosses=True,
    learning_rate=0.2,
    min_samples_leaf=18,
    max_features=0.2,
    l2_regularization=1e-6,
    min_child_weight=0.0,
    random_cuts=1.0,
)


def is_classifying(plan: Plan) -> bool:
    return isinstance(plan.loss.link, Logit | Softmax)


def choose_styles(bank: FeatureBank, probe_loss: float, given: Collection[str]) -> list[Style]:
    """The most promising first. They differ as much as they can, so that their errors do too."""
    n_rows, n_scores = bank.n_training, bank.n_training * bank.plan.loss.n_outputs
    n_leaves = min(max(round(math.sqrt(n_rows) / 2), _FEWEST_LEAVES), _MOST_LEAVES)
    parent_rows = min(max(n_rows / 25, 30.0), 1000.0)
    pace = 0.6 if probe_loss > _VERY_NOISY_LOSS else 1.0  # such fits end within a few dozen rounds
    plain = PLAIN._replace(learning_rate=PLAIN.learning_rate * pace, max_leaf_nodes=n_leaves, parent_rows=parent_rows)
    random = RANDOM._replace(
        learning_rate=RANDOM.learning_rate * pace, max_leaf_nodes=n_leaves, parent_rows=parent_rows / 2
    )
    if is_classifying(bank.plan) and probe_loss < _SEPARABLE_LOSS:
        margin = MARGIN._replace(max_leaf_nodes=max(n_leaves // 3, _FEWEST_LEAVES))
        return [margin, plain] if n_scores < _MANY_SCORES else [margin]
    if probe_loss > _NOISY_LOSS:
        return [random, plain, SHALLOW._replace(learning_rate=SHALLOW.learning_rate * pace)]
    n_cells = sum(bins.n_codes for bins in bank.codes.bins) * bank.plan.loss.n_outputs
    is_cheap = n_scores < _MANY_SCORES and n_cells < _MANY_CELLS
    return [random, plain, SYMMETRIC] if is_cheap and _SHAPE.isdisjoint(given) else [random, plain]


def apply_style(style: Style, bank: FeatureBank, given: Collection[str], curvature: float) -> Plan:
    """The plan with the style's settings, but for those that the user has `given`.

    `curvature` is a row's at the start, on average. Penalties in that unit do not depend on the target's.
    """
    plan = bank.plan
    settings: dict[str, Any] = {name: getattr(style, name) for name in _SETTINGS} | {"centres_cuts": True}
    settings["min_samples_leaf"] = max(min(style.min_samples_leaf, bank.n_training // 12), 1)
    if not is_classifying(plan):
        settings["l2_regularization"] *= curvature
        settings["min_child_weight"] *= curvature
    if any(plan.trees.monotonic_cst or ()):  # it would keep the order, but only up to rounding
        settings["parent_rows"] = 0.0
    if not style.splits_wide:
        settings["barred"] = tuple(index for [index] in bank.wide if len(bank.codes.bins[index].table) > _SET_LEVELS)
    settings = {name: value for name, value in settings.items() if name not in given}
    return replace(plan, subsample=settings.pop("subsample", plan.subsample), trees=replace(plan.trees, **settings))


def describe_settings(plan: Plan) -> dict[str, Any]:
    return {name: getattr(plan if name == "subsample" else plan.trees, name) for name in _SETTINGS}
