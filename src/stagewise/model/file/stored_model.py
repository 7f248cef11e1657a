"""A model as a few arrays, and back.

The compiled predictor checks no index, so everything that it relies on is checked here.
"""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any

import numpy as np

from stagewise.data import limits
from stagewise.data.binning import MAX_BINS, MAX_CATEGORY_CODES, ColumnBins
from stagewise.data.roles import ROLES
from stagewise.data.schema import Schema
from stagewise.data.table import FIRST_LABEL
from stagewise.losses import Loss
from stagewise.model.borrowed import InitEstimator
from stagewise.model.dropout import Drop, final_weights
from stagewise.model.file.envelope import pack, read_fields, reporting_damage, require, require_known, unpack
from stagewise.model.file.stored_blend import blend_from_stored, blend_to_stored
from stagewise.model.file.stored_features import count_derived, derived_from_stored, derived_to_stored
from stagewise.model.model import Model
from stagewise.trees.tree import SPLIT, Tree

_MOST_SPLITS = 2**30  # the predictor numbers their sides with int32
_LARGEST_GAIN = 1e298  # so that their sum is finite; only a fit that has diverged comes near it
_SPLIT_COUNTS = ("leaf", "feature", "cut", "n_levels", "zero_left")
_MODEL_FIELDS = ("schema", "bins", "members", "derived", "blend")
_TREE_FIELDS = ("outputs_per_tree", "n_splits", *_SPLIT_COUNTS, "gain", "levels", "values", "leaf_rows")


def model_to_stored(model: Model) -> dict[str, Any]:
    """All but the loss, which may be the user's own."""
    if model.learners or model.init_estimator:
        what = "a base_learner" if model.learners else "an estimator as init"
        raise TypeError(f"A model file holds no code, so it cannot hold {what}. Use pickle or joblib.dump instead.")
    member = {"init": model.init, "trees": _trees_to_stored(model.trees)}
    member |= {"drops": _drops_to_stored(model.drops)} if model.drops else {}
    stored = {"schema": model.schema.to_dict(), "bins": _bins_to_stored(model.bins), "members": [member]}
    stored |= {"blend": blend_to_stored(model.blend)} if model.blend else {}
    return stored | ({"derived": derived_to_stored(model.derived)} if model.derived else {})


def model_from_stored(stored: Any, loss: Any) -> Model:
    stored = {"derived": derived_to_stored(()), "blend": None} | stored
    stored_schema, stored_bins, members, derived, blend = read_fields(stored, _MODEL_FIELDS)
    require(isinstance(members, list) and members, "it has no members")
    require_known(len(members) == 1, "a model of several members")
    init, stored_trees, drops = read_fields({"drops": None} | members[0], ["init", "trees", "drops"])
    require(isinstance(loss, Loss) and isinstance(loss.n_outputs, int | np.integer), "it has no loss")
    require(loss.n_outputs <= limits.MAX_CLASSES, "it has too many outputs")
    roles = stored_schema.get("roles")
    require_known(not isinstance(roles, dict) or roles.keys() <= ROLES.keys(), f"the column roles {roles}")
    schema = Schema.from_dict(stored_schema)
    bins, init = _bins_from_stored(stored_bins, schema, count_derived(derived)), _floats(init, "init", loss.n_outputs)
    rounds = _rounds_from_stored(stored_trees, bins, init)
    require(len(init) == 1 or "offset" not in dict(schema.roles), "several outputs have one offset")
    drops = () if drops is None else _drops_from_stored(drops, rounds)
    if blend is not None:
        require(not drops, "a blend has dropped rounds")
        blend = blend_from_stored(blend, len(rounds))
        rounds = blend.regroup(rounds)
    return Model(schema, bins, loss, init, rounds, derived_from_stored(derived, bins), drops, blend=blend)


def reduce_model(model: Model) -> tuple[Any, ...]:
    if model.learners:
        return Model, tuple(getattr(model, each.name) for each in fields(model))
    content = pack(model_to_stored(replace(model, init_estimator=None)))
    return unpickle_model, (content, model.loss, *([model.init_estimator] if model.init_estimator else []))


