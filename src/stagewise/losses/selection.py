"""Exact weighted quantiles of many runs of values, by selection.

A run's weights are first rounded to whole units of about 2**-52 of their sum, so that they add up exactly in any order.
"""

import math

import numpy as np

from stagewise.runtime.hashing import mix
from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct
from stagewise.runtime.sums import tally_runs, totals_of

SLACK = 1e-12  # of a run's weight: sums this close count as equal, so that the weights' unit does not matter


class Selection(Struct):
    """The values and the weights are overwritten."""

    values: Span[float]
    weights: Span[float]  # empty if all are 1
    scales: Span[float]  # by run, if there are weights: see `weight_scales`
    starts: Span[int]  # of each run, and the end of the last
    level: float
    l1: float  # the pinball loss is minimised with this times the size of the result
    l2: float  # the result is shrunk as if by this much more weight at 0
    results: Span[float]


def weight_scales(totals: np.ndarray) -> np.ndarray:
    """For runs with these sums of weights: the units in a weight of 1."""
    return np.ldexp(1.0, np.minimum(52 - np.frexp(totals)[1], 900))


@inline
def in_units(weight: float, scale: float) -> float:
    return greater(np.floor(weight * scale + 0.5), 1.0)


@inline
def weight_to_reach(wanted: float, below_zero: float, up_to_zero: float, l1: float) -> float:
    """A penalty moves the quantile toward 0. NaN if it gets there."""
    if below_zero - l1 <= wanted <= up_to_zero + l1:
        return math.nan
    return wanted + l1 if wanted < below_zero else wanted - l1


@inline
def _weigh(values: Span[float], weights: Span[float], pivot: float) -> tuple[float, float]:
    """The weight below the pivot, and that up to it."""
    if len(weights):
        below = up_to = 0.0
        for index in range(len(values)):
            below += choose(values[index] < pivot, weights[index], 0.0)
            up_to += choose(values[index] <= pivot, weights[index], 0.0)
        return below, up_to
    n_below = n_up_to = 0
    for index in range(len(values)):
        n_below += values[index] < pivot
        n_up_to += values[index] <= pivot
    return float(n_below), float(n_up_to)


@inline
def _keep(values: Span[float], weights: Span[float], side: float, pivot: float) -> int:
    """Move the values on one side of the pivot to the front, without branches, and count them."""
    n_kept, border = 0, side * pivot
    if len(weights):
        for index in range(len(values)):
            value = values[n_kept] = values[index]
            weights[n_kept] = weights[index]
            n_kept += side * value > border
        return n_kept
    for index in range(len(values)):
        value = values[n_kept] = values[index]
        n_kept += side * value > border
    return n_kept


@inline
def _select(run: Span[float], weights: Span[float], wanted: float, slack: float) -> float:
    """The lowest value with `wanted` weight up to it; or if that is met exactly, halfway to the next."""
    ceiling, pivot, passed, n_left = math.inf, 0.0, 0.0, len(run)
    while n_left:
        values = run[:n_left]
        first, second = values[(mix(n_left, 0) * n_left) >> 32], values[(mix(n_left, 1) * n_left) >> 32]
        pivot = greater(lesser(first, second), lesser(greater(first, second), values[n_left >> 1]))
        below, up_to = _weigh(values, weights, pivot)
        if below > 0.0 and passed + below >= wanted - slack:
            side, ceiling = -1.0, pivot
        elif passed + up_to < wanted - slack:
            side, passed = 1.0, passed + up_to
        elif passed + up_to > wanted + slack:
            return pivot
        else:
            for index in range(n_left):
                ceiling = lesser(choose(values[index] > pivot, values[index], math.inf), ceiling)
            return 0.5 * (pivot + ceiling) if ceiling < math.inf else pivot
        n_left = _keep(values, weights, side, pivot)
    return pivot


@kernel
def select_run(job: Selection, run: int, thread: int) -> None:
    start, stop, is_weighted = job.starts[run], job.starts[run + 1], len(job.weights) > 0
    values, weights = job.values[start:stop], job.weights[start * is_weighted : stop * is_weighted]
    scale = job.scales[run] if is_weighted else 1.0
    for index in range(len(weights)):
        weights[index] = in_units(weights[index], scale)
    total = _weigh(values, weights, math.inf)[1] if is_weighted else float(len(values))
    wanted, job.results[run] = job.level * total, 0.0
    if job.l1:
        below, up_to = _weigh(values, weights, 0.0)
        wanted = weight_to_reach(wanted, below, up_to, job.l1 * scale)
    if total and wanted == wanted:
        job.results[run] = _select(values, weights, wanted, total * SLACK) * (total / (total + job.l2 * scale)) + 0.0


def run_quantiles(
    values: np.ndarray, weights: np.ndarray | None, lengths: np.ndarray, level: float, l1: float = 0.0, l2: float = 0.0
) -> np.ndarray:
    results = np.empty(len(lengths))
    job = Selection(
        values=np.array(values, np.float64),
        weights=np.array(() if weights is None else weights, np.float64),
        scales=np.empty(0) if weights is None else weight_scales(totals_of(tally_runs(weights, lengths))),
        starts=np.append(0, np.cumsum(lengths, dtype=np.int64)),
        level=level,
        l1=l1,
        l2=l2,
        results=results,
    )
    for run in range(len(lengths)):
        select_run.call(job.address, run, 0)
    return results


def quantile(values: np.ndarray, weights: np.ndarray | None, level: float = 0.5) -> float:
    return float(run_quantiles(values, weights, np.array([len(values)]), level)[0])
