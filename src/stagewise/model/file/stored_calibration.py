"""A regressor's calibration as values, and back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stagewise.data import limits
from stagewise.data.binning import MAX_BINS, ColumnBins
from stagewise.model.file.envelope import read_fields, require
from stagewise.model.file.stored_trees import read_counts, read_floats, rounds_from_stored, trees_to_stored
from stagewise.model.intervals import POWERS, Calibration, Difficulty

_LARGEST_ROOT = 1e50  # so that its powers are finite


def calibration_to_stored(calibration: Calibration) -> dict[str, Any]:
    stored = {"n_rows": calibration.n_rows, "errors": calibration.errors, "limits": np.array(calibration.limits)}
    if (difficulty := calibration.difficulty) is None:
        return stored | {"difficulty": None}
    own = {"columns": np.array(difficulty.columns, np.uint32), "edges": difficulty.bins[-1].table}
    return stored | {"difficulty": own | {"power": difficulty.power, "trees": trees_to_stored(difficulty.trees)}}


def calibration_from_stored(stored: Any, bins: Sequence[ColumnBins]) -> Calibration:
    """`bins` are those of the columns alone."""
    n_rows, errors, ends, difficulty = read_fields(stored, ["n_rows", "errors", "limits", "difficulty"])
    require(type(n_rows) is int and 0 < len(errors) <= n_rows <= limits.MAX_ROWS, "n_rows is out of range")
    errors, (low, high) = read_floats(errors, "errors", len(errors)), read_floats(ends, "limits", 2).tolist()
    require(errors[0] >= 0 and (errors[:-1] <= errors[1:]).all() and errors[-1] < np.inf, "errors is out of order")
    require(low <= high, "limits is out of order")
    return Calibration(n_rows, errors, (low, high), None if difficulty is None else _read_difficulty(difficulty, bins))


def _read_difficulty(stored: Any, bins: Sequence[ColumnBins]) -> Difficulty:
    columns, edges, power, stored_trees = read_fields(stored, ["columns", "edges", "power", "trees"])
    columns, edges = read_counts(columns, "columns", None, len(bins) - 1), read_floats(edges, "edges", len(edges))
    require((columns[:-1] < columns[1:]).all(), "columns is out of order")
    require(len(edges) < MAX_BINS and (edges[:-1] < edges[1:]).all(), "the score's edges are out of order")
    require(type(power) is int and power in POWERS, "power is out of range")
    own_bins = (*(bins[index] for index in columns), ColumnBins(edges))
    trees = tuple(tree for [tree] in rounds_from_stored(stored_trees, own_bins, np.ones(1)))
    require(np.abs(stored_trees["values"]).sum() < _LARGEST_ROOT, "its difficulties are not finite")
    return Difficulty(tuple(columns.tolist()), own_bins, trees, power)
