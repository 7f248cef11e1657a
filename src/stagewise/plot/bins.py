"""Means of rows in bins."""

import numpy as np


def equal_bins(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Each row's bin, among bins of about as many rows. Ties may leave fewer, but none is empty."""
    return np.unique(np.quantile(values, np.arange(1, n_bins) / n_bins).searchsorted(values), return_inverse=True)[1]


def bin_means(bins: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.bincount(bins, weights * values) / np.bincount(bins, weights)
