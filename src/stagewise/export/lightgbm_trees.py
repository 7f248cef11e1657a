"""The trees of LightGBM's text. Each has one output, and they take the outputs in turn."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, zip_longest

import numpy as np

from stagewise.data.table import FIRST_LABEL, MISSING, UNSEEN
from stagewise.export.nodes import Nodes
from stagewise.model.model import Model
from stagewise.trees.tree import Tree

_IS_CATEGORY, _GAPS_GO_LEFT, _NAN_IS_MISSING = 1, 2, 8  # the bits of a decision_type
_WORD_BITS = 32
_MOST_GAIN = float(np.finfo(np.float32).max)


def write_trees(model: Model, nodes: Nodes) -> Iterator[str]:
    """As in LightGBM's own models, the first tree of each output holds its start score too."""
    init = model.init.tolist()
    by_output: list[list[str]] = [[] for _ in init]
    # LightGBM's code is a label's position, and the one after the last stands for an unseen label.
    codes = {
        index: bins.table[[*range(FIRST_LABEL, len(bins.table)), UNSEEN, MISSING]].astype(np.intp)
        for index, bins in enumerate(model.bins)
        if bins.is_category
    }
    for tree, start in zip(model.trees, nodes.starts.tolist(), strict=False):
        own = slice(start, start + len(tree.splits))
        children = nodes.children[own] - start * (nodes.children[own] >= 0)
        tests = _write_tests(tree, children, nodes.thresholds[own], nodes.gaps_go_first[own], codes)
        sides = children.tolist()
        rows = _sum_below(sides, tree.leaf_rows.tolist())
        covers = _write_lines(leaf_weight=tree.leaf_rows, leaf_count=tree.leaf_rows)
        covers += _write_lines(internal_weight=rows, internal_count=rows)
        for output, values in enumerate(tree.values.T, tree.first_output):
            values = values if by_output[output] else init[output] + values
            means = _sum_below(sides, (values * tree.leaf_rows).tolist()) / np.maximum(rows, 1)
            by_output[output].append(_join(tests, _write_lines(leaf_value=values, internal_value=means), covers))
    for output, trees in enumerate(by_output):
        if not trees:
            trees.append(_write_constant(init[output]))
    return chain.from_iterable(zip_longest(*by_output, fillvalue=_write_constant(0.0)))


def _write_lines(**fields: np.ndarray | Iterable[float]) -> str:
    """`repr` gives the shortest digits that read back as the same float."""
    listed = {key: each.tolist() if isinstance(each, np.ndarray) else each for key, each in fields.items()}
    return "".join(f"{key}={' '.join(map(repr, each))}\n" for key, each in listed.items())


def _join(*parts: str) -> str:
    return "".join(parts) + "is_linear=0\nshrinkage=1\n"


def _write_constant(value: float) -> str:
    empty = dict.fromkeys(["split_feature", "threshold", "decision_type", "left_child", "right_child"], ())
    return _join(_write_lines(num_leaves=[1], num_cat=[0], **empty, leaf_value=[value], leaf_count=[1]))


def _sum_below(children: list[list[int]], by_leaf: list[float]) -> np.ndarray:
    """For each node, the sum over its leaves. A child comes after its parent."""
    sums = [0] * len(children) + by_leaf[::-1]  # so that the complement of a leaf's number finds it
    for node in reversed(range(len(children))):
        left, right = children[node]
        sums[node] = sums[left] + sums[right]
    return np.array(sums[: len(children)])


def _write_tests(
    tree: Tree, children: np.ndarray, thresholds: np.ndarray, gaps_go_left: np.ndarray, codes: dict[int, np.ndarray]
) -> str:
    splits, is_set = tree.splits, tree.splits["n_levels"] > 0
    sets, is_swapped = _make_sets(tree, codes)
    sides = np.where(is_swapped[:, None], children[:, ::-1], children)
    written = thresholds.astype(object)
    written[is_set] = range(len(sets))
    text = _write_lines(
        num_leaves=[len(tree.values)],
        num_cat=[len(sets)],
        split_feature=splits["feature"],
        split_gain=(float(f"{gain:.7g}") for gain in np.minimum(splits["gain"], _MOST_GAIN).tolist()),
        threshold=written,
        decision_type=_NAN_IS_MISSING + _IS_CATEGORY * is_set + _GAPS_GO_LEFT * gaps_go_left,
        left_child=sides[:, 0],
        right_child=sides[:, 1],
    )
    if sets:
        text += _write_lines(cat_boundaries=accumulate(map(len, sets), initial=0), cat_threshold=np.concatenate(sets))
    return text


def _make_sets(tree: Tree, codes: dict[int, np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """Words with a bit for each label that goes left, for each category split; and which splits change sides.

    LightGBM sends a missing label right whatever the node says. Where ours goes left, the children change places.
    """
    sets, is_swapped, stop = [], np.zeros(len(tree.splits), bool), 0
    for node, (feature, n_levels, zero_left) in enumerate(tree.splits[["feature", "n_levels", "zero_left"]].tolist()):
        if not n_levels:
            continue
        start, stop = stop, stop + n_levels
        by_code = np.zeros(len(codes[feature]) + 1, bool)
        by_code[0] = zero_left
        by_code[tree.levels[start:stop]] = True
        goes_left = by_code[codes[feature]]
        is_swapped[node] = goes_left[-1]
        packed = np.packbits(goes_left != goes_left[-1], bitorder="little").tobytes().rstrip(b"\0") or b"\0"
        sets.append(np.frombuffer(packed + bytes(-len(packed) % (_WORD_BITS // 8)), "<u4"))
    return sets, is_swapped
