"""Minimising a loss along a line, for many runs of rows at once."""

import math
from collections.abc import Callable
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from stagewise.runtime.intrinsics import as_integers, floats_at, greater, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct, address_of_array
from stagewise.runtime.sums import TALLY_LENGTH, tally_runs, total, totals_of
from stagewise.runtime.team import Team

# Weighted sums over a run: of the two derivatives by its step; and at the start only, of the first one's size, of each
# row's largest score in size, and of 1.
GRADIENT, CURVATURE, PULL, SIZE, WEIGHT, N_SUMS = range(6)
# Given each run's step, which runs are open, and how many of those sums are wanted: tallies, runs x sums.
Sums = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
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
    team: Team | None = None  # which may share out the rows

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
        return Runs(self.y[rows], self.raw[rows], weights, self.lengths[is_wanted], self.combine, self.team)


def slopes_of_shifts(terms: Terms, output: int) -> Slopes:
    """For adding a constant to one output of each run."""

    def slopes(own: Runs, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        column, raw = np.s_[:] if own.raw.ndim == 1 else np.s_[:, output], own.raw.copy()
        raw[column] += np.repeat(steps, own.lengths)
        gradients, curvatures = (np.broadcast_to(each, raw.shape)[column] for each in terms(own.y, raw)[1:])
        return gradients, curvatures

    return slopes


def sums_of(slopes: Slopes, runs: Runs) -> Sums:
    def sums(steps: np.ndarray, is_open: np.ndarray, n_sums: int) -> np.ndarray:
        own, tallies = runs.only(is_open), np.zeros((len(steps), n_sums, TALLY_LENGTH), np.int64)
        if len(own.y):  # a block may have no rows in these runs, and a user's loss need not expect that
            with np.errstate(all="ignore" if steps.any() else None):  # a trial may overflow, which counts as uphill
                terms: list[Any] = [*slopes(own, steps[is_open])]
                if n_sums == N_SUMS:
                    terms += np.abs(terms[GRADIENT]), np.abs(own.raw).reshape(len(own.y), -1).max(axis=1), 1.0
                tallies[is_open] = np.stack([own.tally(each) for each in terms], axis=1)
        return tallies

    return sums


class _Line(Struct):
    """One run's search. Distances are measured downhill."""

    direction: float
    distance: float
    low: float  # the minimum lies between these
    high: float
    previous_slope: float  # its size
    flat: float  # a slope that counts as 0
    finest: float  # a move that counts as none


class _Search(Struct):
    bound: float
    l1: float
    l2: float
    totals: Span[float]  # of one run
    # By run.
    lines: Span[_Line]
    steps: Span[float]
    is_open: Span[bool]


def find_minima(sums: Sums, runs: Runs, bound: float = np.inf, l1: float = 0.0, l2: float = 0.0) -> np.ndarray:
    """Each run's step, at most `bound` in size, that minimises its loss + l1 |step| + l2 step² / 2.

    It goes downhill from 0 by Newton's method. Where that makes poor progress it strides on until the slope
    turns, and then halves the bracket, so a curvature that is zero or only a stand-in costs time, not accuracy.
    """
    n_runs, n_sums = len(runs.lengths), N_SUMS
    steps, is_open, lines = np.zeros(n_runs), np.ones(n_runs, bool), np.zeros(n_runs, _Line.dtype)
    search = _Search(bound=bound, l1=l1, l2=l2, totals=np.empty(N_SUMS), lines=lines, steps=steps, is_open=is_open)
    for _ in range(_MOST_TRIALS):
        tallies = np.require(runs.combine(partial(sums, steps, is_open, n_sums)), np.int64, ["C", "W"])
        if not _choose_trials.call(search.address, address_of_array(tallies), n_sums):
            break
        n_sums = PULL
    return steps


@inline
def _next_distance(line: _Line, slope: float, curvature: float) -> float:
    newton = line.distance - slope / curvature
    is_inside = line.low < newton < line.high
    if is_inside and abs(slope) < 0.3 * line.previous_slope:
        return newton
    if line.high < math.inf:
        return 0.5 * (line.low + line.high)
    return greater(newton if is_inside else 0.0, 4 * line.distance if line.distance > 0 else 1.0)


@kernel
def _choose_trials(search: _Search, tallies_at: int, n_sums: int) -> int:
    """From the sums at the open runs' steps, close each or give it its next step. Return the number left open."""
    totals, n_open = search.totals, 0
    tallies = as_integers(floats_at(tallies_at, len(search.lines) * n_sums * TALLY_LENGTH))
    for run in range(len(search.lines)):
        if not search.is_open[run]:
            continue
        for which in range(n_sums):
            totals[which] = total(tallies[(run * n_sums + which) * TALLY_LENGTH :])
        line, gradient = search.lines[run], totals[GRADIENT]
        if n_sums == N_SUMS:
            line.direction = -1.0 if gradient > 0 else 1.0 if gradient < 0 else -gradient
            line.high = line.previous_slope = math.inf
            line.flat, line.finest = _TOLERANCE * totals[PULL], _TOLERANCE**2 * totals[SIZE] / totals[WEIGHT]
        slope = line.direction * gradient + search.l1 + search.l2 * line.distance
        is_open = slope < -line.flat if n_sums == N_SUMS else not abs(slope) <= line.flat
        line.low, line.high = (line.distance, line.high) if slope < 0 else (line.low, line.distance)
        trial = lesser(_next_distance(line, slope, totals[CURVATURE] + search.l2), search.bound)
        search.is_open[run] = is_open and abs(trial - line.distance) > _TOLERANCE * line.distance + line.finest
        if search.is_open[run]:
            line.distance, line.previous_slope, n_open = trial, abs(slope), n_open + 1
        search.steps[run] = line.direction * line.distance
    return n_open
