"""Giving each leaf of a tree the value that minimises the true loss of its rows."""

import numpy as np

from stagewise.boosting.quantile_leaves import QuantileLeaves, has_quantile_leaves
from stagewise.boosting.sampling import Sample
from stagewise.boosting.threads import ThreadHolder
from stagewise.losses import Loss
from stagewise.losses.search import Runs
from stagewise.trees.grower import TreeSettings
from stagewise.trees.tree import Tree


class LeafSearch:
    def __init__(self, loss: Loss, settings: TreeSettings) -> None:
        self._loss, self._settings = loss, settings
        self._bound = settings.max_delta_step or settings.step_limit
        self._has_quantiles = has_quantile_leaves(loss)
        self._quantiles: QuantileLeaves | None = None

    def values(self, holder: ThreadHolder, tree: Tree, output: int, sample: Sample) -> np.ndarray:
        """For the tree that has just been grown, with the learning rate applied."""
        settings = self._settings
        if self._has_quantiles:
            self._quantiles = self._quantiles or QuantileLeaves(holder, self._loss, settings)
            steps = np.clip(self._quantiles.steps(tree, output, sample), -self._bound, self._bound)
        else:
            steps = self._searched_steps(holder, tree, output, sample)
        if any(settings.monotonic_cst or ()) and output < self._loss.n_locations:
            steps = _in_order(steps, tree, np.array(settings.monotonic_cst))
        return steps * settings.learning_rate

    def _searched_steps(self, holder: ThreadHolder, tree: Tree, output: int, sample: Sample) -> np.ndarray:
        settings, (rows, weights) = self._settings, sample.rows_and_weights(holder.targets)
        steps, is_filled = np.zeros(len(tree.values)), tree.leaf_rows > 0  # a symmetric tree has empty leaves
        order = np.argsort(holder.leaves_of(tree)[rows], kind="stable")  # a radix sort, for up to 65,536 leaves
        if len(order):
            by_leaf = order if isinstance(rows, slice) else rows[order]
            raw = holder.scores.take(by_leaf, axis=1)
            runs = Runs(
                holder.targets.y.take(by_leaf, axis=0),
                raw[0] if len(raw) == 1 else raw.T,
                None if weights is None else weights.take(order),
                tree.leaf_rows[is_filled],
            )
            penalties = settings.l1_regularization, settings.l2_regularization
            steps[is_filled] = self._loss.best_shifts(runs, output, self._bound, *penalties)
        return steps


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
