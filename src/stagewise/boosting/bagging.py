"""Forests: independent trees, each on its own sample of the rows, averaged. Each thread grows whole trees."""

import queue
import threading
from dataclasses import dataclass, replace

import numpy as np

from stagewise.boosting.weighted import MOST_GATHERED_CELLS, Task, WeightedTrees, Workshop, leaf_classes, open_workshop
from stagewise.losses import Loss, SquaredError
from stagewise.losses.votes import BrierScore
from stagewise.model.model import Model
from stagewise.runtime.hashing import ROW_DRAW, mix
from stagewise.runtime.team import Team
from stagewise.trees.direct import most_direct_rows
from stagewise.trees.jobs import grow_tree
from stagewise.trees.local import MOST_SMALL_ROWS
from stagewise.trees.tree import Tree


@dataclass(frozen=True)
class Bag:
    """How each tree's rows are drawn."""

    n_rows: int
    n_drawn: int
    replaces: bool

    def counts(self, seed: int, tree: int) -> np.ndarray:
        """How often the tree draws each row."""
        key, draws = mix(mix(seed, tree), ROW_DRAW), np.arange(self.n_drawn if self.replaces else self.n_rows)
        if self.replaces:
            rows = mix(key, draws) * self.n_rows >> 32
        else:
            rows = np.argpartition(mix(key, draws) << 31 | draws, self.n_drawn - 1)[: self.n_drawn]
        return np.bincount(rows, minlength=self.n_rows)


def grow_forest(task: Task, bag: Bag, hard_votes: bool = False) -> Model:
    """A model whose trees' values are already divided by their number."""
    loss: Loss = BrierScore(task.n_classes) if task.n_classes else SquaredError()
    with open_workshop(task) as shop:
        idle: queue.SimpleQueue[WeightedTrees] = queue.SimpleQueue()
        for _ in range(min(shop.team.size, task.n_rounds)):
            idle.put(_lone_trees(shop))
        is_abandoned, leader = threading.Event(), threading.current_thread()

        def grow(index: int) -> Tree | None:
            trees = idle.get()
            try:
                trees.start(bag.counts(task.seed, index) * task.weights, mix(task.seed, index))
                while not grow_tree.call(trees.shards.held.address):
                    if is_abandoned.is_set():
                        return None
                tree = trees.shards.grower.finished_tree(0)
            finally:
                idle.put(trees)
            if threading.current_thread() is leader:
                shop.bar.update(index + 1, {})
            return tree._replace(values=_leaf_values(shop, tree, hard_votes) / task.n_rounds)

        try:
            forest = shop.team.map(grow, range(task.n_rounds))
        finally:
            is_abandoned.set()
        shop.bar.update(task.n_rounds, {})
        return shop.model(loss, 0.0 if task.n_classes else shop.centre, forest)


def _lone_trees(shop: Workshop) -> WeightedTrees:
    """A thread that shares nothing may as well search directly any node for which that is quicker."""
    task, tuning = shop.task, shop.task.tuning
    n_direct = min(most_direct_rows(shop.layout, task.trees, len(task.y)), MOST_GATHERED_CELLS // len(shop.targets))
    tuning = replace(
        tuning,
        n_shards=tuning.n_shards or 1,
        pool_bytes=tuning.pool_bytes // shop.team.size,
        small_node_rows=tuning.small_node_rows or max(n_direct, MOST_SMALL_ROWS),
    )
    return WeightedTrees(shop, Team(1), tuning, finds_leaves=False)


def _leaf_values(shop: Workshop, tree: Tree, hard_votes: bool) -> np.ndarray:
    if not shop.task.n_classes:
        return tree.values
    if hard_votes:
        return np.ascontiguousarray(BrierScore(shop.task.n_classes).flags(leaf_classes(tree)).T)
    return np.clip(tree.values + shop.centre, 0.0, 1.0)


def out_of_bag_scores(model: Model, task: Task, bag: Bag) -> np.ndarray:
    """Each row's raw scores from the trees that did not draw it; NaN if all did."""
    totals, n_trees = np.zeros((bag.n_rows, len(model.init))), np.zeros(bag.n_rows)
    for index, (tree, leaves) in enumerate(
        zip(model.trees, model.leaves_by_tree(task.table, task.n_jobs), strict=True)
    ):
        rows = np.flatnonzero(bag.counts(task.seed, index) == 0)
        totals[rows] += tree.values[leaves[rows]]
        n_trees[rows] += 1
    return model.init + totals * (task.n_rounds / np.where(n_trees > 0, n_trees, np.nan))[:, None]
