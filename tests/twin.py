"""A slow, obvious twin of the engine: float64 sums over boolean masks, and every candidate split tried."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stagewise.trees.grower import Grower
from stagewise.trees.state import FEW_LEVELS, MAX_SET_LEVELS

TIE = 1e-9  # scores this close are equal, and the first candidate wins


def code_table(bins, table):
    """Rows x columns."""

    def code(column, values):
        if column.is_category:
            return column.table[values.astype(int)]
        return np.where(np.isnan(values), 0, 1 + np.searchsorted(column.table, values))

    return np.column_stack([code(column, table.column(index).astype(float)) for index, column in enumerate(bins)])


class Test(NamedTuple):
    """What a split asks of a row."""

    __test__ = False
    feature: int
    cut: int | None  # for a number
    levels: frozenset  # for a category
    zero_left: bool

    def goes_left(self, codes):
        own = codes[:, self.feature]
        return np.where(own == 0, self.zero_left, np.isin(own, list(self.levels)) if self.levels else own <= self.cut)


def splits_of(tree):
    """The leaf and the test of each split of one of the engine's trees."""
    sets = np.split(tree.levels, np.cumsum(tree.splits["n_levels"]))[:-1]
    columns = (tree.splits[name].tolist() for name in ("leaf", "feature", "cut", "zero_left"))
    return [
        (leaf, Test(feature, None if len(levels) else cut, frozenset(levels.tolist()), zero_left))
        for leaf, feature, cut, zero_left, levels in zip(*columns, sets, strict=True)
    ]


def walk(splits, codes):
    """The leaf that each row reaches."""
    leaves = np.zeros(len(codes), int)
    for index, (leaf, test) in enumerate(splits):
        leaves[(leaves == leaf) & ~test.goes_left(codes)] = index + 1
    return leaves


def paths_of(tree):
    """For each leaf, the features on the way to it."""
    paths = [()]
    for leaf, test in splits_of(tree):
        paths[leaf] += (test.feature,)
        paths.append(paths[leaf])
    return paths


def with_unseen_zero(test, codes):
    """A code 0 that these rows do not have follows the larger side."""
    is_unseen = codes[:, test.feature].all()
    return test._replace(zero_left=2 * test.goes_left(codes).sum() >= len(codes)) if is_unseen else test


@dataclass
class Leaf:
    rows: np.ndarray
    path: tuple
    lower: float
    upper: float
    gain: float = 0.0
    test: Test | None = None


