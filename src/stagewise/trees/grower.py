"""The grower's memory, and reading a finished tree out of it."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from stagewise.runtime.hashing import FEATURE_DRAW, HASH_RANGE, mix
from stagewise.runtime.memory import zeros
from stagewise.trees.features import choose_features, draw_features, sample_round_features
from stagewise.trees.gain import rounder_for
from stagewise.trees.state import MAX_SET_LEVELS, Growth, MadeSplit, Node, Request, Rules, Split
from stagewise.trees.tree import SPLIT, Tree

MOST_PACKED_ROWS = 1 << 22  # up to here a packed gradient keeps 17 bits below the average one


@dataclass(frozen=True, kw_only=True)
class TreeSettings:
    """Limits and penalties, as the estimators document them. None is no limit."""

    learning_rate: float
    growth: str = "leafwise"  # or "depthfirst", for a tree with no limit on its leaves, where order does not matter
    max_leaf_nodes: int | None = None
    max_depth: int | None = None
    min_samples_leaf: int = 1
    min_child_weight: float = 0.0
    min_split_gain: float = 0.0
    max_delta_step: float | None = None
    l1_regularization: float = 0.0
    l2_regularization: float = 0.0
    subsample_features: float = 1.0
    max_features: float = 1.0
    monotonic_cst: tuple[int, ...] | None = None  # by feature
    interaction_cst: tuple[tuple[int, ...], ...] | None = None
    barred: tuple[int, ...] = ()  # features that are never split on
    step_limit: float = np.inf
    random_cuts: float = 0.0  # the share of the nodes that try one random cut of each feature
    parent_rows: float = 0.0  # shrinks leaves toward their parents; see `Rules`
    n_outputs: int = 1
    unit_hessians: bool = False  # every row's is 1: gradients then leave room for the count, so that cells pack
    shared_hessians: bool = False  # a row's is the same for all the outputs
    by_class: bool = False  # a row has a gradient for one output only, and `classes.suits_classes` holds
    level_smoothing: float = 20.0  # added to a level's hessian when a category's levels are ordered
    set_l2: float = 10.0  # added to L2 when a set of levels is scored
    min_rows_among_many: int = 1  # for a level to be placed, in a category with more levels than a set holds
    centres_cuts: bool = False  # cut halfway across the codes that a node lacks, rather than at their start
    random_ties: bool = False  # between features; otherwise the lowest wins
    redraws_features: bool = False  # where none of those drawn for a node has a cut

    def min_level_rows(self, n_rows: int) -> int:
        """Rows that a level needs, in a node, to be placed by its own gradients. A small table has few to spare."""
        return min(self.min_samples_leaf, max(n_rows // 1500, 5), 12)

    def most_leaves(self, n_rows: int) -> int:
        most = max(n_rows // self.min_samples_leaf, 1)
        return min(most, self.max_leaf_nodes or most, 2 ** min(self.max_depth or 31, 31))

    @property
    def is_symmetric(self) -> bool:
        return self.growth == "symmetric"

    @property
    def has_bounds(self) -> bool:
        """Whether a split's score needs the general formula."""
        is_monotone, has_own_hessians = any(self.monotonic_cst or ()), self.n_outputs > 1 and not self.shared_hessians
        return has_own_hessians or is_monotone or self.l1_regularization > 0 or self.max_delta_step is not None


