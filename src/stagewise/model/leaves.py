"""Predictions that are not the sum of a model's trees, made from the leaves that rows reach."""

from collections.abc import Iterable, Iterator

import numpy as np

from stagewise.model.model import Model

_VALUES_SORTED_AT_ONCE = 1 << 16


def weighted_medians(model: Model, votes: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """For each row, the lowest value of the first trees that has half of their `votes` at or below it."""
    values = [tree.values[:, 0] for tree in model.trees[: len(votes)]]
    starts, joined = np.cumsum([0, *map(len, values[:-1])]), np.concatenate(values)
    order = np.argsort(joined, kind="stable")  # rows sort their leaves' ranks, which is far quicker than an argsort
    ranks, ranked_votes = np.argsort(order).astype(np.int32), np.repeat(votes, list(map(len, values)))[order]
    medians, n_at_once = np.empty(leaves.shape[1]), max(_VALUES_SORTED_AT_ONCE // len(votes), 1)
    for first in range(0, len(medians), n_at_once):
        own = ranks.take(leaves[: len(votes), first : first + n_at_once].T + starts)
        own.sort()
        running = np.cumsum(ranked_votes.take(own), axis=1)
        middles = (running >= 0.5 * running[:, -1:]).argmax(axis=1)
        medians[first : first + n_at_once] = joined[order[own[np.arange(len(own)), middles]]]
    return model.init + medians


def revised_scores(signs: np.ndarray, revisions: Iterable[tuple[int, float]]) -> Iterator[np.ndarray]:
    """Scores after each revision, which gives one tree a new weight. `signs` is trees x rows."""
    scores, weights = np.zeros(signs.shape[1]), np.zeros(len(signs))
    for tree, weight in revisions:
        scores = scores + (weight - weights[tree]) * signs[tree]
        weights[tree] = weight
        yield scores


def weighted_gain_shares(model: Model, weights: np.ndarray) -> np.ndarray:
    """Each column's share of a tree's gain, averaged over the trees by their weights."""
    shares = np.zeros(len(model.bins))
    for tree, weight in zip(model.trees, weights.tolist(), strict=True):
        gains = np.bincount(tree.splits["feature"], tree.splits["gain"], len(shares))
        shares += weight * (gains / (gains.sum() or 1.0))
    return shares / (shares.sum() or 1.0)
