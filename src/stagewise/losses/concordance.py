"""Harrell's concordance, for times that are known within bounds."""

import numpy as np

from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, Struct


class _Pairs(Struct):
    """Rows are `later` in order of their lower bounds, and enter as `earlier` in order of their upper ones."""

    earlier: Span[int]
    later: Span[int]
    n_before: Span[int]  # for each of `later`: the rows that certainly came first
    ranks: Span[int]  # by row: of its risk, from 1
    weights: Span[float]
    tree: Span[float]  # Fenwick's, of the weight that has entered at each rank
    results: Span[float]  # the weight of the pairs in order, and of all


@inline
def _up_to(tree: Span[float], rank: int) -> float:
    total = 0.0
    while rank:
        total, rank = total + tree[rank], rank & (rank - 1)
    return total


@kernel
def _count(job: _Pairs) -> None:
    n_entered, entered = 0, 0.0
    for index in range(len(job.later)):
        while n_entered < job.n_before[index]:
            row = job.earlier[n_entered]
            n_entered, entered, rank = n_entered + 1, entered + job.weights[row], job.ranks[row]
            while rank < len(job.tree):
                job.tree[rank] += job.weights[row]
                rank += rank & -rank
        rank, weight = job.ranks[job.later[index]], job.weights[job.later[index]]
        job.results[0] += weight * (entered - 0.5 * (_up_to(job.tree, rank) + _up_to(job.tree, rank - 1)))
        job.results[1] += weight * entered


def concordance(bounds: np.ndarray, risks: np.ndarray, weights: np.ndarray | None) -> float:
    """Of the pairs whose order is certain, the share in which the earlier has the higher risk. Ties count half."""
    lower, upper = bounds.T
    earlier, results = np.argsort(upper, kind="stable"), np.zeros(2)
    # A row that was censored at the time of an event outlived it.
    n_before = np.where(lower < upper, *(upper[earlier].searchsorted(lower, side) for side in ("right", "left")))
    later = np.argsort(n_before, kind="stable")
    job = _Pairs(
        earlier=earlier,
        later=later,
        n_before=n_before[later],
        ranks=np.unique(risks, return_inverse=True)[1] + 1,
        weights=np.ones(len(risks)) if weights is None else np.array(weights, np.float64),
        tree=np.zeros(len(risks) + 1),
        results=results,
    )
    _count.call(job.address)
    if not results[1]:
        raise ValueError("y has no two rows of which one certainly had its event first, so it has no concordance.")
    return float(results[0] / results[1])
