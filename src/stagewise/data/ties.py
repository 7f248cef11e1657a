"""Keeping apart the training values that float64 would merge, such as 2**60 and 2**60 + 1.

A *tie* is a training value that rounds to the same float as the value before it. Every value is moved
away from zero by one representable float for each tie between zero and itself. That keeps the order of
all values, separates the training values, and changes only the last digits. Most columns have no ties.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable
from fractions import Fraction
from itertools import accumulate

import numpy as np

from stagewise.data.cells import Exact

# (first, count) stands for ties at first, first + 1, ... Only an integer starts a run longer than one.
TieRun = tuple[int | Fraction, int]

# A spare tie is harmless, so nearby integers share a run, and a block of large IDs costs two numbers.
# This is twice the widest gap between floats in the range of uint64.
_LONGEST_GAP_IN_RUN = 4096
_INFINITY_BITS = np.float64(np.inf).view(np.int64)


def find_tie_runs(ascending: np.ndarray, rounded: np.ndarray, scale: int = 1) -> tuple[TieRun, ...]:
    """Return the ties among distinct exact values `ascending * scale`, given the floats they round to."""
    is_tie = (rounded[1:] == rounded[:-1]) & np.isfinite(rounded[1:])
    runs: list[TieRun] = []
    for value in ascending[1:][is_tie].tolist():
        tie = int(value) * scale if value % 1 == 0 else Fraction(value)
        first, count = runs[-1] if runs else (None, 0)
        if isinstance(first, int) and isinstance(tie, int) and tie - first - count < _LONGEST_GAP_IN_RUN:
            runs[-1] = (first, tie - first + 1)
        else:
            runs.append((tie, 1))
    return tuple(runs)


class TieBreaker:
    """Applies the ties of one column to any values, seen in training or not."""

    def __init__(self, runs: tuple[TieRun, ...]) -> None:
        self._firsts = [first for first, _ in runs]
        self._lasts = [first + count - 1 for first, count in runs]
        self._ties_before = [0, *accumulate(count for _, count in runs)]

    def separate(self, exact: Iterable[Exact], rounded: np.ndarray) -> np.ndarray:
        """Return the float64 values `rounded`, each moved according to its exact value."""
        ties = np.fromiter(map(self._count_ties_up_to, exact), np.int64, len(rounded))
        # Consecutive positive floats have consecutive bit patterns.
        bits = np.abs(rounded).view(np.int64)
        bits += np.minimum(np.abs(ties - self._count_ties_up_to(0)), np.maximum(_INFINITY_BITS - bits, 0))
        return np.copysign(bits.view(np.float64), rounded)

    def _count_ties_up_to(self, value: Exact) -> int:
        begun = bisect_right(self._firsts, value)
        if begun and value < (last := self._lasts[begun - 1]):
            return self._ties_before[begun] - int(last - math.floor(value))
        return self._ties_before[begun]