class Grower:
    """Owns the `Growth` that `advance` works on. The holder chooses how it is batched and pooled."""

    def __init__(
        self,
        settings: TreeSettings,
        n_rows: int,
        n_features: int,
        *,
        lookahead: int,
        max_slots: int,
        min_rows_to_keep: int,
    ) -> None:
        self.settings = settings
        self.rules = _make_rules(settings, n_rows, n_features)
        self._count_bits = self.rules.count_bits
        n_leaves, n_outputs = self.rules.max_leaves, settings.n_outputs
        if settings.is_symmetric:  # a batch is a level, and all of its histograms are needed at once
            self.lookahead = self.n_slots = lookahead = min(n_leaves, 2 ** min(self.rules.max_depth - 1, 31))
            self.n_nodes, min_rows_to_keep = 2 * n_leaves, 0
        else:
            self.lookahead = lookahead = min(lookahead, n_leaves)
            self.n_nodes = 2 * n_leaves + (4 * n_leaves if lookahead > 1 else 0)
            self.n_slots = max(min(max_slots, n_leaves + lookahead), 1)
        n_nodes = self.n_nodes
        self.n_answers = 4 * lookahead
        self.nodes, self.splits = zeros(n_nodes, Node.dtype), zeros(n_nodes, Split.dtype)
        self._made, self._levels = np.zeros(n_leaves, MadeSplit.dtype), np.zeros(n_leaves * MAX_SET_LEVELS, np.uint16)
        self._leaf_rows = np.zeros(n_leaves, np.int64)
        self.values = np.zeros((n_leaves, n_outputs))
        self.split_nodes, self.leaf_nodes = np.zeros((2, n_leaves), np.int64)
        self.expanded, self.requests = np.zeros(lookahead, np.int64), np.zeros(2 * lookahead, Request.dtype)
        self.rounders = np.zeros((2, n_outputs))
        self.round_features = np.ones(n_features, np.uint8)
        self.round_features[list(settings.barred)] = 0
        self._usable = np.flatnonzero(self.round_features)
        chooses = not settings.is_symmetric and (settings.max_features < 1 or settings.interaction_cst is not None)
        draws_freely = (
            settings.redraws_features and settings.interaction_cst is None and settings.subsample_features == 1
        )
        self.growth = Growth(
            rules=self.rules,
            n_features=n_features,
            usable=self._usable,
            places=np.cumsum(self.round_features, dtype=np.int64) - 1,
            lookahead=lookahead,
            min_rows_to_keep=min_rows_to_keep,
            keeps_root=min_rows_to_keep <= n_rows or settings.interaction_cst is not None,
            gradient_rounders=self.rounders[0],
            hessian_rounders=self.rounders[1],
            round_features=self.round_features,
            nodes=self.nodes,
            splits=self.splits,
            sums=zeros((n_nodes, n_outputs, 2), np.int64),
            left_sums=zeros((n_nodes, n_outputs, 2), np.int64),
            expanded=self.expanded,
            requests=self.requests,
            allowed=np.zeros((self.n_answers if chooses else 1, n_features), np.uint8),
            choose_features=(draw_features if draws_freely else choose_features) if chooses else 0,
            open=np.zeros(n_nodes + 1, np.int64),
            free_slots=np.zeros(self.n_slots, np.int64),
            split_nodes=self.split_nodes,
            leaf_nodes=self.leaf_nodes,
            made=self._made,
            levels=self._levels,
            leaf_rows=self._leaf_rows,
            values=self.values,
            reach=1.0,
            redrawn=np.zeros(2 * lookahead, np.int64),
        )

    def start_tree(self, round_key: int, first_output: int, magnitudes: list[tuple[float, float]]) -> None:
        """`magnitudes` bound, for each output, the sums of the rows' absolute gradients and of their hessians."""
        self.growth.assign(key=mix(round_key, first_output), n_nodes=0)
        for output, (gradients, hessians) in enumerate(magnitudes):
            self.rounders[0, output] = _rounder(math.ulp(gradients), self._count_bits * self.settings.unit_hessians)
            self.rounders[1, output] = _rounder(math.ulp(hessians), self._count_bits)
        if self.settings.subsample_features < 1:
            n_features, share = len(self._usable), self.settings.subsample_features
            self.round_features[self._usable] = sample_round_features(mix(round_key, FEATURE_DRAW), n_features, share)

    def finished_tree(self, first_output: int) -> Tree:
        n_leaves = self.growth.n_splits + 1
        splits, levels = self._made[: n_leaves - 1].astype(SPLIT), self._levels[: self.growth.n_levels].copy()
        return Tree(splits, levels, self.values[:n_leaves].copy(), self._leaf_rows[:n_leaves].copy(), first_output)


@functools.cache
def _rounder(last_place: float, count_bits: int) -> float:
    """It depends only on a total's exponent, which few rounds change."""
    return rounder_for(last_place * 2.0**52, count_bits)


def _make_rules(settings: TreeSettings, n_rows: int, n_features: int) -> Rules:
    max_leaves, deepest = settings.most_leaves(n_rows), max(n_rows // settings.min_samples_leaf, 1)
    max_depth = min(settings.max_depth or deepest, deepest)
    groups = settings.interaction_cst or ()
    interactions = np.zeros((len(groups), n_features), np.uint8)
    for members, group in zip(interactions, groups, strict=True):
        members[list(group)] = 1
    return Rules(
        n_outputs=settings.n_outputs,
        count_bits=n_rows.bit_length(),
        max_leaves=max_leaves,
        max_depth=max_depth,
        depthwise=settings.growth == "depthwise",
        min_rows=min(settings.min_samples_leaf, n_rows),
        min_hessian=settings.min_child_weight,
        min_gain=settings.min_split_gain,
        l1=settings.l1_regularization,
        l2=settings.l2_regularization,
        max_step=settings.max_delta_step or np.inf,
        step_limit=settings.step_limit,
        learning_rate=settings.learning_rate,
        features_per_split=settings.max_features,
        monotone=np.array(settings.monotonic_cst or [0] * n_features, np.int64),
        interactions=interactions,
        min_level_rows=settings.min_level_rows(n_rows),
        min_set_rows=min(5 * settings.min_samples_leaf, 100, n_rows // 20),
        level_smoothing=settings.level_smoothing,
        set_l2=settings.set_l2,
        min_rows_among_many=settings.min_rows_among_many,
        depth_first=settings.growth == "depthfirst",
        centres_cuts=settings.centres_cuts,
        random_ties=settings.random_ties,
        redraws_features=settings.redraws_features,
        random_cuts_below=round(settings.random_cuts * HASH_RANGE),
        parent_rows=settings.parent_rows,
    )
