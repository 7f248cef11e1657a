"""The quantiles of `selection`, for runs that are shared among blocks: found a byte at a time, from counts alone."""

from functools import partial

import numpy as np

from stagewise.losses.search import Runs
from stagewise.losses.selection import SLACK, in_units, weight_scales, weight_to_reach
from stagewise.runtime.intrinsics import bits_of
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import Span, Struct

_DIGITS, _SIGN = 256, -(1 << 63)
_ROOM = 2 * _DIGITS + 1  # for a run: the next digits of the quantile and of the value after it, and the zeros


class _Count(Struct):
    values: Span[float]
    weights: Span[float]  # empty if all are 1
    scales: Span[float]
    lengths: Span[int]
    prefixes: Span[int]  # by run: the digits so far of those two values
    shift: int
    counts: Span[int]


@kernel
def _count_digits(job: _Count) -> None:
    start, known = 0, (-_DIGITS << job.shift) if job.shift < 56 else 0
    for run in range(len(job.lengths)):
        counts, first, second = job.counts[run * _ROOM :], job.prefixes[2 * run], job.prefixes[2 * run + 1]
        for row in range(start, start + job.lengths[run]):
            bits = bits_of(job.values[row] + 0.0)
            key = bits ^ ((bits >> 63) | _SIGN)  # whose digits rise with the value
            is_first = (key ^ first) & known == 0
            if is_first or (key ^ second) & known == 0:
                weight = int(in_units(job.weights[row], job.scales[run])) if len(job.weights) else 1
                counts[(0 if is_first else _DIGITS) + ((key >> job.shift) & (_DIGITS - 1))] += weight
                if bits == 0:
                    counts[2 * _DIGITS] += weight
        start += job.lengths[run]


def _count(runs: Runs, values: np.ndarray, scales: np.ndarray, prefixes: np.ndarray, shift: int) -> np.ndarray:
    counts = np.zeros((len(scales), _ROOM), np.int64)
    job = _Count(values=values, scales=scales, lengths=runs.lengths, prefixes=prefixes, shift=shift, counts=counts)
    job.assign(weights=np.empty(0) if runs.weights is None else runs.weights)
    _count_digits.call(job.address)
    return counts


def shared_quantiles(runs: Runs, values: np.ndarray, level: float, l1: float, l2: float) -> np.ndarray:
    """No run may be empty in all blocks."""
    each, digits = np.arange(len(runs.lengths)), np.arange(_DIGITS)
    scales = np.ones(len(each)) if runs.weights is None else weight_scales(runs.totals(1.0))
    prefixes, passed, has_next = np.zeros((len(each), 2), np.int64), np.zeros(len(each)), np.zeros(len(each), bool)
    for shift in range(56, -8, -8):
        counts = runs.combine(partial(_count, runs, np.ascontiguousarray(values), scales, prefixes, shift))
        own, following, at_zero = np.split(counts, [_DIGITS, 2 * _DIGITS], axis=1)
        up_to = passed[:, None] + own.cumsum(axis=1)
        if shift == 56:
            totals, below = up_to[:, -1], up_to[:, _DIGITS // 2 - 1]
            wanted, slack = level * totals, totals * SLACK
            if l1:
                wanted = np.array(list(map(weight_to_reach, wanted, below, below + at_zero[:, 0], l1 * scales)))
        digit = (up_to >= np.fmax(wanted - slack, 1.0)[:, None]).argmax(axis=1)
        is_later = (own > 0) & (digits > digit[:, None])
        is_nearer = is_later.any(axis=1)  # than any value that parted from the quantile at an earlier digit
        nearer, farther = is_later.argmax(axis=1) << shift, (following > 0).argmax(axis=1) << shift
        next_prefixes = np.where(is_nearer, prefixes[:, 0] | nearer, prefixes[:, 1] | farther)
        prefixes, has_next = np.column_stack([prefixes[:, 0] | digit << shift, next_prefixes]), has_next | is_nearer
        reached = up_to[each, digit]
        passed = reached - own[each, digit]
    found, after = (prefixes ^ ((~prefixes >> 63) | _SIGN)).view(np.float64).T
    is_between = has_next & (reached <= wanted + slack)
    found = np.where(is_between, 0.5 * (found + np.where(is_between, after, 0.0)), found)
    return np.where(np.isnan(wanted), 0.0, found * (totals / (totals + l2 * scales)) + 0.0)