def unpickle_model(content: bytes, loss: Loss, init_estimator: InitEstimator | None = None) -> Model:
    """Users' pickles name this function, so it must stay where it is."""
    with reporting_damage():
        return replace(model_from_stored(unpack(content), loss), init_estimator=init_estimator)


def _narrow(counts: Any) -> np.ndarray:
    return np.asarray(counts, np.min_scalar_type(int(np.max(counts, initial=0))))


def _join(arrays: Iterable[np.ndarray], dtype: Any) -> np.ndarray:
    # Joining bytes is far quicker than joining arrays with named fields.
    return np.frombuffer(b"".join(array.astype(dtype, copy=False).tobytes() for array in arrays), dtype)


def _cut(array: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    return [array[start:stop] for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]


def _counts(stored: Any, name: str, length: Any, highest: Any) -> np.ndarray:
    """Whole numbers from 0 to `highest`, which may be one for each."""
    require(isinstance(stored, np.ndarray) and stored.dtype.kind == "u", f"{name} does not hold whole numbers")
    require(length in (None, len(stored)), f"{name} has the wrong length")
    require((stored <= highest).all(), f"{name} is out of range")
    return stored.astype(np.int64)


def _floats(stored: Any, name: str, length: Any) -> np.ndarray:
    require(isinstance(stored, np.ndarray) and stored.dtype == np.float64, f"{name} does not hold float64")
    require(len(stored) == length, f"{name} has the wrong length")
    require(not np.isnan(stored).any(), f"{name} holds NaN")
    return stored


def _bins_to_stored(bins: Sequence[ColumnBins]) -> dict[str, np.ndarray]:
    edges = [column.table for column in bins if not column.is_category]
    return {
        "n_edges": _narrow(list(map(len, edges))),
        "edges": _join(edges, np.float64),
        "level_codes": _narrow(_join((column.table for column in bins if column.is_category), np.uint16)),
    }


def _bins_from_stored(stored: Any, schema: Schema, n_derived: int) -> tuple[ColumnBins, ...]:
    n_edges, edges, codes = read_fields(stored, ["n_edges", "edges", "level_codes"])
    n_levels = np.array([len(column.labels) + FIRST_LABEL for column in schema if column.is_category], np.int64)
    n_edges = _counts(n_edges, "n_edges", len(schema) + n_derived - len(n_levels), MAX_BINS - 1)
    edges, owners = _floats(edges, "edges", n_edges.sum()), np.repeat(np.arange(len(n_edges)), n_edges)
    require(((edges[:-1] < edges[1:]) | (owners[:-1] < owners[1:])).all(), "a column's edges are out of order")
    # The predictor's tables are as long as the highest code, which must therefore be backed by levels.
    highest_codes = np.repeat(np.minimum(n_levels, MAX_CATEGORY_CODES - 1), n_levels)
    codes = _counts(codes, "level_codes", n_levels.sum(), highest_codes).astype(np.uint16)
    numbers, categories = iter(_cut(edges, n_edges)), iter(_cut(codes, n_levels))
    tables = [next(categories if column.is_category else numbers) for column in schema]
    return tuple(map(ColumnBins, [*tables, *numbers]))


def _drops_to_stored(drops: Sequence[Drop]) -> dict[str, np.ndarray]:
    return {
        "n_dropped": _narrow([len(drop.rounds) for drop in drops]),
        "dropped": _narrow([index for drop in drops for index in drop.rounds]),
        "factors": np.array([drop.factor for drop in drops]),
    }


def _drops_from_stored(stored: Any, rounds: Sequence[Sequence[Tree]]) -> tuple[Drop, ...]:
    n_dropped, dropped, factors = read_fields(stored, ["n_dropped", "dropped", "factors"])
    indices = np.arange(len(rounds))
    n_dropped, factors = _counts(n_dropped, "n_dropped", len(rounds), indices), _floats(factors, "factors", len(rounds))
    require(len(dropped) == n_dropped.sum(), "dropped has the wrong length")
    owners = np.repeat(indices, n_dropped)
    dropped = _counts(dropped, "dropped", None, owners - 1)
    require(((dropped[:-1] < dropped[1:]) | (owners[:-1] < owners[1:])).all(), "dropped is out of order")
    require(((factors > 0) & (factors <= 1)).all(), "factors is out of range")
    drops = tuple(map(Drop, (tuple(each.tolist()) for each in _cut(dropped, n_dropped)), factors.tolist()))
    sizes = np.array([1.0 + sum(np.abs(tree.values).sum() for tree in trees) for trees in rounds])
    with np.errstate(over="ignore", divide="ignore"):
        require(np.isfinite((sizes / final_weights(drops)).sum()), "its stages are not finite")
    return drops


def _trees_to_stored(trees: Sequence[Tree]) -> dict[str, Any]:
    splits = _join((tree.splits for tree in trees), SPLIT)
    return {
        "outputs_per_tree": trees[0].values.shape[1],
        "n_splits": _narrow([len(tree.splits) for tree in trees]),
        **{name: _narrow(splits[name]) for name in _SPLIT_COUNTS},
        "gain": np.minimum(splits["gain"], _LARGEST_GAIN),
        "levels": _narrow(_join((tree.levels for tree in trees), np.uint16)),
        "values": _join((tree.values for tree in trees), np.float64),
        "leaf_rows": _narrow(_join((tree.leaf_rows for tree in trees), np.int64)),
    }


def _rounds_from_stored(stored: Any, bins: Sequence[ColumnBins], init: np.ndarray) -> tuple[tuple[Tree, ...], ...]:
    width, n_splits, *_, levels, values, leaf_rows = read_fields(stored, _TREE_FIELDS)
    require(type(width) is int and width > 0 and len(init) % width == 0, "the trees do not share out the outputs")
    n_splits, per_round = _counts(n_splits, "n_splits", None, _MOST_SPLITS), len(init) // width
    require(len(n_splits) and len(n_splits) % per_round == 0, "the trees do not make whole rounds")
    require(n_splits.sum() <= _MOST_SPLITS, "it has too many splits")

    # These lengths come first: they show that the file is as large as the arrays that are made from `n_splits`.
    n_leaves = n_splits + 1
    leaf_rows = _counts(leaf_rows, "leaf_rows", n_leaves.sum(), limits.MAX_ROWS)
    values = _floats(values, "values", len(leaf_rows) * width).reshape(-1, width)
    with np.errstate(over="ignore"):
        require(np.isfinite(np.abs(values).sum() + np.abs(init).sum()), "its scores are not finite")

    n_codes = np.array([column.n_codes for column in bins])
    splits = _splits_from_stored(stored, n_splits, n_codes, np.array([column.is_category for column in bins]))
    n_levels_before = np.cumsum(np.append(0, splits["n_levels"]))
    require(len(levels) == n_levels_before[-1], "levels has the wrong length")
    levels = _counts(levels, "levels", None, np.repeat(n_codes[splits["feature"]] - 1, splits["n_levels"]))
    n_levels = np.diff(n_levels_before[np.cumsum(n_splits)], prepend=0)
    parts = _cut(splits, n_splits), _cut(levels.astype(np.uint16), n_levels), _cut(values, n_leaves)
    first_outputs = list(range(0, len(init), width)) * (len(n_splits) // per_round)
    trees = tuple(map(Tree, *parts, _cut(leaf_rows, n_leaves), first_outputs))
    return tuple(trees[first : first + per_round] for first in range(0, len(trees), per_round))


def _splits_from_stored(stored: Any, n_splits: np.ndarray, n_codes: np.ndarray, is_category: np.ndarray) -> np.ndarray:
    splits = np.zeros(n_splits.sum(), SPLIT)

    def read(name: str, highest: Any) -> np.ndarray:
        splits[name] = counts = _counts(stored[name], name, len(splits), highest)
        return counts

    read("leaf", np.arange(len(splits)) - np.repeat(np.cumsum(n_splits) - n_splits, n_splits))  # it exists already
    features = read("feature", len(n_codes) - 1)
    is_set = is_category[features]
    read("cut", np.where(is_set, MAX_CATEGORY_CODES, n_codes[features] - 2))
    require(((read("n_levels", n_codes[features]) > 0) == is_set).all(), "a split does not suit its column's kind")
    read("zero_left", 1)
    splits["gain"] = _floats(stored["gain"], "gain", len(splits))
    require(((splits["gain"] >= 0) & (splits["gain"] <= _LARGEST_GAIN)).all(), "gain is out of range")
    return splits
