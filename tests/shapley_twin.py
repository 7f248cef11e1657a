"""Shapley values from their definition, and hand-made models to try them on."""

from dataclasses import replace
from itertools import combinations
from math import factorial

import numpy as np

from stagewise import GBMRegressor
from stagewise.data.derived import Arithmetic, CalendarPart, Grouping, Statistic
from stagewise.data.schema import learn_schema
from stagewise.model.model import Model
from stagewise.trees.tree import SPLIT, Tree


def codes_of(model, table):
    """Rows x columns, for a model with no derived features."""
    columns = [(bins, np.asarray(table.column(index), float)) for index, bins in enumerate(model.bins)]
    return np.column_stack(
        [
            bins.table[own.astype(int)] if bins.is_category else (bins.table.searchsorted(own) + 1) * ~np.isnan(own)
            for bins, own in columns
        ]
    )


def expectation(tree, codes, is_known):
    """Rows x outputs. At a split on a feature that is not known, both sides count as their training rows did."""
    covers, shares = tree.leaf_rows.astype(float), {}
    for index, split in reversed(list(enumerate(tree.splits))):
        covers[split["leaf"]] += covers[index + 1]
        shares[index] = covers[index + 1] / covers[split["leaf"]] if covers[split["leaf"]] else 0.5
    chances, levels = np.zeros((len(tree.values), len(codes))), iter(tree.levels.tolist())
    chances[0] = 1.0
    for index, split in enumerate(tree.splits):
        own, left_levels = codes[:, split["feature"]], [next(levels) for _ in range(split["n_levels"])]
        left = np.where(own == 0, split["zero_left"], np.isin(own, left_levels) if left_levels else own <= split["cut"])
        chances[index + 1] = chances[split["leaf"]] * (~left if is_known[split["feature"]] else shares[index])
        chances[split["leaf"]] -= chances[index + 1]
    return chances.T @ tree.values


def brute_force(model, codes, feature_terms):
    """Base values, values (rows x terms x outputs) and interactions (rows x terms x terms x outputs)."""
    n = max(feature_terms) + 1
    worth = {}
    for known in (frozenset(each) for size in range(n + 1) for each in combinations(range(n), size)):
        worth[known] = np.tile(model.init, (len(codes), 1))
        for tree in model.trees:
            outputs = slice(tree.first_output, tree.first_output + tree.values.shape[1])
            worth[known][:, outputs] += expectation(tree, codes, [term in known for term in feature_terms])
    values, pairs = np.zeros((len(codes), n, len(model.init))), np.zeros((len(codes), n, n, len(model.init)))
    for known, before in worth.items():
        size = len(known)
        for i in set(range(n)) - known:
            gain = worth[known | {i}] - before
            values[:, i] += gain * factorial(size) * factorial(n - size - 1) / factorial(n)
            for j in set(range(n)) - known - {i}:
                weight = factorial(size) * factorial(n - size - 2) / (2 * factorial(n - 1))
                pairs[:, i, j] += weight * (worth[known | {i, j}] - worth[known | {j}] - gain)
    pairs[:, range(n), range(n)] = values - pairs.sum(axis=2)
    return worth[frozenset()], values, pairs


def random_tree(rng, bins, n_leaves, *, width=1, first_output=0, chain=0, empty_share=0.0):
    """Splits that need not make sense. The first `chain` of them each split the newest leaf."""
    splits = np.zeros(n_leaves - 1, SPLIT)
    numbers = np.arange(n_leaves - 1)
    splits["leaf"] = np.where(numbers < chain, numbers, rng.integers(numbers + 1))
    splits["feature"] = rng.integers(len(bins), size=len(splits))
    splits["cut"] = rng.integers(1, np.array([each.n_codes - 1 for each in bins])[splits["feature"]])
    splits["cut"][:chain] = 1 + splits["cut"][:chain] // 50  # so that rows get to the end of the chain
    splits["zero_left"], splits["gain"] = rng.random(len(splits)) < 0.5, 1.0
    leaf_rows = rng.integers(1, 1000, n_leaves) * (rng.random(n_leaves) >= empty_share)
    return Tree(splits, np.empty(0, np.uint16), rng.normal(size=(n_leaves, width)), leaf_rows, first_output)


def with_trees(model, trees, n_outputs=1):
    return replace(model, init=np.arange(1.0, n_outputs + 1), rounds=tuple((tree,) for tree in trees))


def derived_models(n_rows=600):
    """A table; a model that derives features from it; and the same trees over a table that holds those features."""
    rng = np.random.default_rng(3)
    X = np.column_stack([rng.normal(size=(n_rows, 2)), rng.uniform(0, 2e9, n_rows), rng.integers(0, 6, n_rows)])
    schema, table = learn_schema(X, categorical_features=[3])
    by_level = rng.permutation(7) + 1
    extra = [X[:, 0] * X[:, 1], X[:, 1] / X[:, 0], X[:, 2] // 3600 % 24, by_level[X[:, 3].astype(int) + 1]]
    wide = np.column_stack([X, *extra, X[:, 1] * X[:, 2]])
    y = extra[0] + np.tanh(extra[1]) + extra[2] / 8 + extra[3] * X[:, 0] / 4 + np.sin(X[:, 2] / 3e8) + X[:, 3] % 2
    wide[:, -1] = 0.0  # no tree tests the last cross
    plain = GBMRegressor(n_estimators=8, learning_rate=0.5, categorical_features=[3]).fit(wide, y)._model
    codes = (plain.bins[7].table.searchsorted(by_level) + 1).astype(np.uint8)
    derived = (
        Arithmetic("product", (0, 1)),
        Arithmetic("ratio", (1, 0)),
        CalendarPart("hour", (2,)),
        Statistic("mean", Grouping((3,), np.arange(2, 8)), codes),
        Arithmetic("product", (1, 2)),
    )
    model = Model(schema, plain.bins, plain.loss, plain.init, plain.rounds, derived=derived)
    return table, model, plain, plain.schema.read(wide)
