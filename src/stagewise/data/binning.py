"""Choosing each column's bins.

A number's code is 1 plus the count of edges below it; a category's code comes from a table by level.
Code 0 is the one that training may never have seen: a missing number, or a rare or unknown label.
"""

from dataclasses import dataclass

import numpy as np

from stagewise.data.table import FIRST_LABEL
from stagewise.runtime.hashing import mix
from stagewise.runtime.intrinsics import as_integers, floats_at
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import address_of_array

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


def spaced_rows(n_rows: int, most: int = SAMPLE_ROWS) -> np.ndarray:
    """One row from each of equal stretches, chosen by row number alone so that any sharding finds them."""
    stretches = np.arange(min(n_rows, most) + 1, dtype=np.int64)
    starts = stretches * max(n_rows, most) // most
    return starts[:-1] + mix(0, stretches[:-1]) % np.diff(starts)


def sample_rows(n_rows: int) -> np.ndarray | slice:
    """Those that bins are learned from."""
    return slice(None) if n_rows <= SAMPLE_ROWS else spaced_rows(n_rows)


def category_bins(level_counts: np.ndarray, min_rows: int) -> ColumnBins:
    """A code for each level with `min_rows` rows. No split could single out the others, so they share code 0."""
    kept = np.flatnonzero(level_counts >= min_rows)
    if len(kept) >= MAX_CATEGORY_CODES:
        kept = np.sort(kept[np.argsort(-level_counts[kept], kind="stable")[: MAX_CATEGORY_CODES - 1]])
    codes = np.zeros(len(level_counts), np.uint16)
    codes[kept] = np.arange(1, len(kept) + 1)
    return ColumnBins(codes)


def label_bins(level_counts: np.ndarray, order: tuple[int, ...], max_bins: int, min_rows: int) -> ColumnBins:
    """With an `order`, codes rise with it as a number's would, and gaps and unknown labels have code 0."""
    if not order:
        return category_bins(level_counts, min_rows)
    ranks, by_rank = np.append(np.full(FIRST_LABEL, np.nan), np.argsort(order)), level_counts[FIRST_LABEL:][list(order)]
    edges = number_bins(np.flatnonzero(by_rank), max_bins, counts=by_rank[by_rank > 0])[0].table
    return ColumnBins(np.where(np.isnan(ranks), 0, 1 + np.searchsorted(edges, ranks)).astype(np.uint16))


def count_levels(levels: np.ndarray, n_labels: int) -> np.ndarray:
    return np.bincount(levels.astype(np.intp), minlength=n_labels + FIRST_LABEL)


def number_bins(
    ordered: np.ndarray, max_bins: int, repeated: float = 0.0, n_repeats: int = 0, counts: np.ndarray | None = None
) -> tuple[ColumnBins, np.ndarray | None]:
    """Bins for sorted values, which are overwritten; and the distinct values, if each has a bin to itself.

    The value `repeated` counts `n_repeats` times more than it is there. Values that are distinct may have `counts`.
    """
    values = ordered.astype(np.float64, copy=False)
    room = np.empty(1 + MAX_BINS + len(values))
    room[1 + MAX_BINS :].view(np.int64)[:] = 1 if counts is None else counts
    n_edges = _place_edges.call(*map(address_of_array, (values, room)), len(values), max_bins, repeated, n_repeats)
    n_distinct = int(room[0])
    return ColumnBins(room[1 : 1 + n_edges].copy()), values[:n_distinct].copy() if n_distinct <= max_bins else None


@kernel
def _place_edges(values_at: int, room_at: int, length: int, max_bins: int, repeated: float, n_repeats: int) -> int:
    """The distinct values are moved to the front. The room takes their number, the edges, and their counts.

    It takes addresses because a sparse table calls it for thousands of short columns.
    """
    values, room = floats_at(values_at, length), floats_at(room_at, 1 + MAX_BINS + length)
    edges, counts = room[1:], as_integers(room[1 + MAX_BINS :])
    n_distinct = n_values = 0
    for index in range(len(values)):
        value, count = values[index], counts[index]
        if value != value:
            break
        if n_distinct == 0 or value != values[n_distinct - 1]:
            values[n_distinct] = value + 0.0  # -0.0 becomes 0.0
            counts[n_distinct] = n_repeats * (value == repeated)
            n_values += counts[n_distinct]
            n_distinct += 1
        counts[n_distinct - 1] += count
        n_values += count
    room[0] = n_distinct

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
            edges[n_edges] = middle if below <= middle < above else below
            n_edges += 1
            light_rows, light_bins, filled = light_rows - filled, light_bins - (not is_heavy), 0
    return n_edges
