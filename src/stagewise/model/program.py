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
from stagewise.runtime.intrinsics import choose
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.memory import Int8, Int32, Span, Struct, UInt8, UInt16
from stagewise.trees.tree import Tree, join_splits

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
    has_sets: bool
    width: int  # the outputs, if every tree has them all and so one visit to a tree serves them; otherwise 1
    init: Span[float]
    views: Span[View]  # by feature
    tables: Span[UInt8]
    steps: Span[Step]
    children: Span[Int32]  # for walking. By step, then side: a step, or the complement of a leaf.
    terms: Span[Term]
    values: Span[float]


@inline
def fill_view(program: Program, view: View, codes: Span[UInt16], own: Span[Int8]) -> None:
    table = program.tables[view.table_start :]
    if view.table_start < 2 * BYTE_CODES:  # what a number's table holds, in a form that is vectorised
        for_gaps = table[0]
        for row in range(len(codes)):
            own[row] = choose(codes[row] == 0, for_gaps, codes[row] - _BIAS)
    else:
        for row in range(len(codes)):
            own[row] = table[codes[row]]


def make_program(bins: Sequence[ColumnBins], init: np.ndarray, trees: Sequence[Tree]) -> Program:
    splits = join_splits(trees)
    levels = np.concatenate([np.empty(0, np.uint16), *(tree.levels for tree in trees)])
    step_starts = np.cumsum([0, *(len(tree.splits) for tree in trees)])
    steps, views, tables = _make_tests(bins, splits, levels)
    terms, values = _make_terms(trees, step_starts, len(init))
    return Program(
        has_sets=len(levels) > 0,
        width=len(init) if all(tree.values.shape[1] == len(init) for tree in trees) else 1,
        init=init,
        views=views,
        tables=tables,
        steps=steps,
        children=find_children(splits["leaf"], step_starts),
        terms=terms,
        values=values,
    )


def _make_tests(bins: Sequence[ColumnBins], splits: np.ndarray, levels: np.ndarray) -> tuple[np.ndarray, ...]:
    features, is_set = splits["feature"].astype(np.int64), splits["n_levels"] > 0
    sets = np.flatnonzero(is_set)
    by_feature = np.argsort(features[sets], kind="stable")
    turns, ordered = np.empty(len(sets), np.int64), features[sets[by_feature]]
    turns[by_feature] = np.arange(len(sets)) - np.searchsorted(ordered, ordered)  # earlier sets of the same feature
    variants = (~splits["zero_left"]).astype(np.int64)
    variants[sets] = turns // _SETS_PER_VIEW

    # A forest has millions of splits, so views are numbered without sorting them.
    n_variants = 2 + np.bincount(ordered, minlength=len(bins)) // _SETS_PER_VIEW
    keys, examples = (np.cumsum(n_variants) - n_variants)[features] + variants, np.full(n_variants.sum(), -1)
    examples[keys] = np.arange(len(splits))
    view_of, examples = (np.cumsum(examples >= 0) - 1)[keys], examples[examples >= 0]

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

    bits, starts = (1 << turns % _SETS_PER_VIEW).astype(np.uint8), views["table_start"][view_of[sets]]
    owners, zero_left = np.repeat(np.arange(len(sets)), splits["n_levels"][sets]), splits["zero_left"][sets]
    np.bitwise_and.at(tables, starts[owners] + levels, ~bits[owners])
    np.bitwise_and.at(tables, starts[zero_left], ~bits[zero_left])

    steps = np.zeros(len(splits), Step.dtype)
    steps["view_index"], steps["leaf"] = view_of, splits["leaf"]
    steps["mask"], steps["cut"] = -1, splits["cut"] - _BIAS
    steps["mask"][sets], steps["cut"][sets] = bits, 0
    return steps, views, tables


class _Linking(Struct):
    split_leaves: Span[Int32]
    step_starts: Span[int]
    children: Span[Int32]
    holders: Span[int]  # by leaf of the tree in hand: the side that leads to it


@kernel
def _link_children(job: _Linking) -> None:
    for tree in range(len(job.step_starts) - 1):
        first = job.step_starts[tree]
        for step in range(first, job.step_starts[tree + 1]):
            leaf, new_leaf = job.split_leaves[step], step - first + 1
            if step > first:
                job.children[job.holders[leaf]] = step
            job.children[2 * step], job.children[2 * step + 1] = ~leaf, ~new_leaf
            job.holders[leaf], job.holders[new_leaf] = 2 * step, 2 * step + 1


def find_children(split_leaves: np.ndarray, step_starts: np.ndarray) -> np.ndarray:
    """A side of a split leads to the next split of the leaf that it holds, or else to that leaf."""
    linking = _Linking(
        split_leaves=np.ascontiguousarray(split_leaves, np.int32),
        step_starts=np.ascontiguousarray(step_starts, np.int64),
        children=(children := np.empty(2 * len(split_leaves), np.int32)),
        holders=np.empty(np.diff(step_starts).max(initial=0) + 1, np.int64),
    )
    _link_children.call(linking.address)
    return children


def _make_terms(trees: Sequence[Tree], step_starts: np.ndarray, n_outputs: int) -> tuple[np.ndarray, np.ndarray]:
    n_leaves, widths = np.array([tree.values.shape for tree in trees], np.int64).reshape(-1, 2).T
    owners = np.repeat(np.arange(len(trees)), widths)
    outputs = (np.array([tree.first_output for tree in trees], np.int64) - np.cumsum(widths) + widths)[owners]
    outputs += np.arange(len(owners))
    n_padding = -np.bincount(outputs, minlength=n_outputs) % GROUP
    terms = np.zeros(len(owners) + n_padding.sum(), Term.dtype)
    real, padding = terms[: len(owners)], terms[len(owners) :]
    real["tree"], real["output"], real["first_value"] = (
        owners,
        outputs,
        1 + np.cumsum(n_leaves[owners]) - n_leaves[owners],
    )
    real["first_step"], real["stop_step"] = step_starts[owners], step_starts[owners + 1]
    padding["tree"], padding["output"] = -1, np.repeat(np.arange(n_outputs), n_padding)
    values = np.concatenate([[-0.0], *(tree.values.T for tree in trees)], axis=None)  # adding -0.0 changes no bit
    return terms.take(np.argsort(terms["output"], kind="stable")), values
