"""DeepBoost (Cortes, Mohri and Syed, 2014): coordinate descent on a loss in which each tree pays for its size.

A tree answers -1 or 1. Each round changes the weight of the one tree, old or new, whose slope is steepest.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stagewise.boosting.adaboost import LEAST_ERROR, PERFECT_VOTE
from stagewise.boosting.weighted import Task, WeightedTrees, Workshop, open_workshop, scaled_to_mean_one
from stagewise.losses import Loss
from stagewise.losses.compiled import weighted_mean
from stagewise.model.model import Model
from stagewise.runtime.elementary import exp, log
from stagewise.runtime.hashing import mix
from stagewise.runtime.intrinsics import shift_right
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct
from stagewise.runtime.sums import order_free_sum
from stagewise.trees.pruning import best_splits, keep_splits
from stagewise.trees.tree import Tree

_FLAT = 1e-10  # a slope below this is rounding
_WIDE_MARGIN = 50.0  # beyond it both losses are exponentials, so all margins can be shifted clear of underflow
_MOST_SHIFT = 400.0
_WORD_BITS = 64
_WEIGHT_UNITS = 2.0**62  # in all the rows together
_ROWS_PER_CALL = 1 << 28  # then back to Python, for Ctrl-C


@dataclass(frozen=True)
class Penalty:
    """What a unit of a tree's weight adds to the objective."""

    per_complexity: float
    constant: float
    n_rows: int
    n_columns: int

    def __call__(self, n_splits: int) -> float:
        n_nodes, bits = 2 * n_splits + 1, log(self.n_columns + 2.0) / log(2.0)
        complexity = math.sqrt((2 * n_nodes + 1) * bits * log(float(self.n_rows)) / self.n_rows)
        return self.per_complexity * complexity + self.constant


class DeepBoosted(NamedTuple):
    model: Model  # every tree that ever had weight, under its last one
    signs: np.ndarray  # by tree and leaf: whether it answers 1
    revised: np.ndarray  # by round: the tree whose weight changed
    weights: np.ndarray  # and to what
    objective: np.ndarray


@dataclass
class _Member:
    tree: Tree
    signs: np.ndarray  # by leaf
    mistakes: np.ndarray  # a bit for each row
    penalty: float
    weight: float = 0.0

    def weighted_tree(self) -> Tree:
        return self.tree._replace(values=np.where(self.signs, self.weight, -self.weight)[:, None])


class _Audit(Struct):
    units: Span[int]  # each row's weight, in fixed point
    mistakes: Span[int]  # by tree
    errors: Span[int]


@kernel
def _add_mistakes(audit: _Audit, index: int, thread: int) -> None:
    n_words, total = len(audit.units) // _WORD_BITS, 0
    for word in range(n_words):
        bits, units = audit.mistakes[index * n_words + word], audit.units[word * _WORD_BITS :]
        for bit in range(_WORD_BITS):
            total += units[bit] & -(shift_right(bits, bit) & 1)
    audit.errors[index] = total


def fit_deepboost(task: Task, loss: Loss, penalty: Penalty) -> DeepBoosted:
    members: list[_Member] = []
    margins, rounds = np.zeros(len(task.y)), list[tuple[int, float, float]]()
    with open_workshop(task) as shop:
        trees = WeightedTrees(shop, shop.team, task.tuning, finds_leaves=True)
        while len(rounds) < task.n_rounds:
            weights, scale = _weigh_rows(loss, margins, task.weights)
            newcomer = _new_member(shop, trees, weights, penalty, scale, mix(task.seed, len(rounds)))
            slope, index = _steepest(shop, members, newcomer, weights, scale)
            if slope < _FLAT and rounds:  # a model needs one tree, even if it has no weight
                break
            if index == len(members):
                members.append(newcomer)
            member = members[index]
            error, cost, before = _error(member, weights), member.penalty * scale, member.weight
            member.weight = _best_weight(before, error, cost)
            margins += (member.weight - before) * (1.0 - 2.0 * _is_wrong(member, len(margins)))
            objective = weighted_mean(loss.value(np.ones_like(margins), margins), task.weights)
            objective += math.fsum(each.penalty * abs(each.weight) for each in members)
            rounds.append((index, member.weight, objective))
            shop.bar.update(len(rounds), {"objective": objective})
            if max(error, cost) < LEAST_ERROR:
                break
        model = shop.model(loss, 0.0, [each.weighted_tree() for each in members])
        signs = np.concatenate([each.signs for each in members])
        return DeepBoosted(model, signs, *map(np.array, zip(*rounds, strict=True)))


