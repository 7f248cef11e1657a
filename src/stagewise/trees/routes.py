"""Splits that were chosen elsewhere, as rows are sent through them: by another machine's grower, or an earlier fit."""

from typing import NamedTuple, Self

import numpy as np

from stagewise.trees.grower import Grower
from stagewise.trees.state import Split
from stagewise.trees.tree import Tree


class Forks(NamedTuple):
    """Some nodes, each with its split and its left child."""

    nodes: np.ndarray
    lefts: np.ndarray
    splits: bytes  # an array with named fields takes five times as long to pickle

    @classmethod
    def of(cls, grower: Grower, nodes: np.ndarray) -> Self:
        return cls(nodes.copy(), grower.nodes["left"][nodes], grower.splits[nodes].tobytes())

    def copy_to(self, grower: Grower) -> None:
        grower.nodes["left"][self.nodes] = self.lefts
        grower.splits[self.nodes] = np.frombuffer(self.splits, Split.dtype)


class Routes(NamedTuple):
    """A whole tree."""

    forks: Forks
    leaf_nodes: np.ndarray
    values: np.ndarray  # leaves x outputs
    first_output: int

    @classmethod
    def of_grower(cls, grower: Grower, first_output: int) -> Self:
        """With the grower's own numbers for the nodes, so that rows which were moved during growth stay there."""
        n_leaves = grower.growth.n_splits + 1
        forks = Forks.of(grower, grower.split_nodes[: n_leaves - 1])
        return cls(forks, grower.leaf_nodes[:n_leaves].copy(), grower.values[:n_leaves].copy(), first_output)

    @classmethod
    def of_tree(cls, tree: Tree) -> Self:
        splits, nodes, leaf_nodes = np.zeros(len(tree.splits), Split.dtype), [], [0]
        for name in ("feature", "cut", "n_levels", "zero_left"):
            splits[name] = tree.splits[name]
        splits["levels"][np.arange(splits["levels"].shape[1]) < splits["n_levels"][:, None]] = tree.levels
        for index, leaf in enumerate(tree.splits["leaf"].tolist()):
            nodes.append(leaf_nodes[leaf])
            leaf_nodes[leaf] = 2 * index + 1
            leaf_nodes.append(2 * index + 2)
        forks = Forks(np.array(nodes, np.int64), 2 * np.arange(len(nodes)) + 1, splits.tobytes())
        return cls(forks, np.array(leaf_nodes), tree.values, tree.first_output)

    def copy_to(self, grower: Grower) -> None:
        n_leaves, width = len(self.leaf_nodes), grower.values.shape[1]
        self.forks.copy_to(grower)
        grower.growth.n_splits = n_leaves - 1
        grower.split_nodes[: n_leaves - 1], grower.leaf_nodes[:n_leaves] = self.forks.nodes, self.leaf_nodes
        grower.values[:n_leaves] = self.values[:, :width]  # a sketch's are narrower, and never added
