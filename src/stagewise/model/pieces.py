"""A tree that is too large to replay, as several small ones.

Each piece has a run of the leaves, left to right, and the splits that lead to them. Its other leaves add -0.0, so
the pieces add up to the tree bit for bit.
"""

import numpy as np

from stagewise.model.scoring import MAX_REPLAYED_LEAVES
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Int32, Span, Struct
from stagewise.trees.tree import Tree

MOST_LEAVES = 1536  # about where replaying the pieces costs as much as walking the tree


class _Ordering(Struct):
    split_leaves: Span[Int32]
    places: Span[int]  # by leaf, from the left
    firsts: Span[int]  # by split: the places of the leaves below it
    stops: Span[int]


@kernel
def _order_leaves(job: _Ordering) -> None:
    leaves, places, firsts, stops = job.split_leaves, job.places, job.firsts, job.stops
    for split in range(len(leaves) - 1, -1, -1):  # `places` start as ones, and first count leaves
        firsts[split] = places[leaves[split]]
        stops[split] = places[leaves[split]] = firsts[split] + places[split + 1]
    places[0] = 0
    for split in range(len(leaves)):
        first = places[leaves[split]]
        places[split + 1], firsts[split], stops[split] = first + firsts[split], first, first + stops[split]


def cut_into_pieces(tree: Tree) -> list[Tree]:
    """The tree itself, if it is small enough already, or has a path too long for any piece."""
    splits, n_leaves = tree.splits, len(tree.values)
    if n_leaves <= MAX_REPLAYED_LEAVES:
        return [tree]
    places, (firsts, stops) = np.ones(n_leaves, np.int64), np.empty((2, len(splits)), np.int64)
    ordering = _Ordering(split_leaves=splits["leaf"].copy(), places=places, firsts=firsts, stops=stops)
    _order_leaves.call(ordering.address)
    pieces, first = [], 0
    while first < n_leaves:
        ahead = np.sort(firsts[stops > first])
        stop = n_leaves if len(ahead) < MAX_REPLAYED_LEAVES else ahead[MAX_REPLAYED_LEAVES - 1]
        if stop <= first:
            return [tree]
        is_kept = (firsts < stop) & (stops > first)
        own, leaves = splits.compress(is_kept), np.append(0, np.flatnonzero(is_kept) + 1)
        own["leaf"] = leaves.searchsorted(own["leaf"])
        values = np.where(((places >= first) & (places < stop))[leaves, None], tree.values[leaves], -0.0)
        levels = tree.levels[np.repeat(is_kept, splits["n_levels"])]
        pieces.append(Tree(own, levels, values, tree.leaf_rows[leaves], tree.first_output))
        first = stop
    return pieces
