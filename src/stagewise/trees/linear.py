"""Fitting the slopes of a grown tree's leaves, by a Newton step on each leaf's own rows.

One thread sums a leaf, in the order of its rows, so the number of threads changes no bit.
"""

import math

from stagewise.runtime.hashing import HASH_RANGE, mix
from stagewise.runtime.intrinsics import choose, clear, floats_at, greater, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.runtime.moves import N_FLOATS, load_floats, store_floats
from stagewise.trees.tree import LARGEST_INPUT, MOST_SLOPES, Slope, centred

ROW_BUFFERS, SMALL_BUFFER = 3 + MOST_SLOPES, MOST_SLOPES * (MOST_SLOPES + 2) + N_FLOATS
_PRIOR_ROWS = 10.0  # a leaf's slopes shrink as if it had so many more rows, which show none
_SWEEPS = 16
_LEAST_VARIANCE = 1e-200


class LinearLeaf(Struct, own_cache_line=True):
    value: float
    floor: float  # given as what the constraints allow, and narrowed to what the leaf's rows reach
    ceiling: float
    multiplier: float  # from a Newton step to the slopes
    n_slopes: int


class Lining(Struct):
    """One output of one tree."""

    leaves: Span[LinearLeaf]
    slopes: Span[Slope]  # `MOST_SLOPES` for each leaf; their features are given
    columns: Span[int]  # by feature: the address of its values, by row
    directions: Span[int]  # by feature
    l1: float
    l2: float
    row_leaves: Span[Int32]
    n_training: int
    terms: Span[float]  # by training row: the gradient, and the hessian unless that is 1
    sample_key: int
    sample_threshold: int
    row_factors: Span[float]  # if the sample is by these
    order: Span[Int32]
    starts: Span[int]  # in `order`, by leaf: of its sampled rows, then of its others
    room: Span[float]  # by thread: a small buffer, then `ROW_BUFFERS` as long as the table
    steps: Span[float]  # the result, by row


@inline
def _group_of(job: Lining, row: int) -> int:
    is_sampled = row < job.n_training
    if is_sampled and len(job.row_factors):
        is_sampled = job.row_factors[row] > 0.0
    elif job.sample_threshold < HASH_RANGE:
        is_sampled &= mix(job.sample_key, row) < job.sample_threshold
    return 2 * job.row_leaves[row] + 1 - is_sampled


@kernel
def group_rows(job: Lining) -> None:
    starts, order = job.starts, job.order
    clear(starts)
    for row in range(len(order)):
        starts[_group_of(job, row) + 2] += 1
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for row in range(len(order)):
        after = _group_of(job, row) + 1
        order[starts[after]] = row
        starts[after] += 1


@inline
def _dot(left: Span[float], right: Span[float], lanes: Span[float]) -> float:
    sums = load_floats(left, 0) * load_floats(right, 0)
    for start in range(N_FLOATS, len(left), N_FLOATS):
        sums = sums + load_floats(left, start) * load_floats(right, start)
    store_floats(lanes, 0, sums)
    total = 0.0
    for lane in range(N_FLOATS):
        total += lanes[lane]
    return total


@inline
def _gather_terms(job: Lining, rows: Span[Int32], pulls: Span[float], masses: Span[float]) -> float:
    """What is left of the negative gradients after the best constant, and the hessians. Returns their sum."""
    terms, has_hessians, pull, mass = job.terms, len(job.terms) > job.n_training, 0.0, 0.0
    for place in range(len(pulls)):
        pulls[place] = -terms[rows[place] << has_hessians]
        masses[place] = terms[2 * rows[place] + 1] if has_hessians else 1.0
        pull, mass = pull + pulls[place], mass + masses[place]
    step = pull / mass
    for place in range(len(pulls)):
        pulls[place] -= step * masses[place]
    return mass


@inline
def _gather_column(job: Lining, slope: Slope, rows: Span[Int32], masses: Span[float], values: Span[float]) -> None:
    """Find the range and the centre of the sampled rows, which come first, and centre the values of all."""
    column = floats_at(job.columns[slope.feature], len(job.order))
    for place in range(len(rows)):
        values[place] = column[rows[place]]
    low, high, total, mass = LARGEST_INPUT, -LARGEST_INPUT, 0.0, 0.0
    for place in range(len(masses)):
        value = values[place]
        is_usable = abs(value) < LARGEST_INPUT
        low = lesser(low, choose(is_usable, value, LARGEST_INPUT))
        high = greater(high, choose(is_usable, value, -LARGEST_INPUT))
        total += choose(is_usable, masses[place] * value, 0.0)
        mass += choose(is_usable, masses[place], 0.0)
    if not (low < high and mass > 0.0):
        low = high = 0.0
    centre = greater(lesser(total / mass, high), low)
    slope.low, slope.high, slope.centre = low, high, centre
    for place in range(len(rows)):
        values[place] = centred(values[place], low, high, centre)


@inline
def _solve(job: Lining, slopes: Span[Slope], products: Span[float], mass: float, n_rows: int) -> None:
    """By coordinate descent, which takes L1 and the signs of monotone columns in its stride.

    Penalties apply to columns scaled to a variance of 1 within the leaf, so their units do not matter.
    """
    ridge = 1.0 + job.l2 / mass + _PRIOR_ROWS / n_rows
    for _ in range(_SWEEPS):
        for one in range(len(slopes)):
            own, direction = products[one * (MOST_SLOPES + 1) :], job.directions[slopes[one].feature]
            if own[one] > _LEAST_VARIANCE * mass:
                pull = own[MOST_SLOPES]
                for other in range(len(slopes)):
                    pull -= choose(other == one, 0.0, own[other] * slopes[other].slope)
                l1 = job.l1 * math.sqrt(own[one] / mass)
                pull -= lesser(greater(pull, -l1), l1)
                slopes[one].slope = choose(pull * direction >= 0.0, pull / (own[one] * ridge), 0.0)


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
        values = columns[one * n_rows :]
        _gather_column(job, slopes[one], rows, masses, values)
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
        slopes[one].slope = slope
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
