"""CuPy arrays. They are copied to the host, unless the caller works on the card and they can stay as they are."""

from typing import Any

import numpy as np

from stagewise.data.raw import RawColumn, from_array
from stagewise.data.sources import Source, shape_error
from stagewise.data.table import TABLE_DTYPES, is_cupy


class CupySource(Source):
    def __init__(self, array: Any, *, stays: bool = False) -> None:
        if array.ndim != 2:
            raise shape_error(array)
        # 64-bit integers may need their ties found, which is host work.
        is_plain = array.dtype in TABLE_DTYPES and (array.dtype.kind == "f" or array.dtype.itemsize < 8)
        self._array, self._stays = array, stays and is_plain and array.device.id == 0
        self.n_rows, self.n_columns = array.shape

    def column(self, index: int) -> RawColumn:
        return from_array(self._array[:, index].get(), index, None)

    def block(self) -> np.ndarray | None:
        return self._array if self._stays else None


def kept_on_card(X: Any) -> Any:
    """X, marked so that the table read from it may hold a CuPy array."""
    return CupySource(X, stays=True) if is_cupy(X) else X
