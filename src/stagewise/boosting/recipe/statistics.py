"""Statistics of groups of rows, as features that do not leak.

A group's *effect* is the step that its rows would ask of the first tree, shrunk toward zero: for squared error, its
mean target less that of all rows. It is thus defined for any loss, and allows for weights and offsets.
"""

from typing import NamedTuple

import numpy as np

from stagewise.data.binning import ColumnBins, number_bins, sample_rows
from stagewise.data.coding import code_numbers
from stagewise.data.derived import Derived, Grouping, Statistic

N_INNER_FOLDS = 10
_PRIOR_ROWS = 5.0


class Coded(NamedTuple):
    """A derived feature with its bins, and the codes of a run's rows."""

    feature: Derived
    bins: ColumnBins
    codes: np.ndarray


class Groups(NamedTuple):
    grouping: Grouping
    of_rows: np.ndarray  # each row's group, or 0 if it has none

    @classmethod
    def find(cls, columns: tuple[int, ...], row_keys: np.ndarray, n_training: int) -> "Groups":
        """The groups that the first rows have."""
        keys, of_rows = np.unique(row_keys, return_inverse=True)
        is_kept = np.bincount(of_rows[:n_training], minlength=len(keys)) > 0
        return cls(Grouping(columns, keys[is_kept]), (np.cumsum(is_kept) * is_kept).astype(np.int32)[of_rows])


class GroupedRows:
    """A run's rows by group: those that it is fitted to, then those that it holds out."""

    def __init__(self, groups: Groups, rows: np.ndarray, inner_folds: np.ndarray, max_bins: int) -> None:
        self._grouping, self._max_bins = groups.grouping, max_bins
        self._fitted, self._held_out = np.split(groups.of_rows[rows].astype(np.intp), [len(inner_folds)])
        self._n_groups = len(groups.grouping.keys) + 1
        self._cells = inner_folds * self._n_groups + self._fitted

    def count(self) -> Coded:
        """The *other* fitted rows of a row's group, so that a group of one is like a group that was never seen."""
        counts = np.bincount(self._fitted, minlength=self._n_groups).astype(np.float64)
        return self._code("count", counts, counts[self._fitted] - 1.0)

    def order(self) -> Coded:
        """A label's place among the sorted ones. Postal codes and the like keep neighbours together."""
        places = np.arange(self._n_groups, dtype=np.float64)
        return self._code("order", places, places[self._fitted])

    def effect(self, name: str, pulls: np.ndarray, masses: np.ndarray) -> Coded:
        """From the fitted rows' negative gradients and their curvatures. A row's own comes from the other folds."""
        prior = _PRIOR_ROWS * masses.mean()
        (pull, other_pulls), (mass, other_masses) = self._add_up(pulls), self._add_up(masses)
        return self._code(name, pull / (mass + prior), other_pulls / (other_masses + prior))

    def _add_up(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each group's sum; and for each row, its group's sum over the other folds.

        That is not the whole less the row's own fold, whose rounding would depend on the row's target.
        """
        by_fold = np.bincount(self._cells, values, N_INNER_FOLDS * self._n_groups).reshape(N_INNER_FOLDS, -1)
        others, before, after = np.empty_like(by_fold), np.zeros(self._n_groups), np.zeros(self._n_groups)
        for fold in range(N_INNER_FOLDS):
            others[fold] = before
            before += by_fold[fold]
        for fold in reversed(range(N_INNER_FOLDS)):
            others[fold] += after
            after += by_fold[fold]
        return before, others.ravel()[self._cells]

    def _code(self, name: str, by_group: np.ndarray, of_fitted: np.ndarray) -> Coded:
        # Equal figures that were summed in another order, or in another unit, must not be told apart.
        unit = np.abs(of_fitted).max() * 2.0**-24 or 1.0
        by_group, of_fitted = (np.rint(each / unit) * unit for each in (by_group, of_fitted))
        bins = number_bins(np.sort(of_fitted[sample_rows(len(of_fitted))]), self._max_bins)[0]
        group_codes = code_numbers(bins, by_group)
        codes = np.concatenate([code_numbers(bins, of_fitted), group_codes[self._held_out]])
        return Coded(Statistic(name, self._grouping, group_codes), bins, codes)
