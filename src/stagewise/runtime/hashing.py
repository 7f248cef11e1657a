"""Every random choice is a hash of where it is made, so no state passes between threads or rounds."""

from typing import Any

from stagewise.runtime.jit import inline
from stagewise.runtime.memory import Int32, Span

_LOW_32 = 0xFFFFFFFF
HASH_RANGE = 1 << 32

# Mixed with a round's key, each gives the key of one draw. Its trees take the numbers from 0 up.
FEATURE_DRAW, ROW_DRAW, DROP_DRAW, SKIP_DRAW, PROBE_DRAW, COLUMN_DRAW, SIGN_DRAW = -1, -2, -4, -5, -6, -7, -8


@inline
def mix(key: int, number: Any) -> Any:
    """A well-spread 32-bit hash of a 32-bit key and a number.

    Products stay below 2**63, so kernels, Python integers and NumPy's int64 arrays all agree.
    """
    state = (key + (number & _LOW_32) * 0x61C88647) & _LOW_32
    state = ((state ^ (state >> 16)) * 0x21F0AAAD) & _LOW_32
    state = ((state ^ (state >> 15) ^ key) * 0x735A2D97) & _LOW_32
    return state ^ (state >> 15)


@inline
def row_hash(key: int, numbers: Span[Int32], row: int) -> int:
    """A block of rows has their `numbers` in the whole table. The whole table needs none."""
    return mix(key, numbers[row] if len(numbers) else row)
