"""Ordered categories in a fit. Their codes follow the order, so the grower cuts them as it does numbers.

Each cut is then rewritten as a set of levels, and the model holds nothing new.
"""

import numpy as np

from stagewise.boosting.loop import Fitter
from stagewise.boosting.sampling import Sample
from stagewise.data.binning import ColumnBins
from stagewise.data.schema import Schema
from stagewise.trees.tree import Tree


def ordered_columns(schema: Schema) -> list[int]:
    return [position for position, column in enumerate(schema) if column.order]


def as_numbers(bins: tuple[ColumnBins, ...], columns: list[int]) -> tuple[ColumnBins, ...]:
    numbered = {index: ColumnBins(np.arange(bins[index].n_codes - 2, dtype=np.float64)) for index in columns}
    return tuple(numbered.get(index, own) for index, own in enumerate(bins))


class OrderedFitter:
    def __init__(self, fitter: Fitter, columns: list[int]) -> None:
        self._fitter, self._columns = fitter, columns

    def fit(self, key: int, sample: Sample, share: float) -> tuple[Tree, ...]:
        return tuple(map(self._with_sets, self._fitter.fit(key, sample, share)))

    def _with_sets(self, tree: Tree) -> Tree:
        places = np.flatnonzero(np.isin(tree.splits["feature"], self._columns))
        if not len(places):
            return tree
        splits, sets = tree.splits.copy(), np.split(tree.levels, np.cumsum(tree.splits["n_levels"]))
        for place in places:
            cut = int(splits["cut"][place])
            sets[place] = np.arange(min(cut, 1), cut + 1, dtype=np.uint16)  # cut 0 has only the gaps on its left
            splits["n_levels"][place] = len(sets[place])
        return tree._replace(splits=splits, levels=np.concatenate(sets))
