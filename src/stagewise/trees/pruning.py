"""Taking splits out of a finished tree."""

from collections.abc import Callable

import numpy as np

from stagewise.trees.tree import Tree

_ROUNDING_NOISE = 1e-14  # of an error, which is at most 1


def best_splits(tree: Tree, margins: np.ndarray, penalty: Callable[[int], float]) -> list[bool]:
    """Which splits to keep for the least sum of the weighted error and a concave `penalty` on their number.

    A leaf's margin is the weight of its second class less that of its first. Under a concave penalty the best
    subtree is one of those that are best under some price for each split, so only these are tried.
    """
    leaves, price = tree.splits["leaf"].tolist(), _ROUNDING_NOISE
    best: tuple[float, list[bool]] | None = None
    while True:
        kept, gain, weakest = _prune_at(leaves, margins.tolist(), price)
        if best is None or penalty(sum(kept)) - gain < best[0]:
            best = penalty(sum(kept)) - gain, kept
        if not any(kept) or penalty(0) - gain >= best[0]:
            return best[1]
        price = max(weakest + _ROUNDING_NOISE, penalty(sum(kept)) - penalty(sum(kept) - 1))


def _prune_at(leaves: list[int], margins: list[float], price: float) -> tuple[list[bool], float, float]:
    """The splits that pay this price, the error that they save, and a price up to which they all still would."""
    kept, sizes, edges, weakest = [False] * len(leaves), [0] * len(margins), [abs(each) for each in margins], np.inf
    for split in reversed(range(len(leaves))):
        left, right = leaves[split], split + 1
        margins[left] += margins[right]
        size, edge = sizes[left] + sizes[right] + 1, edges[left] + edges[right]
        gain = (edge - abs(margins[left])) / 2
        kept[split] = gain > price * size
        sizes[left], edges[left] = (size, edge) if kept[split] else (0, abs(margins[left]))
        weakest = min(weakest, gain / size) if kept[split] else weakest
    is_open = [True] * len(margins)
    for split, leaf in enumerate(leaves):
        is_open[leaf] = is_open[split + 1] = kept[split] = kept[split] and is_open[leaf]
    return kept, (edges[0] - abs(margins[0])) / 2, weakest


def keep_splits(tree: Tree, kept: list[bool]) -> tuple[Tree, np.ndarray]:
    """The tree of these splits, which include their ancestors, with values of 0; and each old leaf's new number."""
    numbers, n_leaves = np.zeros(len(tree.values), np.intp), 1
    for split, leaf in enumerate(tree.splits["leaf"].tolist()):
        numbers[split + 1] = n_leaves if kept[split] else numbers[leaf]
        n_leaves += kept[split]
    is_kept = np.array(kept, bool)
    splits, levels = tree.splits[is_kept], tree.levels[np.repeat(is_kept, tree.splits["n_levels"])]
    splits["leaf"] = numbers[splits["leaf"]]
    leaf_rows = np.bincount(numbers, tree.leaf_rows).astype(np.int64)
    return Tree(splits, levels, np.zeros((n_leaves, tree.values.shape[1])), leaf_rows, tree.first_output), numbers
