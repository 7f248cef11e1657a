"""Linear leaves as a few arrays, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.data.schema import Schema
from stagewise.model.file.envelope import read_fields, require
from stagewise.model.file.stored_trees import cut_up, join, narrow, read_counts, read_floats
from stagewise.trees.tree import LARGEST_INPUT, MOST_SLOPES, Slope, Tree

_NUMBERS = ("slope", "centre", "low", "high")
Rounds = tuple[tuple[Tree, ...], ...]


def slopes_to_stored(trees: Sequence[Tree]) -> dict[str, np.ndarray]:
    slopes = join((tree.slopes for tree in trees), Slope.dtype)
    counts = np.concatenate([np.bincount(tree.slopes["place"], minlength=tree.values.size) for tree in trees])
    stored = {"n_slopes": narrow(counts), "bounds": join((tree.ranges() for tree in trees), np.float64)}
    return stored | {"feature": narrow(slopes["feature"])} | {name: slopes[name].copy() for name in _NUMBERS}


def with_stored_slopes(rounds: Rounds, stored: Any, schema: Schema) -> Rounds:
    counts, bounds, features, *numbers = read_fields(stored, ["n_slopes", "bounds", "feature", *_NUMBERS])
    sizes = np.array([tree.values.size for trees in rounds for tree in trees])
    counts = read_counts(counts, "n_slopes", sizes.sum(), MOST_SLOPES)
    bounds = read_floats(bounds, "bounds", 2 * len(counts)).reshape(-1, 2)
    features = read_counts(features, "feature", counts.sum(), len(schema) - 1)
    require(not np.array([column.is_category for column in schema])[features].any(), "a category has a slope")
    slopes, firsts = np.empty(len(features), Slope.dtype), np.cumsum(sizes) - sizes
    slopes["feature"], slopes["place"] = features, np.repeat(np.arange(len(counts)) - np.repeat(firsts, sizes), counts)
    for name, values in zip(_NUMBERS, numbers, strict=True):
        slopes[name] = read_floats(values, name, len(slopes))
    low, centre, high = slopes["low"], slopes["centre"], slopes["high"]
    require((np.diff([low, centre, high], axis=0) >= 0).all(), "a slope's range is out of order")
    require(np.abs([low, high]).max(initial=0) < LARGEST_INPUT, "a slope's range is too wide")
    require((bounds[:, 0] <= bounds[:, 1]).all(), "bounds is out of order")
    with np.errstate(over="ignore", invalid="ignore"):
        total = np.abs(bounds).sum() + np.abs(slopes["slope"] * (high - low)).sum()
    require(np.isfinite(total), "its linear leaves are not finite")
    own_slopes, own_bounds = iter(cut_up(slopes, np.add.reduceat(counts, firsts))), iter(cut_up(bounds, sizes))
    return tuple(
        tuple(tree._replace(slopes=next(own_slopes), bounds=next(own_bounds)) for tree in trees) for trees in rounds
    )
