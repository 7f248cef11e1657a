"""Raw scores from the `TreeEnsemble` operator, the only one of ONNX's that has sets and a float64 result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from stagewise.export.nodes import Nodes
from stagewise.export.onnx_features import FIRST_MEMBER, Features, make_features
from stagewise.export.onnx_graph import Value
from stagewise.export.onnx_inputs import Inputs
from stagewise.model.model import Model
from stagewise.trees.tree import Tree

_AT_MOST, _MEMBER = 0, 6  # the operator's modes
_GATHERED_VALUES = 512  # for each row at a time, from leaves that hold several


def make_scores(model: Model, inputs: Inputs) -> Value:
    """Rows x outputs."""
    constant, n_outputs = model.init.astype(np.float64), len(model.init)
    by_outputs: dict[tuple[int, int], list[Tree]] = defaultdict(list)
    narrow: list[Tree] = []
    for tree in model.trees:
        width = tree.values.shape[1]
        if not len(tree.splits):
            constant[tree.first_output : tree.first_output + width] += tree.values[0]
        else:
            (narrow if width == 1 else by_outputs[tree.first_output, width]).append(tree)
    if not narrow and not by_outputs:
        return inputs.graph.apply("Expand", constant, inputs.n_rows().apply("Concat", [n_outputs], axis=0))
    features, sums = make_features(model, inputs), []
    if narrow:
        values = np.concatenate([tree.values[:, 0] for tree in narrow])
        sums.append(_add_up(features, narrow, values, [tree.first_output for tree in narrow], n_outputs))
    for (first, width), trees in by_outputs.items():
        for some in _sum_vectors(features, trees, width):
            sums.append(some if width == n_outputs else some.apply("Pad", [0, first, 0, n_outputs - first - width]))
    return sum(sums[1:], start=sums[0]) + constant


def _sum_vectors(features: Features, trees: Sequence[Tree], width: int) -> Iterator[Value]:
    """The operator's leaf holds one number. Rather than copy a tree for each output, that is a row of a table."""
    n_at_once = max(_GATHERED_VALUES // width, 1)
    for start in range(0, len(trees), n_at_once):
        some = trees[start : start + n_at_once]
        table = np.concatenate([tree.values for tree in some])
        leaves = _add_up(features, some, np.arange(float(len(table))), range(len(some)), len(some))
        yield leaves.cast(np.int64).look_up(table).apply("ReduceSum", [1], keepdims=0)


def _add_up(
    features: Features, trees: Sequence[Tree], leaf_values: np.ndarray, targets: Sequence[int], n_targets: int
) -> Value:
    """Each tree adds the value of its leaf to its target."""
    nodes = features.thresholds.link(trees)
    sizes, is_leaf, is_set = np.diff(nodes.starts), nodes.children < 0, nodes.splits["n_levels"] > 0
    first_leaves = np.repeat(nodes.starts[:-1] + np.arange(len(trees)), sizes)
    children = np.where(is_leaf, ~nodes.children + first_leaves[:, None], nodes.children)
    leaf_targets = np.repeat(np.array(targets, np.int64), sizes + 1)
    # ONNX Runtime 1.23 takes a root for a leaf if its child node and its child leaf have the same number. A copy of
    # that leaf, after all the others, has a higher number than any node.
    roots = nodes.starts[:-1]
    misread = roots[children[roots, 0] == children[roots, 1]]
    leaves = np.append(np.arange(len(leaf_values)), children[misread, 0])
    children[misread, is_leaf[misread].argmax(axis=1)] = np.arange(len(leaf_values), len(leaves))
    return features.matrix.graph.apply_ml(
        "TreeEnsemble",
        features.matrix,
        n_targets=n_targets,
        tree_roots=roots,
        nodes_featureids=features.places[nodes.splits["feature"]],
        nodes_modes=np.where(is_set, _MEMBER, _AT_MOST).astype(np.uint8),
        nodes_splits=nodes.thresholds,
        nodes_missing_value_tracks_true=nodes.gaps_go_first.astype(np.int64),
        nodes_truenodeids=children[:, 0],
        nodes_trueleafs=is_leaf[:, 0].astype(np.int64),
        nodes_falsenodeids=children[:, 1],
        nodes_falseleafs=is_leaf[:, 1].astype(np.int64),
        leaf_targetids=leaf_targets[leaves],
        leaf_weights=leaf_values[leaves],
        **({"membership_values": _list_members(nodes)} if is_set.any() else {}),
    )


def _list_members(nodes: Nodes) -> np.ndarray:
    """Each set's levels, then code 0 if it goes left, then a NaN."""
    sets = nodes.splits[nodes.splits["n_levels"] > 0]
    ends = np.cumsum(sets["n_levels"])
    places = np.concatenate([ends[sets["zero_left"]], ends])
    inserted = np.repeat([0.0, np.nan], [len(places) - len(ends), len(ends)])
    return np.insert(nodes.levels.astype(np.float64), places, inserted) + FIRST_MEMBER