class TwinTree:
    """Grows one tree on gradients and hessians of shape rows x outputs."""

    def __init__(self, bins, codes, gradients, hessians, settings):
        self.bins, self.codes, self.gradients, self.hessians = bins, codes, gradients, hessians
        self.settings = settings
        self.rules = Grower(settings, *codes.shape, lookahead=1, max_slots=1, min_rows_to_keep=0).rules
        bound = settings.max_delta_step or np.inf
        leaves = [self.evaluate(Leaf(np.arange(len(codes)), (), -bound, bound))]
        self.splits, self.gains = [], []
        self.grow(leaves)
        steps = np.array([self.step_and_score(leaf.rows, leaf)[0] for leaf in leaves])
        self.values = settings.learning_rate * np.clip(steps, -settings.step_limit, settings.step_limit)
        self.leaf_rows = [len(leaf.rows) for leaf in leaves]

    def grow(self, leaves):
        while len(leaves) < (self.settings.max_leaf_nodes or np.inf) and any(leaf.test for leaf in leaves):
            waiting = (index for index, leaf in enumerate(leaves) if leaf.test)
            self.split(leaves, max(waiting, key=lambda index: self.priority(leaves[index])))

    def split(self, leaves, index):
        self.splits.append((index, leaves[index].test))
        self.gains.append(leaves[index].gain)
        leaves[index], right = self.children(leaves[index])
        leaves.append(right)

    def priority(self, leaf):
        return -len(leaf.path) if self.settings.growth == "depthwise" else 0, leaf.gain

    def direction(self, test):
        """A split between gaps and values is free to go either way."""
        return self.settings.monotonic_cst[test.feature] if self.settings.monotonic_cst and test.cut else 0

    def step_and_score(self, rows, leaf, extra_l2=0.0):
        """The steps that minimise G s + (H + L2) s² / 2 + L1 |s| within the leaf's bounds, and twice the fall."""
        l1, l2 = self.settings.l1_regularization, self.settings.l2_regularization + extra_l2
        gradient, hessian = self.gradients[rows].sum(axis=0), self.hessians[rows].sum(axis=0) + l2
        step = np.clip(-np.sign(gradient) * np.maximum(np.abs(gradient) - l1, 0) / hessian, leaf.lower, leaf.upper)
        return step, -2 * (gradient * step + hessian * step**2 / 2 + l1 * np.abs(step)).sum()

    def children(self, leaf):
        goes_left, path = leaf.test.goes_left(self.codes[leaf.rows]), (*leaf.path, leaf.test.feature)
        left, right = (Leaf(leaf.rows[side], path, leaf.lower, leaf.upper) for side in (goes_left, ~goes_left))
        if direction := self.direction(leaf.test):
            low, high = (left, right) if direction > 0 else (right, left)
            low.upper = high.lower = sum(self.step_and_score(side.rows, leaf)[0][0] for side in (left, right)) / 2
        return self.evaluate(left), self.evaluate(right)

    def evaluate(self, leaf):
        """Give the leaf its best split, if one is allowed and worth making."""
        settings, codes = self.settings, self.codes[leaf.rows]
        if len(leaf.path) == settings.max_depth:
            return leaf
        leaf.gain = settings.min_split_gain
        for test, min_rows, extra_l2 in self.candidates(leaf):
            if gain := self.gain_above(leaf.gain, leaf, test, min_rows, extra_l2):
                leaf.gain, leaf.test = gain, with_unseen_zero(test, codes)
        return leaf

    def gain_above(self, least, leaf, test, min_rows, extra_l2):
        """The gain of a split; 0 if it breaks a rule, or is not above `least`."""
        goes_left = test.goes_left(self.codes[leaf.rows])
        sides = leaf.rows[goes_left], leaf.rows[~goes_left]
        if any(len(rows) < min_rows or self.hessians[rows].sum() < self.settings.min_child_weight for rows in sides):
            return 0.0
        (left_step, left), (right_step, right) = (self.step_and_score(rows, leaf, extra_l2) for rows in sides)
        is_in_order = (right_step[0] - left_step[0]) * self.direction(test) >= 0
        gain = left + right - self.step_and_score(leaf.rows, leaf)[1]
        return gain if is_in_order and gain > least + TIE * abs(left + right) else 0.0

    def candidates(self, leaf):
        """Every test, with the rows that each side needs and its extra L2."""
        groups = self.settings.interaction_cst or [range(len(self.bins))]
        allowed = {feature for group in groups if set(leaf.path) <= set(group) for feature in group}
        for feature in sorted(allowed):
            own = self.codes[leaf.rows, feature]
            if self.bins[feature].is_category:
                yield from self.sets_of_levels(feature, leaf.rows, own)
                continue
            for zero_left in (True,) if own.all() else (True, False):
                for cut in np.unique(own).tolist():
                    yield Test(feature, cut, frozenset(), zero_left), self.settings.min_samples_leaf, 0.0

    def sets_of_levels(self, feature, rows, own):
        rules, has_many = self.rules, self.bins[feature].n_codes - 1 > FEW_LEVELS
        min_rows = max(self.settings.min_samples_leaf, rules.min_set_rows * has_many)
        members = {code: rows[own == code] for code in np.unique(own).tolist()}
        for gradients, hessians in zip(self.ranking_gradients().T, self.hessians.T, strict=True):
            ranked = sorted(
                (float(f"{gradients[rows].sum() / (hessians[rows].sum() + rules.level_smoothing):.9e}"), code)
                for code, rows in members.items()
                if len(rows) >= rules.min_level_rows
            )
            for order in ranked, ranked[::-1]:
                for size in range(1, min((len(order) + 1) // 2, MAX_SET_LEVELS) + 1):
                    levels = frozenset(code for _, code in order[:size])
                    yield Test(feature, None, levels, 0 in levels), min_rows, rules.set_l2 * has_many

    def ranking_gradients(self):
        return self.gradients


class SymmetricTwin(TwinTree):
    """Tries each test on every leaf of a level."""

    def evaluate(self, leaf):
        return leaf

    def grow(self, leaves):
        settings, path = self.settings, ()
        while len(path) < (settings.max_depth or np.inf):
            self.open = [leaf for leaf in leaves if len(leaf.rows) >= 2 * settings.min_samples_leaf]
            rows = np.array([row for leaf in self.open for row in leaf.rows], int)
            best, gains = None, np.zeros(len(leaves))
            for test, *limits in self.candidates(Leaf(rows, path, 0, 0)):
                own = np.array([self.gain_above(settings.min_split_gain, leaf, test, *limits) for leaf in leaves])
                if own.sum() > gains.sum() * (1 + TIE):
                    best, gains = test, own
            room = (settings.max_leaf_nodes or len(self.codes)) - len(leaves)
            if best is None or not room:
                return
            rows = np.concatenate([leaf.rows for leaf, gain in zip(leaves, gains, strict=True) if gain])
            best, path = with_unseen_zero(best, self.codes[rows]), (*path, best.feature)
            for index in sorted(np.argsort(-gains, kind="stable")[: min(room, np.count_nonzero(gains))].tolist()):
                leaves[index].gain, leaves[index].test = gains[index], best
                self.split(leaves, index)

    def ranking_gradients(self):
        """What is left once each leaf has taken its own step."""
        left = self.gradients.copy()
        for rows in (leaf.rows for leaf in self.open):
            left[rows] -= self.hessians[rows] * left[rows].sum(axis=0) / self.hessians[rows].sum(axis=0)
        return left


def boost(bins, problem, plan):
    """The twin's trees, and the raw scores that they give the training rows."""
    codes, (y, weights), loss = code_table(bins, problem.tables[0]), problem.targets.training, plan.loss
    scores = np.tile(loss.best_constant(y, weights) if plan.init is None else plan.init, (len(y), 1))
    row_weights, trees = 1.0 if weights is None else weights[:, None], []
    grow = SymmetricTwin if plan.trees.is_symmetric else TwinTree
    for _ in range(plan.n_rounds):
        terms = loss.terms(y, scores.squeeze())[1:]
        gradients, hessians = (
            term.reshape(scores.shape) * factor * row_weights
            for term, factor in zip(terms, loss.newton_factors, strict=True)
        )
        for first in range(0, loss.n_outputs, plan.trees.n_outputs):
            outputs = slice(first, first + plan.trees.n_outputs)
            trees.append(grow(bins, codes, gradients[:, outputs], hessians[:, outputs], plan.trees))
            scores[:, outputs] += trees[-1].values[walk(trees[-1].splits, codes)]
    return trees, scores
