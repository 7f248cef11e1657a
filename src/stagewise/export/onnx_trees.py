"""Raw scores from the `TreeEnsemble` operator, the only one of ONNX's that has sets and a float64 result."""

from collections.abc import Sequence

import numpy as np

from stagewise.export.nodes import Nodes
from stagewise.export.onnx_features import FIRST_MEMBER, Features, make_features
from stagewise.export.onnx_graph import Value
from stagewise.export.onnx_inputs import Inputs
from stagewise.model.model import Model
from stagewise.trees.tree import Tree

_AT_MOST, _MEMBER = 0, 6  # the operator's modes
_GATHERED_VALUES = 512  # for each row at a time


def make_scores(model: Model, inputs: Inputs, in_order: bool) -> Value:
    """Rows x outputs. A runtime adds trees up in any order, unless `in_order` asks for ours, and so for our bits."""
    constant, n_outputs = model.init.astype(np.float64), len(model.init)
    narrow: list[Tree] = []
    gathered: list[Tree] = []
    for tree in model.trees:
        if not len(tree.splits) and not (in_order and gathered):
            constant += _for_all_outputs(tree, n_outputs)[0]
        else:
            (gathered if in_order or tree.values.shape[1] > 1 else narrow).append(tree)
    scores = inputs.graph.apply("Expand", constant, inputs.n_rows().apply("Concat", [n_outputs], axis=0))
    if not narrow and not gathered:
        return scores
    features = make_features(model, inputs)
    if narrow:
        values = np.concatenate([tree.values[:, 0] for tree in narrow])
        scores += _add_up(features, narrow, values, [tree.first_output for tree in narrow], n_outputs)
    n_at_once = max(_GATHERED_VALUES // n_outputs, 1)
    for start in range(0, len(gathered), n_at_once):
        scores = _add_in_order(scores, features, gathered[start : start + n_at_once], n_outputs)
    return scores


def _for_all_outputs(tree: Tree, n_outputs: int) -> np.ndarray:
    values = np.zeros((len(tree.values), n_outputs))
    values[:, tree.first_output : tree.first_output + tree.values.shape[1]] = tree.values
    return values


def _add_in_order(scores: Value, features: Features, trees: Sequence[Tree], n_outputs: int) -> Value:
    """The operator's leaf holds one number. Rather than copy a tree for each output, that is a row of a table."""
    table = np.concatenate([_for_all_outputs(tree, n_outputs) for tree in trees])
    places = [place for place, tree in enumerate(trees) if len(tree.splits)]
    if not places:
        return sum(table, start=scores)
    sizes = np.array([len(tree.values) for tree in trees])
    numbers = np.concatenate([np.arange(float(size)) for size in sizes[places]])
    leaves = _add_up(features, [trees[place] for place in places], numbers, places, len(trees))
    values = (leaves + (np.cumsum(sizes) - sizes).astype(np.float64)).cast(np.int64).look_up(table)
    running = scores.apply("Unsqueeze", [1]).apply("Concat", values, axis=1).apply("CumSum", 1)
    return running.apply("Gather", -1, axis=1)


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
