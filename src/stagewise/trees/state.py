"""What the grower and a holder of rows share while a tree grows."""

from typing import Annotated

from stagewise.runtime.memory import Int32, Pair, Span, Struct, UInt8, UInt16

MAX_SET_LEVELS = 32  # on the left of one split
FEW_LEVELS = 4  # a category with no more is searched without the penalties on sets
NONE = -1


class Rules(Struct):
    """The limits and penalties of a fit. They do not change from tree to tree."""

    n_outputs: int  # values in each leaf
    count_bits: int
    max_leaves: int
    max_depth: int
    depthwise: bool
    min_rows: int
    min_hessian: float
    min_gain: float
    l1: float
    l2: float
    max_step: float  # bounds steps, and so changes scores
    step_limit: float  # only clips the finished leaves
    learning_rate: float
    features_per_split: float
    monotone: Span[int]  # by feature: -1, 0 or 1
    interactions: Span[UInt8]  # by group, then feature: whether it is a member
    # For categories.
    min_level_rows: int
    min_set_rows: int
    level_smoothing: float
    set_l2: float
    # As `TreeSettings` has them.
    min_rows_among_many: int
    depth_first: bool
    centres_cuts: bool
    random_ties: bool
    redraws_features: bool
    # For the automatic recipe.
    random_cuts_below: int  # a node whose hash is below this tries one random cut of each feature
    parent_rows: float  # the step from a node of this many rows to its child counts half


class Split(Struct):
    """Rows go left if their code is in `levels` (a category), or else is at most `cut`.

    Code 0 goes where `zero_left` says, in either case.
    """

    score: float  # of both sides; 0 if there is no split
    feature: Int32
    cut: Int32
    n_levels: Int32  # 0 for a number
    zero_left: bool
    levels: Annotated[Span[UInt16], MAX_SET_LEVELS]


class Node(Struct):
    """A node that has been evaluated, or soon will be. Only committed ones belong to the tree."""

    parent: int
    left: int  # the right child follows it; NONE until the node is expanded
    depth: int
    key: int  # a hash of the round and the path: the same however many nodes were evaluated ahead
    n_rows: int
    gain: float
    lower: float  # bounds on the step
    upper: float
    slot: int  # of its histogram in the holder's pool, or NONE
    leaf: int  # its number as a leaf of the tree, or NONE while its parent's split is not committed
    is_partitioned: bool
    n_redraws: UInt8  # each doubles the share of the features drawn


class MadeSplit(Struct):
    """A split of the finished tree, with the fields of `tree.SPLIT`."""

    leaf: Int32
    feature: Int32
    cut: Int32
    n_levels: Int32
    zero_left: bool
    gain: float


class Request(Struct):
    """Sum `node` from its rows. If there is a `sibling`, its slot holds their parent: subtract in place."""

    node: int
    sibling: int


class Growth(Struct):
    rules: Rules
    n_features: int
    usable: Span[int]  # the features that are not barred. Draws go by the place here, as if the others were absent.
    places: Span[int]  # by feature
    lookahead: int  # the most nodes to expand in one batch
    min_rows_to_keep: int  # a smaller node's children are quicker to sum than its histogram is to keep

    # Set before each tree.
    key: int
    gradient_rounders: Span[float]  # by output
    hessian_rounders: Span[float]
    round_features: Span[UInt8]

    # By node. The holder fills in the best split and its left sums, and the root's sums.
    n_nodes: int
    nodes: Span[Node]
    splits: Span[Split]
    sums: Span[Pair]  # by node, then output
    left_sums: Span[Pair]

    # The batch in hand: partition the expanded nodes, then answer the requests.
    n_expanded: int
    expanded: Span[int]
    n_requests: int
    requests: Span[Request]
    allowed: Span[UInt8]  # by request, then node or sibling, then feature
    choose_features: int  # the kernel that fills a row of `allowed`, or 0 if all of the round's are

    # Nodes with a split that is not yet committed, the best last.
    n_open: int
    open: Span[int]
    n_free_slots: int
    free_slots: Span[int]

    # The tree. Split i leaves its left rows in the same leaf and moves its right rows to leaf i + 1.
    n_splits: int
    split_nodes: Span[int]
    leaf_nodes: Span[int]
    made: Span[MadeSplit]
    n_levels: int
    levels: Span[UInt16]
    values: Span[float]  # by leaf, then output
    leaf_rows: Span[int]

    # For symmetric growth, in which the open nodes are the leaves that could still be split.
    search_level: int  # the holder's kernel that finds one split for all of them, or 0
    level: int

    keeps_root: bool  # its histogram. If not, its sums come from a feature that it may split on.
    n_redrawn: int
    redrawn: Span[int]  # nodes to search again
    reach: float  # no node is expanded ahead if more than this share of the remaining splits are queued before it
