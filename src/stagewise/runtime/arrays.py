"""`runtime.elementary` on NumPy arrays, for results that must have the same bits on every CPU."""

import numpy as np
from numpy.typing import ArrayLike

from stagewise.runtime.elementary import exp, log
from stagewise.runtime.intrinsics import floats_at, greater
from stagewise.runtime.jit import kernel
from stagewise.runtime.memory import address_of_array

TINY = 2.0**-1022  # the smallest normal number


@kernel
def _exp_in_place(address: int, size: int) -> None:
    values = floats_at(address, size)
    for index in range(size):
        values[index] = exp(values[index])


@kernel
def _log_in_place(address: int, size: int) -> None:
    values = floats_at(address, size)
    for index in range(size):
        values[index] = log(greater(values[index], TINY))


def _applied(function: kernel, values: ArrayLike) -> np.ndarray:
    results = np.array(values, np.float64, order="C")
    function.call(address_of_array(results), results.size)
    return results


def exp_of(values: ArrayLike) -> np.ndarray:
    return _applied(_exp_in_place, values)


def log_of(values: ArrayLike) -> np.ndarray:
    """Anything below `TINY` counts as that."""
    return _applied(_log_in_place, values)
