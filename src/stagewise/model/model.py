"""The fitted model: everything that a prediction needs, and nothing that changes."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.derived import Derived, source_columns
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.losses import Loss
from stagewise.model.blend import Blend
from stagewise.model.borrowed import InitEstimator, Learner, as_inputs
from stagewise.model.dropout import NO_DROP, Drop, final_weights, scaled
from stagewise.model.intervals import Calibration
from stagewise.model.linear import LinearPredictor
from stagewise.model.predictor import Predictor
from stagewise.runtime.lazy import cached_property
from stagewise.trees.state import MAX_SET_LEVELS
from stagewise.trees.tree import Tree, join_splits

_LEAVES_AT_ONCE = 1 << 24


class Change(NamedTuple):
    """What one round did to some rows' raw scores, rows x outputs."""

    added: np.ndarray
    drop: Drop = NO_DROP
    left_out: np.ndarray | None = None  # the dropped rounds' part of the scores before it


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    bins: tuple[ColumnBins, ...]  # by feature: the columns, then the derived ones
    loss: Loss
    init: np.ndarray  # a raw score for each output
    rounds: tuple[tuple[Tree, ...], ...]
    derived: tuple[Derived, ...] = ()
    drops: tuple[Drop, ...] = ()  # by round, under DART. The trees hold their final values.
    init_estimator: InitEstimator | None = None
    learners: tuple[tuple[Learner, ...], ...] = ()  # by round and output; there are then no bins, and rounds are empty
    blend: Blend | None = None  # the members of an automatic fit
    calibration: Calibration | None = None  # for intervals; no prediction depends on it
    linear_leaves: bool = False  # whether any of the trees has them

    def __reduce__(self) -> tuple[Any, ...]:
        from stagewise.model.file.stored_model import reduce_model  # which imports this module

        return reduce_model(self)

    def __getstate__(self) -> dict[str, Any]:
        """For skops, which ignores `__reduce__`. The cached predictor holds this process's addresses."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def trees(self) -> list[Tree]:
        return [tree for trees in self.rounds for tree in trees]

    @cached_property
    def predictor(self) -> Predictor:
        self.require_trees("This method")
        if self.linear_leaves:
            return LinearPredictor(self.bins, self.init, self.trees)
        return Predictor(self.bins, self.init, self.trees, self.derived)

    @cached_property
    def suits_card(self) -> bool:
        """Whether a card can predict with it. An ordered category's sets may be larger than those that it holds."""
        has_large_sets = join_splits(self.trees)["n_levels"].max(initial=0) > MAX_SET_LEVELS
        return not (self.learners or self.linear_leaves or has_large_sets)

    @cached_property
    def has_offset(self) -> bool:
        return self.schema.has_offsets

    def require_trees(self, purpose: str) -> None:
        if self.learners:
            raise ValueError(f"{purpose} needs trees, but this model was fitted with a base_learner.")

    def offsets(self, table: Table, X: Any = None) -> np.ndarray | None:
        """What each row starts from besides `init`, rows x outputs. A user's estimator needs the X of `table`."""
        if self.init_estimator:
            return self.init_estimator.scores(self._inputs(table, X), table.n_rows, self.loss)
        offsets = self.schema.offsets(table)
        return None if offsets is None else self.loss.spread(offsets)

    def _inputs(self, table: Table, X: Any) -> Any:
        if X is None:
            raise ValueError("This model holds a base_learner or an init estimator, which cannot be used here.")
        return as_inputs(X, self.schema) if table.n_rows else None

    def scores(self, table: Table, n_jobs: int | None, X: Any = None) -> np.ndarray:
        """Raw scores, rows x outputs."""
        if self.learners:
            return deque(self.staged_scores(table, n_jobs, X), maxlen=1)[0]
        scores = self.predictor.scores(table, n_jobs)
        if self.init_estimator or self.has_offset:
            scores += self.offsets(table, X)
        return scores

    def staged_scores(self, table: Table, n_jobs: int | None, X: Any = None) -> Iterator[np.ndarray]:
        """Raw scores after each round. The last are those of `scores`, bit for bit."""
        return (scores for _, scores in self.stages(table, n_jobs, X))

    def stages(self, table: Table, n_jobs: int | None, X: Any = None) -> Iterator[tuple[Change, np.ndarray]]:
        """What each round did, and the raw scores after it."""
        offsets, scores = self.offsets(table, X), np.tile(self.init, (table.n_rows, 1))
        if self.learners:
            changes = self.learner_changes(self._inputs(table, X), table.n_rows)
        else:
            changes = self._dropout_changes(table, n_jobs) if self.drops else self.tree_changes(table, n_jobs)
        for number, change in enumerate(changes, 1):
            scores += change.added
            if change.left_out is not None:
                scores -= (1.0 - change.drop.factor) * change.left_out
            if number == len(self.rounds) and (self.drops or self.blend):  # whose sums run in another order
                scores = self.predictor.scores(table, n_jobs)
            yield change, scores.copy() if offsets is None else scores + offsets

    def tree_changes(self, table: Table, n_jobs: int | None) -> Iterator[Change]:
        """Each round's trees, at their final values."""
        if self.linear_leaves:
            for trees in self.rounds:
                yield Change(LinearPredictor(self.bins, np.zeros_like(self.init), trees).scores(table, n_jobs))
            return
        shape, leaves = (table.n_rows, len(self.init)), self.leaves_by_tree(table, n_jobs)
        for trees in self.rounds:
            if len(trees) == 1 and trees[0].values.shape[1] == shape[1]:
                yield Change(trees[0].values.take(next(leaves), axis=0))
                continue
            added = np.zeros(shape)
            for tree in trees:
                outputs = slice(tree.first_output, tree.first_output + tree.values.shape[1])
                added[:, outputs] += tree.values.take(next(leaves), axis=0)
            yield Change(added)

    def leaves_by_tree(self, table: Table, n_jobs: int | None) -> Iterator[np.ndarray]:
        """For each tree in turn, the leaf that each row reaches."""
        trees, n_at_once = self.trees, max(_LEAVES_AT_ONCE // max(table.n_rows, 1), 1)
        for first in range(0, len(trees), n_at_once):
            predictor = Predictor(self.bins, self.init, trees[first : first + n_at_once], self.derived)
            yield from predictor.leaves(table, n_jobs)

    def learner_changes(self, inputs: Any, n_rows: int) -> Iterator[Change]:
        for learners in self.learners:
            yield Change(np.stack([learner.steps(inputs, n_rows) for learner in learners], axis=1))

    def _dropout_changes(self, table: Table, n_jobs: int | None) -> Iterator[Change]:
        factors = 1.0 / final_weights(self.drops)  # from each round's final values to those of the present stage
        for index, (change, drop) in enumerate(zip(self.tree_changes(table, n_jobs), self.drops, strict=True)):
            left_out = None
            if drop.rounds:
                trees = [tree for each in drop.rounds for tree in scaled(self.rounds[each], factors[each])]
                left_out = Predictor(self.bins, np.zeros_like(self.init), trees, self.derived).scores(table, n_jobs)
                factors[list(drop.rounds)] *= drop.factor
            yield Change(change.added * factors[index], drop, left_out)

    def feature_gains(self) -> np.ndarray:
        splits = join_splits(self.trees)
        return np.bincount(splits["feature"], splits["gain"], len(self.bins))

    def gain_shares(self) -> np.ndarray:
        """Each column's share of the gain of all splits; zeros if there is none. A cross's is shared out."""
        if self.learners:
            raise AttributeError("feature_importances_ needs trees, but this model was fitted with a base_learner.")
        gains, shares = self.feature_gains(), np.zeros(len(self.schema))
        for gain, columns in zip(gains.tolist(), source_columns(len(shares), self.derived), strict=True):
            for column in columns:
                shares[column] += gain / len(columns)
        return shares / (shares.sum() or 1.0)
