"""The one tree format."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from stagewise.runtime.intrinsics import choose, greater, lesser
from stagewise.runtime.jit import inline
from stagewise.runtime.memory import Struct

SPLIT = np.dtype(
    [
        ("leaf", "<i4"),  # the leaf that is split: it keeps the left rows, and split i makes leaf i + 1
        ("feature", "<i4"),
        ("cut", "<i4"),
        ("n_levels", "<i4"),
        ("zero_left", "?"),
        ("gain", "<f8"),
    ]
)
MOST_SLOPES = 8  # in one linear leaf
LARGEST_INPUT = 1e100  # to a slope: from here up a value counts as infinite, so that sums of squares are finite


class Slope(Struct):
    """A linear leaf adds `slope * centred(...)` of one column."""

    place: int  # the tree's output, from 0, times its number of leaves, plus the leaf
    feature: int
    slope: float
    centre: float
    low: float
    high: float


@inline
def centred(value: float, low: float, high: float, centre: float) -> float:
    """A value beyond the range of the leaf's training rows counts as the nearest end, and a gap as the centre."""
    return choose(value == value, lesser(greater(value, low), high) - centre, 0.0)


class Tree(NamedTuple):
    """Splits in the order in which they were made. `trees.state.Split` says which rows go left."""

    splits: np.ndarray
    levels: np.ndarray  # uint16 codes: those of each category split in turn
    values: np.ndarray  # leaves x outputs, with the learning rate applied
    leaf_rows: np.ndarray
    first_output: int
    slopes: np.ndarray = np.empty(0, Slope.dtype)  # by place
    bounds: np.ndarray = np.empty((0, 2))  # by place: the least and the most that a linear leaf adds

    @property
    def is_linear(self) -> bool:
        return len(self.bounds) > 0

    def ranges(self) -> np.ndarray:
        """`bounds`, for constant leaves too."""
        return self.bounds if self.is_linear else np.repeat(self.values.T.reshape(-1, 1), 2, axis=1)

    def times(self, factor: float) -> "Tree":
        """With all that it adds multiplied by a factor above 0."""
        if not self.is_linear:
            return self._replace(values=self.values * factor)
        slopes = self.slopes.copy()
        slopes["slope"] *= factor
        return self._replace(values=self.values * factor, slopes=slopes, bounds=self.bounds * factor)


def join_splits(trees: Iterable[Tree]) -> np.ndarray:
    """A copy of all their splits in turn. Joining bytes is far quicker than joining arrays with named fields."""
    return np.frombuffer(bytearray().join(tree.splits.tobytes() for tree in trees), SPLIT)
