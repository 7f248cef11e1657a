"""Trees as a few arrays, and back with every index checked."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from stagewise.data import limits
from stagewise.data.binning import MAX_CATEGORY_CODES, ColumnBins
from stagewise.model.file.envelope import read_fields, require
from stagewise.trees.tree import SPLIT, Tree, join_splits

_MOST_SPLITS = 2**30  # the predictor numbers their sides with int32
_LARGEST_GAIN = 1e298  # so that their sum is finite; only a fit that has diverged comes near it
_SPLIT_COUNTS = ("leaf", "feature", "cut", "n_levels", "zero_left")
_TREE_FIELDS = ("outputs_per_tree", "n_splits", *_SPLIT_COUNTS, "gain", "levels", "values", "leaf_rows")


def narrow(counts: Any) -> np.ndarray:
    return np.asarray(counts, np.min_scalar_type(int(np.max(counts, initial=0))))


def join(arrays: Iterable[np.ndarray], dtype: Any) -> np.ndarray:
    return np.concatenate([np.empty(0, dtype), *arrays], axis=None, dtype=dtype)


def cut_up(array: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    return [array[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]


def read_counts(stored: Any, name: str, length: Any, highest: Any) -> np.ndarray:
    """Whole numbers from 0 to `highest`, which may be one for each."""
    require(isinstance(stored, np.ndarray) and stored.dtype.kind == "u", f"{name} does not hold whole numbers")
    require(length in (None, len(stored)), f"{name} has the wrong length")
    require((stored <= highest).all(), f"{name} is out of range")
    return stored.astype(np.int64)


def read_floats(stored: Any, name: str, length: Any) -> np.ndarray:
    require(isinstance(stored, np.ndarray) and stored.dtype == np.float64, f"{name} does not hold float64")
    require(len(stored) == length, f"{name} has the wrong length")
    require(not np.isnan(stored).any(), f"{name} holds NaN")
    return stored


def trees_to_stored(trees: Sequence[Tree]) -> dict[str, Any]:
    splits = join_splits(trees)
    return {
        "outputs_per_tree": trees[0].values.shape[1],
        "n_splits": narrow([len(tree.splits) for tree in trees]),
        **{name: narrow(splits[name]) for name in _SPLIT_COUNTS},
        "gain": np.minimum(splits["gain"], _LARGEST_GAIN),
        "levels": narrow(join((tree.levels for tree in trees), np.uint16)),
        "values": join((tree.values for tree in trees), np.float64),
        "leaf_rows": narrow(join((tree.leaf_rows for tree in trees), np.int64)),
    }


def rounds_from_stored(stored: Any, bins: Sequence[ColumnBins], init: np.ndarray) -> tuple[tuple[Tree, ...], ...]:
    width, n_splits, *_, levels, values, leaf_rows = read_fields(stored, _TREE_FIELDS)
    require(type(width) is int and width > 0 and len(init) % width == 0, "the trees do not share out the outputs")
    n_splits, per_round = read_counts(n_splits, "n_splits", None, _MOST_SPLITS), len(init) // width
    require(len(n_splits) and len(n_splits) % per_round == 0, "the trees do not make whole rounds")
    require(n_splits.sum() <= _MOST_SPLITS, "it has too many splits")

    # These lengths come first: they show that the file is as large as the arrays that are made from `n_splits`.
    n_leaves = n_splits + 1
    leaf_rows = read_counts(leaf_rows, "leaf_rows", n_leaves.sum(), limits.MAX_ROWS)
    values = read_floats(values, "values", len(leaf_rows) * width).reshape(-1, width)
    with np.errstate(over="ignore"):
        require(np.isfinite(np.abs(values).sum() + np.abs(init).sum()), "its scores are not finite")

    n_codes = np.array([column.n_codes for column in bins])
    splits = _splits_from_stored(stored, n_splits, n_codes, np.array([column.is_category for column in bins]))
    n_levels_before = np.cumsum(np.append(0, splits["n_levels"]))
    require(len(levels) == n_levels_before[-1], "levels has the wrong length")
    levels = read_counts(levels, "levels", None, np.repeat(n_codes[splits["feature"]] - 1, splits["n_levels"]))
    n_levels = np.diff(n_levels_before[np.cumsum(n_splits)], prepend=0)
    parts = cut_up(splits, n_splits), cut_up(levels.astype(np.uint16), n_levels), cut_up(values, n_leaves)
    first_outputs = list(range(0, len(init), width)) * (len(n_splits) // per_round)
    trees = tuple(map(Tree, *parts, cut_up(leaf_rows, n_leaves), first_outputs))
    return tuple(trees[first : first + per_round] for first in range(0, len(trees), per_round))


def _splits_from_stored(stored: Any, n_splits: np.ndarray, n_codes: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    splits = np.zeros(n_splits.sum(), SPLIT)

    def read(name: str, highest: Any) -> np.ndarray:
        splits[name] = counts = read_counts(stored[name], name, len(splits), highest)
        return counts

    read("leaf", np.arange(len(splits)) - np.repeat(np.cumsum(n_splits) - n_splits, n_splits))  # it exists already
    features = read("feature", len(n_codes) - 1)
    is_set = is_category[features]
    read("cut", np.where(is_set, MAX_CATEGORY_CODES, n_codes[features] - 2))
    require(((read("n_levels", n_codes[features]) > 0) == is_set).all(), "a split does not suit its column's kind")
    read("zero_left", 1)
    splits["gain"] = read_floats(stored["gain"], "gain", len(splits))
    require(((splits["gain"] >= 0) & (splits["gain"] <= _LARGEST_GAIN)).all(), "gain is out of range")
    return splits
