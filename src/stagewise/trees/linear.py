"""Fitting the slopes of a grown tree's leaves, by a Newton step on each leaf's own rows.

One thread sums a leaf, in the order of its rows, so the number of threads changes no bit.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types

from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lanes import largest
from stagewise.runtime.lowering import F64, I32, primitive
from stagewise.runtime.memory import Int32, Span
from stagewise.runtime.moves import N_FLOATS, load_floats, store_floats
from stagewise.trees.lining import Lining, Numbers
from stagewise.trees.tree import LARGEST_INPUT, MOST_SLOPES, Slope, centred

ROW_BUFFERS, SMALL_BUFFER = 3 + MOST_SLOPES, MOST_SLOPES * (MOST_SLOPES + 2) + N_FLOATS
_PRIOR_ROWS = 10.0  # a leaf's slopes shrink as if it had so many more rows, which show none
_MOST_SWEEPS, _SETTLED = 16, 1e-4  # a sweep that gains less than this share of the first is the last
_LEAST_VARIANCE = 1e-200


@inline
def _total(sums: Any, lanes: Span[float]) -> float:
    store_floats(lanes, 0, sums)
    total = 0.0
    for lane in range(N_FLOATS):
        total += lanes[lane]
    return total


@inline
def _dot(left: Span[float], right: Span[float], lanes: Span[float]) -> float:
    sums = load_floats(left, 0) * load_floats(right, 0)
    for start in range(N_FLOATS, len(left), N_FLOATS):
        sums = sums + load_floats(left, start) * load_floats(right, start)
    return _total(sums, lanes)


@inline
def _gather_terms(job: Lining, rows: Span[Int32], pulls: Span[float], masses: Span[float]) -> float:
    """What is left of the negative gradients after the best constant, and the hessians. Returns their sum."""
    terms, has_hessians, pull, mass = job.terms, len(job.terms) > job.n_training, 0.0, 0.0
    for place in range(len(pulls)):
        pulls[place] = own_pull = -terms[rows[place] << has_hessians]
        masses[place] = own_mass = terms[2 * rows[place] + 1] if has_hessians else 1.0
        pull, mass = pull + own_pull, mass + own_mass
    step = pull / mass
    for place in range(len(pulls)):
        pulls[place] -= step * masses[place]
    return mass


def _widen(bits: int) -> float:
    """The float32 that has these bits."""
    raise NotImplementedError("only kernels call this")


@primitive(_widen, types.Integer, result=lambda bits: types.float64(types.int64))
def _emit_widen(builder: ir.IRBuilder, kinds: Any, bits: ir.Value) -> ir.Value:
    return builder.fpext(builder.bitcast(builder.trunc(bits, I32), ir.FloatType()), F64)


@inline
def _gather(column: Numbers, rows: Span[Int32], values: Span[float]) -> None:
    narrow, wide = column.narrow, column.wide
    for place in range(len(rows)):
        values[place] = _widen(narrow[rows[place]]) if len(narrow) else wide[rows[place]]


@inline
def _centre(slope: Slope, masses: Span[float], values: Span[float], lanes: Span[float]) -> None:
    """Find the range and the centre of the sampled rows, which come first, and centre the values of all."""
    totals = weights = none = load_floats(masses, 0) * 0.0
    lows, highs = none + LARGEST_INPUT, none - LARGEST_INPUT
    for start in range(0, len(masses), N_FLOATS):
        own = load_floats(values, start)
        usable = choose(abs(own) < LARGEST_INPUT, load_floats(masses, start), none)
        lows, highs = lesser(lows, choose(usable > 0.0, own, lows)), greater(highs, choose(usable > 0.0, own, highs))
        totals, weights = totals + choose(usable > 0.0, usable * own, none), weights + usable
    low, high = -largest(-lows), largest(highs)
    if not low < high:
        low = high = 0.0
    centre = greater(lesser(_total(totals, lanes) / _total(weights, lanes), high), low)
    slope.low, slope.high, slope.centre = low + 0.0, high + 0.0, centre + 0.0  # a sparse table has no -0.0
    for place in range(len(values)):
        values[place] = centred(values[place], low, high, centre)


@inline
def _solve(job: Lining, slopes: Span[Slope], products: Span[float], mass: float, n_rows: int) -> None:
    """By coordinate descent, which takes L1 and the signs of monotone columns in its stride.

    Penalties apply to columns scaled to a variance of 1 within the leaf, so their units do not matter.
    """
    ridge = 1.0 + job.l2 / mass + _PRIOR_ROWS / n_rows
    first_gain = 0.0
    for _ in range(_MOST_SWEEPS):
        gain = 0.0
        for one in range(len(slopes)):
            own, direction = products[one * (MOST_SLOPES + 1) :], job.directions[slopes[one].feature]
            if own[one] > _LEAST_VARIANCE * mass:
                pull = own[MOST_SLOPES]
                for other in range(len(slopes)):
                    pull -= choose(other == one, 0.0, own[other] * slopes[other].slope)
                l1 = job.l1 * math.sqrt(own[one] / mass)
                pull -= lesser(greater(pull, -l1), l1)
                slope = choose(pull * direction >= 0.0, pull / (own[one] * ridge), 0.0)
                change, slopes[one].slope = slope - slopes[one].slope, slope
                gain += change * own[one] * change
        first_gain = first_gain or gain
        if gain <= _SETTLED * first_gain:
            return


@kernel
def fit_leaf(job: Lining, index: int, thread: int) -> None:
    leaf, rows = job.leaves[index], job.order[job.starts[2 * index] : job.starts[2 * index + 2]]
    n_rows, n_sampled = len(rows), job.starts[2 * index + 1] - job.starts[2 * index]
    slopes = job.slopes[index * MOST_SLOPES :][: leaf.n_slopes * (n_sampled > 1)]
    room = job.room[thread * (SMALL_BUFFER + ROW_BUFFERS * len(job.order)) :]
    lanes, products, room = room[:N_FLOATS], room[N_FLOATS:SMALL_BUFFER], room[SMALL_BUFFER:]
    pulls, masses, weighted = room[:n_sampled], room[n_rows:][:n_sampled], room[2 * n_rows :][:n_sampled]
    columns, mass = room[3 * n_rows :], _gather_terms(job, rows, pulls, masses)
    for one in range(len(slopes)):
        values = columns[one * n_rows :][:n_rows]
        _gather(job.columns[slopes[one].feature], rows, values)
        _centre(slopes[one], masses, values, lanes)
        for place in range(n_sampled):
            weighted[place] = masses[place] * values[place]
        products[one * (MOST_SLOPES + 1) + MOST_SLOPES] = _dot(pulls, values[:n_sampled], lanes)
        for other in range(one + 1):
            product = _dot(weighted, columns[other * n_rows :][:n_sampled], lanes)
            products[one * (MOST_SLOPES + 1) + other] = products[other * (MOST_SLOPES + 1) + one] = product
    if mass > 0.0:
        _solve(job, slopes, products, mass, n_sampled)

    steps, value = room[:n_rows], leaf.value
    for place in range(n_rows):
        steps[place] = value
    for one in range(len(slopes)):
        slope, values = slopes[one].slope * leaf.multiplier, columns[one * n_rows :]
        slope = choose(abs(slope) * (slopes[one].high - slopes[one].low) < LARGEST_INPUT**2.0, slope, 0.0)
        slopes[one].slope, slopes[one].place = slope, index
        for place in range(n_rows * (slope != 0.0)):
            steps[place] += slope * values[place]
    lowest = highest = value
    for place in range(n_sampled):
        lowest, highest = lesser(lowest, steps[place]), greater(highest, steps[place])
    floor = lesser(greater(lowest, leaf.floor), leaf.ceiling)
    ceiling = lesser(greater(highest, leaf.floor), leaf.ceiling)
    leaf.floor, leaf.ceiling, by_row = floor, ceiling, job.steps
    for place in range(n_rows):
        by_row[rows[place]] = lesser(greater(steps[place], floor), ceiling)
