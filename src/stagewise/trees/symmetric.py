"""The grower's step for symmetric trees, in which the leaves of a level all take the same split.

A leaf in which that split would break a rule, or gain too little, sits the level out and stays open. So every
limit and constraint means what it does in any other tree, and the result is stored like any other.
"""

from stagewise.runtime.hashing import mix
from stagewise.runtime.intrinsics import clear, copy
from stagewise.runtime.jit import inline, kernel
from stagewise.trees.features import keep_share
from stagewise.trees.grow import add_split, make_children, may_grow, plant, request_children, write_tree
from stagewise.trees.state import NONE, Growth


@kernel
def advance_level(growth: Growth) -> int:
    """Like `advance`, but the batch is a level. The holder gives a gain of 0 to the open nodes that sit it out."""
    if growth.n_nodes == 0:
        plant(growth)
        growth.level, growth.open[0], growth.n_open = 0, 0, 1
    else:
        first_split = growth.n_splits
        _split_level(growth)
        growth.level += 1
        is_full = growth.level == growth.rules.max_depth or growth.n_splits == growth.rules.max_leaves - 1
        if is_full or growth.n_splits == first_split:
            write_tree(growth)
            return 0
        _open_next_level(growth, first_split)
    _choose_level_features(growth)
    return 1


@inline
def _split_level(growth: Growth) -> None:
    """If the tree has no room for all the splits, those of the lowest gain are left out."""
    n_splits = growth.n_splits
    for position in range(growth.n_open):
        n_splits += growth.nodes[growth.open[position]].gain > 0.0
    for _ in range(n_splits - (growth.rules.max_leaves - 1)):
        lowest = NONE
        for position in range(growth.n_open):
            gain = growth.nodes[growth.open[position]].gain
            if gain > 0.0 and (lowest == NONE or gain <= growth.nodes[lowest].gain):
                lowest = growth.open[position]
        growth.nodes[lowest].gain = 0.0
    for position in range(growth.n_open):
        if growth.nodes[growth.open[position]].gain > 0.0:
            make_children(growth, growth.open[position])
            add_split(growth, growth.open[position])


@inline
def _open_next_level(growth: Growth, first_split: int) -> None:
    growth.n_expanded = growth.n_requests = growth.n_open = 0
    for split in range(first_split, growth.n_splits):
        if may_grow(growth, growth.nodes[growth.split_nodes[split]]):
            request_children(growth, growth.split_nodes[split])
    for leaf in range(growth.n_splits + 1):
        node = growth.nodes[growth.leaf_nodes[leaf]]
        if node.slot != NONE and node.n_rows >= 2 * growth.rules.min_rows:
            growth.open[growth.n_open] = growth.leaf_nodes[leaf]
            growth.n_open += 1


@inline
def _choose_level_features(growth: Growth) -> None:
    """One draw serves the level. Its feature must share a group with those of all the levels above."""
    allowed, interactions = growth.allowed, growth.rules.interactions
    copy(growth.round_features, allowed)
    if len(interactions):
        clear(allowed)
    for start in range(0, len(interactions), len(allowed)):
        members, split = interactions[start:], 0
        while split < growth.n_splits and members[growth.splits[growth.split_nodes[split]].feature]:
            split += 1
        for feature in range(len(allowed) * (split == growth.n_splits)):
            allowed[feature] |= members[feature] & growth.round_features[feature]
    keep_share(growth, allowed, growth.rules.features_per_split, mix(growth.key, -1 - growth.level))
