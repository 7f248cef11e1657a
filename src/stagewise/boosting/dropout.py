"""DART: a round is fitted with some earlier ones left out, and then shares their weight."""

import numpy as np

from stagewise.boosting.holder import CpuHolder, lasting
from stagewise.boosting.threads import ThreadHolder
from stagewise.model.dropout import NO_DROP, Drop
from stagewise.runtime.hashing import DROP_DRAW, HASH_RANGE, SKIP_DRAW, mix
from stagewise.trees.tree import Tree


class _KeptLeaves:
    """The rows' side. It remembers every row's leaf in every tree, so that leaving a tree out is one look-up a row."""

    def __init__(self, rows: ThreadHolder) -> None:
        self._rows, self._left_out = rows, np.zeros_like(rows.scores)
        self._rounds: list[list[tuple[Tree, np.ndarray]]] = []
        self._weights: list[float] = []

    @lasting
    def leave_out(self, drop: Drop) -> None:
        self._left_out[:] = 0.0
        for index in drop.rounds:
            for tree, leaves in self._rounds[index]:
                for output, values in enumerate(tree.values.T, tree.first_output):
                    self._left_out[output] += (values * self._weights[index]).take(leaves, mode="wrap")
        self._rows.scores -= self._left_out

    @lasting
    def put_back(self, drop: Drop, trees: tuple[Tree, ...]) -> None:
        """Add the dropped rounds again at their new weights, and remember the round that has just been grown."""
        if drop.rounds:
            self._left_out *= drop.factor
            self._rows.scores += self._left_out
        for index in drop.rounds:
            self._weights[index] *= drop.factor
        self._rounds.append([(tree, self._rows.leaves_of(tree.first_output, len(tree.values))) for tree in trees])
        self._weights.append(1.0)


class Dropout:
    def __init__(self, holder: CpuHolder, chance: float, learning_rate: float) -> None:
        self._leaves, self._threshold, self._learning_rate = (
            holder.hand(_KeptLeaves),
            chance * HASH_RANGE,
            learning_rate,
        )
        self.put_back = self._leaves.put_back

    def leave_out(self, key: int, n_rounds: int) -> Drop:
        """Choose the rounds and take them out of the scores. Half of all rounds drop nothing, or few would gain."""
        chosen = np.flatnonzero(mix(mix(key, DROP_DRAW), np.arange(n_rounds)) < self._threshold).tolist()
        if mix(key, SKIP_DRAW) & 1 or not chosen:
            return NO_DROP
        self._leaves.leave_out(drop := Drop(tuple(chosen), len(chosen) / (len(chosen) + self._learning_rate)))
        return drop
