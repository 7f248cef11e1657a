"""`leaf="linear"`: a round's trees are grown and valued as ever, and then their leaves are given slopes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.boosting.loop import Fitter
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.sampling import Sample
from stagewise.boosting.threads import ThreadHolder
from stagewise.runtime.memory import CACHE_LINE, zeros
from stagewise.trees.linear import ROW_BUFFERS, SMALL_BUFFER, fit_leaf
from stagewise.trees.lining import LinearLeaf, Lining, Numbers, deal_rows, fit_slopes
from stagewise.trees.tree import MOST_SLOPES, Slope, Tree


def check_linear_leaves(plan: Plan) -> None:
    if plan.device != "cpu":
        raise ValueError(f'device="{plan.device}" does not take leaf="linear". Use device="cpu".')
    if plan.dropout:
        raise ValueError('dropout does not take leaf="linear". Set dropout=0, or leaf="constant".')


class LinearFitter:
    def __init__(self, constants: Fitter, holder: ThreadHolder, problem: Problem, plan: Plan) -> None:
        """`constants` fits the trees, and has the holder keep their leaves."""
        self._constants, self._holder, self._problem = constants, holder, problem
        settings, n_rows, n_features = plan.trees, len(holder.targets.y), len(holder.bins)
        self._rate, self._searches = settings.learning_rate, plan.step == "line_search"
        self._limit = (settings.max_delta_step or settings.step_limit) * self._rate
        self._monotone, self._directions = settings.monotonic_cst, np.zeros(n_features, np.int64)
        self._n_monotone = plan.loss.n_locations  # a distribution's spread is free
        self._unread = {index for index, column in enumerate(problem.schema) if not column.is_category}
        self._read: list[Numbers] = []  # which keeps their values alive
        self._columns, self._steps = np.zeros(n_features, Numbers.dtype), np.empty(n_rows)
        self._before, most_leaves, team = np.empty_like(holder.scores), holder.grower.rules.max_leaves, holder.team
        self._splits, self._leaves = np.zeros((2, most_leaves), np.int64), zeros(most_leaves, LinearLeaf.dtype)
        self._slopes = np.zeros(most_leaves * MOST_SLOPES, Slope.dtype)
        self._job = Lining(
            crew=team.crew,
            split_leaves=self._splits[0],
            split_features=self._splits[1],
            leaves=self._leaves,
            slopes=self._slopes,
            columns=self._columns,
            directions=self._directions,
            l1=settings.l1_regularization,
            l2=settings.l2_regularization,
            n_training=holder.targets.n_training,
            order=np.empty(n_rows, np.int32),
            starts=np.empty(2 * most_leaves + 1, np.int64),
            cursors=np.empty(team.size * (2 * most_leaves + CACHE_LINE), np.int64),
            room=np.empty(team.size * (SMALL_BUFFER + ROW_BUFFERS * n_rows)),
            steps=self._steps,
            deal_rows=deal_rows,
            fit_leaf=fit_leaf,
        )

    def fit(self, key: int, sample: Sample, share: float) -> tuple[Tree, ...]:
        self._before[:] = self._holder.scores
        trees = self._constants.fit(key, sample, share)
        self._job.assign(sample_key=sample.key, sample_threshold=sample.threshold)
        self._job.assign(row_factors=self._holder.row_factors)
        return tuple(self._add_slopes(tree, sample) for tree in trees)

    def _add_slopes(self, tree: Tree, sample: Sample) -> Tree:
        holder, (n_leaves, width), features = self._holder, tree.values.shape, tree.splits["feature"]
        for feature in self._unread.intersection(features.tolist()):
            self._read_column(feature)
        self._splits[0, : n_leaves - 1], self._splits[1, : n_leaves - 1] = tree.splits["leaf"], features
        self._job.assign(n_leaves=n_leaves, row_leaves=holder.leaves[tree.first_output])
        leaves, slopes = self._leaves[:n_leaves], self._slopes[: n_leaves * MOST_SLOPES]
        kept, bounds = [], np.empty((width, n_leaves, 2))
        for turn, values in enumerate(tree.values.T):
            output, leaves["value"] = tree.first_output + turn, values
            self._directions[:] = self._monotone if self._monotone and output < self._n_monotone else 0
            leaves["floor"], leaves["ceiling"] = _allowed_ranges(tree, values, self._directions.tolist(), self._limit)
            leaves["multiplier"] = self._searched_rates(tree, output, sample) if self._searches else self._rate
            self._job.assign(terms=holder.slopes[output])
            holder.team.wake()
            fit_slopes.call(self._job.address)
            np.add(self._before[output], self._steps, out=holder.scores[output])
            slopes["place"] += turn * n_leaves
            kept.append(slopes.take(slopes["slope"].nonzero()[0]).tobytes())
            bounds[turn, :, 0], bounds[turn, :, 1] = leaves["floor"], leaves["ceiling"]
        return tree._replace(slopes=np.frombuffer(b"".join(kept), Slope.dtype), bounds=bounds.reshape(-1, 2))

    def _read_column(self, feature: int) -> None:
        values = np.concatenate([table.column(feature) for table in self._problem.tables])
        values = values if self._problem.rows is None else values[self._problem.rows]
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32, copy=False)
        is_exact = narrow is values or np.array_equal(narrow, values, equal_nan=True)
        held = {"narrow": narrow.view(np.int32)} if is_exact else {"wide": values.astype(np.float64, copy=False)}
        self._read.append(Numbers(**held))
        self._columns[feature] = self._read[-1].record
        self._unread.remove(feature)

    def _searched_rates(self, tree: Tree, output: int, sample: Sample) -> np.ndarray:
        """How far the line search went for each unit of gradient, which puts slopes in the unit of the scores.

        A leaf whose mean gradient is near 0 says little, so none goes beyond the rate of the whole tree.
        """
        holder, values = self._holder, tree.values[:, output - tree.first_output]
        rows = sample.rows_and_weights(holder)[0]
        leaves, terms = holder.leaves[tree.first_output][rows], holder.slopes[output][rows]
        pulls = -np.bincount(leaves, terms[:, 0], len(values))
        masses = np.bincount(leaves, terms[:, 1] if terms.shape[1] > 1 else None, len(values))
        with np.errstate(all="ignore"):
            overall = np.abs(values * masses).sum() / np.abs(pulls).sum()
            return np.nan_to_num(np.fmin(np.abs(values * masses / pulls), overall), posinf=0.0)


def _allowed_ranges(tree: Tree, values: np.ndarray, directions: Sequence[int], limit: float) -> Any:
    """Floors and ceilings by leaf, such that the sides of a monotone split stay apart whatever their slopes."""
    if not any(directions):
        return -limit, limit
    splits, spans = tree.splits[["leaf", "feature", "cut"]].tolist(), [(value, value) for value in values.tolist()]
    middles = []
    for index, (leaf, feature, _) in reversed(list(enumerate(splits))):
        lower, higher = (spans[leaf], spans[index + 1])[:: directions[feature] or 1]
        middles.append(lower[1] / 2 + higher[0] / 2)
        spans[leaf] = min(lower[0], higher[0]), max(lower[1], higher[1])
    ranges = [(-limit, limit)]
    for (leaf, feature, cut), middle in zip(splits, reversed(middles), strict=True):
        floor, ceiling = ranges[leaf]
        ranges.append(ranges[leaf])
        if directions[feature] and cut:  # cut 0 only parts gaps from values
            middle = min(max(middle, floor), ceiling)
            ranges[leaf], ranges[-1] = ((floor, middle), (middle, ceiling))[:: directions[feature]]
    return np.array(ranges).T
