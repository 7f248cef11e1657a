"""Minimising a loss along a line, for many runs of rows at once."""

from collections.abc import Callable
from functools import partial
from operator import call
from typing import NamedTuple

import numpy as np

from stagewise.runtime.sums import tally_runs, totals_of

# Given some runs and a step for each: every row's first and second derivative by its run's step.
Slopes = Callable[["Runs", np.ndarray], tuple[np.ndarray, np.ndarray]]
Terms = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]

_TOLERANCE = 1e-9
_MOST_TRIALS = 300  # enough to reach any target's scale from 1, and then to halve down to the tolerance


class Runs(NamedTuple):
    """Rows in consecutive runs, such as the leaves of a tree.

    They may be one block's share of those runs. `combine` then takes a function that counts something in these rows,
    and gives the sum of all blocks' counts. Code that learns about the rows only that way runs alike on every block.
    """

    y: np.ndarray
    raw: np.ndarray
    weights: np.ndarray | None
    lengths: np.ndarray
    combine: Callable[[Callable[[], np.ndarray]], np.ndarray] = call

    @classmethod
    def whole(cls, y: np.ndarray, raw: np.ndarray, weights: np.ndarray | None) -> "Runs":
        return cls(y, raw, weights, np.array([len(y)]))

    def tally(self, values: np.ndarray | float) -> np.ndarray:
        weighted = np.broadcast_to(values, len(self.y)) if self.weights is None else values * self.weights
        return tally_runs(weighted, self.lengths)

    def totals(self, values: np.ndarray | float) -> np.ndarray:
        """Each run's weighted sum of a value for each row."""
        return totals_of(self.combine(partial(self.tally, values)))

    def only(self, is_wanted: np.ndarray) -> "Runs":
        if is_wanted.all():
            return self
        rows = np.repeat(is_wanted, self.lengths)
        weights = None if self.weights is None else self.weights[rows]
        return Runs(self.y[rows], self.raw[rows], weights, self.lengths[is_wanted], self.combine)


def slopes_of_shifts(terms: Terms, output: int) -> Slopes:
    """For adding a constant to one output of each run."""

    def slopes(own: Runs, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        column, raw = np.s_[:] if own.raw.ndim == 1 else np.s_[:, output], own.raw.copy()
        raw[column] += np.repeat(steps, own.lengths)
        gradients, curvatures = (np.broadcast_to(each, raw.shape)[column] for each in terms(own.y, raw)[1:])
        return gradients, curvatures

    return slopes


def find_minima(slopes: Slopes, runs: Runs, bound: float = np.inf, l1: float = 0.0, l2: float = 0.0) -> np.ndarray:
    """Each run's step, at most `bound` in size, that minimises its loss + l1 |step| + l2 step² / 2.

    It goes downhill from 0 by Newton's method. Where that makes poor progress it strides on until the slope
    turns, and then halves the bracket, so a curvature that is zero or only a stand-in costs time, not accuracy.
    """
    n_runs = len(runs.lengths)
    distance, low, high = np.zeros(n_runs), np.zeros(n_runs), np.full(n_runs, np.inf)
    gradient, curvature, pull, size, weight = totals_of(runs.combine(partial(_tally_start, slopes, runs)))
    flat, previous = _TOLERANCE * pull, np.full(n_runs, np.inf)
    direction, slope = -np.sign(gradient), l1 - np.abs(gradient)
    is_open, finest = slope < -flat, _TOLERANCE**2 * size / weight
    with np.errstate(all="ignore"):  # a trial may overshoot into overflow, which counts as uphill
        for _ in range(_MOST_TRIALS):
            newton = distance - slope / (curvature + l2)
            is_inside = (low < newton) & (newton < high)
            stride = np.maximum(np.where(is_inside, newton, 0.0), np.where(distance > 0, 4 * distance, 1.0))
            fallback = np.where(high < np.inf, 0.5 * (low + high), stride)
            trial = np.minimum(np.where(is_inside & (np.abs(slope) < 0.3 * previous), newton, fallback), bound)
            is_open &= np.abs(trial - distance) > _TOLERANCE * distance + finest
            if not is_open.any():
                break
            distance, previous = np.where(is_open, trial, distance), np.abs(slope)
            tally = partial(_tally_trial, slopes, runs, is_open, direction * distance)
            gradient[is_open], curvature[is_open] = totals_of(runs.combine(tally))
            slope = direction * gradient + l1 + l2 * distance
            low, high = np.where(slope < 0, distance, low), np.where(slope < 0, high, distance)
            is_open &= ~(np.abs(slope) <= flat)
    return direction * distance


def _slopes_of(slopes: Slopes, runs: Runs, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A block may have no rows in these runs, and a user's loss need not expect that."""
    return slopes(runs, steps) if len(runs.y) else (np.empty(0), np.empty(0))


def _tally_start(slopes: Slopes, runs: Runs) -> np.ndarray:
    gradients, curvatures = _slopes_of(slopes, runs, np.zeros(len(runs.lengths)))
    sizes = np.abs(runs.raw) if runs.raw.ndim == 1 else np.abs(runs.raw).max(axis=1)
    return np.stack([runs.tally(each) for each in (gradients, curvatures, np.abs(gradients), sizes, 1.0)])


def _tally_trial(slopes: Slopes, runs: Runs, is_open: np.ndarray, steps: np.ndarray) -> np.ndarray:
    own = runs.only(is_open)
    return np.stack([own.tally(each) for each in _slopes_of(slopes, own, steps[is_open])])
