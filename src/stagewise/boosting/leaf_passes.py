"""Passes over the rows of a finished tree, by the leaf that each reached: summing slopes, and adding values."""

import numpy as np

from stagewise.boosting.sampling import Sample
from stagewise.boosting.scores import ScoredRows
from stagewise.runtime.hashing import HASH_RANGE, mix
from stagewise.runtime.intrinsics import lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.runtime.turns import run_in_turns

_TILE_ROWS = 1 << 13
_SCORES_PER_CALL = 1 << 26


class Drawn(Struct):
    """A `Sample`, as kernels see it."""

    key: int
    threshold: int
    factors: Span[float]

    def become(self, sample: Sample) -> None:
        self.assign(key=sample.key, threshold=sample.threshold)
        self.assign(factors=np.empty(0) if sample.factors is None else sample.factors)


@inline
def is_drawn(drawn: Drawn, row: int) -> bool:
    if len(drawn.factors):
        return drawn.factors[row] > 0.0
    return drawn.threshold >= HASH_RANGE or mix(drawn.key, row) < drawn.threshold


class _Pass(Struct):
    first_task: int
    first_output: int
    n_training: int
    n_leaves: int
    leaves: Span[Int32]  # by row
    slopes: Span[float]
    slope_width: int
    scores: Span[float]
    by_leaf: Span[float]  # by output, then leaf: sums of slopes, or values


@kernel
def _sum_output(job: _Pass, task: int, thread: int) -> None:
    """One thread takes an output's rows in order, so its sums do not depend on the team."""
    output, leaves = job.first_task + task, job.leaves
    slopes, sums = job.slopes[output * job.slope_width * job.n_training :], job.by_leaf[2 * output * job.n_leaves :]
    if job.slope_width == 1:
        for row in range(job.n_training):
            sums[2 * leaves[row]] += slopes[row]
        return
    for row in range(job.n_training):
        sums[2 * leaves[row]] += slopes[2 * row]
        sums[2 * leaves[row] + 1] += slopes[2 * row + 1]


@kernel
def _add_tile(job: _Pass, task: int, thread: int) -> None:
    first = (job.first_task + task) * _TILE_ROWS
    leaves = job.leaves[first : lesser(first + _TILE_ROWS, len(job.leaves))]
    for output in range(len(job.by_leaf) // job.n_leaves):
        scores = job.scores[(job.first_output + output) * len(job.leaves) + first :]
        values = job.by_leaf[output * job.n_leaves :]
        for row in range(len(leaves)):
            scores[row] += values[leaves[row]]


class LeafPasses:
    def __init__(self, rows: ScoredRows) -> None:
        self._team, (self._n_outputs, self._n_rows) = rows.team, rows.scores.shape
        _, n_training, width = rows.slopes.shape
        self._job = _Pass(n_training=n_training, slopes=rows.slopes, slope_width=width, scores=rows.scores)

    def sums(self, leaves: np.ndarray, n_leaves: int) -> np.ndarray:
        """Outputs x leaves x 2: the training rows' gradients, and their hessians unless those are all 1."""
        room = n_leaves + 4  # so that the sums of two threads share no cache line
        sums = np.zeros((self._n_outputs, room, 2))
        self._job.assign(leaves=leaves, n_leaves=room, by_leaf=sums)
        run_in_turns(self._team, _sum_output, self._job, self._n_outputs, _SCORES_PER_CALL // self._n_rows)
        return sums[:, :n_leaves]

    def add(self, leaves: np.ndarray, values: np.ndarray, first_output: int) -> None:
        """Add `values`, outputs x leaves, to all rows' scores."""
        self._job.assign(leaves=leaves, n_leaves=values.shape[1], by_leaf=np.ascontiguousarray(values))
        self._job.assign(first_output=first_output)
        n_tiles = -(-self._n_rows // _TILE_ROWS)
        run_in_turns(self._team, _add_tile, self._job, n_tiles, _SCORES_PER_CALL // (_TILE_ROWS * len(values)))
