"""The rows held out when `cv` is a count."""

import numpy as np

from stagewise.runtime.hashing import mix

_ROW_BITS = 31


def count_foldable(n_rows: int, n_folds: int, classes: np.ndarray | None) -> int:
    """The rows that `last_fold` draws from."""
    sizes = np.array([n_rows]) if classes is None else np.bincount(classes)
    return int(sizes[sizes >= n_folds].sum())


def last_fold(n_rows: int, n_folds: int, seed: int, classes: np.ndarray | None) -> np.ndarray:
    """Mark every `n_folds`-th row of each class, in an order hashed from the row numbers.

    A class with fewer rows than folds stays whole in training.
    """
    # A vector sort and a radix sort: one stable sort of wide keys would hold up Ctrl-C for seconds.
    rows, n_folds = np.arange(n_rows), min(n_folds, n_rows + 1)
    order = np.sort(mix(mix(seed, -3), rows) << _ROW_BITS | rows) & ((1 << _ROW_BITS) - 1)
    strata = np.zeros(n_rows, np.uint16) if classes is None else classes.astype(np.uint16)
    order, sizes = order[np.argsort(strata[order], kind="stable")], np.bincount(strata)
    turns = rows - np.repeat(np.cumsum(sizes) - sizes, sizes)
    is_held_out = np.zeros(n_rows, bool)
    is_held_out[order[turns % n_folds == n_folds - 1]] = True
    return is_held_out
