"""Trees as both formats want them: linked nodes that test values, where ours are lists of splits that test codes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stagewise.model.program import find_children
from stagewise.trees.tree import Tree, join_splits


class Nodes(NamedTuple):
    """The splits of several trees in turn. A number takes the first child if it is at most the threshold."""

    starts: np.ndarray  # of each tree, and the end
    splits: np.ndarray
    children: np.ndarray  # nodes x 2: a node, or the complement of a leaf's number in its own tree
    thresholds: np.ndarray
    gaps_go_first: np.ndarray  # false for a category, whose first child is the left one
    levels: np.ndarray  # those of each category split in turn


class Thresholds:
    """The greatest value that goes left at each cut of each feature. A category has no edges."""

    def __init__(self, edges: Sequence[np.ndarray]) -> None:
        # At cut 0 no number goes left. No threshold says that, but infinity does once the children change places.
        self._values = np.concatenate([part for own in edges for part in ([np.inf], own)])
        self._starts = np.cumsum([0, *(len(own) + 1 for own in edges)])

    def link(self, trees: Sequence[Tree]) -> Nodes:
        splits, starts = join_splits(trees), np.cumsum([0, *(len(tree.splits) for tree in trees)])
        is_number = splits["n_levels"] == 0
        is_swapped = is_number & (splits["cut"] == 0)
        children = find_children(splits["leaf"], starts).reshape(-1, 2).astype(np.int64)
        children[is_swapped] = children[is_swapped, ::-1]
        return Nodes(
            starts=starts,
            splits=splits,
            children=children,
            thresholds=self._values[self._starts[splits["feature"]] + splits["cut"] * is_number],
            gaps_go_first=is_number & (splits["zero_left"] != is_swapped),
            levels=np.concatenate([np.empty(0, np.uint16), *(tree.levels for tree in trees)]),
        )
