"""AdaBoost: each round fits a tree to the weighted rows, and moves weight to the rows that it fits badly."""

from collections.abc import Callable, Iterator
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from stagewise.boosting.weighted import Task, WeightedTrees, Workshop, leaf_classes, open_workshop, scaled_to_mean_one
from stagewise.losses import LogLoss, Loss, MultinomialLogLoss, SquaredError
from stagewise.losses.compiled import weighted_mean
from stagewise.model.model import Model
from stagewise.runtime.arrays import exp_of
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.hashing import HASH_RANGE, ROW_DRAW, mix
from stagewise.trees.tree import Tree

PERFECT_VOTE = 1.0  # of a tree without error, which is the last. Its formula gives infinity.
MOST_VOTE = 1e250  # so that their sum is finite
LEAST_ERROR = 1e-300  # below this a tree counts as perfect
_NEAR_CHANCE = 1e-12  # the last tree's error under the new weights is chance exactly, but for rounding


class Round(NamedTuple):
    tree: Tree
    vote: float
    error: float


class Boosted(NamedTuple):
    model: Model
    votes: np.ndarray
    errors: np.ndarray


ROW_LOSSES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "linear": lambda errors: errors,
    "square": np.square,
    "exponential": lambda errors: 1.0 - exp_of(-errors),
}


def fit_samme(task: Task, learning_rate: float) -> Boosted:
    """A class's raw score is its votes, which are log-probabilities but for a constant. For two, their difference."""
    loss = LogLoss() if task.n_classes == 2 else MultinomialLogLoss(task.n_classes)
    with open_workshop(task) as shop:
        return _collect(shop, loss, 0.0, _samme_rounds(shop, learning_rate))


def fit_r2(task: Task, learning_rate: float, row_loss: str, resamples: bool) -> Boosted:
    """The model's trees hold their own predictions, less `init`. They are not to be added up."""
    with open_workshop(task) as shop:
        return _collect(shop, SquaredError(), shop.centre, _r2_rounds(shop, learning_rate, row_loss, resamples))


def _collect(shop: Workshop, loss: Loss, init: float, rounds: Iterator[Round]) -> Boosted:
    kept = []
    for each in islice(rounds, shop.task.n_rounds):
        if each.vote > MOST_VOTE:
            raise ValueError(f"A tree's vote is {each.vote:g}. Lower learning_rate.")
        kept.append(each)
        shop.bar.update(len(kept), {"error": each.error})
    trees, votes, errors = zip(*kept, strict=True)
    return Boosted(shop.model(loss, init, list(trees)), np.array(votes), np.array(errors))


def _vote(error: float, n_classes: int, learning_rate: float) -> float:
    """0 for a tree that is no better than chance."""
    if error >= 1.0 - 1.0 / n_classes - _NEAR_CHANCE:
        return 0.0
    return PERFECT_VOTE if error < LEAST_ERROR else learning_rate * (log((1.0 - error) / error) + log(n_classes - 1.0))


def _samme_rounds(shop: Workshop, learning_rate: float) -> Iterator[Round]:
    task, weights = shop.task, shop.task.weights
    trees = WeightedTrees(shop, shop.team, task.tuning, finds_leaves=True)
    ballots = np.array([[-1.0], [1.0]]) if task.n_classes == 2 else None
    for index in count():
        tree = trees.grow(weights, mix(task.seed, index))
        classes = leaf_classes(tree)
        is_wrong = classes.take(trees.leaves) != task.y
        error = weighted_mean(is_wrong, weights)
        vote = _vote(error, task.n_classes, learning_rate)
        if vote or not index:  # a model needs one tree, even if it has no say
            chosen = classes[:, None] == np.arange(task.n_classes) if ballots is None else ballots[classes]
            yield Round(tree._replace(values=vote * chosen), vote, error)
        if not vote or error < LEAST_ERROR:
            return
        weights = scaled_to_mean_one(weights * np.array([exp(-vote), 1.0]).take(is_wrong))


def _draw_counts(weights: np.ndarray, key: int) -> np.ndarray:
    """How often each row comes up in as many draws as there are rows, with chances in proportion to the weights."""
    draws, bounds = np.sort(mix(key, np.arange(len(weights))).astype(np.uint32)), np.cumsum(weights)
    return np.diff(np.searchsorted(draws / HASH_RANGE, bounds / bounds[-1]), prepend=0).astype(np.float64)


def _r2_rounds(shop: Workshop, learning_rate: float, row_loss: str, resamples: bool) -> Iterator[Round]:
    task, weights = shop.task, shop.task.weights
    trees = WeightedTrees(shop, shop.team, task.tuning, finds_leaves=True)
    noise = 1e-9 * np.abs(shop.targets).max()  # of a leaf's mean, which is summed in fixed point
    for index in count():
        key = mix(task.seed, index)
        tree = trees.grow(_draw_counts(weights, mix(key, ROW_DRAW)) if resamples else weights, key)
        errors = np.abs(tree.values[:, 0].take(trees.leaves) - shop.targets[0])
        largest = errors.max()
        losses = ROW_LOSSES[row_loss](errors / largest) if largest > noise else np.zeros_like(errors)
        error = weighted_mean(losses, weights)
        vote = _vote(error, 2, learning_rate)
        if vote or not index:
            yield Round(tree, vote, error)
        if not vote or error < LEAST_ERROR:
            return
        weights = scaled_to_mean_one(weights * exp_of(vote * (losses - losses.max())))
