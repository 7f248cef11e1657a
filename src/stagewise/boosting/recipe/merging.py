"""From members to one model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from stagewise.data.binning import ColumnBins
from stagewise.data.derived import Derived, Grouping, Statistic
from stagewise.model.blend import Blend
from stagewise.model.model import Model
from stagewise.trees.tree import Tree, join_splits

Rounds = Sequence[tuple[Tree, ...]]


class Merger:
    """Numbers the members' derived features as one list, and folds each member's weight into its trees."""

    def __init__(self, models: Sequence[Model], weights: Sequence[float], *, is_growing: bool = False) -> None:
        """Unless the members are still growing, the features that none of them splits on are left out."""
        first, n_columns = models[0], len(models[0].schema)
        bins: dict[Derived, ColumnBins] = {}
        for model in models:
            wanted = range(len(model.bins)) if is_growing else np.unique(join_splits(model.trees)["feature"]).tolist()
            bins |= {model.derived[index - n_columns]: model.bins[index] for index in wanted if index >= n_columns}
        by_source: dict[Derived | Grouping, list[Derived]] = {}  # the predictor finds groups once for neighbours
        for feature in bins:
            by_source.setdefault(feature.grouping if isinstance(feature, Statistic) else feature, []).append(feature)
        derived = tuple(feature for features in by_source.values() for feature in features)
        numbers = {feature: number for number, feature in enumerate(derived, n_columns)}
        self._numbers = [np.array([*range(n_columns), *(numbers.get(f, -1) for f in each.derived)]) for each in models]
        self._weights = weights
        init = first.init + sum(each.init - first.init for each in models) / len(models)
        self._empty = replace(
            first, bins=(*first.bins[:n_columns], *map(bins.__getitem__, derived)), derived=derived, init=init
        )

    def rewrite(self, member: int, rounds: Rounds) -> list[tuple[Tree, ...]]:
        splits, weight, rewritten, stop = join_splits(chain(*rounds)), self._weights[member], [], 0
        splits["feature"], splits["gain"] = self._numbers[member][splits["feature"]], splits["gain"] * weight
        for trees in rounds:
            own = []
            for tree in trees:
                start, stop = stop, stop + len(tree.splits)
                own.append(Tree(splits[start:stop], tree.levels, tree.values * weight, *tree[3:]))
            rewritten.append(tuple(own))
        return rewritten

    def model(self, rounds: Rounds, blend: Blend) -> Model:
        return replace(self._empty, rounds=tuple(rounds), blend=blend)


def merge(models: Sequence[Model], blend: Blend) -> Model:
    merger = Merger(models, [member.weight for member in blend.members])
    return merger.model(blend.interleave([merger.rewrite(i, each.rounds) for i, each in enumerate(models)]), blend)
