"""Trees that fit the same targets again and again, under row weights that change from tree to tree."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stagewise.boosting.preparation import code_tables, team_for
from stagewise.boosting.progress import ProgressBar
from stagewise.data.codes import Codes
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.losses import Loss
from stagewise.losses.compiled import weighted_mean
from stagewise.losses.votes import BrierScore
from stagewise.model.model import Model
from stagewise.runtime.memory import zeros
from stagewise.runtime.sums import order_free_sum
from stagewise.runtime.team import Team
from stagewise.trees.classes import suits_classes
from stagewise.trees.grower import TreeSettings
from stagewise.trees.layout import Layout, lay_out
from stagewise.trees.local import LocalShards, Tuning
from stagewise.trees.tree import Tree

MOST_GATHERED_CELLS = 1 << 22  # by one thread at a time


@dataclass(frozen=True, kw_only=True)
class Task:
    """The rows to learn from, and how to grow their trees."""

    schema: Schema
    table: Table
    y: np.ndarray  # numbers, or the number of each row's class
    n_classes: int  # 0 for numbers
    weights: np.ndarray  # with a mean of 1
    trees: TreeSettings
    n_rounds: int
    min_leaf_share: float = 0.0  # of the weight that a tree is fitted to
    max_bins: int = 255
    seed: int = 0
    n_jobs: int | None = None
    verbose: bool | None = False
    tuning: Tuning = field(default_factory=Tuning)


class Workshop(NamedTuple):
    """A task's rows, ready for growing trees on."""

    task: Task
    team: Team
    bar: ProgressBar
    codes: Codes
    layout: Layout
    centre: float  # taken off the targets, so that sums keep their precision and a pure leaf has a score
    targets: np.ndarray  # outputs x rows; for classes, whether the row has each

    def model(self, loss: Loss, init: float, trees: list[Tree]) -> Model:
        rounds = tuple((tree,) for tree in trees)
        return Model(self.task.schema, self.codes.bins, loss, np.full(loss.n_outputs, init), rounds)


@contextlib.contextmanager
def open_workshop(task: Task) -> Iterator[Workshop]:
    n_rows = len(task.y)
    if task.n_classes:
        centre, targets = 0.5 * (task.n_classes == 2), BrierScore(task.n_classes).flags(task.y)
    else:
        centre, targets = weighted_mean(task.y, task.weights), task.y[None]
    with ProgressBar(task.n_rounds, task.verbose) as bar, team_for(n_rows * len(task.schema), task.n_jobs) as team:
        codes = code_tables(task.schema, [task.table], task.max_bins, task.trees.min_level_rows(n_rows), team)
        yield Workshop(task, team, bar, codes, lay_out(codes, n_rows, team), centre, targets - centre)


class WeightedTrees:
    """Grows a tree at a time with the threads of `team`. A leaf holds the weighted mean of its centred targets."""

    def __init__(self, shop: Workshop, team: Team, tuning: Tuning, *, finds_leaves: bool) -> None:
        self._targets, self._min_leaf_share, n_rows = shop.targets, shop.task.min_leaf_share, shop.codes.n_rows
        is_free = shop.task.tuning == Tuning() and n_rows <= MOST_GATHERED_CELLS  # to make every node a small one
        settings = replace(shop.task.trees, by_class=is_free and suits_classes(shop.layout, shop.task.trees, team.size))
        self._classes = shop.task.y.astype(np.int32) if settings.by_class else np.empty(0, np.int32)
        self._members = [np.flatnonzero(self._classes == each) for each in range(len(shop.targets))]
        self._slopes = zeros((1 if len(self._classes) else len(shop.targets), n_rows, 2), np.float64)
        self.leaves = zeros(n_rows * finds_leaves, np.int32)  # of each row, in the last tree
        self.shards = LocalShards(shop.codes, n_rows, shop.layout, settings, team, tuning)
        self.shards.held.assign(slopes=self._slopes, classes=self._classes, leaves=self.leaves)
        if not finds_leaves:
            self.shards.held.finish_shard = 0

    def start(self, weights: np.ndarray, key: int) -> None:
        """Rows of weight 0 play no part."""
        magnitudes, total = [], order_free_sum(weights)
        if len(self._classes):
            self._slopes[0, :, 0], self._slopes[0, :, 1] = -weights, weights
            magnitudes = [(order_free_sum(weights.take(rows)), total) for rows in self._members]
        else:
            for targets, slopes in zip(self._targets, self._slopes, strict=True):
                products = targets * weights
                slopes[:, 0], slopes[:, 1] = -products, weights
                magnitudes.append((order_free_sum(np.abs(products, out=products)), total))
        self.shards.held.assign(row_factors=weights)
        self.shards.grower.rules.min_hessian = self._min_leaf_share * total * len(magnitudes)
        self.shards.grower.start_tree(key, 0, magnitudes)

    def grow(self, weights: np.ndarray, key: int) -> Tree:
        self.start(weights, key)
        self.shards.grow()
        return self.shards.grower.finished_tree(0)


def leaf_classes(tree: Tree) -> np.ndarray:
    """The class with the most weight in each leaf, and the first among equals."""
    return tree.values.argmax(axis=1) if tree.values.shape[1] > 1 else (tree.values[:, 0] > 0.0).astype(np.intp)


def scaled_to_mean_one(weights: np.ndarray) -> np.ndarray:
    return weights / weighted_mean(weights, None)
