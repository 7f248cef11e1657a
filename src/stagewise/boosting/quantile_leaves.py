"""A line search for absolute error and quantiles: deal the residuals out by leaf, and select in each."""

import numpy as np

from stagewise.boosting.sampling import Drawn, Sample, is_drawn
from stagewise.boosting.threads import ThreadHolder
from stagewise.losses import Loss
from stagewise.losses.compiled import as_compiled
from stagewise.losses.multi_output import members_of
from stagewise.losses.quantile import Pinball
from stagewise.losses.selection import Selection, select_run, weight_scales
from stagewise.runtime.intrinsics import choose
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.runtime.sums import tally_runs, totals_of
from stagewise.trees.tree import Tree


class _Deal(Struct):
    selection: Selection  # whose last value is a place for the rows that were not drawn
    drawn: Drawn
    leaves: Span[Int32]
    targets: Span[float]
    scores: Span[float]
    weights: Span[float]
    places: Span[int]  # by leaf: where its next row goes


@kernel
def _deal(job: _Deal) -> None:
    values, weights, places, factors = job.selection.values, job.selection.weights, job.places, job.drawn.factors
    leaves, targets, scores, drawn, spare = job.leaves, job.targets, job.scores, job.drawn, len(values) - 1
    for row in range(spare):
        leaf, counts = leaves[row], is_drawn(drawn, row)
        place = choose(counts, places[leaf], spare)
        places[leaf] += counts
        values[place] = targets[row] - scores[row]
        if len(weights):
            weights[place] = (job.weights[row] if len(job.weights) else 1.0) * (factors[row] if len(factors) else 1.0)


def has_quantile_leaves(loss: Loss) -> bool:
    return bool(as_compiled(loss)) and isinstance(members_of(loss)[0], Pinball)


class QuantileLeaves:
    def __init__(self, holder: ThreadHolder, loss: Loss, l1: float, l2: float) -> None:
        members, targets = members_of(loss), holder.targets
        self._holder, self._levels = holder, [level for member in members for level in member.levels]
        self._columns = np.broadcast_to(holder.target_columns, holder.scores.shape)
        self._weights = np.empty(targets.n_training + 1)
        self._selection = Selection(values=np.empty(targets.n_training + 1), l1=l1 / members[0].steepness, l2=l2)
        weights = np.empty(0) if targets.weights is None else targets.weights
        self._deal = _Deal(selection=self._selection, drawn=Drawn(), weights=weights)

    def steps(self, tree: Tree, output: int, sample: Sample) -> np.ndarray:
        holder, steps, starts = self._holder, np.empty(len(tree.values)), np.zeros(len(tree.values) + 1, np.int64)
        np.cumsum(tree.leaf_rows, out=starts[1:])
        is_weighted = holder.targets.weights is not None or holder.draws_by_size
        self._selection.assign(starts=starts, level=self._levels[output], results=steps)
        self._selection.assign(weights=self._weights if is_weighted else self._weights[:0])
        self._deal.drawn.become(sample, holder)
        self._deal.assign(leaves=holder.leaves[tree.first_output], places=starts.copy())
        self._deal.assign(targets=self._columns[output], scores=holder.scores[output])
        _deal.call(self._deal.address)
        if is_weighted:
            self._selection.assign(scales=weight_scales(totals_of(tally_runs(self._weights, tree.leaf_rows))))
        holder.team.run(select_run, self._selection, len(steps))
        return steps
