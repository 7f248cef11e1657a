"""The fitted model: everything that a prediction needs, and nothing that changes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.derived import Derived, source_columns
from stagewise.data.schema import Schema
from stagewise.data.table import Table
from stagewise.losses import Loss
from stagewise.model.predictor import Predictor
from stagewise.runtime.lazy import cached_property
from stagewise.trees.tree import Tree

_STAGED_LEAVES = 1 << 24  # held at a time by `staged_scores`


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    bins: tuple[ColumnBins, ...]  # by feature: the columns, then the derived ones
    loss: Loss
    init: np.ndarray  # a raw score for each output
    rounds: tuple[tuple[Tree, ...], ...]
    derived: tuple[Derived, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        from stagewise.model.file.stored_model import reduce_model  # which imports this module

        return reduce_model(self)

    @property
    def trees(self) -> list[Tree]:
        return [tree for trees in self.rounds for tree in trees]

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.bins, self.init, self.trees, self.derived)

    def staged_scores(self, table: Table, n_jobs: int | None) -> Iterator[np.ndarray]:
        """Raw scores after each round. The last are the predictor's, bit for bit."""
        scores = np.tile(self.init, (table.n_rows, 1))
        n_at_once = max(_STAGED_LEAVES // max(scores.size, 1), 1)
        for first in range(0, len(self.rounds), n_at_once):
            rounds = self.rounds[first : first + n_at_once]
            predictor = Predictor(self.bins, self.init, [tree for trees in rounds for tree in trees], self.derived)
            leaves = iter(predictor.leaves(table, n_jobs))
            for trees in rounds:
                for tree in trees:
                    outputs = slice(tree.first_output, tree.first_output + tree.values.shape[1])
                    scores[:, outputs] += tree.values.take(next(leaves), axis=0)
                yield scores.copy()

    def gain_shares(self) -> np.ndarray:
        """Each column's share of the gain of all splits; zeros if there is none. A cross's is shared out."""
        gains = np.zeros(len(self.bins))
        for tree in self.trees:
            np.add.at(gains, tree.splits["feature"], tree.splits["gain"])
        shares = np.zeros(len(self.schema))
        for gain, columns in zip(gains.tolist(), source_columns(len(shares), self.derived), strict=True):
            for column in columns:
                shares[column] += gain / len(columns)
        return shares / (shares.sum() or 1.0)
