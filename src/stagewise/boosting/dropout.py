"""DART: a round is fitted with some earlier ones left out, and then shares their weight."""

import numpy as np

from stagewise.boosting.threads import ThreadHolder
from stagewise.model.dropout import NO_DROP, Drop
from stagewise.runtime.hashing import HASH_RANGE, mix
from stagewise.trees.tree import Tree

_DROP_DRAW, _SKIP_DRAW = -4, -5  # of the round's key


class Dropout:
    """Remembers every row's leaf in every tree, so that leaving a tree out is one look-up a row."""

    def __init__(self, holder: ThreadHolder, chance: float, learning_rate: float) -> None:
        self._holder, self._threshold, self._learning_rate = holder, chance * HASH_RANGE, learning_rate
        self._rounds: list[list[tuple[Tree, np.ndarray]]] = []
        self._weights: list[float] = []
        self._left_out = np.zeros_like(holder.scores)

    def leave_out(self, key: int) -> Drop:
        """Choose the rounds and take them out of the scores. Half of all rounds drop nothing, or few would gain."""
        if mix(key, _SKIP_DRAW) & 1:
            return NO_DROP
        chosen = np.flatnonzero(mix(mix(key, _DROP_DRAW), np.arange(len(self._rounds))) < self._threshold).tolist()
        if not chosen:
            return NO_DROP
        self._left_out[:] = 0.0
        for index in chosen:
            for tree, leaves in self._rounds[index]:
                for output, values in enumerate(tree.values.T, tree.first_output):
                    self._left_out[output] += (values * self._weights[index]).take(leaves, mode="wrap")
        self._holder.scores -= self._left_out
        return Drop(tuple(chosen), len(chosen) / (len(chosen) + self._learning_rate))

    def put_back(self, drop: Drop, trees: tuple[Tree, ...]) -> None:
        """Add the dropped rounds again at their new weights, and remember the round that has just been grown."""
        if drop.rounds:
            self._left_out *= drop.factor
            self._holder.scores += self._left_out
        for index in drop.rounds:
            self._weights[index] *= drop.factor
        self._rounds.append([(tree, self._holder.leaves_of(tree)) for tree in trees])
        self._weights.append(1.0)
