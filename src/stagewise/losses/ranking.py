"""Losses for ranking. The columns of y are a row's relevance and its query.

The value is 1 less the query's metric, which has no derivative. Gradients are LambdaMART's.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

import numpy as np

from stagewise.losses import lambdas
from stagewise.losses.linked import LinkedLoss
from stagewise.runtime.arrays import exp_of, log_of
from stagewise.runtime.elementary import log
from stagewise.runtime.memory import Structs, zeros
from stagewise.runtime.moves import N_FLOATS
from stagewise.runtime.team import Team
from stagewise.runtime.turns import run_in_turns

_ALL_RANKS = 1 << 40
_DEPTH_BEYOND_CUTOFF = 20  # rows just below the cutoff are the ones that could enter it
_MOST_RELEVANCE = 100
_PAIRS_PER_TASK, _TASKS_PER_CALL = 1 << 16, 256  # then back to Python, for Ctrl-C


class RankingLoss(LinkedLoss):
    metric: ClassVar[int]

    @property
    def cutoff(self) -> int:
        return _ALL_RANKS

    @property
    def has_true_gradient(self) -> bool:
        return False

    @property
    def step_limit(self) -> float:
        return 20.0

    def gains(self, relevance: np.ndarray) -> np.ndarray:
        return (relevance > 0).astype(np.float64)

    def is_valid_target(self, y: np.ndarray) -> np.ndarray:
        return self.is_valid_relevance(y if y.ndim == 1 else y[:, 0])

    def is_valid_relevance(self, relevance: np.ndarray) -> np.ndarray:
        return np.isfinite(relevance) & (relevance >= 0)

    @property
    def target_words(self) -> str:
        return "relevances from 0 up"

    def arrange(self, y: np.ndarray, weights: np.ndarray | None) -> "RankedRows":
        return RankedRows(self, y, weights)


@dataclass(frozen=True)
class NDCG(RankingLoss):
    """Normalised discounted cumulative gain of the first `k` rows, or of all. A row's gain is 2^relevance - 1."""

    k: int | None = 10
    metric = lambdas.BY_NDCG

    def __post_init__(self) -> None:
        if self.k is not None and (isinstance(self.k, bool) or not isinstance(self.k, Integral) or self.k < 1):
            raise ValueError(f"NDCG: k must be None or an integer from 1 up, not {self.k!r}.")

    @property
    def cutoff(self) -> int:
        return min(int(self.k or _ALL_RANKS), _ALL_RANKS)

    def gains(self, relevance: np.ndarray) -> np.ndarray:
        return exp_of(relevance * log(2.0)) - 1.0

    def is_valid_relevance(self, relevance: np.ndarray) -> np.ndarray:
        return (relevance >= 0) & (relevance <= _MOST_RELEVANCE)

    @property
    def target_words(self) -> str:
        return f"relevances from 0 to {_MOST_RELEVANCE}"


class MAP(RankingLoss):
    """Mean average precision. A row is relevant if its target is above 0."""

    metric = lambdas.BY_MAP


class MRR(RankingLoss):
    """Mean reciprocal rank of the first row whose target is above 0."""

    metric = lambdas.BY_MRR


class Pairwise(RankingLoss):
    """Log loss of each pair's order, over the rows of its query. The metric is the share of pairs in order."""

    metric = lambdas.BY_PAIRS

    def gains(self, relevance: np.ndarray) -> np.ndarray:
        return np.unique(relevance, return_inverse=True)[1].astype(np.float64)

    def is_valid_relevance(self, relevance: np.ndarray) -> np.ndarray:
        return np.isfinite(relevance)

    @property
    def target_words(self) -> str:
        return "finite numbers"


class RankedRows:
    def __init__(self, loss: RankingLoss, y: np.ndarray, weights: np.ndarray | None) -> None:
        gains, depth = loss.gains(y[:, 0]), loss.cutoff + _DEPTH_BEYOND_CUTOFF
        rows = np.lexsort((gains, y[:, 1]))
        gains, weights = gains[rows], np.ones(len(y)) if weights is None else weights[rows].astype(np.float64)
        firsts = np.flatnonzero(np.diff(y[rows, 1], prepend=np.nan))
        starts = np.append(firsts, len(y))
        sizes = np.diff(starts)
        self._room = int(sizes.max(initial=0)) + N_FLOATS
        ranks = np.arange(1.0, self._room + 1)
        discounts, ideal_ranks = log(2.0) / log_of(ranks + 1), np.repeat(starts[1:], sizes) - 1 - np.arange(len(y))
        ideals = [
            np.add.reduceat(gains * discounts[ideal_ranks] * (ideal_ranks < each), firsts)
            for each in (loss.cutoff, depth)
        ]
        mean_weights = np.add.reduceat(weights, firsts) / sizes
        work = np.cumsum(sizes * (np.minimum(sizes, depth) + 32)) // _PAIRS_PER_TASK
        task_starts = np.append(np.flatnonzero(np.diff(work, prepend=-1)), len(sizes))
        self._n_tasks, self._n_desks = len(task_starts) - 1, 0
        self._job = lambdas.Queries(
            metric=loss.metric,
            cutoff=loss.cutoff,
            depth=depth,
            task_starts=task_starts,
            starts=starts,
            ideals=np.stack(ideals, axis=1),
            shares=(mean_weights * sizes).sum() / mean_weights.sum() / sizes,
            rows=rows,
            gains=gains,
            weights=weights,
            order=np.arange(len(y)),
            ranks=ranks,
            discounts=discounts,
        )

    def fill(self, scores: np.ndarray, terms: np.ndarray, team: Team, wants_slopes: bool) -> None:
        """`terms` must start as zeros, which the queries that have nothing to order keep."""
        if self._n_desks < team.size:
            desks = [{name: zeros(self._room, np.float64) for name in lambdas.Desk.kinds} for _ in range(team.size)]
            self._job.desks, self._n_desks = Structs([lambdas.Desk(**each) for each in desks]), team.size  # type: ignore[assignment]
        self._job.assign(scores=scores, terms=terms, wants_slopes=wants_slopes)
        run_in_turns(team, lambdas.rank_queries, self._job, self._n_tasks, _TASKS_PER_CALL)
