"""Which features a tree, and each of its nodes, may split on."""

import numpy as np

from stagewise.runtime.hashing import mix
from stagewise.runtime.intrinsics import clear, copy, greater, lesser
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Span, UInt8
from stagewise.trees.state import NONE, Growth, Node, Rules

_FIRST_FEATURE_DRAW = 3  # a node's key with 1 and 2 gives its children's keys


def sample_round_features(key: int, n_features: int, share: float) -> np.ndarray:
    """Mark the share of the features whose hashes are lowest."""
    chosen = np.zeros(n_features, np.uint8)
    order = np.argsort(mix(key, np.arange(n_features)), kind="stable")
    chosen[order[: max(1, int(share * n_features + 0.5))]] = 1
    return chosen


@kernel
def choose_features(growth: Growth) -> None:
    """Fill `allowed` for every node of the batch."""
    for answer in range(2 * growth.n_requests):
        request = growth.requests[answer >> 1]
        index = request.sibling if answer & 1 else request.node
        if index != NONE:
            allowed = growth.allowed[answer * growth.n_features :][: growth.n_features]
            if len(growth.rules.interactions):
                _allow_interactions(growth, index, allowed)
            else:
                copy(growth.round_features, allowed)
            node = growth.nodes[index]
            keep_share(growth, allowed, share_drawn(growth.rules, node), node.key + node.n_redraws)


@kernel
def draw_features(growth: Growth) -> None:
    """`choose_features` where all usable ones are candidates, in time that goes with those drawn (Floyd's method)."""
    for answer in range(2 * growth.n_requests):
        request, n_features = growth.requests[answer >> 1], growth.n_features
        index = request.sibling if answer & 1 else request.node
        if index != NONE:
            allowed, node = growth.allowed[answer * n_features :][:n_features], growth.nodes[index]
            usable = growth.usable
            wanted = greater(int(lesser(share_drawn(growth.rules, node), 1.0) * len(usable) + 0.5), 1)
            clear(allowed)
            for last in range(len(usable) - wanted, len(usable)):
                drawn = (mix(node.key + node.n_redraws, _FIRST_FEATURE_DRAW + last) * (last + 1)) >> 32
                allowed[usable[last if allowed[usable[drawn]] else drawn]] = 1


@inline
def share_drawn(rules: Rules, node: Node) -> float:
    return rules.features_per_split * (1 << node.n_redraws)


@inline
def _allow_interactions(growth: Growth, index: int, allowed: Span[UInt8]) -> None:
    """Allow the members of every group that holds all the features on the path to the node."""
    clear(allowed)
    for start in range(0, len(growth.rules.interactions), len(allowed)):
        members, ancestor = growth.rules.interactions[start:], growth.nodes[index].parent
        while ancestor != NONE and members[growth.splits[ancestor].feature]:
            ancestor = growth.nodes[ancestor].parent
        if ancestor == NONE:
            for feature in range(len(allowed)):
                allowed[feature] |= members[feature] & growth.round_features[feature]


@inline
def keep_share(growth: Growth, allowed: Span[UInt8], share: float, key: int) -> None:
    """Keep an exact number of them in one pass: each stays with chance wanted / remaining."""
    remaining = 0
    for feature in range(len(allowed)):
        remaining += allowed[feature]
    wanted = greater(int(share * remaining + 0.5), 1)
    for feature in range(len(allowed)):
        stays = allowed[feature] & ((mix(key, _FIRST_FEATURE_DRAW + growth.places[feature]) * remaining) >> 32 < wanted)
        remaining, wanted = remaining - allowed[feature], wanted - stays
        allowed[feature] = stays
