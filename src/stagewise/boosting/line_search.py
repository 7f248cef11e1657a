"""Giving each leaf of a tree the value that minimises the true loss of its rows."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from stagewise.boosting.dealing import Dealer
from stagewise.boosting.holder import CpuHolder, told
from stagewise.boosting.quantile_leaves import QuantileLeaves, has_quantile_leaves
from stagewise.boosting.sampling import Sample
from stagewise.boosting.threads import ThreadHolder
from stagewise.losses import Loss
from stagewise.losses.search import Runs
from stagewise.trees.grower import TreeSettings
from stagewise.trees.tree import Tree

_ROWS_PER_PARENT_ROW = 0.2  # quantile leaves are shrunk toward 0 by their own size, in place of toward their parents


class _Search(NamedTuple):
    """For the leaves of the tree that has just been grown."""

    first_output: int
    is_filled: np.ndarray  # by leaf; a symmetric tree has empty ones
    sample: Sample
    aim: tuple[int, float, float, float]  # the last arguments of `Loss.best_shifts`


class _Asked(Exception):
    """A block has got as far as it can before it hears from the others. This carries its counts."""


class _LeafRows:
    """The rows' side. A block goes through the search again for each new count, and skips those that are known."""

    def __init__(self, rows: ThreadHolder) -> None:
        self._loss, self._dealer = rows.loss, Dealer(rows)

    def runs(self, search: _Search) -> Runs:
        return self._dealer.runs(search.first_output, search.is_filled, search.sample)

    @told
    def begin(self, search: _Search) -> None:
        self._runs, self._aim, self._answers = self.runs(search), search.aim, list[np.ndarray]()

    @told
    def hear(self, answer: np.ndarray) -> None:
        self._answers.append(answer)

    def count(self) -> np.ndarray:
        answers = self._answers[::-1]

        def combine(count: Callable[[], np.ndarray]) -> np.ndarray:
            if not answers:
                raise _Asked(count())
            return answers.pop()

        try:
            self._loss.best_shifts(self._runs._replace(combine=combine), *self._aim)
        except _Asked as asked:
            return asked.args[0]
        raise RuntimeError("A block's line search ended before the fit's.")


class LeafSearch:
    def __init__(self, holder: CpuHolder, loss: Loss, settings: TreeSettings, is_weighted: bool) -> None:
        self._holder, self._loss, self._settings, self._is_weighted = holder, loss, settings, is_weighted
        self._bound, l2 = settings.max_delta_step or settings.step_limit, settings.l2_regularization
        has_quantiles = has_quantile_leaves(loss)
        self._penalties = settings.l1_regularization, l2 + has_quantiles * _ROWS_PER_PARENT_ROW * settings.parent_rows
        self._rows = holder.hand(_LeafRows)
        is_dealt = has_quantiles and not holder.is_spread
        self._quantiles = QuantileLeaves(cast(ThreadHolder, holder), loss, *self._penalties) if is_dealt else None

    def values(self, tree: Tree, output: int, sample: Sample) -> np.ndarray:
        """For the tree that has just been grown, with the learning rate applied."""
        settings, steps = self._settings, np.zeros(len(tree.values))
        if self._quantiles:
            steps = np.clip(self._quantiles.steps(tree, output, sample), -self._bound, self._bound)
        elif (is_filled := tree.leaf_rows > 0).any():
            search = _Search(tree.first_output, is_filled, sample, (output, self._bound, *self._penalties))
            runs = self._shared_runs(search) if self._holder.is_spread else self._rows.runs(search)
            steps[is_filled] = self._loss.best_shifts(runs, *search.aim)
        if any(settings.monotonic_cst or ()) and output < self._loss.n_locations:
            steps = _in_order(steps, tree, np.array(settings.monotonic_cst))
        return steps * settings.learning_rate

    def _shared_runs(self, search: _Search) -> Runs:
        """Runs without rows, whose sums come from the blocks."""

        def combine(_: Any) -> np.ndarray:
            self._rows.hear(answer := self._rows.count())
            return answer

        self._rows.begin(search)
        y, raw = (np.empty((0, width) if width > 1 else 0) for width in (self._loss.n_targets, self._loss.n_outputs))
        weights = np.empty(0) if self._is_weighted else None
        return Runs(y, raw, weights, np.zeros(np.count_nonzero(search.is_filled), np.int64), combine)


def _in_order(steps: np.ndarray, tree: Tree, directions: np.ndarray) -> np.ndarray:
    """Clip the steps so that under each monotone split, no leaf of the lower side is above one of the higher side.

    The grower's own bounds were for other values. Steps that are in order already stay as they are.
    """
    splits, sides = tree.splits, []
    members = [[leaf] for leaf in range(len(steps))]
    for index in reversed(range(len(splits))):
        left = splits["leaf"][index]
        sides.append((members[left], members[index + 1]))
        members[left] = members[left] + members[index + 1]
    steps, sizes = steps.copy(), tree.leaf_rows + 1e-9  # an empty side has a mean too
    for split, pair in zip(splits, reversed(sides), strict=True):
        direction = directions[split["feature"]]
        if not direction or not split["cut"]:  # cut 0 only parts gaps from values
            continue
        lower, higher = pair[::direction]
        highest, lowest = steps[lower].max(), steps[higher].min()
        if highest > lowest:
            both = lower + higher
            middle = np.clip(np.average(steps[both], weights=sizes[both]), lowest, highest)
            steps[lower], steps[higher] = np.minimum(steps[lower], middle), np.maximum(steps[higher], middle)
    return steps
