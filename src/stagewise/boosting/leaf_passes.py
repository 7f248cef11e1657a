"""Passes over the rows of a finished tree, by the leaf that each reached: summing slopes, and adding values."""

import numpy as np

from stagewise.boosting.holder import lasting
from stagewise.boosting.sampling import Drawn, Sample, is_drawn
from stagewise.boosting.threads import ThreadHolder
from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.runtime.turns import run_in_turns
from stagewise.trees.gain import rounder_for, to_fixed

_TILE_ROWS = 1 << 13
_SCORES_PER_CALL = 1 << 26
_PADDING = 4  # leaves, so that the sums of two threads share no cache line; the first takes the rows not drawn


class _Pass(Struct):
    first_task: int
    first_output: int
    n_training: int
    n_parts: int  # of the training rows, each with sums of its own
    n_leaves: int
    leaves: Span[Int32]  # by row
    drawn: Drawn
    slopes: Span[float]
    slope_width: int
    rounders: Span[float]  # by output: for the gradients, and for the hessians
    sums: Span[int]  # by output, part and leaf
    scores: Span[float]
    values: Span[float]  # by output, then leaf


@kernel
def _sum_part(job: _Pass, task: int, thread: int) -> None:
    task, leaves, drawn, width, spare = job.first_task + task, job.leaves, job.drawn, job.slope_width, job.n_leaves
    output, part = task // job.n_parts, task % job.n_parts
    slopes, sums = job.slopes[output * width * job.n_training :], job.sums[2 * task * (spare + _PADDING) :]
    gradient_rounder, hessian_rounder = job.rounders[2 * output], job.rounders[2 * output + 1]
    for row in range(job.n_training * part // job.n_parts, job.n_training * (part + 1) // job.n_parts):
        place = 2 * choose(is_drawn(drawn, row), leaves[row], spare)
        sums[place] += to_fixed(slopes[width * row], gradient_rounder)
        if width == 2:
            sums[place + 1] += greater(to_fixed(slopes[2 * row + 1], hessian_rounder), 1)


@kernel
def _add_tile(job: _Pass, task: int, thread: int) -> None:
    first = (job.first_task + task) * _TILE_ROWS
    leaves = job.leaves[first : lesser(first + _TILE_ROWS, len(job.leaves))]
    for output in range(len(job.values) // job.n_leaves):
        scores = job.scores[(job.first_output + output) * len(job.leaves) + first :]
        values = job.values[output * job.n_leaves :]
        for row in range(len(leaves)):
            scores[row] += values[leaves[row]]


class LeafPasses:
    """A hand. It takes the leaves of the latest tree of the first output, unless it is told another."""

    def __init__(self, rows: ThreadHolder) -> None:
        self._rows, (self._n_outputs, self._n_rows) = rows, rows.scores.shape
        _, n_training, width = rows.slopes.shape
        self._job = _Pass(n_training=n_training, slopes=rows.slopes, slope_width=width, scores=rows.scores)
        self._n_parts = max(min(-(-2 * rows.team.size // self._n_outputs), n_training // _TILE_ROWS), 1)
        self._job.assign(drawn=Drawn(), n_parts=self._n_parts)

    def fixed_sums(self, n_leaves: int, sample: Sample, rounders: np.ndarray) -> np.ndarray:
        sums = np.zeros((self._n_outputs, self._n_parts, n_leaves + _PADDING, 2), np.int64)
        self._job.drawn.become(sample, self._rows)
        self._job.assign(leaves=self._rows.leaves[0], n_leaves=n_leaves, rounders=rounders, sums=sums)
        n_at_once = _SCORES_PER_CALL * self._n_parts // self._n_rows
        run_in_turns(self._rows.team, _sum_part, self._job, self._n_outputs * self._n_parts, n_at_once)
        return sums[:, :, :n_leaves].sum(axis=1)

    @lasting
    def add(self, values: np.ndarray, first_output: int, tree_output: int) -> None:
        """Add `values`, outputs x leaves, to all rows' scores."""
        self._job.assign(leaves=self._rows.leaves[tree_output], first_output=first_output)
        self._job.assign(n_leaves=values.shape[1], values=np.ascontiguousarray(values))
        n_tiles = -(-self._n_rows // _TILE_ROWS)
        run_in_turns(self._rows.team, _add_tile, self._job, n_tiles, _SCORES_PER_CALL // (_TILE_ROWS * len(values)))


def sum_by_leaf(passes: LeafPasses, n_leaves: int, sample: Sample) -> np.ndarray:
    """Outputs x leaves x 2: the sample's gradients, and its hessians unless those are all 1."""
    rounders = np.array([[rounder_for(each, 0) for each in pair] for pair in sample.magnitudes])
    return passes.fixed_sums(n_leaves, sample, rounders) * np.spacing(rounders)[:, None]
