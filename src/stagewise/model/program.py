"""Trees rewritten for prediction, so that every split is one test: `(byte & mask) > cut`, on signed bytes.

The bytes come from *views*. A view maps a feature's codes through a table. A number has a view for each
side that its gaps go to. A category has one for every seven of its splits, with a bit for each.
A *term* is one output of one tree. Terms are ordered by output and then by round, and each output's are
padded to whole groups with terms that add nothing.
"""

from collections.abc import Sequence

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.codes import BYTE_CODES
from stagewise.runtime.memory import Int8, Int32, Span, Struct, UInt8
from stagewise.trees.tree import SPLIT, Tree

GROUP = 4  # terms added to a score between loading and storing it
_SETS_PER_VIEW = 7  # the sign bit is no use to a signed comparison
_BIAS = 128


class View(Struct):
    feature: int
    table_start: int


class Step(Struct):
    view_index: Int32
    mask: Int8
    cut: Int8
    leaf: UInt8  # for replaying, which takes trees of up to 256 leaves


class Term(Struct):
    tree: int  # -1 for padding
    output: int
    first_step: int
    stop_step: int
    first_value: int


class Program(Struct):
    n_trees: int
    has_sets: bool
    init: Span[float]
    views: Span[View]  # by feature
    tables: Span[UInt8]
    steps: Span[Step]
    children: Span[Int32]  # for walking. By step, then side: a step, or the complement of a leaf.
    terms: Span[Term]
    values: Span[float]


def make_program(bins: Sequence[ColumnBins], init: np.ndarray, trees: Sequence[Tree]) -> Program:
    # Joining bytes is far quicker than joining arrays with named fields.
    splits = np.frombuffer(b"".join(tree.splits.tobytes() for tree in trees), SPLIT)
    levels = np.concatenate([np.empty(0, np.uint16), *(tree.levels for tree in trees)])
    step_starts = np.cumsum([0, *(len(tree.splits) for tree in trees)])
    steps, views, tables = _make_tests(bins, splits, levels)
    terms, values = _make_terms(trees, step_starts.tolist(), len(init))
    return Program(
        n_trees=len(trees),
        has_sets=len(levels) > 0,
        init=init,
        views=views,
        tables=tables,
        steps=steps,
        children=_find_children(splits["leaf"], step_starts),
        terms=terms,
        values=values,
    )


def _make_tests(bins: Sequence[ColumnBins], splits: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, ...]:
    features, is_set = splits["feature"].astype(np.int64), splits["n_levels"] > 0
    by_feature = np.argsort(features, kind="stable")
    turns = np.empty(len(splits), np.int64)  # how many splits on the same feature come before each
    turns[by_feature] = np.arange(len(splits)) - np.searchsorted(features[by_feature], features[by_feature])
    variants = np.where(is_set, turns // _SETS_PER_VIEW, ~splits["zero_left"])
    _, examples, view_of = np.unique(features << 32 | variants, return_index=True, return_inverse=True)

    # Two tables serve all numbers: with gaps as the lowest byte, and as the highest.
    n_codes = np.array([column.n_codes for column in bins])
    lengths = n_codes[features[examples]] * is_set[examples]
    views = np.zeros(len(examples), View.dtype)
    views["feature"] = features[examples]
    set_starts = 2 * BYTE_CODES + np.cumsum(lengths) - lengths
    views["table_start"] = np.where(is_set[examples], set_starts, variants[examples] * BYTE_CODES)
    tables = np.full(2 * BYTE_CODES + lengths.sum(), (1 << _SETS_PER_VIEW) - 1, np.uint8)
    tables[: 2 * BYTE_CODES] = (np.arange(2 * BYTE_CODES) - _BIAS) % BYTE_CODES
    tables[BYTE_CODES] = tables[BYTE_CODES - 1]

    bits, starts = (1 << turns % _SETS_PER_VIEW).astype(np.uint8), views["table_start"][view_of]
    owners, zero_left = np.repeat(np.arange(len(splits)), splits["n_levels"]), is_set & splits["zero_left"]
    np.bitwise_and.at(tables, starts[owners] + levels, ~bits[owners])
    np.bitwise_and.at(tables, starts[zero_left], ~bits[zero_left])

    steps = np.zeros(len(splits), Step.dtype)
    steps["view_index"], steps["leaf"] = view_of, splits["leaf"]
    steps["mask"] = np.where(is_set, bits.astype(np.int8), -1)
    steps["cut"] = np.where(is_set, 0, splits["cut"] - _BIAS)
    return steps, views, tables


def _find_children(split_leaves: np.ndarray, step_starts: np.ndarray) -> np.ndarray:
    """A side of a split leads to the next split of the leaf that it holds, or else to that leaf."""
    n_steps, sizes = len(split_leaves), np.diff(step_starts)
    own_leaves = np.arange(n_steps) - np.repeat(step_starts[:-1], sizes) + 1
    sides = np.stack([split_leaves, own_leaves], axis=1).ravel()
    leaves = sides + np.repeat(step_starts[:-1] + np.arange(len(sizes)), 2 * sizes)  # numbered across trees
    order = np.argsort(leaves, kind="stable")
    is_split_again = leaves[order[:-1]] == leaves[order[1:]]
    children = (~sides).astype(np.int32)
    children[order[:-1][is_split_again]] = order[1:][is_split_again] // 2
    return children


def _make_terms(trees: Sequence[Tree], step_starts: list[int], n_outputs: int) -> tuple[np.ndarray, np.ndarray]:
    values, n_values = [np.array([-0.0])], 1  # adding -0.0 changes no bit
    by_output: list[list[tuple[int, ...]]] = [[] for _ in range(n_outputs)]
    for index, tree in enumerate(trees):
        for output, leaf_values in enumerate(tree.values.T, tree.first_output):
            by_output[output].append((index, output, step_starts[index], step_starts[index + 1], n_values))
            values.append(leaf_values)
            n_values += len(leaf_values)
    terms: list[tuple[int, ...]] = []
    for output, own in enumerate(by_output):
        terms += own + [(-1, output, 0, 0, 0)] * (-len(own) % GROUP)
    return np.array(terms, Term.dtype), np.concatenate(values)