def _weigh_rows(loss: Loss, margins: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, float]:
    """The rows' weights, and what turns a penalty into the units of a weighted error."""
    shift = max(margins.min() - _WIDE_MARGIN, 0.0)
    weights = -loss.gradient(np.ones_like(margins), margins - shift) * given
    return scaled_to_mean_one(weights), 0.5 * exp(min(shift, _MOST_SHIFT)) / weighted_mean(weights, None)


def _steepest(
    shop: Workshop, members: list[_Member], newcomer: _Member, weights: np.ndarray, scale: float
) -> tuple[float, int]:
    """The steepest slope, and its tree's place among the members or after them.

    Without penalties no weight needs taking back, and leaving the old trees alone makes this AdaBoost.
    """
    best = max(0.5 - _error(newcomer, weights) - newcomer.penalty * scale, 0.0), len(members)
    live = {index: each for index, each in enumerate(members) if each.weight and each.penalty}
    for (index, member), error in zip(live.items(), _errors(shop, list(live.values()), weights), strict=True):
        slope = abs(error - 0.5 + math.copysign(member.penalty * scale, member.weight))
        if slope > best[0] - _FLAT * (best[1] == len(members)):  # a newcomer may be a copy of an old tree
            best = slope, index
    return best


def _new_member(
    shop: Workshop, trees: WeightedTrees, weights: np.ndarray, penalty: Penalty, scale: float, key: int
) -> _Member:
    """Grow a tree to its limits, then keep the splits that pay for themselves."""
    grown, n_rows = trees.grow(weights, key), len(weights)
    margins = 2.0 * np.bincount(trees.leaves, weights * shop.targets[0], len(grown.values)) / n_rows
    tree, numbers = keep_splits(grown, best_splits(grown, margins, lambda n_splits: penalty(n_splits) * scale))
    signs = np.bincount(numbers, margins) > 0.0
    is_wrong = np.append(signs[numbers].take(trees.leaves) != shop.task.y, np.zeros(-n_rows % _WORD_BITS, bool))
    return _Member(tree, signs, np.packbits(is_wrong, bitorder="little"), penalty(len(tree.splits)))


def _is_wrong(member: _Member, n_rows: int) -> np.ndarray:
    return np.unpackbits(member.mistakes, count=n_rows, bitorder="little")


def _error(member: _Member, weights: np.ndarray) -> float:
    return weighted_mean(_is_wrong(member, len(weights)), weights)


def _errors(shop: Workshop, members: list[_Member], weights: np.ndarray) -> list[float]:
    """`_error` for many trees, to within 1e-18 a row."""
    units, errors = np.zeros(len(weights) + -len(weights) % _WORD_BITS, np.int64), np.zeros(len(members), np.int64)
    units[: len(weights)] = weights * (_WEIGHT_UNITS / order_free_sum(weights))
    n_at_once = max(_ROWS_PER_CALL // len(units), shop.team.size)
    for first in range(0, len(members), n_at_once):
        some = [member.mistakes for member in members[first : first + n_at_once]]
        audit = _Audit(units=units, mistakes=np.concatenate(some).view("<i8"), errors=errors[first:])
        shop.team.run(_add_mistakes, audit, len(some))
    return (errors / _WEIGHT_UNITS).tolist()


def _best_weight(weight: float, error: float, cost: float) -> float:
    """The new weight w that minimises (1 - error) exp(weight - w) + error exp(w - weight) + 2 cost |w|.

    That is the objective, up to a factor and a constant, for the exponential loss, and bounds it for the logistic.
    """
    slope_at_zero = (1.0 - error) * exp(weight) - error * exp(-weight)
    if abs(slope_at_zero) <= 2.0 * cost:
        return 0.0
    root = cost + math.sqrt(cost * cost + error * (1.0 - error))
    if max(error, cost) < LEAST_ERROR:
        return weight + PERFECT_VOTE / 2
    return weight + log((1.0 - error) / root if slope_at_zero > 0.0 else root / error)
