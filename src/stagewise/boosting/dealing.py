"""Dealing a sample's rows out by the leaf that each reached. They keep their order within a leaf."""

import numpy as np

from stagewise.boosting.sampling import Drawn, Sample, is_drawn
from stagewise.boosting.threads import ThreadHolder
from stagewise.losses.search import Runs
from stagewise.runtime.intrinsics import lesser
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.runtime.turns import run_in_turns

_FEWEST_PART_ROWS, _MOST_PART_ROWS, _VALUES_PER_CALL = 1 << 12, 1 << 16, 1 << 25
_PADDING = 8  # leaves, so that the places of two parts share no cache line


class _Deal(Struct):
    first_task: int
    part_rows: int
    n_training: int
    n_places: int
    n_drawn: int
    drawn: Drawn
    leaves: Span[Int32]
    places: Span[int]  # by part, then leaf: its number of rows, and later where the next goes
    ranks: Span[Int32]  # by row: among those of its part and leaf, or -1 if it is not drawn
    targets: Span[float]
    scores: Span[float]
    weights: Span[float]
    dealt: Span[float]  # the columns of targets, those of scores, and any weights


@kernel
def _count_part(job: _Deal, task: int, thread: int) -> None:
    part, leaves, ranks, drawn = job.first_task + task, job.leaves, job.ranks, job.drawn
    counts = job.places[part * job.n_places :]
    for row in range(part * job.part_rows, lesser((part + 1) * job.part_rows, job.n_training)):
        count, is_kept = counts[leaves[row]], is_drawn(drawn, row)
        ranks[row], counts[leaves[row]] = count if is_kept else -1, count + is_kept


@kernel
def _deal_part(job: _Deal, task: int, thread: int) -> None:
    part, n_rows, factors = job.first_task + task, len(job.leaves), job.drawn.factors
    first, starts, n_targets = part * job.part_rows, job.places[part * job.n_places :], len(job.targets) // n_rows
    ranks, leaves = job.ranks[first : lesser(first + job.part_rows, job.n_training)], job.leaves[first:]
    n_copied = n_targets + len(job.scores) // n_rows
    for column in range(len(job.dealt) // job.n_drawn):
        dealt, scales = job.dealt[column * job.n_drawn :], factors[:0]
        if column < n_targets:
            source = job.targets[column * n_rows :]
        elif column < n_copied:
            source = job.scores[(column - n_targets) * n_rows :]
        else:
            source, scales = (job.weights, factors) if len(job.weights) else (factors, scales)
        for row in range(len(ranks)):
            if ranks[row] >= 0:
                value = source[first + row]
                dealt[starts[leaves[row]] + ranks[row]] = value * scales[first + row] if len(scales) else value


class Dealer:
    def __init__(self, rows: ThreadHolder) -> None:
        self._rows, n_rows, weights = rows, rows.targets.n_training, rows.targets.weights
        part_rows = min(max(-(-n_rows // rows.team.size), _FEWEST_PART_ROWS), _MOST_PART_ROWS)
        self._job = _Deal(part_rows=part_rows, n_training=n_rows, drawn=Drawn(), ranks=np.empty(n_rows, np.int32))
        self._job.assign(targets=rows.target_columns, scores=rows.scores)
        self._job.assign(weights=np.empty(0) if weights is None else weights)
        self._n_parts = -(-n_rows // part_rows)
        self._parts_per_call = _VALUES_PER_CALL // (part_rows * len(rows.scores))

    def runs(self, first_output: int, is_wanted: np.ndarray, sample: Sample) -> Runs:
        """A run for each wanted leaf of a tree of the latest round. The others have no rows."""
        rows, job, n_leaves = self._rows, self._job, len(is_wanted)
        places = np.zeros((self._n_parts, n_leaves + _PADDING), np.int64)
        job.drawn.become(sample, rows)
        job.assign(leaves=rows.leaves[first_output], places=places, n_places=places.shape[1])
        run_in_turns(rows.team, _count_part, job, self._n_parts, self._parts_per_call)
        lengths = places.sum(axis=0)
        places[:] = places.T.cumsum().reshape(places.T.shape).T - places
        is_weighted, n_targets = rows.targets.weights is not None or rows.draws_by_size, rows.loss.n_targets
        dealt = np.empty((n_targets + len(rows.scores) + is_weighted, lengths.sum()))
        if dealt.size:
            job.assign(dealt=dealt, n_drawn=dealt.shape[1])
            run_in_turns(rows.team, _deal_part, job, self._n_parts, self._parts_per_call)
        columns = dealt[:n_targets], dealt[n_targets:][: len(rows.scores)]
        y, raw = (each.T if len(each) > 1 else each[0] for each in columns)
        return Runs(y, raw, dealt[-1] if is_weighted else None, lengths[:n_leaves][is_wanted], team=rows.team)
