"""Rows that are copies of each other, as oversampling or a careless join leaves them."""

import math

import numpy as np

from stagewise.data.binning import sample_rows
from stagewise.data.fingerprint import hash_rows
from stagewise.data.table import Table

_LEAST_COPIED, _MOST_DISAGREEING = 0.1, 0.05  # shares of the rows, and of those that repeat an earlier one
_FEWEST_ORIGINALS, _MOST_COLUMNS_WEIGHED = 50, 200


def find_originals(table: Table, n_columns: int, y: np.ndarray) -> np.ndarray | None:
    """For each row, the first that it is a copy of; or None if the table has few copies.

    Rows of few-valued columns repeat by chance, and will in new data too. Those are not copies.
    """
    _, firsts, of_rows = np.unique(hash_rows(table), return_index=True, return_inverse=True)
    originals, n_repeats = firsts[of_rows], table.n_rows - len(firsts)
    if n_repeats < _LEAST_COPIED * table.n_rows or len(firsts) < _FEWEST_ORIGINALS:
        return None
    if np.count_nonzero((y != y[originals]).reshape(len(y), -1).any(axis=1)) > _MOST_DISAGREEING * n_repeats:
        return None
    sample, log_chance = firsts[sample_rows(len(firsts))], 0.0  # that two rows agree in every column
    for column in table.columns_at(range(min(n_columns, _MOST_COLUMNS_WEIGHED)), sample):
        counts = np.unique(column, return_counts=True)[1]
        log_chance += math.log(((counts * (counts - 1.0)).sum() + 1.0) / (len(sample) * (len(sample) - 1.0) + 1.0))
    return originals if log_chance < -math.log(100 * table.n_rows) else None
