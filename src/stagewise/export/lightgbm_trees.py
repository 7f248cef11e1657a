"""The trees of LightGBM's text. Each has one output, and they take the outputs in turn."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, pairwise, zip_longest

import numpy as np

from stagewise.data.table import FIRST_LABEL, MISSING, UNSEEN
from stagewise.export.nodes import Nodes
from stagewise.model.model import Model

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
    starts, splits = nodes.starts.tolist(), nodes.splits
    children = nodes.children - np.repeat(nodes.starts[:-1], np.diff(starts))[:, None] * (nodes.children >= 0)
    sets, is_swapped = _make_sets(nodes, codes)
    left, right = np.where(is_swapped[:, None], children[:, ::-1], children).T
    is_set, gains = splits["n_levels"] > 0, np.minimum(splits["gain"], _MOST_GAIN).tolist()
    tests = {
        "split_feature": _spell(splits["feature"]),
        "split_gain": [f"{gain:.7g}" for gain in gains],
        "threshold": _spell(nodes.thresholds),
        "decision_type": _spell(_NAN_IS_MISSING + _IS_CATEGORY * is_set + _GAPS_GO_LEFT * nodes.gaps_go_first),
        "left_child": _spell(left),
        "right_child": _spell(right),
    }
    for tree, (start, stop) in zip(model.trees, pairwise(starts), strict=True):
        head = _write_tests({key: texts[start:stop] for key, texts in tests.items()}, sets[start:stop])
        sides, leaf_rows = children[start:stop].tolist(), tree.leaf_rows.tolist()
        rows = _sum_below(sides, leaf_rows)
        in_leaves, in_nodes = list(map(str, leaf_rows)), list(map(str, rows))
        covers = _write_lines(
            leaf_weight=in_leaves, leaf_count=in_leaves, internal_weight=in_nodes, internal_count=in_nodes
        )
        for output, values in enumerate(tree.values.T, tree.first_output):
            values = values if by_output[output] else init[output] + values
            sums = _sum_below(sides, (values * tree.leaf_rows).tolist())
            means = [repr(total / (count or 1)) for total, count in zip(sums, rows, strict=True)]
            own = _write_lines(leaf_value=map(repr, values.tolist()), internal_value=means)
            by_output[output].append(_join(head, own, covers))
    for output, trees in enumerate(by_output):
        if not trees:
            trees.append(_write_constant(init[output]))
    return chain.from_iterable(zip_longest(*by_output, fillvalue=_write_constant(0.0)))


def _spell(numbers: np.ndarray) -> list[str]:
    """For numbers that repeat. `repr` gives the shortest digits that read back as the same float."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array(list(map(repr, distinct.tolist())), object)[places].tolist()


def _write_lines(**fields: Iterable[str]) -> str:
    return "".join([f"{key}={' '.join(texts)}\n" for key, texts in fields.items()])


def _join(*parts: str) -> str:
    return "".join(parts) + "is_linear=0\nshrinkage=1\n"


def _write_constant(value: float) -> str:
    empty = dict.fromkeys(["split_feature", "threshold", "decision_type", "left_child", "right_child"], ())
    return _join(_write_lines(num_leaves=["1"], num_cat=["0"], **empty, leaf_value=[repr(value)], leaf_count=["1"]))


def _sum_below(children: list[list[int]], by_leaf: list[float]) -> list[float]:
    """For each node, the sum over its leaves. A child comes after its parent."""
    sums = [0] * len(children) + by_leaf[::-1]  # so that the complement of a leaf's number finds it
    for node in reversed(range(len(children))):
        left, right = children[node]
        sums[node] = sums[left] + sums[right]
    return sums[: len(children)]


def _write_tests(tests: dict[str, list[str]], sets: list[list[str]]) -> str:
    """Of one tree. A category split's threshold is the number of its set."""
    nodes, words = [node for node, own in enumerate(sets) if own], list(filter(None, sets))
    for number, node in enumerate(nodes):
        tests["threshold"][node] = str(number)
    text = _write_lines(num_leaves=[str(len(sets) + 1)], num_cat=[str(len(nodes))], **tests)
    if nodes:
        boundaries = map(str, accumulate(map(len, words), initial=0))
        text += _write_lines(cat_boundaries=boundaries, cat_threshold=chain.from_iterable(words))
    return text


def _make_sets(nodes: Nodes, codes: dict[int, np.ndarray]) -> tuple[list[list[str]], np.ndarray]:
    """Words with a bit for each label that goes left, by split (none for a number); and which splits change sides.

    LightGBM sends a missing label right whatever the node says. Where ours goes left, the children change places.
    """
    sets: list[list[str]] = [[]] * len(nodes.splits)
    is_swapped, stop, places = np.zeros(len(sets), bool), 0, np.flatnonzero(nodes.splits["n_levels"])
    described = nodes.splits[places][["feature", "n_levels", "zero_left"]].tolist()
    for node, (feature, n_levels, zero_left) in zip(places.tolist(), described, strict=True):
        start, stop = stop, stop + n_levels
        by_code = np.zeros(len(codes[feature]) + 1, bool)
        by_code[0] = zero_left
        by_code[nodes.levels[start:stop]] = True
        goes_left = by_code[codes[feature]]
        is_swapped[node] = goes_left[-1]
        packed = np.packbits(goes_left != goes_left[-1], bitorder="little").tobytes().rstrip(b"\0") or b"\0"
        sets[node] = list(map(str, np.frombuffer(packed + bytes(-len(packed) % (_WORD_BITS // 8)), "<u4").tolist()))
    return sets, is_swapped
