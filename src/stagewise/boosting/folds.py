"""The rows held out when `cv` is a count."""

import numpy as np

from stagewise.runtime.hashing import mix


def count_foldable(n_rows: int, n_folds: int, classes: np.ndarray | None) -> int:
    """The rows that `last_fold` draws from."""
    sizes = np.array([n_rows]) if classes is None else np.bincount(classes)
    return int(sizes[sizes >= n_folds].sum())


def last_fold(n_rows: int, n_folds: int, seed: int, classes: np.ndarray | None) -> np.ndarray:
    """Mark every `n_folds`-th row of each class, in an order hashed from the row numbers.

    A class with fewer rows than folds stays whole in training.
    """
    keys = mix(mix(seed, -3), np.arange(n_rows))
    strata = np.zeros(n_rows, np.int64) if classes is None else classes.astype(np.int64)
    order = np.argsort(strata << 32 | keys, kind="stable")
    turns = np.arange(n_rows) - np.searchsorted(strata[order], strata[order])
    is_held_out = np.zeros(n_rows, bool)
    is_held_out[order[turns % n_folds == n_folds - 1]] = True
    return is_held_out
