"""The scalar maths of a tree: histogram cells, leaf steps and split scores. Every holder of rows uses these.

A cell is two int64. The first is a sum of gradients, in fixed point. The second is a sum of hessians in
fixed point, shifted up to leave `count_bits` for the number of rows. Cells add and subtract exactly.
"""

from stagewise.runtime.intrinsics import bits_of, choose, from_bits, greater, lesser, shift_right
from stagewise.runtime.jit import inline
from stagewise.runtime.sums import rounder

_SUM_BITS = 50  # a sum must stay below 2**51 units for `rounder` to convert it
_CUT_MASK = 255
_SMALLEST_UNIT = 1e-150  # its square is a normal number


@inline
def rounder_for(total_magnitude: float, count_bits: int) -> float:
    """The rounder of the finest unit in which no sum of these values overflows beside `count_bits` of count.

    The unit follows the total, not the largest value, so one outlier costs the other rows no precision
    that float64 sums would have kept.
    """
    exponent = (bits_of(total_magnitude) >> 52) + 1 - lesser(_SUM_BITS, 62 - count_bits)
    return rounder(greater(exponent, bits_of(_SMALLEST_UNIT) >> 52) << 52)


@inline
def to_fixed(value: float, rounder: float) -> int:
    return bits_of(value + rounder) - bits_of(rounder)


@inline
def to_float(fixed: int, rounder: float) -> float:
    return from_bits(fixed + bits_of(rounder)) - rounder


@inline
def row_mass(hessian: float, rounder: float, count_bits: int) -> int:
    """A row's second word. Its hessian is at least one unit, so no step is inflated by rounding to zero."""
    return (greater(to_fixed(hessian, rounder), 1) << count_bits) + 1


@inline
def hessian_of(mass: int, rounder: float, count_bits: int) -> float:
    return to_float(shift_right(mass, count_bits), rounder)


@inline
def count_of(mass: int, count_bits: int) -> int:
    return mass & ((1 << count_bits) - 1)


@inline
def pack(fixed_gradient: int, count_bits: int) -> int:
    """A row's cell in one word, for when its hessian is 1 and the count says it all. These add like cells."""
    return (fixed_gradient << count_bits) + 1


@inline
def unpack(word: int, unit_mass: int, count_bits: int) -> tuple[int, int]:
    return word >> count_bits, count_of(word, count_bits) * unit_mass


@inline
def free_score(left_gradient: float, left_hessian: float, right_gradient: float, right_hessian: float) -> float:
    """Twice the fall in loss from the best steps on both sides, with one division. Hessians include L2."""
    top = left_gradient * left_gradient * right_hessian + right_gradient * right_gradient * left_hessian
    return top / (left_hessian * right_hessian)


@inline
def best_step(gradient: float, hessian: float, l1: float, lower: float, upper: float) -> float:
    shrunk = gradient - lesser(greater(gradient, -l1), l1)
    return lesser(greater(-shrunk / hessian, lower), upper)


@inline
def step_score(gradient: float, hessian: float, l1: float, step: float) -> float:
    """Twice the fall in penalised loss from taking `step`."""
    return -(2.0 * (gradient * step + l1 * abs(step)) + hessian * step * step)


@inline
def bounded_score(
    left: tuple[float, float],
    right: tuple[float, float],
    l1: float,
    bounds: tuple[float, float],
    direction: float,
    unsplit: float,
) -> float:
    """`free_score` under L1 and bounds, from each side's gradient and hessian; 0 if it runs against `direction`.

    Bounds can force a step that raises the loss. The score then counts from the node's own, `unsplit`.
    """
    left_step = best_step(left[0], left[1], l1, bounds[0], bounds[1])
    right_step = best_step(right[0], right[1], l1, bounds[0], bounds[1])
    score = step_score(left[0], left[1], l1, left_step) + step_score(right[0], right[1], l1, right_step)
    return choose((right_step - left_step) * direction >= 0.0, score - lesser(unsplit, 0.0), 0.0)


@inline
def unsplit_score(gradient: float, hessian: float, l1: float, bounds: tuple[float, float]) -> float:
    return step_score(gradient, hessian, l1, best_step(gradient, hessian, l1, bounds[0], bounds[1]))


@inline
def rank_of(score: float, cut: int) -> int:
    """One integer whose maximum finds the best score and, among equals, the lowest cut. 0 is no split."""
    return (bits_of(score) | _CUT_MASK) - cut


@inline
def cut_of(rank: int) -> int:
    return _CUT_MASK - (rank & _CUT_MASK)


@inline
def score_of(rank: int) -> float:
    return from_bits(rank & ~_CUT_MASK)


@inline
def level_rank(gradient: float, smoothed_hessian: float, code: int) -> int:
    """Orders a category's levels by their step, and by code among equals. The code is its low 16 bits."""
    bits = bits_of(gradient / smoothed_hessian + 0.0)
    ordered = bits ^ ((bits >> 63) & ((1 << 63) - 1))
    return (ordered & ~0xFFFF) | code
