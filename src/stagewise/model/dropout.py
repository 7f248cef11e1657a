"""What DART does to earlier rounds. A model holds their final values, and these records give every stage before."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.trees.tree import Tree


class Drop(NamedTuple):
    """The earlier rounds that one round was fitted without, and the factor that they were then multiplied by."""

    rounds: tuple[int, ...]
    factor: float

    @property
    def new_share(self) -> float:
        """What the new round's step is multiplied by, so that it makes up for just what the others lose."""
        return self.factor / len(self.rounds) if self.rounds else 1.0


NO_DROP = Drop((), 1.0)


def final_weights(drops: Sequence[Drop]) -> np.ndarray:
    """What each round has been multiplied by since it was added."""
    weights = np.ones(len(drops))
    for drop in drops:
        weights[list(drop.rounds)] *= drop.factor
    return weights


def scaled(trees: Sequence[Tree], factor: float) -> tuple[Tree, ...]:
    return tuple(tree.times(factor) for tree in trees)
