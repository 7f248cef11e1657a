"""LambdaMART's kernel: sort each query, measure it, and let each pair of rows pull by what their swap would change.

Under every metric, swapping the rows at ranks i < j changes it by |gain i - gain j| (upper[i] - lower[j]).
Rows with the same score are ranked worst first, and those that also have the same gain share their pulls equally,
so the order in which rows were given does not matter.
"""

from typing import Any

from stagewise.runtime.elementary import exp, log
from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct
from stagewise.runtime.moves import N_FLOATS, load_floats, store_floats

BY_NDCG, BY_MAP, BY_MRR, BY_PAIRS = range(4)
_NEAREST = 0.01  # a pair's stake is divided by this plus the gap between its scores
_LOG2_E = 1 / log(2.0)


class Desk(Struct, own_cache_line=True):
    """One thread's query in hand, by rank."""

    scores: Span[float]
    gains: Span[float]
    weights: Span[float]
    odds: Span[float]
    upper: Span[float]
    lower: Span[float]
    gradients: Span[float]
    curvatures: Span[float]
    lanes: Span[float]


class Queries(Struct):
    """A row's *place* is its position when all are sorted by query and then by gain."""

    metric: int
    cutoff: int  # the ranks that NDCG counts
    depth: int  # a pair counts if one of its rows ranks this high
    wants_slopes: bool
    first_task: int
    task_starts: Span[int]  # queries
    starts: Span[int]  # by query: places
    ideals: Span[float]  # by query: the best DCG down to `cutoff`, then that down to `depth`
    shares: Span[float]  # by query: what makes the mean over rows a mean over queries
    rows: Span[int]  # by place
    gains: Span[float]
    weights: Span[float]
    order: Span[int]  # each query's places by rank. It is kept, since a round changes it little.
    ranks: Span[float]  # 1, 2, 3...
    discounts: Span[float]
    desks: Span[Desk]
    scores: Span[float]  # by row
    terms: Span[float]  # values, gradients and curvatures, each by row


@inline
def _sort(scores: Span[float], places: Span[int]) -> None:
    """Shell's sort, which is insertion alone for a short query."""
    gap = 1
    while gap * 96 < len(scores):
        gap = 3 * gap + 1
    while gap:
        for index in range(gap, len(scores)):
            score, place, at = scores[index], places[index], index
            while at >= gap and (scores[at - gap] < score or (scores[at - gap] == score and places[at - gap] > place)):
                scores[at], places[at] = scores[at - gap], places[at - gap]
                at -= gap
            scores[at], places[at] = score, place
        gap //= 3


@inline
def _ndcg(job: Queries, desk: Desk, n_rows: int, query: int) -> float:
    """Rows with the same score share their ranks' discounts."""
    found, first = 0.0, 0
    while first < lesser(job.cutoff, n_rows):
        stop, gains, discounts = first, 0.0, 0.0
        while stop < n_rows and (stop == first or desk.scores[stop] == desk.scores[first]):
            gains, discounts = gains + desk.gains[stop], discounts + job.discounts[stop] * (stop < job.cutoff)
            stop += 1
        found, first = found + gains * discounts / (stop - first), stop
    scale = 1.0 / job.ideals[2 * query + 1]
    for rank in range(n_rows):
        desk.upper[rank] = desk.lower[rank] = job.discounts[rank] * scale
    return found / job.ideals[2 * query]


@inline
def _average_precision(desk: Desk, n_rows: int) -> float:
    n_found = inverse_ranks = precisions = n_relevant = 0.0
    for rank in range(n_rows):
        n_relevant += desk.gains[rank]
    for rank in range(n_rows):
        gain, inverse = desk.gains[rank], 1.0 / (rank + 1.0)
        desk.lower[rank] = ((n_found + gain) * inverse - inverse_ranks) / n_relevant
        inverse_ranks += gain * inverse
        desk.upper[rank] = ((n_found + 1.0) * inverse - inverse_ranks) / n_relevant
        n_found += gain
        precisions += gain * n_found * inverse
    return precisions / n_relevant


@inline
def _first_relevant(desk: Desk, n_rows: int) -> int:
    first = 0
    while not desk.gains[first]:
        first += 1
    floor = 0.0  # the reciprocal rank of the second
    for rank in range(n_rows):
        inverse = desk.upper[rank] = 1.0 / (rank + 1.0)
        floor = greater(floor, inverse * desk.gains[rank] * (rank > first))
        desk.lower[rank] = 1.0 / (first + 1.0) if desk.gains[rank] else greater(inverse, floor)
    return first


@inline
def _total(desk: Desk, lanes: Any) -> float:
    store_floats(desk.lanes, 0, lanes)
    total = 0.0
    for lane in range(N_FLOATS):
        total += desk.lanes[lane]
    return total


