"""The members: how many each style gets, and for how long they train."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stagewise.boosting.plan import Plan
from stagewise.boosting.recipe.styles import MARGIN, describe_settings
from stagewise.boosting.recipe.trials import Trial
from stagewise.model.blend import Member

_ROUNDS_IN_ALL, _FEWEST_MEMBERS, _MOST_MEMBERS = 1000, 3, 6
_LONE_SCORES = 1_000_000  # rows x outputs that get one member; a quarter as many get two
_MOST_LEAVES = 900_000  # which keeps the file under 25 MB
_SMOOTH_ROUNDS, _MOST_SLOWING = 180, 2.0  # a style that ends sooner is refitted at a lower rate
_MOST_GROWTH = 1.5


class Entry(NamedTuple):
    """A member to be trained."""

    trial: Trial
    plan: Plan
    weight: float

    @property
    def member(self) -> Member:
        return Member(self.trial.style.name, self.weight, self.plan.n_rounds, describe_settings(self.plan))


def refit_plan(trial: Trial, growth: float, may_slow: bool) -> Plan:
    """`growth` is that of the rows, which bear as many more rounds."""
    slowing = min(max(_SMOOTH_ROUNDS / trial.n_rounds, 1.0), _MOST_SLOWING) if may_slow else 1.0
    trees = replace(trial.plan.trees, learning_rate=trial.plan.trees.learning_rate / slowing)
    if trial.style.name == MARGIN.name:  # its scores grow with every round, and were rescaled as of this one
        return replace(trial.plan, n_rounds=trial.n_rounds)
    growth = max(min(growth, _MOST_GROWTH) / max(trial.scale, 1.0), 1.0)  # scores that are stretched need no more
    return replace(trial.plan, trees=trees, n_rounds=round(trial.n_rounds * slowing * growth))


def count_members(trials: Sequence[Trial], plans: Sequence[Plan], shares: np.ndarray, n_rows: int) -> int:
    """Averaging gains most where members are short, and that is where it is cheap."""
    n_rounds = np.array([plan.n_rounds for plan in plans])
    leaves = np.array([sum(len(tree.values) for tree in each.models[0].trees) / each.n_rounds for each in trials])
    wanted = min(max(round(_ROUNDS_IN_ALL / (shares * n_rounds).sum()), _FEWEST_MEMBERS), _MOST_MEMBERS)
    for_rows = round(math.sqrt(_LONE_SCORES / (n_rows * plans[0].loss.n_outputs)))
    return max(min(wanted, for_rows, int(_MOST_LEAVES / (shares * n_rounds * leaves).sum())), 1)


def apportion(shares: np.ndarray, n_members: int) -> np.ndarray:
    """Members for each style, by Sainte-Laguë's rule."""
    counts = np.zeros(len(shares), np.int64)
    for _ in range(n_members):
        counts[np.argmax(shares / (2 * counts + 1))] += 1
    return counts
