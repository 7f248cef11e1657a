"""exp and log from additions, multiplications and divisions alone.

They vectorise, and give the same bits on every CPU and GPU, which the system's and NumPy's do not.
Both are within a few units in the last place.
"""

import math

from stagewise.runtime.intrinsics import bits_of, from_bits, greater, lesser, shift_right
from stagewise.runtime.jit import inline

_LN2 = math.log(2)
_LN2_HIGH = 0.693145751953125  # few enough bits that its product with an exponent is exact
_LN2_LOW = 1.4286068203094173e-06
_LOG2_E = 1 / _LN2
_ROUNDER = 1.5 * 2.0**52
_ROUNDER_BITS = bits_of(_ROUNDER)
_ROOT_HALF_BITS = bits_of(math.sqrt(0.5))
_ONE_BITS = bits_of(1.0)


@inline
def exp(x: float) -> float:
    """Saturates at the ends of the normal range, so it is never zero or infinite."""
    x = lesser(greater(x, -708.0), 709.0)
    rounded = x * _LOG2_E + _ROUNDER
    exponent = rounded - _ROUNDER
    rest = (x - exponent * _LN2_HIGH) - exponent * _LN2_LOW
    square = rest * rest
    # The [6/6] Padé approximant, which is (even + odd) / (even - odd).
    even = 1.0 + square * (5 / 44 + square * (1 / 792 + square * (1 / 665280)))
    odd = rest * (1 / 2 + square * (1 / 66 + square * (1 / 15840)))
    return (even + odd) / (even - odd) * from_bits((bits_of(rounded) - _ROUNDER_BITS + 1023) << 52)


@inline
def log(x: float) -> float:
    """For positive normal numbers."""
    biased = shift_right(bits_of(x) + (_ONE_BITS - _ROOT_HALF_BITS), 52)
    mantissa = from_bits(bits_of(x) - (biased << 52) + _ONE_BITS)  # between the roots of 1/2 and 2
    exponent = from_bits(biased + _ROUNDER_BITS) - (_ROUNDER + 1023)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    fourth = square * square
    # The series of atanh, in two halves that the CPU works on side by side.
    first = 1 / 3 + fourth * (1 / 7 + fourth * (1 / 11 + fourth * (1 / 15 + fourth * (1 / 19))))
    second = 1 / 5 + fourth * (1 / 9 + fourth * (1 / 13 + fourth * (1 / 17)))
    return exponent * _LN2 + 2.0 * (ratio + ratio * (square * first + fourth * second))
