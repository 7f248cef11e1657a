"""Choosing each column's bins.

A number's code is 1 plus the count of edges below it; a category's code comes from a table by level.
Code 0 is the one that training may never have seen: a missing number, or a rare or unknown label.
"""

from dataclasses import dataclass

import numpy as np

from stagewise.data.table import FIRST_LABEL
from stagewise.runtime.hashing import mix
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct

MAX_BINS = 255
MAX_CATEGORY_CODES = 1 << 16
SAMPLE_ROWS = 32_768  # 128 rows a bin; a column with few values is checked against all of its rows


@dataclass(frozen=True)
class ColumnBins:
    """Edges (float64) for a number, or the code (uint16) of each level for a category."""

    table: np.ndarray

    @property
    def is_category(self) -> bool:
        return self.table.dtype == np.uint16

    @property
    def n_codes(self) -> int:
        return int(self.table.max()) + 1 if self.is_category else len(self.table) + 2


def sample_rows(n_rows: int) -> np.ndarray | slice:
    """One row from each of equal stretches, chosen by row number alone so that any sharding finds them."""
    if n_rows <= SAMPLE_ROWS:
        return slice(None)
    stretches = np.arange(SAMPLE_ROWS + 1, dtype=np.int64)
    starts = stretches * n_rows // SAMPLE_ROWS
    return starts[:-1] + mix(0, stretches[:-1]) % np.diff(starts)


def category_bins(level_counts: np.ndarray, min_rows: int) -> ColumnBins:
    """A code for each level with `min_rows` rows. No split could single out the others, so they share code 0."""
    kept = np.flatnonzero(level_counts >= min_rows)
    if len(kept) >= MAX_CATEGORY_CODES:
        kept = np.sort(kept[np.argsort(-level_counts[kept], kind="stable")[: MAX_CATEGORY_CODES - 1]])
    codes = np.zeros(len(level_counts), np.uint16)
    codes[kept] = np.arange(1, len(kept) + 1)
    return ColumnBins(codes)


def count_levels(levels: np.ndarray, n_labels: int) -> np.ndarray:
    return np.bincount(levels.astype(np.intp), minlength=n_labels + FIRST_LABEL)


class _Runs(Struct):
    values: Span[float]  # sorted, NaN last; the distinct values are moved to the front
    counts: Span[int]
    edges: Span[float]
    n_distinct: int
    repeated: float
    n_repeats: int


def number_bins(
    ordered: np.ndarray, max_bins: int, repeated: float = 0.0, n_repeats: int = 0
) -> tuple[ColumnBins, np.ndarray | None]:
    """Bins for sorted values, which are overwritten; and the distinct values, if each has a bin to itself.

    The value `repeated` counts `n_repeats` times more than it is there.
    """
    values, edges = ordered.astype(np.float64, copy=False), np.empty(max_bins - 1)
    runs = _Runs(
        values=values, counts=np.empty(len(values), np.int64), edges=edges, repeated=repeated, n_repeats=n_repeats
    )
    bins = ColumnBins(edges[: _place_edges.call(runs.address)].copy())
    return bins, values[: runs.n_distinct].copy() if runs.n_distinct <= max_bins else None


@kernel
def _place_edges(runs: _Runs) -> int:
    values, counts, max_bins = runs.values, runs.counts, len(runs.edges) + 1
    n_distinct = n_values = 0
    for index in range(len(values)):
        value = values[index]
        if value != value:
            break
        if n_distinct == 0 or value != values[n_distinct - 1]:
            values[n_distinct] = value + 0.0  # -0.0 becomes 0.0
            counts[n_distinct] = runs.n_repeats * (value == runs.repeated)
            n_values += counts[n_distinct]
            n_distinct += 1
        counts[n_distinct - 1] += 1
        n_values += 1
    runs.n_distinct = n_distinct

    # A value that would fill a bin gets one to itself, and the others share the rest of the bins evenly.
    heavy = (n_values + max_bins - 1) // max_bins
    light_rows, light_bins = n_values, max_bins
    for index in range(n_distinct):
        if counts[index] >= heavy:
            light_rows, light_bins = light_rows - counts[index], light_bins - 1

    # Among many heavy values, a few light rows join the next one rather than use up the bins.
    can_spare_bins = 8 * (max_bins - light_bins) <= max_bins
    n_edges = filled = 0
    for index in range(n_distinct - 1):
        if n_edges == max_bins - 1:
            break
        is_heavy = counts[index] >= heavy
        filled += 0 if is_heavy else counts[index]
        has_room_for_each = n_distinct - index <= max_bins - n_edges
        is_before_heavy = counts[index + 1] >= heavy
        is_full = filled * light_bins * (1 + is_before_heavy) >= light_rows or (is_before_heavy and can_spare_bins)
        if has_room_for_each or is_heavy or (is_full and light_bins > 1):
            below, above = values[index], values[index + 1]
            middle = below / 2 + above / 2
            runs.edges[n_edges] = middle if below <= middle < above else below
            n_edges += 1
            light_rows, light_bins, filled = light_rows - filled, light_bins - (not is_heavy), 0
    return n_edges
