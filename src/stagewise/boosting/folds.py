"""The rows held out when `cv` is a count."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stagewise.runtime.hashing import mix

_ROW_BITS = 31


class Split(NamedTuple):
    """Row numbers."""

    fitted: np.ndarray
    held_out: np.ndarray


def shuffle(n_rows: int, seed: int) -> np.ndarray:
    """The row numbers in an order hashed from them."""
    rows = np.arange(n_rows)
    return np.sort(mix(mix(seed, -3), rows) << _ROW_BITS | rows) & ((1 << _ROW_BITS) - 1)


def count_foldable(n_rows: int, classes: np.ndarray | None) -> int:
    """The rows that `shuffled_splits` may hold out."""
    sizes = np.array([n_rows]) if classes is None else np.bincount(classes)
    return int(sizes[sizes > 1].sum())


def shuffled_splits(n_rows: int, n_folds: int, seed: int, classes: np.ndarray | None) -> Iterator[Split]:
    """The last fold first. Each takes every `n_folds`-th row of each class, and never a class's only row."""
    # A vector sort and a radix sort: one stable sort of wide keys would hold up Ctrl-C for seconds.
    order, n_folds = shuffle(n_rows, seed), min(n_folds, n_rows + 1)
    strata = np.zeros(n_rows, np.uint16) if classes is None else classes.astype(np.uint16)
    order, sizes = order[np.argsort(strata[order], kind="stable")], np.bincount(strata)
    folds = np.empty(n_rows, np.int64)
    folds[order] = np.arange(n_rows) % n_folds  # the deal goes on from class to class, so small ones reach every fold
    folds[sizes[strata] == 1] = -1
    return _by_fold(folds, n_folds)


def copied_splits(originals: np.ndarray, n_folds: int, seed: int, classes: np.ndarray | None) -> Iterator[Split]:
    """`shuffled_splits` of the original rows, each with its copies."""
    firsts, of_rows = np.unique(originals, return_inverse=True)
    for split in shuffled_splits(len(firsts), n_folds, seed, None if classes is None else classes[firsts]):
        is_held_out = np.isin(of_rows, split.held_out)
        yield Split(np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out))


def grouped_splits(groups: np.ndarray, n_folds: int, seed: int) -> Iterator[Split]:
    """Whole groups, shuffled and dealt out in turn."""
    distinct, of_rows = np.unique(groups, return_inverse=True)
    n_folds = min(n_folds, len(distinct))
    return _by_fold(shuffle(len(distinct), seed)[of_rows] % n_folds, n_folds)


def later_split(times: np.ndarray, n_folds: int, groups: np.ndarray | None) -> Split:
    """Hold out the latest of `n_folds` parts. Rows of one time stay together, and a group goes by its first time."""
    if groups is not None:
        distinct, of_rows = np.unique(groups, return_inverse=True)
        firsts = np.full(len(distinct), np.inf)
        np.minimum.at(firsts, of_rows, times)
        times = firsts[of_rows]
    place = len(times) - max(len(times) // n_folds, 1)
    border = np.partition(times, place)[place]
    is_later = times >= border if border > times.min() else times > border
    return Split(np.flatnonzero(~is_later), np.flatnonzero(is_later))


def _by_fold(folds: np.ndarray, n_folds: int) -> Iterator[Split]:
    return (Split(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in reversed(range(n_folds)))
