"""`leaf="linear"`: a round's trees are grown and valued as ever, and then their leaves are given slopes."""

from collections.abc import Sequence

import numpy as np

from stagewise.boosting.loop import Fitter
from stagewise.boosting.plan import Plan, Problem
from stagewise.boosting.sampling import Sample
from stagewise.boosting.threads import ThreadHolder
from stagewise.runtime.memory import zeros
from stagewise.trees.linear import ROW_BUFFERS, SMALL_BUFFER, LinearLeaf, Lining, fit_leaf, group_rows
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
        self._directions = list(settings.monotonic_cst or [0] * n_features)
        self._numbers = {index for index, column in enumerate(problem.schema) if not column.is_category}
        self._columns: dict[int, np.ndarray] = {}
        self._addresses, self._steps = np.zeros(n_features, np.int64), np.empty(n_rows)
        self._before = np.empty_like(holder.scores)
        self._job = Lining(
            columns=self._addresses,
            directions=np.array(self._directions, np.int64),
            l1=settings.l1_regularization,
            l2=settings.l2_regularization,
            n_training=holder.targets.n_training,
            order=np.empty(n_rows, np.int32),
            room=np.empty(holder.team.size * (SMALL_BUFFER + ROW_BUFFERS * n_rows)),
            steps=self._steps,
        )

    def fit(self, key: int, sample: Sample, share: float) -> tuple[Tree, ...]:
        self._before[:] = self._holder.scores
        trees = self._constants.fit(key, sample, share)
        self._job.assign(sample_key=sample.key, sample_threshold=sample.threshold)
        if sample.factors is not None:
            self._job.assign(row_factors=sample.factors)
        return tuple(self._add_slopes(tree, sample) for tree in trees)

    def _add_slopes(self, tree: Tree, sample: Sample) -> Tree:
        holder, job, n_leaves, paths = self._holder, self._job, len(tree.values), self._find_paths(tree)
        job.assign(row_leaves=holder.leaves[tree.first_output], starts=np.empty(2 * n_leaves + 2, np.int64))
        group_rows.call(job.address)
        features, all_slopes, bounds = [path + (0,) * (MOST_SLOPES - len(path)) for path in paths], [], []
        for turn, values in enumerate(tree.values.T):
            output = tree.first_output + turn
            leaves, slopes = zeros(n_leaves, LinearLeaf.dtype), np.zeros((n_leaves, MOST_SLOPES), Slope.dtype)
            leaves["value"], leaves["n_slopes"] = values, list(map(len, paths))
            leaves["floor"], leaves["ceiling"] = _allowed_ranges(tree, values, self._directions, self._limit)
            leaves["multiplier"] = self._searched_rates(tree, output, sample) if self._searches else self._rate
            slopes["feature"], slopes["place"] = features, turn * n_leaves + np.arange(n_leaves)[:, None]
            job.assign(leaves=leaves, slopes=slopes, terms=holder.slopes[output])
            holder.team.run(fit_leaf, job, n_leaves)
            np.add(self._before[output], self._steps, out=holder.scores[output])
            all_slopes.append(slopes[slopes["slope"] != 0].tobytes())
            bounds.append(np.column_stack([leaves["floor"], leaves["ceiling"]]))
        return tree._replace(slopes=np.frombuffer(b"".join(all_slopes), Slope.dtype), bounds=np.concatenate(bounds))

    def _find_paths(self, tree: Tree) -> list[tuple[int, ...]]:
        """By leaf: the number columns that the splits above it test, the nearest first."""
        paths: list[tuple[int, ...]] = [()]
        for leaf, feature in zip(tree.splits["leaf"].tolist(), tree.splits["feature"].tolist(), strict=True):
            if feature in self._numbers:
                paths[leaf] = tuple(dict.fromkeys((feature, *paths[leaf])))[:MOST_SLOPES]
                if feature not in self._columns:
                    self._read_column(feature)
            paths.append(paths[leaf])
        return paths

    def _read_column(self, feature: int) -> None:
        rows = self._problem.rows
        values = np.concatenate([table.column(feature) for table in self._problem.tables], dtype=np.float64)
        self._columns[feature] = values if rows is None else values[rows]
        self._addresses[feature] = self._columns[feature].ctypes.data

    def _searched_rates(self, tree: Tree, output: int, sample: Sample) -> np.ndarray:
        """How far the line search went for each unit of gradient, which puts slopes in the unit of the scores.

        A leaf whose mean gradient is near 0 says little, so none goes beyond the rate of the whole tree.
        """
        holder, values = self._holder, tree.values[:, output - tree.first_output]
        rows = sample.rows_and_weights(holder.targets)[0]
        leaves, terms = holder.leaves[tree.first_output][rows], holder.slopes[output][rows]
        pulls = -np.bincount(leaves, terms[:, 0], len(values))
        masses = np.bincount(leaves, terms[:, 1] if terms.shape[1] > 1 else None, len(values))
        with np.errstate(all="ignore"):
            overall = np.abs(values * masses).sum() / np.abs(pulls).sum()
            return np.nan_to_num(np.fmin(np.abs(values * masses / pulls), overall), posinf=0.0)


def _allowed_ranges(tree: Tree, values: np.ndarray, directions: Sequence[int], limit: float) -> np.ndarray:
    """Floors and ceilings by leaf, such that the sides of a monotone split stay apart whatever their slopes."""
    if not any(directions):
        return np.array([[-limit], [limit]])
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
