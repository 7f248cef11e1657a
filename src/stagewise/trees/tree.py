"""The one tree format."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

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


class Tree(NamedTuple):
    """Splits in the order in which they were made. `trees.state.Split` says which rows go left."""

    splits: np.ndarray
    levels: np.ndarray  # uint16 codes: those of each category split in turn
    values: np.ndarray  # leaves x outputs, with the learning rate applied
    leaf_rows: np.ndarray
    first_output: int


def join_splits(trees: Iterable[Tree]) -> np.ndarray:
    """A copy of all their splits in turn. Joining bytes is far quicker than joining arrays with named fields."""
    return np.frombuffer(bytearray().join(tree.splits.tobytes() for tree in trees), SPLIT)
