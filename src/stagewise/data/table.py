"""A table as plain NumPy columns: what every container is read into."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

# A category column holds level numbers: label i of its schema is level i + FIRST_LABEL.
UNSEEN = 0
MISSING = 1
FIRST_LABEL = 2

TABLE_DTYPES = frozenset(map(np.dtype, ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]))


@dataclass(frozen=True, slots=True)
class Table:
    """Columns in schema order, as one (rows x columns) array or as one array each.

    Arrays are aligned, have any strides and a dtype in `TABLE_DTYPES`, and may be views of the
    caller's data: never write to them. A value means its conversion to float64, and NaN is missing.
    """

    n_rows: int
    values: np.ndarray | list[np.ndarray]

    def column(self, index: int) -> np.ndarray:
        """Return one column, without copying it."""
        return self.values[index] if isinstance(self.values, list) else self.values[:, index]

    def take(self, rows: np.ndarray) -> Table:
        """Return a copy of the rows with these numbers."""
        if isinstance(self.values, list):
            return Table(len(rows), [column[rows] for column in self.values])
        return Table(len(rows), self.values[rows])


def with_table_dtype(numbers: np.ndarray) -> np.ndarray:
    """Return real numbers in a form that a `Table` may hold, copying only if it must."""
    dtype = numbers.dtype.newbyteorder("=")
    return np.require(numbers, dtype if dtype in TABLE_DTYPES else np.float64, "A")
