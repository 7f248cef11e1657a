"""exp and log from additions, multiplications and divisions alone.

They vectorise, and give the same bits on every CPU and GPU, which the system's and NumPy's do not.
Both are within a few units in the last place.
"""

import math

from stagewise.runtime.intrinsics import bits_of, choose, from_bits, greater, lesser, shift_right
from stagewise.runtime.jit import inline

_LN2 = math.log(2)
_LN2_HIGH = 0.693145751953125  # few enough bits that its product with an exponent is exact
_LN2_LOW = 1.4286068203094173e-06
_LOG2_E = 1 / _LN2
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = bits_of(_ROUNDER)
_ROOT_TWO = math.sqrt(2)
_ROOT_HALF_BITS = bits_of(math.sqrt(0.5))
_ONE_BITS = bits_of(1.0)


@inline
def exp(x: float) -> float:
    """Saturates at the ends of the normal range, so it is never zero or infinite."""
    top, bottom = exp_fraction(x)
    return top / bottom


@inline
def exp_fraction(x: float) -> tuple[float, float]:
    """exp(x) as a numerator and a denominator near 1, for callers that go on to divide anyway."""
    x = lesser(greater(x, -708.0), 709.0)
    rounded = x * _LOG2_E + _ROUNDER
    exponent = rounded - _ROUNDER
    rest = (x - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    square = rest * rest
    # The [6/6] Padé approximant, which is (even + odd) / (even - odd).
    fourth = square * square
    even = (1.0 + square * (5 / 44)) + fourth * (1 / 792 + square * (1 / 665280))
    odd = rest * ((1 / 2 + square * (1 / 66)) + fourth * (1 / 15840))
    return (even + odd) * from_bits((bits_of(rounded) - _ROUNDER_BITS + 1023) << 52), even - odd


@inline
def log(x: float) -> float:
    """For positive normal numbers."""
    biased = shift_right(bits_of(x) + (_ONE_BITS - _ROOT_HALF_BITS), 52)
    mantissa = from_bits(bits_of(x) - (biased << 52) + _ONE_BITS)  # between the roots of 1/2 and 2
    exponent = from_bits(biased + _ROUNDER_BITS) - (_ROUNDER + 1023)
    return exponent * _LN2 + _twice_atanh(mantissa - 1.0, mantissa + 1.0)


@inline
def log_one_plus(top: float, bottom: float) -> float:
    """ln(1 + top / bottom), for a ratio from 0 to 1. It keeps its precision near 0."""
    is_large = top > bottom * (_ROOT_TWO - 1.0)  # then take ln 2 out
    above, below = choose(is_large, top - bottom, top), top + choose(is_large, 3.0, 2.0) * bottom
    return choose(is_large, _LN2, 0.0) + _twice_atanh(above, below)


@inline
def _twice_atanh(top: float, bottom: float) -> float:
    """Of a ratio up to 0.172 in size. Terms are paired (Estrin's scheme), so that few wait for each other."""
    ratio = top / bottom
    square = ratio * ratio
    fourth = square * square
    eighth = fourth * fourth
    first = (2 / 3 + square * (2 / 5)) + fourth * (2 / 7 + square * (2 / 9))
    second = (2 / 11 + square * (2 / 13)) + fourth * (2 / 15 + square * (2 / 17)) + eighth * (2 / 19)
    return (ratio + ratio) + (ratio * square) * (first + eighth * second)
