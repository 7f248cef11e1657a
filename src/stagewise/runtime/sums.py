"""Sums of floats that do not depend on the order or the grouping of their terms.

The range of float64 is cut into fixed windows of 32 bits. A value is split into one integer limb per
window, and limbs add exactly. The total is read from the three highest windows in use, so it keeps at
least 64 bits below its largest term. A block of values therefore only adds up its own top three windows.
Tallies from different threads, shards or machines merge by plain integer addition.
"""

import math

import numpy as np

from stagewise.runtime.intrinsics import bits_of, from_bits, greater, invoke
from stagewise.runtime.jit import inline, kernel
from stagewise.runtime.lanes import largest
from stagewise.runtime.memory import Span, Struct
from stagewise.runtime.moves import N_FLOATS, load_floats

WINDOW_BITS = 32
N_WINDOWS = 65
_LOWEST_TOP = 3  # so that the third limb's unit is still a normal number
_OVERFLOW = 63  # terms from about 1e298 up, infinities and NaN
ENTRY = 4  # for each top window: three limbs, and the number of blocks that had this top
TALLY_LENGTH = N_WINDOWS * ENTRY

_MANTISSA_BITS = 52
_MAGNITUDE = (1 << 63) - 1
_EVEN_EXPONENT = 0x7FE << _MANTISSA_BITS


@inline
def window_of(value: float) -> int:
    """The highest window in which `value` may round to a limb other than zero."""
    return greater((((bits_of(value) & _MAGNITUDE) >> _MANTISSA_BITS) + 2) // WINDOW_BITS, _LOWEST_TOP)


@inline
def rounder(unit_bits: int) -> float:
    """1.5 * 2**52 units, given the bits of a unit that is a power of two.

    Adding it rounds a smaller value to whole units, and leaves their number in the low bits of the sum.
    That converts between float and integer in vector code on CPUs without an instruction for it.
    """
    return from_bits(unit_bits + (_MANTISSA_BITS << _MANTISSA_BITS) + (1 << (_MANTISSA_BITS - 1)))


@inline
def limbs(value: float, top: int) -> tuple[int, int, int]:
    high = rounder((top * WINDOW_BITS) << _MANTISSA_BITS)
    middle = rounder(((top - 1) * WINDOW_BITS) << _MANTISSA_BITS)
    low = rounder(((top - 2) * WINDOW_BITS) << _MANTISSA_BITS)
    first = value + high
    rest = value - (first - high)
    second = rest + middle
    third = (rest - (second - middle)) + low
    return bits_of(first) - bits_of(high), bits_of(second) - bits_of(middle), bits_of(third) - bits_of(low)


class Addition(Struct):
    """A block of values and the tally that takes them."""

    values: Span[float]
    tally: Span[int]


@kernel
def add_block(addition: Addition, magnitudes: int) -> None:
    """Add the values, or with `magnitudes` their absolute values."""
    values, mask = addition.values, _MAGNITUDE if magnitudes else -1
    # Windows start at even exponents, so the lowest bit can go; without it no float is NaN or infinite.
    exponents = from_bits(bits_of(load_floats(values, 0)) & _EVEN_EXPONENT)
    for index in range(N_FLOATS, len(values), N_FLOATS):
        exponents = greater(from_bits(bits_of(load_floats(values, index)) & _EVEN_EXPONENT), exponents)
    top = window_of(largest(exponents))
    high = middle = low = 0
    for index in range(len(values)):
        first, second, third = limbs(from_bits(bits_of(values[index]) & mask), top)
        high, middle, low = high + first, middle + second, low + third
    entry = addition.tally[top * ENTRY :]
    entry[0] += high
    entry[1] += middle
    entry[2] += low
    entry[3] += 1


@inline
def total(tally: Span[int]) -> float:
    """The sum that a tally holds, or NaN if a term was not finite or too large."""
    top = N_WINDOWS - 1
    while top > _LOWEST_TOP and tally[top * ENTRY + 3] == 0:
        top -= 1
    if top >= _OVERFLOW:
        return math.nan
    at, below, lowest = top * ENTRY, (top - 1) * ENTRY, (top - 2) * ENTRY
    high, middle = tally[at], tally[at + 1] + tally[below]
    low = tally[at + 2] + tally[below + 1] + tally[lowest]
    step = 2.0**-WINDOW_BITS
    return (high + (middle + low * step) * step) * from_bits((top * WINDOW_BITS) << _MANTISSA_BITS)


def order_free_sum(values: np.ndarray) -> float:
    tally = np.zeros(TALLY_LENGTH, np.int64)
    addition = Addition(values=np.ascontiguousarray(values, np.float64), tally=tally)
    add_block.call(addition.address, False)
    return total(tally.tolist())  # type: ignore[arg-type]


class _Runs(Struct):
    addition: Addition
    values: Span[float]
    lengths: Span[int]
    tallies: Span[int]
    totals: Span[float]


@kernel
def _tally_runs(job: _Runs, add: int) -> None:
    start = 0
    for run in range(len(job.lengths)):
        stop = start + job.lengths[run]
        job.addition.values, job.addition.tally = job.values[start:stop], job.tallies[run * TALLY_LENGTH :]
        if start < stop:
            invoke(add, job.addition, 0)
        start = stop


@kernel
def _read_totals(job: _Runs) -> None:
    for run in range(len(job.totals)):
        job.totals[run] = total(job.tallies[run * TALLY_LENGTH :])


def tally_runs(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A tally for each of some consecutive runs of values."""
    tallies = np.zeros((len(lengths), TALLY_LENGTH), np.int64)
    job = _Runs(addition=Addition(), tallies=tallies, lengths=np.ascontiguousarray(lengths, np.int64))
    job.values = np.ascontiguousarray(values, np.float64)  # type: ignore[assignment]
    _tally_runs.call(job.address, add_block.address)
    return tallies


def totals_of(tallies: np.ndarray) -> np.ndarray:
    """The tallies lie along the last axis."""
    totals = np.empty(tallies.shape[:-1])
    job = _Runs(tallies=tallies, totals=totals)
    _read_totals.call(job.address)
    return totals
