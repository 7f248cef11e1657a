"""Recognising the rows that a model was fitted on, without keeping them.

A fit keeps the hashes of a sample of its rows, chosen by row number so that it need not read the others. Whoever asks
hashes all of their own rows and counts those in the sample. The hashes are stored in model files and must not change.
"""

from typing import Any, NamedTuple

import numpy as np

from stagewise.data.binning import spaced_rows
from stagewise.data.spread_table import SpreadTable
from stagewise.data.table import SparseColumns, Table, on_host
from stagewise.runtime.hashing import HASH_RANGE, mix

MOST_HASHES = 4096
_CELLS_AT_ONCE = 1 << 16
_FEWEST_EXPECTED = 20  # training rows then pass for new ones once in e**20 tries
_GAP_BITS = 0x7FC00000
_SPREAD = 0x9E3779B97F4A7C15  # 2**64 over the golden ratio


class Sample(NamedTuple):
    hashes: np.ndarray  # uint32, ascending
    share: float  # each row's chance of being among them

    @classmethod
    def of(cls, table: Table | None) -> "Sample":
        if table is None:
            return cls(np.empty(0, np.uint32), 1.0)
        rows = None if table.n_rows <= MOST_HASHES else spaced_rows(table.n_rows, MOST_HASHES)
        return cls(_distinct(hash_rows(table, rows)), min(MOST_HASHES / table.n_rows, 1.0))

    def joined(self, other: "Sample") -> "Sample":
        """Both, thinned to one share and about the usual size."""
        if self.share == other.share and np.array_equal(self.hashes, other.hashes):
            return self
        n_rows = sum(len(each.hashes) / each.share for each in (self, other))
        share = min(self.share, other.share, MOST_HASHES / n_rows)
        key = int(share * (HASH_RANGE - 1))  # another for each thinning, or a second would drop nothing
        kept = [own[mix(key, own.astype(np.int64)) < HASH_RANGE * share / chance] for own, chance in (self, other)]
        return Sample(_distinct(np.concatenate(kept)), share)

    def overlap(self, hashes: np.ndarray) -> float | None:
        """The share of these rows that equal one of the table's, or None if they are too few to tell."""
        n_found, n_expected = np.count_nonzero(np.isin(hashes, self.hashes)), self.share * len(hashes)
        return min(int(n_found) / n_expected, 1.0) if self.share == 1 or n_expected >= _FEWEST_EXPECTED else None


class Fingerprint(NamedTuple):
    training: Sample  # the rows of X, including any that the fit held out for itself
    validation: Sample  # those of X_val

    def to_stored(self) -> dict[str, Any]:
        return {name: sample._asdict() for name, sample in self._asdict().items()}

    @classmethod
    def from_stored(cls, stored: Any) -> "Fingerprint | None":
        """None for anything but what `to_stored` writes: no prediction needs it, and the rows then count as unknown."""
        try:
            samples = [Sample(**stored[name]) for name in cls._fields]
        except (TypeError, KeyError, IndexError):
            return None
        for hashes, share in samples:
            if not (isinstance(hashes, np.ndarray) and hashes.dtype == np.uint32 and type(share) is float):
                return None
        is_whole = len(samples[0].hashes) and all(1 / HASH_RANGE <= sample.share <= 1 for sample in samples)
        return cls(*samples) if is_whole else None


def take_fingerprint(training: Table, validation: Table | None = None) -> Fingerprint:
    return Fingerprint(Sample.of(training), Sample.of(validation))


def extend_fingerprint(earlier: Fingerprint | None, training: Table, validation: Table | None) -> Fingerprint | None:
    """For a warm start. If the earlier rows are not known, no row can be called new."""
    if earlier is None:
        return None
    added = take_fingerprint(training, validation)
    return Fingerprint(earlier.training.joined(added.training), earlier.validation.joined(added.validation))


def hash_rows(table: Table, rows: np.ndarray | None = None) -> np.ndarray:
    """For all rows, or those with these ascending numbers. It is a sum over the cells, so any container gives it."""
    if isinstance(table, SpreadTable):
        return np.concatenate(list(table.map(hash_rows))) if rows is None else hash_rows(table.take(rows))
    own, n_rows = table.values, table.n_rows if rows is None else len(rows)
    totals = np.zeros(n_rows, np.uint64)
    if isinstance(own, SparseColumns):
        slots = np.arange(n_rows) if rows is None else np.full(table.n_rows, -1)
        if rows is not None:
            slots[rows] = np.arange(n_rows)
        taken = np.flatnonzero(slots[own.rows] >= 0)
        columns, usual = own.starts.searchsorted(taken, "right") - 1, _hash_cells(own.fills, np.arange(len(own.fills)))
        np.add.at(totals, slots[own.rows[taken]], _hash_cells(own.values[taken], columns) - usual[columns])
        totals += usual.sum()
    elif isinstance(own, list):
        for index, column in enumerate(own):
            totals += _hash_cells(column if rows is None else column[rows], np.array([index]))
    else:
        step, columns = max(_CELLS_AT_ONCE // own.shape[1], 1), np.arange(own.shape[1])
        for start in range(0, n_rows, step):
            part = slice(start, start + step)
            totals[part] = _hash_cells(on_host(own[part if rows is None else rows[part]]), columns).sum(axis=1)
    return (totals >> np.uint64(32)).astype(np.uint32)


def _hash_cells(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Through float32, so that a copy in that type, or one that went through a text file, is still recognised."""
    with np.errstate(all="ignore"):
        rounded = values.astype(np.float64, copy=False).astype(np.float32) + np.float32(0.0)  # -0.0 becomes 0.0
    state = np.where(np.isnan(rounded), np.uint32(_GAP_BITS), rounded.view(np.uint32)).astype(np.uint64)
    state += (columns.astype(np.uint64) + np.uint64(1)) << np.uint64(32)
    for _ in range(3):  # with two turns, swapping the flags of two columns often keeps the sum
        state *= np.uint64(_SPREAD)
        state ^= state >> np.uint64(29)
    return state


def _distinct(hashes: np.ndarray) -> np.ndarray:
    return np.unique(hashes, return_counts=True)[0]  # asking for counts makes NumPy sort, which is quicker here