@inline
def _pull(job: Queries, desk: Desk, n_rows: int, depth: int) -> tuple[float, float]:
    """Add up the pairs' pulls. Return their total, and the share of the pairs that are in the wrong order."""
    is_plain, n_padded = job.metric == BY_PAIRS, (n_rows + N_FLOATS - 1) & -N_FLOATS
    is_even = is_plain or desk.scores[0] == desk.scores[n_rows - 1]
    nearest, per_gap, most_gap = 1.0 if is_even else _NEAREST, 0.0 if is_even else 1.0, 1.0 if is_plain else 1e300
    for rank in range(n_padded):
        desk.odds[rank] = exp(desk.scores[rank] - desk.scores[0])
    scores, gains, weights, odds, lower, ranks = desk.scores, desk.gains, desk.weights, desk.odds, desk.lower, job.ranks
    gradients, curvatures = desk.gradients, desk.curvatures
    forces = pairs = wrong = nothing = load_floats(ranks, 0) * 0.0
    for rank in range(lesser(depth, n_rows)):
        score, gain, weight, own_odds, upper = scores[rank], gains[rank], weights[rank], odds[rank], desk.upper[rank]
        pulled = bent = nothing
        for at in range((rank + 1) & -N_FLOATS, n_padded, N_FLOATS):
            gap, lead, below = gain - load_floats(gains, at), score - load_floats(scores, at), load_floats(ranks, at)
            is_pair = (below > rank + 1.0) & (below < n_rows + 1.0) & (abs(gap) > 0.0)
            change = lesser(abs(gap), most_gap) * greater(upper - load_floats(lower, at), 0.0)
            stake = choose(is_pair, change * (weight + load_floats(weights, at)) / (nearest + per_gap * lead), 0.0)
            upset = load_floats(odds, at) / (own_odds + load_floats(odds, at))
            force, bend = stake * choose(gap > 0.0, upset, upset - 1.0), stake * upset * (1.0 - upset)
            store_floats(gradients, at, load_floats(gradients, at) + force)
            store_floats(curvatures, at, load_floats(curvatures, at) + bend)
            pulled, bent, forces = pulled + force, bent + bend, forces + abs(force)
            if is_plain:
                pairs += choose(is_pair, 1.0, 0.0)
                wrong += choose(is_pair & (gap < 0.0), choose(lead > 0.0, 1.0, 0.5), 0.0)
        gradients[rank] -= _total(desk, pulled)
        curvatures[rank] += _total(desk, bent)
    return _total(desk, forces), _total(desk, wrong) / greater(_total(desk, pairs), 1.0)


@inline
def _write_slopes(job: Queries, desk: Desk, places: Span[int], factor: float) -> None:
    n_all, first = len(job.scores), 0
    while first < len(places):
        stop, gradient, curvature, weight = first, 0.0, 0.0, 0.0
        while stop < len(places) and (
            stop == first or (desk.scores[stop] == desk.scores[first] and desk.gains[stop] == desk.gains[first])
        ):
            gradient, curvature = gradient + desk.gradients[stop], curvature + desk.curvatures[stop]
            weight, stop = weight + desk.weights[stop], stop + 1
        for rank in range(first, stop):
            row = job.rows[places[rank]]
            job.terms[n_all + row], job.terms[2 * n_all + row] = (
                gradient * (factor / weight),
                curvature * (factor / weight),
            )
        first = stop


@kernel
def rank_queries(job: Queries, task: int, thread: int) -> None:
    desk = job.desks[thread]
    for query in range(job.task_starts[job.first_task + task], job.task_starts[job.first_task + task + 1]):
        start, stop = job.starts[query], job.starts[query + 1]
        if job.gains[start] == job.gains[stop - 1]:  # any order is the best, so its terms stay 0
            continue
        places, n_rows, depth, total_weight = job.order[start:stop], stop - start, job.depth, 0.0
        for rank in range(n_rows):
            desk.scores[rank] = job.scores[job.rows[places[rank]]]
        _sort(desk.scores[:n_rows], places)
        for rank in range(n_rows):
            desk.gains[rank], desk.weights[rank] = job.gains[places[rank]], job.weights[places[rank]]
            desk.gradients[rank] = desk.curvatures[rank] = desk.lower[rank] = 0.0
            desk.upper[rank], total_weight = 1.0 / n_rows, total_weight + desk.weights[rank]
        merit = 0.0
        if job.metric == BY_NDCG:
            merit = _ndcg(job, desk, n_rows, query)
        elif job.metric == BY_MAP:
            merit = _average_precision(desk, n_rows)
        elif job.metric == BY_MRR:
            depth = _first_relevant(desk, n_rows) + 1
            merit = 1.0 / depth
        if job.wants_slopes or job.metric == BY_PAIRS:
            forces, wrong = _pull(job, desk, n_rows, depth)
            forces, factor = greater(forces * n_rows / total_weight, 1e-6), 0.5  # a pair weighs its rows' mean
            if job.metric == BY_PAIRS:
                merit = 1.0 - wrong
            else:  # a query with many pairs must not drown the others
                factor *= _LOG2_E * log(1.0 + forces) / forces
            _write_slopes(job, desk, places, factor)
        for place in range(start, stop):
            job.terms[job.rows[place]] = greater(1.0 - merit, 0.0) * job.shares[query]
